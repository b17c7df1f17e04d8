"""Putting recorded results back into a live request, in place of those that drifted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import NamedTuple

from playhead.compare.edited_results import Issued, Replacement
from playhead.model.history import PairedResult, Turn
from playhead.model.messages import ToolResult, readable_text
from playhead.model.observations import observations
from playhead.model.records import Api
from playhead.model.tape import ToolStep
from playhead.model.values import JsonObject, parse
from playhead.providers.dialect import Dialect
from playhead.providers.rendering import dialect_of
from playhead.replaying.drift import recorded_result
from playhead.replaying.events import Drift
from playhead.replaying.machine import Replay

# Of an object that holds a result, the fields that the tool decides, in any API.
_RESULT_FIELDS = ("content", "output", "response", "parts", "is_error", "status")


class Restoration(NamedTuple):
    drift: Drift
    replacement: Replacement
    api: Api | None
    fields: JsonObject
    """The result as it was sent to `api`, with any media. A trace does not have that."""

    def apply(self, dialect: Dialect, item: JsonObject, ordinal: int) -> None:
        assert dialect.rewriter is not None
        if dialect is self.api:
            holder = dialect.rewriter.find_result(item, ordinal)
            for name in _RESULT_FIELDS:
                holder.pop(name, None)
            holder |= self.fields
        else:
            result = self.replacement.result
            text = readable_text(ToolResult("", result)) if isinstance(result, tuple) else result
            dialect.rewriter.set_result(item, ordinal, text)


class Restorations:
    def __init__(self, issued: Issued) -> None:
        self._issued = issued
        self._by_step: dict[int, Restoration] = {}
        self._sent: set[bytes] = set()

    def __bool__(self) -> bool:
        return bool(self._by_step)

    def follow(self, replay: Replay) -> list[Restoration]:
        """Returns those that are new."""
        found = replay.drift.found
        new = [found[step] for step in filterfalse(self._by_step.__contains__, found)]
        trails = {call.step: call.trail for call in replay.calls} if new else {}
        for drift in new:
            tool = replay.drift.tool(drift)
            if tool.issuer and (trail := trails.get(tool.issuer.index)):
                replacement = Replacement(
                    replay.drift.with_secrets(replay.drift.restored(drift).content),
                    tool.call,
                    tool.position,
                    trail.history,
                    trail.anchor,
                    self._issued,
                    (drift.stem, drift.piece or 0),
                )
                api, fields = _as_sent(tool)
                fields = replay.drift.with_secrets(replay.drift.renamed(fields, drift))
                self._by_step[drift.step] = Restoration(drift, replacement, api, fields)
                self._sent.add(drift.sent)
        return [self._by_step[drift.step] for drift in new if drift.step in self._by_step]

    def may_be_in(self, turn: Turn) -> bool:
        return bool(self) and any(each.digest in self._sent for each in _results(turn))

    def within(self, turns: Sequence[Turn]) -> Iterator[tuple[PairedResult, Restoration]]:
        """Only as first sent: a result that the agent has since shortened stays as it is."""
        holding: defaultdict[bytes, dict[int, Turn]] = defaultdict(dict)
        for turn in turns if self else ():
            for each in _results(turn):
                holding[each.digest][turn.start] = turn
        for restoration in self._by_step.values():
            drift, replacement = restoration.drift, restoration.replacement
            locate = replacement.locate if drift.piece is None else replacement.locate_observation
            pair = locate([*holding[drift.sent].values()])
            if pair and pair.digest == drift.sent:
                yield pair, restoration


def _results(turn: Turn) -> list[PairedResult]:
    return turn.pairs() or observations(turn)


def _as_sent(tool: ToolStep) -> tuple[Api | None, JsonObject]:
    for pair, dialect, holder in results_as_sent(tool):
        if pair.result.content == recorded_result(tool).content:
            return dialect, {name: holder[name] for name in _RESULT_FIELDS if name in holder}
    return None, {}


def results_as_sent(tool: ToolStep) -> Iterator[tuple[PairedResult, Dialect, JsonObject]]:
    """Those that the model got under the id and name of the tool's, from the last turn back.

    Each comes with the object that held it. A trace that is not exact may have cut them short.
    """
    carrier, reply = tool.carrier, tool.reply
    if not (carrier and reply) or (carrier.trace and not carrier.trace.exact):
        return
    sent = carrier.call.sent
    dialect = dialect_of(sent.envelope)
    for turn in reversed(sent.history.recent):
        for pair in turn.pairs():
            if dialect.rewriter and (pair.result.id, pair.result.name) == (reply.id, reply.name):
                item = parse(turn.entries[pair.message - turn.start].raw, exact=True)
                yield pair, dialect, dialect.rewriter.find_result(item, pair.ordinal)
