"""What each volatile value of a recording is called in this run. Names are given once."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from playhead.compare.volatile import DURATION, Volatile, VolatileValue
from playhead.model.values import Json, encode, parse


class Name(NamedTuple):
    old: str
    new: str
    kind: str
    fleeting: bool = False
    """A clock in a system prompt, which holds for one request: a replay outruns the clock."""


class Renaming:
    """A one-to-one map. One made by `draft` adds to its base without changing it."""

    def __init__(self, volatile: Volatile, base: "Renaming | None" = None) -> None:
        self.volatile = volatile
        self.names: list[Name] = []
        self.clash: str | None = None
        """Why `align` last could not give a name."""
        self._base = base
        self._new: dict[tuple[str, bool], str] = {}
        self._old: dict[tuple[str, bool], str] = {}
        self._folders: dict[str, str] = dict(base._folders) if base else {}
        self._changes: bool = base is not None and base._changes

    def draft(self, names: Iterable[Name] = ()) -> "Renaming":
        draft = Renaming(self.volatile, self)
        for name in names:
            draft._add(name)
        return draft

    @property
    def changes_any(self) -> bool:
        return self._changes

    def holds(self, names: Iterable[Name]) -> bool:
        renamed = (name for name in names if name.kind != DURATION)
        return all(self._new_of(name.old, name.fleeting) == name.new for name in renamed)

    def settle(self, names: Iterable[Name], given: Iterable[str]) -> None:
        """Keep a served request's names. What the agent was `given` must come back as it is."""
        draft = self.draft(names)
        self.names += [name for name in draft.names if name.fleeting and name.old != name.new]
        for name in draft.names:
            if not name.fleeting:
                self._add(name)
        for found in (found for text in given for found in self.volatile.find(text)):
            if found.kind != DURATION and self._new_of(found.value) is None:
                self._add(Name(found.value, draft._renamed(found), found.kind))

    def align(self, recorded: str, got: str, in_system: bool = False) -> str | None:
        """`recorded` as it must read in this run. None if no renaming lets it be `got`."""
        if self._new_of(recorded) == got:
            return got
        theirs = iter(self.volatile.find(got))
        clashes: list[str] = []

        def new(found: VolatileValue) -> str:
            old, fleeting = found.value, in_system and found.kind == "time"
            known = self._new_of(old, fleeting)
            other = next(theirs, None)
            if other is None or other.kind != found.kind or other.value == known:
                return known or old
            if found.kind == DURATION:
                self._add(Name(old, other.value, DURATION))
                return other.value
            if known is not None:
                clashes.append(f"{old} is {known} in this run, so it cannot also be {other.value}")
                return known
            if taken := self._old_of(other.value, fleeting):
                clashes.append(f"{other.value} stands for {taken}, so it cannot also be {old}")
                return old
            self._add(Name(old, other.value, found.kind, fleeting))
            return other.value

        expected = self.volatile.replace(recorded, new)
        # Where the words differ too, the values may merely have been paired wrongly.
        if clashes and self.volatile.blank(recorded) == self.volatile.blank(got):
            self.clash = clashes[0]
        return None if clashes and expected == got else expected

    def ignores_field(self, name: Json, recorded: Json, got: Json) -> bool:
        """Whether both are numbers in a field such as `duration_ms`."""
        ignored = all(self.volatile.is_duration_field(name, each) for each in (recorded, got))
        if ignored:
            self._add(Name(str(recorded), str(got), DURATION))
        return ignored

    def apply(self, value: Json) -> Json:
        """A JSON value with the new names in it; the very same object if it needs none."""
        if isinstance(value, str):
            return self._apply_to_text(value)
        if isinstance(value, dict):
            pairs = [(self.apply(name), self.apply(inner)) for name, inner in value.items()]
            same = all(
                a is c and b is d for (a, b), (c, d) in zip(pairs, value.items(), strict=True)
            )
            return value if same else dict(pairs)
        if isinstance(value, list):
            items = [self.apply(inner) for inner in value]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        if type(value) in (int, float) and (text := self.apply(str(value))) != str(value):
            with suppress(ValueError):
                return parse(text, exact=True)
        return value

    def apply_inside(self, text: str) -> str:
        """For JSON in a string, whose escapes would hide a value or break a new one."""
        try:
            value = parse(text, exact=True)
        except ValueError:
            return self._apply_to_text(text)
        changed = self.apply(value)
        return text if changed is value else encode(changed).decode()

    def _apply_to_text(self, text: str) -> str:
        # An id that is known by the words around it may also stand alone, as an argument.
        changed = self._new_of(text) or self.volatile.replace(text, self._renamed)
        return text if changed == text else changed

    def _renamed(self, found: VolatileValue) -> str:
        old = found.value
        if known := self._new_of(old) or self._new_of(old, fleeting=True):
            return known
        # An answer may name a new file in a folder that has moved.
        folder = old if found.kind == "path" and self._folders else ""
        while folder:
            if folder in self._folders:
                return self._folders[folder] + old[len(folder) :]
            folder = folder.rpartition("/")[0]
        return old

    def _add(self, name: Name) -> None:
        self.names.append(name)
        if name.kind == DURATION:
            return
        self._new[name.old, name.fleeting] = name.new
        self._old.setdefault((name.new, name.fleeting), name.old)
        if name.old != name.new:
            self._changes = True
            if name.kind == "path":
                self._folders.setdefault(*_moved_folder(name.old, name.new))

    def _new_of(self, old: str, fleeting: bool = False) -> str | None:
        known = self._new.get((old, fleeting))
        return self._base._new_of(old, fleeting) if known is None and self._base else known

    def _old_of(self, new: str, fleeting: bool) -> str | None:
        known = self._old.get((new, fleeting))
        return self._base._old_of(new, fleeting) if known is None and self._base else known


def _moved_folder(old: str, new: str) -> tuple[str, str]:
    """Both paths without the ending that they share."""
    a, b = old.split("/"), new.split("/")
    while min(len(a), len(b)) > 2 and a[-1] == b[-1]:
        del a[-1], b[-1]
    return "/".join(a), "/".join(b)


def texts_in(value: Json) -> Iterator[str]:
    """Each piece of a JSON value in which a volatile value may stand."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield name
            yield from texts_in(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from texts_in(inner)
    elif type(value) in (str, int, float):
        yield str(value)
