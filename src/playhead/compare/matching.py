"""Comparing a request with a recorded one in full.

Equal keys settle the usual case. This is for the rest: it explains a mismatch, and it accepts
the differences that a key cannot express: a masked secret, an edited tool result, a volatile
value, and what a trace lacks.
"""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from msgspec import UNSET, structs

from playhead.compare import similarity
from playhead.compare.edited_results import Replacement
from playhead.compare.match_cache import MatchCache
from playhead.compare.mismatch import Comparer, Difference
from playhead.compare.partial import PartialMatcher
from playhead.compare.renaming import Name, Renaming
from playhead.compare.schemas import order_difference, order_is_known
from playhead.compare.volatile import KINDS, Volatile
from playhead.model.history import History, Turn, without_system
from playhead.model.messages import Message, Part, ToolCall, ToolResult
from playhead.model.records import Call, Request
from playhead.secrets.masker import Masker


class Match(NamedTuple):
    difference: Difference | None
    names: tuple[Name, ...] = ()
    """What the request newly calls volatile values."""
    clash: str | None = None

    @classmethod
    def of(cls, difference: Difference | None, compare: Comparer) -> "Match":
        draft = compare.renaming
        if draft is None:
            return cls(difference)
        return cls(difference, tuple(draft.names), draft.clash and compare.conceal(draft.clash))


def volatile_cure(
    refused: Match, renaming: Renaming | None, compare: Callable[[Renaming], Match]
) -> tuple[str, ...]:
    """The built-in kinds that would remove the first difference, were they volatile too."""
    own = renaming.volatile.kinds if renaming else ()
    lenient = compare(Renaming(Volatile([*own, *KINDS])))
    changed = [name for name in lenient.names if name.old != name.new and name.kind not in own]
    first, left = refused.difference, lenient.difference
    if first and left and first.place == left.place:
        return ()
    return tuple(dict.fromkeys(name.kind for name in changed))


class Matcher:
    def __init__(
        self,
        ignore: frozenset[str],
        replacements: Sequence[Replacement],
        masker: Masker | None,
        renaming: Renaming | None = None,
        imported: bool = False,
    ) -> None:
        self._imported = imported
        self._ignore = ignore
        self._replacements = replacements
        self._masker = masker
        self._renaming = renaming
        self._agreed = MatchCache(renaming)
        self.partial = PartialMatcher(ignore, renaming)

    def compare(self, recorded: Call, got: Request) -> Match:
        draft = self._renaming and self._renaming.draft()
        compare = Comparer(self._masker, draft, partial=recorded.trace is not None)
        if _needs_gist(recorded, got):
            found = self.partial.difference(recorded, got, compare)
        else:
            found = self._requests(recorded, got, compare) or self._orders(recorded, got, compare)
        return Match.of(found, compare)

    def _orders(self, recorded: Call, got: Request, compare: Comparer) -> Difference | None:
        for name, before in recorded.request.envelope.compared.items():
            after = got.envelope.compared.get(name)
            if before.orders and after and after.orders and name not in self._ignore:
                found = order_difference(before.orders, after.orders, compare)
                if found and order_is_known(recorded, self._imported):
                    return found
        return None

    def _requests(self, recorded: Call, got: Request, compare: Comparer) -> Difference | None:
        old, new = recorded.request.envelope, got.envelope
        for name in old.compared | new.compared:
            before, after = old.compared.get(name), new.compared.get(name)
            digests = (before.digest if before else b"", after.digest if after else b"")
            # A span does not say where its request went.
            skipped = name in self._ignore or (name == ":path" and recorded.trace)
            if skipped or self._agreed.holds(*digests):
                continue
            comparer = compare.exact() if name == "model" else compare
            is_system = bool(before and old.api.read_setup({name: before.value}).system)
            if is_system:
                comparer = comparer.in_system()
            values = before.value if before else UNSET, after.value if after else UNSET
            if found := comparer.values(name.removeprefix(":"), *values):
                return found
            self._agreed.note(*digests, compare.renaming, system=is_system)
        if not self._ignore.isdisjoint(old.api.history_fields):
            return None
        return self._histories(recorded.request.history, got.history, compare)

    def _histories(self, recorded: History, got: History, compare: Comparer) -> Difference | None:
        if recorded.digest == got.digest and not compare.renaming:
            return None
        system = len(recorded.system) if len(recorded.system) == len(got.system) else 0
        for index in range(system):
            ours, theirs = recorded.system[index], got.system[index]
            if not self._agreed.holds(ours.digest, theirs.digest):
                if found := compare.in_system().messages(index, ours.message, theirs.message):
                    return found
                self._agreed.note(ours.digest, theirs.digest, compare.renaming, system=True)
        old, new = self._unsettled_turns(recorded, got)
        exempt = {
            (pair.message, pair.ordinal)
            for replacement in self._replacements
            if self._may_hold(replacement, old) and (pair := replacement.locate(old))
        }
        before: list[Message] = []
        after: list[Message] = []
        start = 0
        for a, b in zip_longest(old, new):
            if not before and not after:
                if a and b and not compare.renaming and a.digest() == b.digest():
                    continue
                start = (a or b).start
            blank = {label for label, pair in a.links()[0] if pair[3:] in exempt} if a else set()
            before += _canonical(a, blank) if a else []
            after += _canonical(b, blank) if b else []
        for index, sides in enumerate(zip_longest(before, after), start):
            if index >= system and (found := compare.messages(index, *sides)):
                return found
        self._agreed.note(
            without_system(recorded.digest), without_system(got.digest), compare.renaming
        )
        return None

    def _unsettled_turns(
        self, recorded: History, got: History
    ) -> tuple[Sequence[Turn], Sequence[Turn]]:
        if len(recorded.system) == len(got.system):
            for back in range(1, min(len(recorded.recent), len(got.recent)) + 1):
                stems = recorded.recent[-back].stem, got.recent[-back].stem
                if self._agreed.holds(*map(without_system, stems)):
                    return recorded.recent[-back:], got.recent[-back:]
        return recorded.turns(), got.turns()

    @staticmethod
    def _may_hold(replacement: Replacement, turns: Sequence[Turn]) -> bool:
        # With earlier turns skipped, a later call that merely looks the same must not pass for it.
        skipped = bool(turns) and turns[0].start > 0
        return not skipped or any(turn.stem == replacement.stem for turn in turns)


def is_partial(recorded: Call, got: Request) -> bool:
    """Whether only part of `got` can be compared with the call."""
    return _needs_gist(recorded, got) or recorded.trace_gap("request") is not None


def _needs_gist(recorded: Call, got: Request) -> bool:
    """An exact request that lacks an image is still compared in full, with LOST in its place."""
    trace, api = recorded.trace, recorded.request.envelope.api
    if trace is None:
        return False
    is_whole = trace.exact and not trace.gap("tools")
    return not is_whole or api is not got.envelope.api or not api.conversational


def _canonical(turn: Turn, blank: set[int | str]) -> list[Message]:
    """The turn's messages with results in call order, and ids only where they are compared."""
    links, _ = turn.links()
    answered = {label for label, _ in links}
    results = iter(links)
    position = 0
    messages = []
    for entry in turn.entries:
        parts: list[Part] = []
        for part in entry.message.parts:
            if isinstance(part, ToolCall):
                part = structs.replace(part, id="") if position in answered else part
                position += 1
            elif isinstance(part, ToolResult):
                label, pair = next(results)
                name = label if isinstance(label, str) else f"tool call {label}"
                part = structs.replace(pair.result, id=name)
                if label in blank:
                    part = ToolResult(name, None)
            parts.append(part)
        messages.append(structs.replace(entry.message, parts=tuple(parts)))
    return messages


def likeness(recorded: Request, got: Request) -> tuple[bool, bool, float, bool]:
    """Orders recorded requests by how likely each is to be the one that `got` was meant to be."""
    old, new = recorded.history, got.history
    a, b = _distinctive_bytes(recorded), _distinctive_bytes(got)
    shared = (similarity.shared_start(a, b) + similarity.shared_end(a, b)) / (
        max(len(a), len(b)) or 1
    )
    same_stem = len(old) == len(new) and (not old or old.recent[-1].stem == new.recent[-1].stem)
    same_envelope = recorded.envelope.key(frozenset()) == got.envelope.key(frozenset())
    return old.digest == new.digest, same_stem, min(shared, 1), same_envelope


def _distinctive_bytes(request: Request) -> bytes:
    last = request.history.last
    return last.raw if last else b"".join(request.envelope.fields.values())
