"""Pairs the items of two sequences, from the surest evidence to the weakest."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, TypeVar

from playhead.compare import similarity

T = TypeVar("T")

# A larger gap between paired items is filled in order, without comparing each with each.
_LARGEST_SEARCH = 2_500
# A common subsequence takes a bit of memory for each pair of items: here 50 MB.
_LARGEST_ALIGNMENT = 400_000_000


class Pairing(Generic[T]):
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
        numbers: dict[Hashable, int] = {}
        a = [numbers.setdefault(key(item), len(numbers)) for item in ours]
        b = [numbers.get(key(item), -1) for item in theirs]
        if len(a) * len(b) > _LARGEST_ALIGNMENT:
            self.in_any_order(key)
            return
        for tag, a_start, a_end, b_start, b_end in similarity.stretches(a, b):
            if tag == "equal":
                for pair in zip(ours[a_start:a_end], theirs[b_start:b_end], strict=True):
                    self.pair(*pair)

    def fill_gaps(self, kind: Callable[[T], Hashable], likeness: Callable[[T, T], float]) -> None:
        """Pair what lies at the same place, between items that are paired already."""
        gaps: defaultdict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
        for side, items in enumerate((self._a, self._b)):
            before = None
            for item in items:
                if item in (self.to_a if side else self.to_b):
                    before = item if side else self.to_b[item]
                else:
                    gaps[before, kind(item)][side].append(item)
        for ours, theirs in gaps.values():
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
