"""What differs between two JSON values."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import UNSET

from playhead.compare.alignment import paired
from playhead.compare.volatile import Volatile
from playhead.compare.walker import JsonPath, Walker
from playhead.model.values import Json, JsonObject
from playhead.tape_tests.hunks import Hunk, Hunks

ORDER = object()
"""Ends the path of an edit that only reorders the `properties` of a schema."""


class ValueEdit(NamedTuple):
    path: JsonPath
    """An item that is added names the place that it takes in the old list."""
    old: Json
    new: Json
    """UNSET where that side has nothing."""
    hunk: Hunk | None = None
    """If both are text."""


def with_new_value(value: Json, edit: ValueEdit, depth: int) -> Json:
    """`value` is `depth` steps down the edit's path."""
    if len(edit.path) == depth:
        return edit.new
    step = edit.path[depth]
    if step is ORDER:
        return {name: value[name] for name in edit.new} | value
    if isinstance(value, dict):
        changed = value | {step: with_new_value(value.get(step, UNSET), edit, depth + 1)}
        return {name: inner for name, inner in changed.items() if inner is not UNSET}
    if edit.old is UNSET and len(edit.path) == depth + 1:
        return [*value[:step], edit.new, *value[step:]]
    items = [*value[:step], with_new_value(value[step], edit, depth + 1), *value[step + 1 :]]
    return [item for item in items if item is not UNSET]


def name_of(item: Json) -> str:
    match item:
        case {"name": str(name)} | {"function": {"name": str(name)}}:
            return name
    return ""


class EditFinder(Walker[list[ValueEdit]]):
    """A walk yields the edits of one value together."""

    def __init__(self, volatile: Volatile) -> None:
        self.volatile = volatile
        self.hunks = Hunks(volatile)

    def blank(self, value: Json) -> str:
        """Equal for two values that differ only in what is volatile."""
        if value is UNSET:
            return ""
        return self.volatile.blank(msgspec.json.encode(value, order="sorted").decode())

    def pair_items(
        self, old: Sequence[Json], new: Sequence[Json]
    ) -> Iterable[tuple[int, Json, Json]]:
        return paired(old, new, self.blank, _label)

    def objects(
        self, path: JsonPath, old: JsonObject, new: JsonObject
    ) -> Iterator[list[ValueEdit]]:
        yield from super().objects(path, old, new)
        before, after = [name for name in old if name in new], [name for name in new if name in old]
        if path[-1] == "properties" and before != after:
            yield [ValueEdit((*path, ORDER), before, after)]

    def leaves(self, path: JsonPath, old: Json, new: Json) -> Iterator[list[ValueEdit]]:
        if isinstance(old, str) and isinstance(new, str):
            if old != new and (hunks := self.hunks.between(old, new)):
                yield [ValueEdit(path, old, new, hunk) for hunk in hunks]
        elif self.blank(old) != self.blank(new):
            yield [ValueEdit(path, old, new)]


def _label(item: Json) -> str:
    """What an item of a list goes by while its content changes."""
    return name_of(item) or (str(item.get("type")) if isinstance(item, dict) else "")
