"""Which earlier answer a request continues."""

from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from playhead.model.history import Turn
from playhead.model.messages import Answer, Reference
from playhead.model.records import Request

T = TypeVar("T")

# Among this many identical conversations, any is as good a parent as another.
_CANDIDATES = 256


class Trail(Struct, frozen=True, array_like=True):
    """The traces that one exchange leaves in the requests that continue it."""

    history: bytes
    anchor: bytes
    envelope: bytes
    echo: bytes
    first_call: str
    answer_id: str
    conversation: str

    @classmethod
    def of(cls, request: Request, answer: Answer) -> "Trail":
        last, calls = request.history.last, answer.message.calls
        return cls(
            request.history.digest,
            last.digest if last else b"",
            request.envelope.key(frozenset()),
            answer.message.echo(),
            calls[0].id if calls else "",
            answer.id,
            request.envelope.conversation,
        )


def carries(request: Request, answer: Answer) -> bool:
    """Whether `request` holds or names `answer`, and does not merely start as its question did."""
    if request.envelope.previous_answer or request.envelope.conversation:
        return True
    echo, ids = answer.message.echo(), {call.id for call in answer.message.calls} - {""}
    return any(
        turn.echo() == echo
        or any(call.id in ids for call in turn.calls)
        or any(type(part) is Reference for entry in turn.entries for part in entry.message.parts)
        for turn in reversed(request.history.recent)
        if turn.entries[0].from_model
    )


class Lineage(Generic[T]):
    def __init__(self) -> None:
        self._by_history: defaultdict[bytes, list[tuple[Trail, T]]] = defaultdict(list)
        self._by_echo: defaultdict[bytes, list[tuple[Trail, T]]] = defaultdict(list)
        self._by_handle: dict[str, T] = {}

    def add(self, trail: Trail, exchange: T) -> None:
        self._by_history[trail.history].append((trail, exchange))
        self._by_echo[trail.echo].append((trail, exchange))
        for handle in (trail.answer_id, trail.conversation):
            if handle:
                self._by_handle[handle] = exchange

    def find(
        self,
        request: Request,
        possible: Callable[[T], bool] = lambda _: True,
        continued: Callable[[T], bool] = lambda _: False,
    ) -> tuple[T, Turn | None] | None:
        """The exchange that `request` continues, and the turn that answers it."""
        envelope, turns = request.envelope, request.history.recent
        held = self._by_handle.get(envelope.previous_answer or envelope.conversation)
        if held is not None and possible(held):
            return held, turns[0] if turns else None
        for turn in reversed(turns):
            if not turn.entries[0].from_model:
                continue
            found = [
                c for c in self._by_history.get(turn.stem, ())[-_CANDIDATES:] if possible(c[1])
            ]
            if len(found) == 1:
                return found[0][1], turn
            echo, calls = turn.echo(), turn.calls
            first_call = calls[0].id if calls else ""
            # A sliding window or a changing system prompt breaks the prefix, but not the echo.
            found = found or [
                (trail, exchange)
                for trail, exchange in self._by_echo.get(echo, ())[-_CANDIDATES:]
                if (trail.anchor == turn.anchor or (first_call and trail.first_call == first_call))
                and possible(exchange)
            ]
            if found:
                key = envelope.key(frozenset())
                ranks = [
                    (
                        t.echo == echo,
                        t.first_call == first_call,
                        t.envelope == key,
                        not continued(e),
                    )
                    for t, e in found
                ]
                return found[ranks.index(max(ranks))][1], turn
        return None
