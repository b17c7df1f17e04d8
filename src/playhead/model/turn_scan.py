"""Work on a history that is done once for each turn, however often the turn is sent again."""

from bisect import bisect_left
from collections.abc import Callable, Hashable
from itertools import compress, count, islice
from operator import attrgetter, is_not
from typing import Generic, NamedTuple, TypeVar

from playhead.model.history import Entry, History, Turn, leading_system, split_turns

T = TypeVar("T")

# About as many conversations as an agent has under way.
_KEPT = 16


class Recent(Generic[T]):
    """The values that were last asked for."""

    def __init__(self) -> None:
        self._values: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        return self._values.get(key)

    def made(self, key: Hashable, make: Callable[[], T]) -> T:
        values = self._values
        value = values[key] = values.pop(key) if key in values else make()
        if len(values) > _KEPT:
            del values[next(iter(values))]
        return value


class Listings:
    """Lists a history's entries by copying its parent's list, and not by visiting each ancestor."""

    def __init__(self) -> None:
        self._lists = Recent[list[Entry]]()

    def of(self, history: History) -> list[Entry]:
        """The list must not be changed."""
        return self._lists.made(history, lambda: self._listed(history))

    def _listed(self, history: History) -> list[Entry]:
        if (earlier := self._lists.get(history.parent)) is None:
            return list(history.entries())
        return [*history.head, *earlier[len(history.head) : history.keep], *history.tail]


class _Pass(NamedTuple, Generic[T]):
    entries: list[Entry]
    system: int
    turns: list[Turn]
    states: list[T]


class TurnScan(Generic[T]):
    """`itertools.accumulate` over turns, which goes on from where a recent history differs.

    `step` must not change the state that it is given. It is not shown the leading system messages,
    which may change on every call, so a turn's stem and anchor may be those under other ones.
    """

    def __init__(self, first: T, step: Callable[[T, Turn], T]) -> None:
        self._first, self._step = first, step
        self._passes: list[_Pass[T]] = []

    def over(self, entries: list[Entry]) -> list[T]:
        """The first state, and that after each turn. Neither list may be changed afterwards."""
        system = leading_system(entries)
        best, shared = self._most_alike(entries, len(system))
        # The last shared turn may have grown, so it is done again.
        kept = bisect_left(best.turns, shared, key=attrgetter("start")) - 1 if best else 0
        if best and kept > 0:
            turns, states = best.turns[:kept], best.states[: kept + 1]
            start, stem, anchor, _ = best.turns[kept]
        else:
            turns, states, start, stem, anchor = [], [self._first], 0, b"", b""
        for turn, _ in split_turns(entries[start:], start, stem, anchor, system):
            turns.append(turn)
            own = turn if turn.start else Turn(len(system), b"", b"", turn.entries[len(system) :])
            states.append(self._step(states[-1], own) if own.entries else states[-1])
        # Conversations that share no more than their opening each need a place of their own.
        continued = best if best and 2 * shared > len(best.entries) else None
        others = (each for each in self._passes if each is not continued)
        self._passes = [_Pass(entries, len(system), turns, states), *islice(others, _KEPT - 1)]
        return states

    def _most_alike(self, entries: list[Entry], system: int) -> tuple[_Pass[T] | None, int]:
        """With the place of the first entry that differs."""
        best, most = None, system
        for each in self._passes:
            if each.system == system and (end := min(len(entries), len(each.entries))) > most:
                pairs = islice(entries, system, None), islice(each.entries, system, None)
                if (shared := next(compress(count(system), map(is_not, *pairs)), end)) > most:
                    best, most = each, shared
        return best, most
