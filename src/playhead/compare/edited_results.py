"""Finding a tool call's result again in later requests, so that an edit can take its place."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from playhead.model.history import PairedResult, Turn, only_system, without_system
from playhead.model.messages import ToolCall
from playhead.model.observations import answers_calls, names_call, observations
from playhead.model.records import Request
from playhead.model.values import Json, fingerprint


class Issued:
    """The tool calls that answers gave out. Only what is unique among them identifies a call."""

    def __init__(self) -> None:
        self._counts: Counter[str | bytes] = Counter()
        self._asked: set[str | bytes] = set()
        self.revision = 0
        """Goes up when `count` would no longer give what it has given."""

    def add(self, call: ToolCall, position: int) -> None:
        for mark in (_signature(call, position), call.id):
            if mark and self._counts[mark] < 2:
                self._counts[mark] += 1
                self.revision += mark in self._asked

    def count(self, mark: str | bytes) -> int:
        """How many calls had this id or signature, where 2 stands for several."""
        self._asked.add(mark)
        return self._counts[mark]


def edit_identity(call: ToolCall, position: int, result: Json) -> bytes:
    """The same for a recorded call and its served copy, whose id and arguments may differ."""
    return fingerprint((call.name, position, result))


def _signature(call: ToolCall, position: int | None) -> bytes:
    return fingerprint((*call.asks, position))


class Replacement(Struct, frozen=True):
    """An edited tool result, with what is known of the call that it belongs to."""

    result: Json
    call: ToolCall
    position: int
    stem: bytes
    anchor: bytes
    issued: Issued
    next_piece: tuple[bytes, int] | None = None
    """A turn's stem and a piece of its user message: where an error of the call would be added."""

    @classmethod
    def of(
        cls, result: Json, call: ToolCall, position: int, request: Request, issued: Issued
    ) -> "Replacement":
        history = request.history
        anchor = history.last.digest if history.last else b""
        last = history.recent[-1:]
        next_piece = next(((turn.stem, len(observations(turn))) for turn in last), None)
        return cls(result, call, position, history.digest, anchor, issued, next_piece)

    @property
    def system(self) -> bytes:
        return only_system(self.stem)

    @property
    def is_named(self) -> bool:
        """Whether its call has an id that no other has."""
        return self.issued.count(self.call.id) == 1

    def may_be_in(self, turn: Turn) -> bool:
        """False only if `turn` can never have a say in locating this, under any system prompt."""
        own, count = self.call, self.issued.count
        stems = self.stem, (self.next_piece or (self.stem,))[0]
        ids = (result.id for entry in turn.entries for result, _ in entry.results)
        if without_system(turn.stem) in map(without_system, stems) or names_call(turn, own):
            return True
        if own.id and own.id in ids:
            return True
        signature = _signature(own, self.position)
        return any(
            _signature(call, self.position) == signature
            and not (own.id and count(call.id))
            and (count(signature) < 2 or turn.anchor == self.anchor)
            for call in turn.calls[self.position :][:1]
        )

    def locate_observation(self, turns: Sequence[Turn]) -> PairedResult | None:
        """The piece of a user message that this replaces."""
        stem, piece = self.next_piece or (b"", 0)
        for turn in turns:
            is_extended = piece and without_system(turn.stem) == without_system(stem)
            if is_extended and (added := observations(turn)[piece:]):
                return added[0]
        own = [turn for turn in turns if without_system(turn.stem) == without_system(self.stem)]
        if not own and self.is_named:
            own = [turn for turn in turns if names_call(turn, self.call)]
        firsts = ((turn, each) for turn in own for each in observations(turn)[:1])
        return next((each for turn, each in firsts if answers_calls(turn, each, [self.call])), None)

    def locate(self, turns: Sequence[Turn]) -> PairedResult | None:
        """The result that this replaces."""
        found = [
            (
                (
                    pair.result.id == self.call.id,
                    turn.stem == self.stem,
                    turn.anchor == self.anchor,
                ),
                pair,
            )
            for turn in turns
            for pair in turn.pairs()
            if self._fits(turn, pair)
        ]
        # A lookalike that no answer gave out is history from before the run, so the later wins.
        return max(reversed(found), key=lambda each: each[0])[1] if found else None

    def _fits(self, turn: Turn, pair: PairedResult) -> bool:
        own, count = self.call, self.issued.count
        same_id = pair.result.id == own.id
        named = same_id and self.is_named
        if pair.position is None:
            return named
        call = turn.calls[pair.position]
        if call.name != own.name or (count(call.id) and not same_id):
            return False
        if named:
            return turn.stem == self.stem or (call.arguments or {}) == (own.arguments or {})
        # The id is absent, reused or the client's own.
        signature = _signature(call, pair.position)
        if signature != _signature(own, self.position):
            # A client may respell the arguments, and a sliding window may put another call here.
            return (
                turn.stem == self.stem and pair.position == self.position and not count(signature)
            )
        alone = count(signature) == 1 and (same_id or not own.id)
        return alone or turn.stem == self.stem or turn.anchor == self.anchor
