"""The data that one call of a marked tool could read, and what the tool then changes in it."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from typing import Any

from playhead.sdk.data_text import Batch, Contents, Read
from playhead.sdk.library_data import DrawnFields
from playhead.sdk.library_objects import is_lazy
from playhead.sdk.object_parts import PER_CALLER, WHOLE, is_local, parts_of, variable_in
from playhead.sdk.tool_changes import (
    Changes,
    Parts,
    changed,
    changes_in,
    items_of,
    note_change,
    undone,
)

_left_in_variables: dict[str, str | None] = {}
_open: set["Snapshot"] = set()
_noting = threading.RLock()
os.register_at_fork(after_in_child=_noting._at_fork_reinit)  # type: ignore[attr-defined]


def is_set_by_tool(variable: str) -> bool:
    """As by a `load_dotenv()` inside it."""
    return _left_in_variables.get(variable, False) == os.environ.get(variable)


class Snapshot:
    """While it is entered, changes to what has been read through it count as the tool's."""

    _changes_noted = 0

    def __init__(self) -> None:
        self._changes_at_start = self._catch_up()
        self._parts: dict[int, tuple[object, Parts]] = {}
        self._contents: list[Contents] = []
        self._earlier: dict[int, Changes] = {}
        self.begin_reading(undoes_changes=True)

    def begin_reading(self, undoes_changes: bool) -> None:
        """Each begins as a replay's does. What an earlier one has read stays watched."""
        self._undoes_changes = undoes_changes
        self._holders_read: dict[int, object] = {}
        self.kinds_read: list[type] = []
        """Of what `holders_read` does not list one by one."""
        self.drawn = DrawnFields()
        self.credentials: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.addresses: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """Those in libraries' objects, by class and field."""

    def __enter__(self) -> None:
        self._environment = dict(os.environ)
        _open.add(self)

    def __exit__(self, *_: object) -> None:
        with _noting:
            self._note_changes()
            _open.discard(self)
        for name, _value in self._environment.items() ^ os.environ.items():
            _left_in_variables[name] = os.environ.get(name)

    def is_overtaken(self) -> bool:
        """Whether a tool in another thread has changed some data since this began to read."""
        return self._catch_up() != self._changes_at_start

    @staticmethod
    def _catch_up() -> int:
        with _noting:
            for running in list(_open):
                running._note_changes(by_another=True)
            return Snapshot._changes_noted

    @property
    def has_met_changes(self) -> bool:
        """Those of earlier calls."""
        return bool(self._earlier)

    def parts(self, holder: object) -> Parts:
        if id(holder) not in self._parts:
            self._parts[id(holder)] = holder, parts_of(holder)
        self._holders_read[id(holder)] = holder
        return self._seen(holder, self._parts[id(holder)][1])

    def behind(self, value: Any) -> Any:
        """What a proxy stands for by now, such as Flask's `request`."""
        if is_lazy(type(value)):
            wrapped = self.parts(value)["_wrapped"]
            return value if type(wrapped) is object else wrapped
        if is_local(type(value)) and (variable := variable_in(value)):
            held = (parts := self.parts(variable)).get(WHOLE, parts)
            return getattr(held, "data", held) or {}  # Without its thread's id.
        if type(value).__name__ == "LocalProxy":
            with suppress(RuntimeError):
                return value._get_current_object()
            return None
        return value

    def contents(self, holders: Batch, read: Read | None = None) -> Contents:
        self._contents.append(now := Contents(holders, read))
        self.kinds_read.append(type(holders[0]))
        if not changed or changed.keys().isdisjoint(map(id, holders)):
            return now
        held = [
            self._seen_in(holder, each) if id(holder) in changed else each
            for holder, each in zip(holders, now.held, strict=True)
        ]
        return Contents(held)

    def holders_read(self) -> list[tuple[object, Parts]]:
        return [(holder, self.parts(holder)) for holder in [*self._holders_read.values()]]

    def _seen(self, holder: object, parts: Parts) -> Parts:
        if id(holder) not in changed:
            return parts
        earlier = self._earlier.setdefault(id(holder), changes_in(holder))
        return undone(parts, earlier) if self._undoes_changes else parts

    def _seen_in(self, holder: object, held: Any) -> object:
        if issubclass(type(held), dict):
            return self._seen(holder, held)
        return self._seen(holder, {WHOLE: items_of(held)})[WHOLE]

    def _note_changes(self, by_another: bool = False) -> None:
        for holder, before in list(self._parts.values()):
            if not (by_another and isinstance(holder, PER_CALLER)):
                with suppress(Exception):
                    self._note(holder, before, parts_of(holder))
        for contents in self._contents:
            with suppress(Exception):
                for holder, old, new in contents.changes():
                    if type(old) is not dict:
                        old, new = {WHOLE: old}, {WHOLE: new}
                    self._note(holder, old, new)

    def _note(self, holder: object, before: Parts, now: Parts) -> None:
        Snapshot._changes_noted += note_change(
            holder, self._earlier.get(id(holder), {}), before, now
        )
