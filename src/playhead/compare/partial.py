"""Comparing a request with what a trace holds of one, whichever API each was written for."""

from collections.abc import Iterator
from itertools import zip_longest

from msgspec import UNSET, structs

from playhead.compare.demands import unmet_demands
from playhead.compare.match_cache import MatchCache
from playhead.compare.mismatch import Comparer, Difference
from playhead.compare.plain import merge_text, system_parts
from playhead.compare.renaming import Renaming
from playhead.compare.results import UncomparedResults
from playhead.compare.view import Numbered, Transcript, View, is_hole, traced_parts
from playhead.compare.walker import first
from playhead.model.messages import Part
from playhead.model.records import Call, Envelope, Request, Setup
from playhead.model.values import Json, JsonObject

# Parameters that every API which has them means alike.
_SHARED = (
    *("frequency_penalty", "max_tokens", "presence_penalty", "seed"),
    *("stop", "temperature", "top_k", "top_p"),
)
_TOOL_FIELDS = ("name", "description", "parameters")


class PartialMatcher:
    def __init__(
        self,
        ignore: frozenset[str] = frozenset(),
        renaming: Renaming | None = None,
        uncompared: UncomparedResults | None = None,
    ) -> None:
        self._uncompared = uncompared or UncomparedResults()
        self._cache = MatchCache(renaming)
        self._ignore = ignore
        self.view = View("trace")
        self._setups: dict[Envelope, tuple[Setup, frozenset[str]]] = {}

    def settings(self, recorded: Call, got: Request, compare: Comparer) -> Iterator[Difference]:
        old, new = recorded.request.envelope, got.envelope
        if old.api is not new.api and not (old.api.conversational and new.api.conversational):
            yield Difference(field="api", recorded=old.api.name, got=new.api.name)
            return
        (before, ignored), (after, also_ignored) = self._setup(old), self._setup(new)
        held, asked = _settings(old, before), _settings(new, after)
        whole = recorded.trace is not None and recorded.trace.exact and old.api is new.api
        all_tools = recorded.trace is not None and recorded.trace.all_tools
        if not whole and ("tools" in held or all_tools):
            lists = held.get("tools", ()), asked.get("tools", ())
            held["tools"], asked["tools"] = _common_tools(*lists, all_tools)
        names = list(held | asked if whole and not recorded.trace_gap("tools") else held)
        for name in names:
            portable = old.api is new.api or name in (*_SHARED, "model", "tools")
            if portable and name not in ignored and name not in also_ignored:
                comparer = compare.exact() if name == "model" else compare
                yield from comparer.values(name, held.get(name, UNSET), asked.get(name, UNSET))
        if recorded.trace and not whole:
            skipped = held.keys() | ignored | also_ignored
            yield from unmet_demands(recorded, {n: asked[n] for n in asked.keys() - skipped})

    def question(self, recorded: Call, got: Request, compare: Comparer) -> Iterator[Difference]:
        old, new = recorded.request, got
        ignored = self._setup(old.envelope)[1] | self._setup(new.envelope)[1]
        if not ignored.isdisjoint(new.envelope.api.history_fields):
            return
        before, after = self.view.transcript(old.history), self.view.transcript(new.history)
        held, asked = self._system(old), self._system(new)
        # A system prompt may have been lost together with the first messages.
        if "system" not in ignored and (held or not before.opens_with_hole):
            parts = compare.in_system().parts
            found = first(parts("system", *(traced_parts(merge_text(s)) for s in (held, asked))))
            # Some instrumentations join the blocks of a system prompt with nothing between them.
            if found and first(parts("system", traced_parts(held), traced_parts(asked))):
                yield structs.replace(found, role="system")
        if before.has_hole:
            yield from _around_holes(before.messages(), after.messages(), compare)
        else:
            sides = self._uncompared.removed(*self._new_messages(before, after), compare)
            differences = compare.conversations(*sides)
            yield from self._cache.remember(
                (before.digest, after.digest), differences, compare.renaming
            )

    def _new_messages(self, old: Transcript, new: Transcript) -> tuple[Numbered, Numbered]:
        """Those after the longest beginnings that are known to match."""
        a: Transcript | None = old
        b: Transcript | None = new
        while a and b and not self._cache.holds(a.digest, b.digest):
            a, b = (a.earlier, b) if a.length > b.length else (a, b.earlier)
        return (old.messages(a), new.messages(b)) if a and b else (old.messages(), new.messages())

    def _system(self, request: Request) -> tuple[Part, ...]:
        return self._setup(request.envelope)[0].system + system_parts(request.history)

    def _setup(self, envelope: Envelope) -> tuple[Setup, frozenset[str]]:
        """With the ignored names, also under the names that all APIs share."""
        if envelope not in self._setups:
            setup, ignored = envelope.setup(), set(self._ignore)
            if not ignored.isdisjoint(envelope.compared):
                kept = {n: each.value for n, each in envelope.compared.items() if n not in ignored}
                rest = envelope.api.read_setup(kept)
                ignored |= setup.parameters.keys() - rest.parameters.keys()
                ignored |= {"system"} if setup.system and not rest.system else set()
            self._setups[envelope] = setup, frozenset(ignored)
        return self._setups[envelope]


def _settings(envelope: Envelope, setup: Setup) -> JsonObject:
    settings = {"model": envelope.model or None, "tools": list(setup.tools) or None}
    settings |= setup.parameters
    if isinstance(stop := settings.get("stop"), str):
        settings["stop"] = [stop]
    return {name: value for name, value in settings.items() if value is not None}


def _common_tools(held: Json, asked: Json, in_full: bool) -> tuple[list[Json], list[Json]]:
    """Both lists with only those fields of each tool that the trace holds."""
    old: list[Json] = []
    new: list[Json] = []
    # A hosted tool of OpenAI's has no name, and instrumentations leave it out.
    named = ([tool for tool in tools if "name" in tool] for tools in (held, asked))
    for a, b in zip_longest(*named):
        names = [name for name in _TOOL_FIELDS if in_full or a is None or name in a]
        for side, tool in ((old, a), (new, b)):
            side += [] if tool is None else [{name: tool[name] for name in names if tool.get(name)}]
    return old, new


def _around_holes(old: Numbered, new: Numbered, compare: Comparer) -> Iterator[Difference]:
    stretches: list[Numbered] = [[]]
    for index, message in old:
        if is_hole(message):
            stretches.append([])
        else:
            stretches[-1].append((index, message))
    opening, *middle, ending = stretches
    at = len(opening)
    yield from compare.conversations(opening, new[:at])
    for stretch in middle:
        size = len(stretch)
        places = (
            place
            for place in range(at, len(new) - size + 1)
            if not first(compare.exact().conversations(stretch, new[place : place + size]))
        )
        at = next(places, at) + size
        yield from compare.conversations(stretch, new[at - size : at])
    yield from compare.conversations(ending, new[max(len(new) - len(ending), at) :])
