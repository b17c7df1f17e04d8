"""Comparing a request with a recorded one in full.

Equal keys settle the usual case. This is for the rest: it explains a mismatch, and it accepts
the two differences that a key cannot express, a masked secret and an edited tool result.
"""

from collections.abc import Sequence
from itertools import zip_longest

from msgspec import UNSET, structs

from playhead.core import similarity
from playhead.core.calls import Request
from playhead.core.difference import Comparer, Difference
from playhead.core.edits import Replacement
from playhead.core.history import History, Turn
from playhead.core.messages import Message, Part, ToolCall, ToolResult
from playhead.core.secrets import Masker


class Matcher:
    def __init__(
        self,
        ignore: frozenset[str],
        replacements: Sequence[Replacement],
        masker: Masker | None,
    ) -> None:
        self._ignore = ignore
        self._replacements = replacements
        self._comparer = Comparer(masker)
        # Pairs of digests found to match, so that a long run is not compared again on each step.
        self._agreed: set[tuple[bytes, bytes]] = set()

    def difference(self, recorded: Request, got: Request) -> Difference | None:
        old, new = recorded.envelope, got.envelope
        for name in old.compared | new.compared:
            before, after = old.compared.get(name), new.compared.get(name)
            if name in self._ignore or (before and after and before.digest == after.digest):
                continue
            values = before.value if before else UNSET, after.value if after else UNSET
            if found := self._comparer.values(name.removeprefix(":"), *values):
                return found
        if not self._ignore.isdisjoint(old.api.history_fields):
            return None
        return self._histories(recorded.history, got.history)

    def _histories(self, recorded: History, got: History) -> Difference | None:
        if recorded.digest == got.digest:
            return None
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
                if a and b and a.digest() == b.digest():
                    continue
                start = (a or b).start
            blank = {label for label, pair in a.links()[0] if pair[3:] in exempt} if a else set()
            before += _canonical(a, blank) if a else []
            after += _canonical(b, blank) if b else []
        for index, sides in enumerate(zip_longest(before, after), start):
            if found := self._comparer.messages(index, *sides):
                return found
        self._agreed.add((recorded.digest, got.digest))
        return None

    def _unsettled_turns(
        self, recorded: History, got: History
    ) -> tuple[Sequence[Turn], Sequence[Turn]]:
        for back in range(1, min(len(recorded.recent), len(got.recent)) + 1):
            stems = recorded.recent[-back].stem, got.recent[-back].stem
            if stems[0] == stems[1] or stems in self._agreed:
                return recorded.recent[-back:], got.recent[-back:]
        return recorded.turns(), got.turns()

    @staticmethod
    def _may_hold(replacement: Replacement, turns: Sequence[Turn]) -> bool:
        # With earlier turns skipped, a later call that merely looks the same must not pass for it.
        skipped = bool(turns) and turns[0].start > 0
        return not skipped or any(turn.stem == replacement.stem for turn in turns)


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
