"""Edits of JSON values, and making them to other values of the same shape."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import UNSET

from playhead.compare.alignment import paired
from playhead.compare.volatile import Volatile
from playhead.compare.walker import JsonPath, Walker
from playhead.model.values import Json, JsonObject, encode, parse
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
    order: Sequence[str] = ()
    """If it adds or moves a property of a schema: all their names, in the new order."""

    def adds_at(self, depth: int) -> bool:
        return self.old is UNSET and len(self.path) == depth + 1


def by_step(edits: Iterable[ValueEdit], depth: int) -> dict[Json, list[ValueEdit]]:
    groups = defaultdict(list)
    for edit in edits:
        groups[edit.path[depth]].append(edit)
    return dict(groups)


def name_of(item: Json) -> str:
    match item:
        case {"name": str(name)} | {"function": {"name": str(name)}}:
            return name
    return ""


class Patcher(Walker[list[ValueEdit]]):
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
        order = list(new) if path[-1] == "properties" else []
        for edits in super().objects(path, old, new):
            yield [e._replace(order=order) if e.adds_at(len(path)) else e for e in edits]
        before, after = [name for name in old if name in new], [name for name in new if name in old]
        if order and before != after:
            yield [ValueEdit((*path, ORDER), before, after, order=order)]

    def leaves(self, path: JsonPath, old: Json, new: Json) -> Iterator[list[ValueEdit]]:
        if isinstance(old, str) and isinstance(new, str):
            if old != new and (hunks := self.hunks.between(old, new)):
                yield [ValueEdit(path, old, new, hunk) for hunk in hunks]
        elif self.blank(old) != self.blank(new):
            yield [ValueEdit(path, old, new)]

    def apply(self, edits: Sequence[ValueEdit], edited: Json, value: Json, depth: int) -> Json:
        """`edits` were made to `edited`, which is `depth` steps down their paths."""
        if len(edits[0].path) == depth and not edits[0].hunk:
            return self.new_value(edits[0]) if self.blank(value) == self.blank(edited) else value
        if isinstance(edited, dict) and isinstance(value, dict):
            changed = value | {
                name: self.apply(inner, edited.get(name, UNSET), value.get(name, UNSET), depth + 1)
                for name, inner in by_step(edits, depth).items()
                if name is not ORDER
            }
            order = next((e.order for e in edits if e.order and len(e.path) == depth + 1), ())
            if list(value) == list(edited):
                changed = {name: changed[name] for name in order if name in changed} | changed
            return {name: inner for name, inner in changed.items() if inner is not UNSET}
        if isinstance(edited, list) and isinstance(value, list):
            return self._apply_to_list(edits, edited, value, depth)
        return self._apply_to_texts([edit for edit in edits if edit.hunk], value)

    def new_value(self, edit: ValueEdit) -> Json:
        """The tape goes on in the names that its volatile values had."""
        if edit.new is UNSET:
            return UNSET
        renamed, text = self.hunks.renamed, encode(edit.new).decode()
        return parse(self.volatile.replace(text, lambda f: renamed.get(f.value, f.value)), True)

    def _apply_to_list(
        self, edits: Sequence[ValueEdit], edited: list[Json], value: list[Json], depth: int
    ) -> list[Json]:
        slots, names = [[item] for item in value] + [[]], [*map(name_of, value)]
        alike = [*map(_label, value)] == [*map(_label, edited)]
        for index, inner in by_step([e for e in edits if not e.adds_at(depth)], depth).items():
            name = name_of(edited[index])
            at = index if alike or not name else names.index(name) if name in names else len(value)
            if at < len(value):
                slots[at] = [self.apply(inner, edited[index], value[at], depth + 1)]
        for edit in reversed(edits) if alike else ():
            if edit.adds_at(depth):
                slots[edit.path[depth]].insert(0, self.new_value(edit))
        return [item for slot in slots for item in slot if item is not UNSET]

    def _apply_to_texts(self, edits: Sequence[ValueEdit], value: Json) -> Json:
        """Clients send the same text now as a string and now as a part, to mark it for a cache."""
        if isinstance(value, list):
            return [self._apply_to_texts(edits, item) for item in value]
        if isinstance(value, dict):
            held = value.keys() & {"content", "text"}
            return value | {name: self._apply_to_texts(edits, value[name]) for name in held}
        for text in dict.fromkeys(edit.old for edit in edits) if isinstance(value, str) else ():
            hunks = [edit.hunk for edit in edits if edit.hunk and edit.old == text]
            value = self.hunks.apply(hunks, text, value)
        return value


def _label(item: Json) -> str:
    """What an item of a list goes by while its content changes."""
    return name_of(item) or (str(item.get("type")) if isinstance(item, dict) else "")
