"""The plain data in any Python object, as JSON, and which of it a tool has changed."""

import inspect
import io
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from itertools import chain
from pathlib import PurePath
from types import CellType, GeneratorType, MethodType
from typing import Any

from playhead.compare.tool_context import NOT_COMPARED, UNREADABLE
from playhead.model.surrogates import mend
from playhead.model.values import Json, JsonObject, digest, encode
from playhead.sdk.data_text import (
    Batch,
    Changed,
    Contents,
    DataText,
    anywhere,
    are_same,
    has_parts,
    scalar_text,
    stored_digest,
)
from playhead.sdk.library_data import DrawnFields, is_data, is_fitted, is_random_id, is_record
from playhead.sdk.orm_rows import can_expire, is_emptied, key_fields
from playhead.sdk.plain_objects import (
    COLLECTIONS,
    LEAVES,
    SCALARS,
    attribute_reader,
    attributes_of,
    is_from_library,
    is_handle,
    is_own_collection,
)

PER_CALLER = (ContextVar, threading.local)
"""Each thread or task sees a value of its own in these."""
# Past these, data is compared by a digest, and a refusal does not show where it differs.
_LONGEST_SHOWN = 2000
_MOST_SHOWN = 100
_DEEPEST_SHOWN = 12
_MOST_CIRCLES = 1000
_WHOLE = ""

# No tool runs in a replay, so what one has changed is not compared from then on. Holding each
# object keeps its id from passing to another.
_changed: dict[int, tuple[object, set[object]]] = {}
_changed_variables: set[str] = set()
_open: set["Snapshot"] = set()


class _Opaque(Exception):
    """A library's object holds something that is not data."""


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
    return (holder if isinstance(holder, dict) else _attributes(holder)).values()


def is_set_by_tool(variable: str) -> bool:
    """As by a `load_dotenv()` inside it."""
    return variable in _changed_variables


class Snapshot:
    """What one call could read. While it is entered, changes to that count as the tool's."""

    def __init__(self) -> None:
        for running in list(_open):
            running._note_changes(by_another=True)
        self._parts: dict[int, tuple[object, dict[Any, Any]]] = {}
        self._contents: list[Contents] = []
        self._above: dict[int, object] = {}
        self._circles = 0
        self._in_library = 0
        self.drawn = DrawnFields()

    def __enter__(self) -> None:
        self._environment = dict(os.environ)
        _open.add(self)

    def __exit__(self, *_: object) -> None:
        self._note_changes()
        _open.discard(self)
        _changed_variables.update(
            name for name, _ in self._environment.items() ^ os.environ.items()
        )

    def of(self, value: object) -> Json:
        """Never raises: recording must not break a tool that works."""
        self._circles = 0
        try:
            return self._state(value)
        except Exception:
            return UNREADABLE

    def of_receiver(self, value: object, names: Collection[str] | None) -> Json:
        if isinstance(value, type):
            return value.__qualname__
        parts = self._watch(value)
        kept = {name: parts[name] for name in parts if names is None or name in names}
        if can_expire(type(value)):
            is_keyed = is_emptied(type(value), kept.values())
            for name in key_fields(type(value)):
                kept.setdefault(name, parts.get(name) if is_keyed else NOT_COMPARED)
        kept = self._undrawn(type(value), kept)
        return {"class": type(value).__qualname__} | self._fields(value, kept, self.of)

    def of_closure(self, function: object) -> JsonObject:
        if not inspect.isfunction(function):
            return {}
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        return {name: self.of(cell) for name, cell in cells}

    def watched(self) -> list[tuple[object, dict[Any, Any]]]:
        return list(self._parts.values())

    def unchanged(self, holder: object) -> dict[Any, Any]:
        """Its parts that no marked tool has changed."""
        parts = self._watch(holder)
        _, changed = _changed.get(id(holder), (None, ()))
        return {name: parts[name] for name in parts if name not in changed} if changed else parts

    def is_changed(self, holder: object) -> bool:
        return id(holder) in _changed

    def watch_all(self, contents: Contents) -> None:
        self._contents.append(contents)
        if _changed and not _changed.keys().isdisjoint(map(id, contents.holders)):
            raise Changed

    def kinds_watched(self) -> list[type]:
        """Of what `watched` does not list one by one."""
        return [type(contents.holders[0]) for contents in self._contents]

    def _note_changes(self, by_another: bool = False) -> None:
        for holder, before in list(self._parts.values()):
            if not (by_another and isinstance(holder, PER_CALLER)):
                with suppress(Exception):
                    _note_change(holder, before, _parts_of(holder))
        for contents in self._contents:
            with suppress(Exception):
                for holder, old, new in contents.changes():
                    if type(old) is list:
                        old, new = {_WHOLE: _Items(old)}, {_WHOLE: _Items(new)}
                    _note_change(holder, old, new)

    def _watch(self, holder: object) -> dict[Any, Any]:
        if id(holder) not in self._parts:
            self._parts[id(holder)] = holder, _parts_of(holder)
        return self._parts[id(holder)][1]

    def _state(self, value: Any) -> Json:
        kind = type(value)
        if value is None or kind in (bool, int):
            return value if value is None or abs(value) < 2**53 else str(value)
        if kind is _Content:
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
        except _Opaque:
            raise
        except Exception as error:
            if _is_machinery(value):
                return _placeholder(value)
            if type(error) is _Mesh:
                raise
            return UNREADABLE
        finally:
            del self._above[id(value)]

    def _shown_or_digest(self, value: Any) -> Json:
        if not has_parts(value):
            return self._compound(value)
        if self._in_library and issubclass(type(value), dict) and self._is_store(value):
            raise _Opaque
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

    def _is_store(self, table: object) -> bool:
        """A library that files things under random ids is a database, as a vector store is."""
        return is_random_id(next(iter(self.unchanged(table)), None))

    def _count_circles(self, more: int) -> None:
        self._circles += more
        if self._circles > _MOST_CIRCLES:
            self._circles = 0
            raise _Opaque if self._in_library else _Mesh

    def _digest(self, value: object) -> str:
        try:
            return _digest_of(_StateText(self, self._state).of(value))
        except Changed:
            return NOT_COMPARED

    def _compound(self, value: Any) -> Json:
        if inspect.isfunction(value) and not is_from_library(value.__module__):
            return {"function": value.__name__} | self.of_closure(inspect.unwrap(value))
        if inspect.ismethod(value) and not is_from_library(value.__module__):
            return {"function": value.__name__, "self": self._state(value.__self__)}
        if isinstance(value, partial):
            return self._state((value.func, value.args, value.keywords))
        if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
            return f"<{getattr(value, '__name__', 'function')}>"
        parts = self._watch(value)
        if isinstance(value, PER_CALLER):
            parts = {}  # What it holds is compared among the globals.
        if _WHOLE in parts and not isinstance(value, Mapping):
            state = self._fields(value, parts, self._state)[_WHOLE]
            is_set = isinstance(value, set | frozenset) and isinstance(state, list)
            return _shortened(sorted(state, key=encode) if is_set else state)
        if isinstance(value, Mapping):
            is_large = len(parts) > _MOST_SHOWN
            if is_large and id(value) in _changed:
                return NOT_COMPARED
            return self._digest(parts) if is_large else self._fields(value, parts, self._state)
        return self._object(value, parts)

    def _object(self, value: object, parts: dict[str, Any]) -> Json:
        """A library's object counts only if it is all data. The rest is its own business."""
        kind = type(value)
        in_library = is_from_library(kind.__module__) and not has_parts(value)
        self._in_library += in_library
        try:
            is_deep = self._in_library > _DEEPEST_SHOWN
            if in_library and (is_handle(value) or is_fitted(kind) or is_deep or not parts):
                raise _Opaque
            kept = self._undrawn(kind, parts)
            return {"class": kind.__qualname__} | self._fields(value, kept, self._state)
        except _Opaque:
            if self._in_library > 1 or not in_library:
                raise
            return _placeholder(value)
        finally:
            self._in_library -= in_library

    def _undrawn(self, kind: type, parts: dict[str, Any]) -> dict[str, Any]:
        return {name: it for name, it in parts.items() if not self.drawn.leaves_out(kind, name, it)}

    def _fields(
        self, holder: object, parts: Mapping[Any, Any], state: Callable[[Any], Json]
    ) -> JsonObject:
        _, changed = _changed.get(id(holder), (None, ()))
        fields = {}
        for name, inner in parts.items():
            if name not in changed:
                is_list = type(inner) is _Items
                fields[mend(str(name))] = [*map(state, inner)] if is_list else state(inner)
        return fields | dict.fromkeys(map(str, changed), NOT_COMPARED)


class _StateText(DataText):
    def __init__(self, snapshot: Snapshot, state: Callable[[Any], Json]) -> None:
        super().__init__()
        self._snapshot, self._state = snapshot, state

    def watch(self, contents: Contents) -> None:
        self._snapshot.watch_all(contents)

    def stand_in(self, value: Any) -> object:
        return encode(self._state(value)).decode()

    def column(self, owner: str, name: str, values: Batch, of: type) -> tuple[str, Batch] | None:
        return None if self._snapshot.drawn.leaves_out(of, name, values[0]) else (owner, values)


class _Items(list[Any]):
    """The items of a collection at one moment."""


class _Content(str):
    """The text of a library's data object, which is stored only as a digest."""


def _parts_of(value: Any) -> dict[Any, Any]:
    """By key or attribute. What has neither is one part."""
    if isinstance(value, Mapping) and not is_own_mapping(type(value)):
        held = attributes_of(value) if is_own_collection(type(value)) else {}
        return {} if value is os.environ else _items_of(value) | held
    if isinstance(value, partial):
        bound = {"func": value.func} if type(value.func) is MethodType else {}
        return dict(enumerate(value.args)) | value.keywords | bound
    if isinstance(value, COLLECTIONS):
        return {_WHOLE: _Items(value)}
    if isinstance(value, type | threading.local):
        return dict(vars(value))
    if isinstance(value, ContextVar):
        with suppress(LookupError):
            return {_WHOLE: value.get()}
        return {_WHOLE: None}
    if isinstance(value, CellType):
        with suppress(ValueError):
            return {_WHOLE: value.cell_contents}
        return {_WHOLE: None}
    if is_stream(value):
        return {_WHOLE: None if value.closed else value.getvalue()[value.tell() :]}
    if isinstance(value, io.IOBase):
        return {_WHOLE: _file_digest(value)}
    if isinstance(value, GeneratorType):
        frame = value.gi_frame
        return {_WHOLE: _Items(frame.f_locals.values() if frame else ())}
    if isinstance(value, Iterator) and type(value).__module__ == "builtins":
        return {_WHOLE: _Items(value.__reduce__()[1:])}
    if hasattr(type(value), "get_secret_value"):
        return {"secret": value.get_secret_value()}
    if not is_record(type(value)) and is_data(value):
        return {_WHOLE: _Content(DataText().of(value))}
    return _attributes(value)


def _is_machinery(value: object) -> bool:
    """Such as a closed shelf, or a proxy for what is not there. No data is lost with it."""
    module = type(value).__module__
    is_wrapper = module in ("builtins", "functools")
    return is_from_library(module) and not (is_wrapper or is_data(value) or has_parts(value))


def is_stream(value: object) -> bool:
    """One that is held in memory."""
    return issubclass(type(value), io.StringIO | io.BytesIO)


def is_plain_mapping(value: Any) -> bool:
    """Whether it holds data that can be read with no effect, unlike a shelf or an LRU cache."""
    kind = type(value)
    if issubclass(kind, dict) or not issubclass(kind, Mapping):
        return issubclass(kind, dict)
    if is_own_mapping(kind) or kind is type(os.environ) or kind.__name__.endswith("Cache"):
        return False
    return not any(map(is_handle, (value, *attributes_of(value).values())))


def is_own_mapping(kind: type) -> bool:
    """The user's code looks its keys up, and may fetch them. It is read by its attributes."""
    if issubclass(kind, dict) or not issubclass(kind, Mapping):
        return False
    maker = next(each for each in kind.__mro__ if "__getitem__" in vars(each))
    return not is_from_library(maker.__module__)


def _items_of(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    # A query or a form may have a key more than once.
    for method in ("getall", "get_list"):
        if get_all := getattr(type(mapping), method, None):
            found = {name: get_all(mapping, name) for name in mapping}
            return {name: it[0] if len(it) == 1 else repr(it) for name, it in found.items()}
    try:
        return dict(mapping)
    except Exception:
        if type(mapping).__name__ != "SectionProxy":
            raise
        # One `%` that a `ConfigParser` cannot fill in must not hide the other options.
        return {name: mapping.get(name, raw=True) for name in mapping}  # type: ignore[call-overload]


def _attributes(value: object) -> dict[str, Any]:
    return dict(attribute_reader(type(value))(value))


def _file_digest(file: Any) -> str:
    """Of what a file that is open for reading holds, without moving its position."""
    with suppress(OSError, ValueError):
        if file.readable() and file.seekable():
            return digest(os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)).hex()
    return _placeholder(file)


def _note_change(holder: object, before: dict[Any, Any], now: dict[Any, Any]) -> None:
    if are_same(before, now) and are_same(before.values(), now.values()):
        return
    if names := {name for name in before | now if not _is_same(before.get(name), now.get(name))}:
        _changed.setdefault(id(holder), (holder, set()))[1].update(names)


def _is_same(before: object, now: object) -> bool:
    if type(before) is _Items and type(now) is _Items:
        return are_same(before, now) or (
            len(before) == len(now) and all(map(_is_same, before, now))
        )
    is_scalar = type(before) is type(now) and isinstance(now, str | bytes | int | float)
    return before is now or (is_scalar and before == now)


def _shortened(state: Json) -> Json:
    data = encode(state)
    return state if len(data) <= _LONGEST_SHOWN else _digest_of(data.decode())


def _digest_of(text: str) -> str:
    signs = (sign for sign in (UNREADABLE, NOT_COMPARED) if sign in text)
    return next(signs, None) or f"<digest {stored_digest(text)}>"


def _placeholder(value: object) -> str:
    return f"<{type(value).__qualname__}>"
