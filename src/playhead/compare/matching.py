"""Comparing a request with a recorded one in full.

Equal keys settle the usual case. This is for the rest: it explains a mismatch, and it accepts
the differences that a key cannot express: a masked secret, an edited tool result, a volatile
value, and what a trace lacks.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

from msgspec import UNSET

from playhead.compare import similarity
from playhead.compare.edited_results import Replacement
from playhead.compare.match_cache import MatchCache
from playhead.compare.mismatch import Comparer, Difference
from playhead.compare.partial import PartialMatcher
from playhead.compare.renaming import Name, Renaming
from playhead.compare.results import UncomparedResults
from playhead.compare.schemas import order_differences, order_is_known
from playhead.compare.view import Numbered, exact_messages
from playhead.compare.volatile import KINDS, Volatile
from playhead.compare.walker import first
from playhead.model.history import History, Turn, without_system
from playhead.model.messages import Message
from playhead.model.records import Call, Request
from playhead.model.values import Json, parse
from playhead.secrets.masker import Masker

_Parting: TypeAlias = tuple[int, Message, Message]
"""Where two histories first differ, and the message of each."""


class Match(NamedTuple):
    difference: Difference | None
    names: tuple[Name, ...] = ()
    """What the request newly calls volatile values."""
    clash: str | None = None
    drifts: int = 0

    @classmethod
    def of(cls, difference: Difference | None, compare: Comparer) -> "Match":
        draft = compare.renaming
        if draft is None:
            return cls(difference, drifts=compare.drifts)
        clash = draft.clash and compare.conceal(draft.clash)
        return cls(difference, tuple(draft.names), clash, compare.drifts)


def volatile_cure(
    refused: Match, renaming: Renaming | None, compare: Callable[[Renaming], Match]
) -> tuple[str, ...]:
    """The built-in kinds that would remove the first difference, were they volatile too."""
    own = renaming.volatile.kinds if renaming else ()
    lenient = compare(Renaming(Volatile([*own, *KINDS])))
    changed = [name for name in lenient.names if name.old != name.new and name.kind not in own]
    before, after = refused.difference, lenient.difference
    if before and after and before.place == after.place:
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
        uncompared: UncomparedResults | None = None,
    ) -> None:
        self._uncompared = uncompared or UncomparedResults()
        self._imported = imported
        self._ignore = ignore
        self._replacements = replacements
        self._masker = masker
        self._renaming = renaming
        self._cache = MatchCache(renaming)
        self._partings: dict[tuple[bytes, bytes], _Parting] = {}
        self.partial = PartialMatcher(ignore, renaming, uncompared)

    def compare(self, recorded: Call, got: Request) -> Match:
        draft = self._renaming and self._renaming.draft()
        compare = Comparer(self._masker, draft, partial=recorded.trace is not None)
        return Match.of(first(self.differences(recorded, got, compare)), compare)

    def differences(self, recorded: Call, got: Request, compare: Comparer) -> Iterator[Difference]:
        if _needs_trace_view(recorded, got):
            yield from self.partial.settings(recorded, got, compare)
            yield from self.partial.question(recorded, got, compare)
            return
        yield from self._settings(recorded, got, compare)
        if self._ignore.isdisjoint(recorded.request.envelope.api.history_fields):
            yield from self._histories(recorded.request.history, got.history, compare)
        yield from self._orders(recorded, got, compare)

    def _settings(self, recorded: Call, got: Request, compare: Comparer) -> Iterator[Difference]:
        old, new = recorded.request.envelope, got.envelope
        for name in old.compared | new.compared:
            before, after = old.compared.get(name), new.compared.get(name)
            digests = (before.digest if before else b"", after.digest if after else b"")
            # A span does not say where its request went.
            skipped = name in self._ignore or (name == ":path" and recorded.trace)
            # A list that takes the place of a text is reported under the field's own name.
            if name == ":list" and (old.list_field or new.list_field) in old.fields | new.fields:
                continue
            if skipped or self._cache.holds(*digests):
                continue
            comparer = compare.exact() if name == "model" else compare
            is_system = bool(before and old.api.read_setup({name: before.value}).system)
            if is_system:
                comparer = comparer.in_system()
            values = _value_of(recorded.request, name), _value_of(got, name)
            found = comparer.values(name.removeprefix(":"), *values)
            yield from self._cache.remember(digests, found, compare.renaming, is_system)

    def _orders(self, recorded: Call, got: Request, compare: Comparer) -> Iterator[Difference]:
        for name, before in recorded.request.envelope.compared.items():
            after = got.envelope.compared.get(name)
            if before.orders and after and after.orders and name not in self._ignore:
                for found in order_differences(before.orders, after.orders, compare):
                    if order_is_known(recorded, self._imported):
                        yield found

    def _histories(
        self, recorded: History, got: History, compare: Comparer
    ) -> Iterator[Difference]:
        if recorded.digest == got.digest and not compare.renaming:
            return
        system = len(recorded.system) if len(recorded.system) == len(got.system) else 0
        for index in range(system):
            a, b = recorded.system[index], got.system[index]
            if not self._cache.holds(a.digest, b.digest):
                found = compare.in_system().messages(index, a.message, b.message)
                yield from self._cache.remember(
                    (a.digest, b.digest), found, compare.renaming, system=True
                )
        digests = without_system(recorded.digest), without_system(got.digest)
        if parting := self._earlier_parting(recorded, got):
            self._partings[digests] = parting
            yield from compare.messages(*parting)
        sides = self._messages(*self._new_turns(recorded, got))
        old, new = ([(at, message) for at, message in side if at >= system] for side in sides)
        old, new = self._uncompared.removed(old, new, compare)
        found = compare.conversations(old, new)
        # A later turn can change what a name means, or which result is the edited one.
        lasts = not (self._renaming or self._replacements)
        for difference in self._cache.remember(digests, found, compare.renaming):
            if lasts and len(recorded.system) == len(got.system):
                for (at, before), (_, after) in zip(old, new, strict=False):
                    if at == difference.message:
                        self._partings[digests] = at, before, after
            yield difference

    def _earlier_parting(self, recorded: History, got: History) -> _Parting | None:
        """In a loose replay, each request differs first where the one before it did."""
        stems = (stem for _, stem in _stems(recorded, got)) if self._partings else ()
        return next(filter(None, map(self._partings.get, stems)), None)

    def _messages(self, old: Sequence[Turn], new: Sequence[Turn]) -> tuple[Numbered, Numbered]:
        """From the first turn that may differ on, and without the results that were edited."""
        edited = {
            pair.place
            for replacement in self._replacements
            if self._may_hold(replacement, old) and (pair := replacement.locate(old))
        }
        before: Numbered = []
        after: Numbered = []
        for a, b in zip_longest(old, new):
            if not before and a and b and not self._renaming and a.digest() == b.digest():
                continue
            skipped = (
                [label for label, p in a.links()[0] if p.place in edited] if a and edited else []
            )
            before += exact_messages(a, skipped) if a else []
            after += exact_messages(b, skipped) if b else []
        return before, after

    def _new_turns(self, recorded: History, got: History) -> tuple[Sequence[Turn], Sequence[Turn]]:
        """Those after the longest beginnings that are known to match."""
        for back, stems in _stems(recorded, got):
            if self._cache.holds(*stems):
                return recorded.recent[-back:], got.recent[-back:]
        return recorded.turns(), got.turns()

    @staticmethod
    def _may_hold(replacement: Replacement, turns: Sequence[Turn]) -> bool:
        # With earlier turns skipped, a later call that merely looks the same must not pass for it.
        skipped = bool(turns) and turns[0].start > 0
        return not skipped or any(turn.stem == replacement.stem for turn in turns)


def _stems(recorded: History, got: History) -> Iterator[tuple[int, tuple[bytes, bytes]]]:
    """The digests of both histories without their last turn, their last two, and so on."""
    if len(recorded.system) == len(got.system):
        turns = zip(reversed(recorded.recent), reversed(got.recent), strict=False)
        for back, (old, new) in enumerate(turns, 1):
            yield back, (without_system(old.stem), without_system(new.stem))


def _value_of(request: Request, name: str) -> Json:
    if setting := request.envelope.compared.get(name):
        return setting.value
    if name == request.envelope.list_field:
        return [parse(entry.raw) for entry in request.history.entries()]
    return UNSET


def is_partial(recorded: Call, got: Request) -> bool:
    """Whether only part of `got` can be compared with the call."""
    return _needs_trace_view(recorded, got) or recorded.trace_gap("request") is not None


def _needs_trace_view(recorded: Call, got: Request) -> bool:
    """An exact request that lacks an image is still compared in full, with LOST in its place."""
    trace, api = recorded.trace, recorded.request.envelope.api
    if trace is None:
        return False
    is_whole = trace.exact and not trace.gap("tools")
    return not is_whole or api is not got.envelope.api or not api.conversational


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
