"""The plain data in any Python object, as JSON."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import Any

from playhead.compare.tool_context import NOT_COMPARED, UNREADABLE
from playhead.model.surrogates import mend
from playhead.model.values import Json, JsonObject, encode
from playhead.sdk.code_names import is_only_added_to, names_in
from playhead.sdk.data_text import (
    Batch,
    anywhere,
    has_parts,
    scalar_text,
    stored_digest,
)
from playhead.sdk.library_text import SnapshotText, library_text
from playhead.sdk.object_parts import PER_CALLER, WHOLE, Content, is_library_object, parts_of
from playhead.sdk.orm_rows import can_expire, is_emptied, key_fields
from playhead.sdk.parameter_uses import Reads
from playhead.sdk.plain_objects import (
    COLLECTIONS,
    LEAVES,
    SCALARS,
    attributes_of,
    cells_of,
    is_from_library,
    is_own_collection,
)
from playhead.sdk.run_contexts import Private, context_data
from playhead.sdk.snapshot import Snapshot
from playhead.sdk.tool_changes import Items, Parts
from playhead.secrets.fields import hidden_fields, is_credential_field
from playhead.secrets.markers import MARKER_START

# Past these, data is compared by a digest, and a refusal does not show where it differs.
_LONGEST_SHOWN = 2000
_MOST_SHOWN = 100
_DEEPEST_SHOWN = 12
_MOST_CIRCLES = 1000


class _Mesh(Exception):
    """So many ways lead back to an object that showing them all would never end."""


def is_plain_json(value: object) -> bool:
    """Whether the stored form of an argument says all there is to it."""
    level = [value]
    seen: set[int] = set()
    for _ in range(_DEEPEST_SHOWN):
        kinds = {kind for kind in set(map(type, level)) if not issubclass(kind, LEAVES)}
        if not kinds:
            return True
        holders = {id(each): each for each in level if type(each) in kinds}
        if not all(map(_is_json_holder, kinds)) or holders.keys() <= seen:
            return False
        seen |= holders.keys()
        level = [*chain.from_iterable(map(_held_by, holders.values()))]
    return False


def _is_json_holder(kind: Any) -> bool:
    """Whether its JSON leaves out none of its parts."""
    if issubclass(kind, (dict, *COLLECTIONS)):
        return not (is_own_collection(kind) and kind.__dictoffset__)
    if not hasattr(kind, "__private_attributes__"):
        return is_dataclass(kind)
    return not (kind.__private_attributes__ or any(it.exclude for it in kind.model_fields.values()))


def _held_by(holder: Any) -> Collection[object]:
    if isinstance(holder, COLLECTIONS):
        return holder
    return (holder if isinstance(holder, dict) else parts_of(holder)).values()


class StateReader:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._above: dict[int, object] = {}
        self._circles = 0

    def of(self, value: object) -> Json:
        """Never raises: recording must not break a tool that works."""
        self._circles = 0
        try:
            return self._state(value)
        except Exception:
            return UNREADABLE

    def of_context(self, context: object, reads: Reads) -> Json:
        try:
            return self.of(context_data(context, reads))
        except Exception:
            return UNREADABLE

    def of_receiver(self, value: object, names: Collection[str] | None) -> Json:
        if isinstance(value, type):
            return value.__qualname__
        parts = self._snapshot.parts(value)
        kept = {name: parts[name] for name in parts if names is None or name in names}
        if can_expire(type(value)):
            is_keyed = is_emptied(type(value), kept.values())
            for name in key_fields(type(value)):
                kept.setdefault(name, parts.get(name) if is_keyed else NOT_COMPARED)
        kept = self._undrawn(type(value), kept)
        return {"class": type(value).__qualname__} | _fields(kept, self.of)

    def of_closure(self, function: object) -> JsonObject:
        if not inspect.isfunction(function):
            return {}
        uses, states = [each.rpartition(".") for each in names_in(function).uses], {}
        for name, cell in cells_of(function).items():
            states[name] = self.of(cell)
            attributes = {attribute for of, _, attribute in uses if of == name}
            if is_only_added_to(self._snapshot.parts(cell)[WHOLE], attributes):
                states[name] = NOT_COMPARED
        return states

    def _state(self, value: Any) -> Json:
        kind = type(value := self._snapshot.behind(value))
        if value is None or kind in (bool, int):
            return value if value is None or abs(value) < 2**53 else str(value)
        if kind is Private:
            return _concealed(self._state(value.held))
        if kind is Content:
            return _digest_of(value)
        if issubclass(kind, str | PurePath) and not issubclass(kind, Enum):
            return _shortened(anywhere(mend(str(value))))
        if issubclass(kind, bytes):
            return _shortened(repr(value))
        if issubclass(kind, SCALARS):
            return scalar_text(value)
        if id(value) in self._above:
            self._count_circles(1)
            return _placeholder(value)
        self._above[id(value)] = value
        try:
            return self._shown_or_digest(value)
        except Exception as error:
            if type(error) is _Mesh:
                raise
            return UNREADABLE
        finally:
            del self._above[id(value)]

    def _shown_or_digest(self, value: Any) -> Json:
        if not has_parts(value):
            return self._compound(value)
        if issubclass(type(value), (dict, *COLLECTIONS)) and len(value) > _MOST_SHOWN:
            return self._digest(value)
        if is_own_collection(type(value)) and not isinstance(value, dict) and attributes_of(value):
            return self._digest(value)
        try:
            if len(self._above) > _DEEPEST_SHOWN:
                self._count_circles(_MOST_CIRCLES // 4)  # This digest may cover all of a mesh.
                return self._digest(value)
            return self._compound(value)
        except _Mesh:
            if sum(map(has_parts, self._above.values())) > 1:
                raise
            return self._digest(value)

    def _count_circles(self, more: int) -> None:
        self._circles += more
        if self._circles > _MOST_CIRCLES:
            self._circles = 0
            raise _Mesh

    def _digest(self, value: object) -> str:
        return _digest_of(_StateText(self._snapshot, self._state).of(value))

    def _compound(self, value: Any) -> Json:
        if is_library_object(value):
            text = library_text(self._snapshot, [value])
            return f"{_placeholder(value)} {_digest_of(text)}"
        if inspect.isfunction(value) and not is_from_library(value.__module__):
            return {"function": value.__name__} | self.of_closure(inspect.unwrap(value))
        if inspect.ismethod(value) and not is_from_library(value.__module__):
            return {"function": value.__name__, "self": self._state(value.__self__)}
        if isinstance(value, partial):
            return self._state((value.func, value.args, value.keywords))
        if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
            return f"<{getattr(value, '__name__', 'function')}>"
        parts = self._snapshot.parts(value)
        if isinstance(value, PER_CALLER):
            return _placeholder(value)  # What it holds is compared among the globals.
        if parts.keys() == {WHOLE} and not isinstance(value, Mapping):
            state = _fields(parts, self._state)[WHOLE]
            is_set = isinstance(value, set | frozenset) and isinstance(state, list)
            return _shortened(sorted(state, key=encode) if is_set else state)
        if isinstance(value, Mapping):
            is_large = len(parts) > _MOST_SHOWN
            return self._digest(parts) if is_large else _fields(parts, self._state)
        return {"class": type(value).__qualname__} | _fields(
            self._undrawn(type(value), parts), self._state
        )

    def _undrawn(self, kind: type, parts: dict[str, Any]) -> dict[str, Any]:
        return {
            name: it
            for name, it in parts.items()
            if not self._snapshot.drawn.leaves_out(kind, name, it)
        }


def _fields(parts: Parts, state: Callable[[Any], Json]) -> JsonObject:
    return {
        mend(str(name)): [*map(state, inner)] if issubclass(type(inner), Items) else state(inner)
        for name, inner in parts.items()
    }


class _StateText(SnapshotText):
    def __init__(self, snapshot: Snapshot, state: Callable[[Any], Json]) -> None:
        super().__init__(snapshot)
        self._state = state

    def stand_in(self, value: Any) -> object:
        return encode(self._state(value)).decode()

    def column(self, owner: str, name: str, values: Batch, of: type) -> tuple[str, Batch] | None:
        return None if self._snapshot.drawn.leaves_out(of, name, values[0]) else (owner, values)


def _concealed(state: Json, name: str = "") -> Json:
    """With a digest for each text, but for a credential, for which the session stores a marker."""
    if isinstance(state, dict):
        return {key: _concealed(inner, key) for key, inner in state.items()}
    if isinstance(state, list):
        return [_concealed(inner, name) for inner in state]
    if not isinstance(state, str) or (MARKER_START in state and is_credential_field(name)):
        return state
    return _digest_of(state) if hidden_fields(state, lambda *_: "", name) == state else state


def _shortened(state: Json) -> Json:
    data = encode(state)
    return state if len(data) <= _LONGEST_SHOWN else _digest_of(data.decode())


def _digest_of(text: str) -> str:
    signs = (sign for sign in (UNREADABLE, NOT_COMPARED) if sign in text)
    return next(signs, None) or f"<digest {stored_digest(text)}>"


def _placeholder(value: object) -> str:
    return f"<{type(value).__qualname__}>"
