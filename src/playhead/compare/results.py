"""Leaving tool results out of a comparison."""

from collections.abc import Iterable

from msgspec import structs

from playhead.compare.mismatch import Comparer
from playhead.compare.view import Numbered, View, traced_parts
from playhead.compare.walker import first
from playhead.model.messages import Message, Part, Text, ToolResult
from playhead.model.observations import pieces, with_pieces
from playhead.model.tape import ToolStep
from playhead.model.values import Json, fingerprint

_TRACE_VIEW = View("trace")


def as_traced(content: Json) -> Json:
    """A result in the form in which a trace is compared."""
    (part,) = traced_parts([ToolResult("", _TRACE_VIEW.result(content))])
    assert isinstance(part, ToolResult)
    return part.content


class UncomparedResults:
    """The results of some tool steps. Those in history from before the run are still compared."""

    def __init__(self, tools: Iterable[ToolStep] = ()) -> None:
        self._results: set[bytes] = set()
        self._observations: set[str] = set()
        for tool in tools:
            if tool.reply and tool.is_observed:
                self._observations.add(tool.reply.content)
            elif tool.reply:
                self._results.add(fingerprint(tool.reply.content))
                if tool.carrier and tool.carrier.trace:
                    self._results.add(fingerprint(as_traced(tool.reply.content)))

    def __bool__(self) -> bool:
        return bool(self._results or self._observations)

    def removed(self, old: Numbered, new: Numbered, compare: Comparer) -> tuple[Numbered, Numbered]:
        """Both sides without those that differ. The others stay, to name their volatile values."""
        if not self:
            return old, new
        old, new = list(old), list(new)
        for index, ((at, a), (to, b)) in enumerate(zip(old, new, strict=False)):
            if a != b or compare.renaming:
                a, b = self._without_observations(*self._without_results(a, b, compare), compare)
                old[index], new[index] = (at, a), (to, b)
        return old, new

    def _without_results(
        self, a: Message, b: Message, compare: Comparer
    ) -> tuple[Message, Message]:
        old, new = list(a.parts), list(b.parts)
        for at, (x, y) in enumerate(zip(old, new, strict=False)):
            if type(x) is not ToolResult or type(y) is not ToolResult:
                continue
            if fingerprint(x.content) in self._results and _drifts(x, y, compare):
                old[at], new[at] = (ToolResult(r.id, None, r.name) for r in (x, y))
        return structs.replace(a, parts=tuple(old)), structs.replace(b, parts=tuple(new))

    def _without_observations(
        self, a: Message, b: Message, compare: Comparer
    ) -> tuple[Message, Message]:
        old, new = (pieces(a), pieces(b)) if self._observations else ([], [])
        if not old or not new:
            return a, b
        for at, (x, y) in enumerate(zip(old, new, strict=False)):
            if x in self._observations and _drifts(Text(x), Text(y), compare):
                old[at] = new[at] = ""
        return with_pieces(a, old), with_pieces(b, new)


def _drifts(recorded: Part, got: Part, compare: Comparer) -> bool:
    differs = first(compare.trial().parts("", (recorded,), (got,))) is not None
    compare.drifts += differs
    return differs
