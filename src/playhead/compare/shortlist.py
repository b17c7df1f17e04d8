"""Picks the few recorded calls that are worth a comparison, where no key can settle it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Generic, TypeAlias, TypeVar

from playhead.compare.renaming import Renaming
from playhead.compare.volatile import DURATION, KINDS
from playhead.model.values import Json
from playhead.secrets.markers import MARKER_START

T = TypeVar("T")
_Leaf: TypeAlias = str | int | float
_FEW = 4


class Shortlist(Generic[T]):
    """Each item is filed under its rarest value that a match must have unchanged."""

    def __init__(
        self, items: Iterable[T], compared: Callable[[T], Json], renaming: Renaming | None
    ) -> None:
        """`compared` gives some of what a `Comparer` will compare of an item."""
        self._items, self._compared = list(items), compared
        self._volatile = renaming.volatile if renaming else None

    def of(self, asked: Json) -> list[T]:
        """In order, and with every item that could match."""
        if len(self._items) <= _FEW:
            return self._items
        leaves = set(_leaves(asked))
        # A marker that the agent sends may stand for any value.
        if any(map(_has_marker, leaves)):
            return self._items
        places = (at for leaf in (None, *leaves) for at in self._filed.get(leaf, ()))
        return [self._items[at] for at in sorted(places)]

    @cached_property
    def _filed(self) -> dict[_Leaf | None, list[int]]:
        leaves = [dict.fromkeys(_leaves(self._compared(item))) for item in self._items]
        counts = Counter(leaf for own in leaves for leaf in own)
        filed: defaultdict[_Leaf | None, list[int]] = defaultdict(list)
        for at, own in enumerate(leaves):
            rarest_first = sorted(own, key=counts.__getitem__)
            filed[next(filter(self._is_fixed, rarest_first), None)].append(at)
        return filed

    def _is_fixed(self, leaf: _Leaf) -> bool:
        if volatile := self._volatile:
            # Another kind may be known only by the words around it, and then stand alone.
            if not KINDS.keys() >= set(volatile.kinds) or volatile.find(str(leaf)):
                return False
            if DURATION in volatile.kinds and not isinstance(leaf, str):
                return False
        return not _has_marker(leaf)


def _has_marker(leaf: _Leaf) -> bool:
    return isinstance(leaf, str) and MARKER_START in leaf


def _leaves(value: Json) -> Iterator[_Leaf]:
    waiting = [value]
    while waiting:
        if isinstance(each := waiting.pop(), dict | list):
            waiting += each.values() if isinstance(each, dict) else each
        elif type(each) in (str, int, float):
            yield each
