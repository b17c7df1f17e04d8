"""Aligning two sequences: of words, messages, list items or steps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from msgspec import UNSET, UnsetType

from playhead.compare import similarity

T = TypeVar("T")

# A larger gap between paired items is filled in order, without comparing each with each.
_LARGEST_SEARCH = 2_500
# A common subsequence takes a bit of memory for each pair of items: here 50 MB.
_LARGEST_ALIGNMENT = 400_000_000


class Gap(NamedTuple):
    """A stretch that two sequences do not share."""

    start: int
    stop: int
    new_start: int
    new_stop: int


def shared(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The indexes of a longest common subsequence; of huge sequences, only of their shared ends."""
    numbers: dict[Hashable, int] = {}
    a, b = ([numbers.setdefault(item, len(numbers)) for item in side] for side in (old, new))
    head = similarity.shared_start(a, b)
    tail = similarity.shared_end(a[head:], b[head:])
    blocks = [(0, 0, head), (len(a) - tail, len(b) - tail, tail)]
    if (len(a) - head - tail) * (len(b) - head - tail) <= _LARGEST_ALIGNMENT:
        blocks = similarity.shared_blocks(a, b)
    return [(i + n, j + n) for i, j, size in blocks for n in range(size)]


def gaps(
    old: Sequence[Hashable], new: Sequence[Hashable], filler: Hashable = None
) -> Iterator[Gap]:
    """`filler`, such as a space, is shared only next to something else that is."""
    a, b = ([at for at, item in enumerate(side) if item != filler] for side in (old, new))
    anchors = [(a[i], b[j]) for i, j in shared([old[at] for at in a], [new[at] for at in b])]
    start = new_start = 0
    for i, j in [*anchors, (len(old), len(new))]:
        stop, new_stop = i, j
        while start < stop and new_start < new_stop and old[start] == new[new_start]:
            start, new_start = start + 1, new_start + 1
        while start < stop and new_start < new_stop and old[stop - 1] == new[new_stop - 1]:
            stop, new_stop = stop - 1, new_stop - 1
        if start < stop or new_start < new_stop:
            yield Gap(start, stop, new_start, new_stop)
        start, new_start = i + 1, j + 1


def paired(
    old: Sequence[T], new: Sequence[T], *keys: Callable[[T], Hashable], offset: int = 0
) -> Iterator[tuple[int, T | UnsetType, T | UnsetType]]:
    """All items with their index in `old`, paired by the first key and in between by the next."""
    if not (keys and old and new):
        yield from ((index, item, UNSET) for index, item in enumerate(old, offset))
        yield from ((offset + len(old), UNSET, item) for item in new)
        return
    start = new_start = 0
    for i, j in shared([*map(keys[0], old)], [*map(keys[0], new)]):
        yield from paired(old[start:i], new[new_start:j], *keys[1:], offset=offset + start)
        yield offset + i, old[i], new[j]
        start, new_start = i + 1, j + 1
    yield from paired(old[start:], new[new_start:], *keys[1:], offset=offset + start)


class Pairing(Generic[T]):
    """Pairs items that may have moved, in rounds from the surest evidence to the weakest."""

    def __init__(self, a: Sequence[T], b: Sequence[T]) -> None:
        self._a, self._b = a, b
        self._left = a, b
        self.to_b: dict[T, T] = {}
        self.to_a: dict[T, T] = {}

    def pair(self, a: T, b: T) -> None:
        self.to_b[a], self.to_a[b] = b, a

    def left(self) -> tuple[list[T], list[T]]:
        ours, theirs = self._left
        ours = [a for a in ours if a not in self.to_b]
        theirs = [b for b in theirs if b not in self.to_a]
        self._left = ours, theirs
        return ours, theirs

    def in_any_order(self, key: Callable[[T], Hashable], unique: bool = False) -> None:
        """With `unique`, only where a key occurs once on each side."""
        ours, theirs = self.left()
        if not ours or not theirs:
            return
        waiting: dict[Hashable, list[T]] = {}
        for b in reversed(theirs):
            waiting.setdefault(key(b), []).append(b)
        keys = list(map(key, ours))
        counts = Counter(keys if unique else ())
        for a, each in zip(ours, keys, strict=True):
            partners = waiting.get(each)
            if partners and (not unique or len(partners) == counts[each] == 1):
                self.pair(a, partners.pop())

    def in_order(self, key: Callable[[T], Hashable]) -> None:
        """Along the longest common subsequence."""
        ours, theirs = self.left()
        if not ours or not theirs:
            return
        if len(ours) * len(theirs) > _LARGEST_ALIGNMENT:
            self.in_any_order(key)
            return
        for i, j in shared([*map(key, ours)], [*map(key, theirs)]):
            self.pair(ours[i], theirs[j])

    def fill_gaps(self, kind: Callable[[T], Hashable], likeness: Callable[[T, T], float]) -> None:
        """Pair what lies at the same place, between items that are paired already."""
        between: defaultdict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
        for side, items in enumerate((self._a, self._b)):
            before = None
            for item in items:
                if item in (self.to_a if side else self.to_b):
                    before = item if side else self.to_b[item]
                else:
                    between[before, kind(item)][side].append(item)
        for ours, theirs in between.values():
            if len(ours) == len(theirs) or len(ours) * len(theirs) > _LARGEST_SEARCH:
                candidates = list(zip(ours, theirs, strict=False))
            else:
                candidates = [(a, b) for a in ours for b in theirs]
                candidates.sort(key=lambda each: -likeness(*each))
            for a, b in candidates:
                if a not in self.to_b and b not in self.to_a:
                    self.pair(a, b)

    def merged(self) -> Iterator[tuple[T | None, T | None]]:
        """Every item, in the order of the first sequence."""
        following: defaultdict[T | None, list[T]] = defaultdict(list)
        before = None
        for b in self._b:
            if b in self.to_a:
                before = b
            else:
                following[before].append(b)
        due = following[None]
        for a in self._a:
            if a in self.to_b:
                yield from ((None, b) for b in due)
                due = following[self.to_b[a]]
            yield a, self.to_b.get(a)
        yield from ((None, b) for b in due)
