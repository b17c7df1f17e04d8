"""Walking two JSON values side by side."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Generic, TypeAlias, TypeVar

from msgspec import UNSET

from playhead.model.values import Json, JsonObject

T = TypeVar("T")
JsonPath: TypeAlias = tuple[Json, ...]
"""Names and indexes, from the outermost value inward."""


class Walker(ABC, Generic[T]):
    """Yields every difference, lazily. A side that has nothing at a path is UNSET there."""

    def walk(self, path: JsonPath, old: Json, new: Json) -> Iterator[T]:
        if isinstance(old, dict) and isinstance(new, dict):
            yield from self.objects(path, old, new)
        elif isinstance(old, list) and isinstance(new, list):
            for index, a, b in self.pair_items(old, new):
                yield from self.walk((*path, index), a, b)
        else:
            yield from self.leaves(path, old, new)

    def objects(self, path: JsonPath, old: JsonObject, new: JsonObject) -> Iterator[T]:
        for name in old | new:
            yield from self.walk((*path, name), old.get(name, UNSET), new.get(name, UNSET))

    def pair_items(
        self, old: Sequence[Json], new: Sequence[Json]
    ) -> Iterable[tuple[int, Json, Json]]:
        return ((at, a, b) for at, (a, b) in enumerate(zip_longest(old, new, fillvalue=UNSET)))

    @abstractmethod
    def leaves(self, path: JsonPath, old: Json, new: Json) -> Iterable[T]:
        """The differences of two values that are not both objects or both lists."""


def first(*differences: Iterable[T]) -> T | None:
    """Nothing after it is compared."""
    return next((each for some in differences for each in some), None)
