"""The plain data in any Python object, as JSON, and which of it a tool has changed."""

import inspect
import io
import os
import re
import site
import sysconfig
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from functools import cache, partial
from numbers import Number
from pathlib import PurePath
from sys import modules
from types import CellType, GeneratorType, MethodType
from typing import Any
from uuid import UUID

from playhead.compare.tool_context import NOT_COMPARED
from playhead.model.surrogates import mend
from playhead.model.values import Json, JsonObject, digest, encode
from playhead.sdk.plain_objects import attributes_of, is_handle

_SCALARS = (Number, Enum, date, time, timedelta, UUID)
PER_CALLER = (ContextVar, threading.local)
"""Each thread or task sees a value of its own in these."""
_SEQUENCES = (list, tuple, deque)
_LONGEST_SHOWN = 2000
_DEEPEST = 40
_WHOLE = ""
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())

# No tool runs in a replay, so what one has changed is not compared from then on. Holding each
# object keeps its id from passing to another.
_changed: dict[int, tuple[object, set[object]]] = {}
_changed_variables: set[str] = set()
_open: set["Snapshot"] = set()


class _Opaque(Exception):
    """A library's object holds something that is not data."""


def is_plain_json(value: object, depth: int = 0) -> bool:
    """Whether the stored form of an argument says all there is to it."""
    if depth > _DEEPEST:
        return False
    if isinstance(value, dict):
        return all(is_plain_json(inner, depth + 1) for inner in value.values())
    if isinstance(value, (*_SEQUENCES, set, frozenset)):
        return all(is_plain_json(inner, depth + 1) for inner in value)
    if is_dataclass(value) or hasattr(type(value), "model_fields"):
        return all(is_plain_json(inner, depth + 1) for inner in _attributes(value).values())
    return value is None or isinstance(value, (str, bytes, PurePath, *_SCALARS))


def is_set_by_tool(variable: str) -> bool:
    """As by a `load_dotenv()` inside it."""
    return variable in _changed_variables


class Snapshot:
    """What one call could read. While it is entered, changes to that count as the tool's."""

    def __init__(self) -> None:
        for running in list(_open):
            running._note_changes(by_another=True)
        self._parts: dict[int, tuple[object, dict[Any, Any]]] = {}
        self._above: list[int] = []
        self._in_library = 0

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
        try:
            return self._state(value)
        except Exception:
            return _placeholder(value)

    def of_receiver(self, value: object, names: Collection[str] | None) -> Json:
        if isinstance(value, type):
            return value.__qualname__
        parts = self._watch(value)
        kept = {name: parts[name] for name in parts if names is None or name in names}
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
        self._watch(holder)
        return id(holder) in _changed

    def _note_changes(self, by_another: bool = False) -> None:
        for key, (holder, before) in self._parts.items():
            if by_another and isinstance(holder, PER_CALLER):
                continue
            with suppress(Exception):
                now = _parts_of(holder)
                if names := {n for n in before | now if not _is_same(before.get(n), now.get(n))}:
                    _changed.setdefault(key, (holder, set()))[1].update(names)

    def _watch(self, holder: object) -> dict[Any, Any]:
        return self._parts.setdefault(id(holder), (holder, _parts_of(holder)))[1]

    def _state(self, value: Any) -> Json:
        if value is None or type(value) in (bool, int):
            return value if value is None or abs(value) < 2**53 else str(value)
        if isinstance(value, str | PurePath) and not isinstance(value, Enum):
            return _shortened(anywhere(mend(str(value))))
        if isinstance(value, bytes):
            return _shortened(repr(value))
        if isinstance(value, _SCALARS):
            return str(value)
        if id(value) in self._above or len(self._above) > _DEEPEST:
            return _placeholder(value)
        self._above.append(id(value))
        try:
            return self._compound(value)
        finally:
            self._above.pop()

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
            fields = self._fields(value, parts, self._state)
            return _shortened(fields) if len(fields) > 100 else fields
        return self._object(value, parts)

    def _object(self, value: object, parts: dict[str, Any]) -> Json:
        """A library's object counts only if it is all data. The rest is its own business."""
        in_library = is_from_library(type(value).__module__)
        self._in_library += in_library
        try:
            if in_library and (is_handle(value) or not parts):
                raise _Opaque
            return {"class": type(value).__qualname__} | self._fields(value, parts, self._state)
        except _Opaque:
            if self._in_library > 1 or not in_library:
                raise
            return _placeholder(value)
        finally:
            self._in_library -= in_library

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


class _Items(list[Any]):
    """The items of a collection at one moment."""


def _parts_of(value: Any) -> dict[Any, Any]:
    """By key or attribute. What has neither is one part."""
    if isinstance(value, Mapping) and not is_own_mapping(type(value)):
        return {} if value is os.environ else items_of(value)
    if isinstance(value, partial):
        bound = {"func": value.func} if type(value.func) is MethodType else {}
        return dict(enumerate(value.args)) | value.keywords | bound
    if isinstance(value, (*_SEQUENCES, set, frozenset)):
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
    if isinstance(value, io.StringIO | io.BytesIO):
        return {_WHOLE: None if value.closed else value.getvalue()[value.tell() :]}
    if isinstance(value, io.IOBase):
        return {_WHOLE: _file_digest(value)}
    if isinstance(value, GeneratorType):
        frame = value.gi_frame
        return {_WHOLE: _Items(frame.f_locals.values() if frame else ())}
    if isinstance(value, Iterator) and type(value).__module__ == "builtins":
        return {_WHOLE: _Items(value.__reduce__()[1:])}
    if isinstance(value, bytearray | range):
        return {_WHOLE: repr(value)}
    if hasattr(type(value), "get_secret_value"):
        return {"secret": value.get_secret_value()}
    # Arrays and data frames leave their middle out of their repr.
    for method in ("tolist", "to_json") if hasattr(type(value), "shape") else ():
        if hasattr(type(value), method):
            return {_WHOLE: digest(ascii(getattr(value, method)()).encode()).hex()}
    return _attributes(value)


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


def items_of(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    try:
        return dict(mapping)
    except Exception:
        if type(mapping).__name__ != "SectionProxy":
            raise
        # One `%` that a `ConfigParser` cannot fill in must not hide the other options.
        return {name: mapping.get(name, raw=True) for name in mapping}  # type: ignore[call-overload]


def _attributes(value: object) -> dict[str, Any]:
    held = attributes_of(value)
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        held |= held.get(name) or {}
    return {name: inner for name, inner in held.items() if not name.startswith("__")}


def _file_digest(file: Any) -> str:
    """Of what a file that is open for reading holds, without moving its position."""
    with suppress(OSError, ValueError):
        if file.readable() and file.seekable():
            return digest(os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)).hex()
    return _placeholder(file)


def _is_same(before: object, now: object) -> bool:
    if type(before) is _Items and type(now) is _Items:
        return len(before) == len(now) and all(map(_is_same, before, now))
    is_scalar = type(before) is type(now) and isinstance(now, str | bytes | int | float)
    return before is now or (is_scalar and before == now)


def _shortened(state: Json) -> Json:
    data = encode(state)
    if len(data) <= _LONGEST_SHOWN:
        return state
    return NOT_COMPARED if NOT_COMPARED.encode() in data else f"<digest {digest(data).hex()}>"


def anywhere(text: str) -> str:
    """Without what only says where this run takes place: its folder, and local ports."""
    if "/" not in text:
        return text
    if len(folder := os.getcwd()) > 1:
        text = re.sub(rf"{re.escape(folder)}(?![^/])", ".", text)
    if session := os.environ.get("PLAYHEAD_REPLAY_URL"):
        text = text.replace(session, "<playhead>")
    scratch = r"/(pytest-of-[^/]+/pytest-\d+(/popen-gw\d+)?|tmp\w{8})"
    text = re.sub(re.escape(tempfile.gettempdir()) + scratch, "<temporary>", text)
    return re.sub(r"(//(localhost|127\.0\.0\.1)):\d+", r"\1", text)


def _placeholder(value: object) -> str:
    return f"<{type(value).__qualname__}>"


@cache
def is_from_library(module: str) -> bool:
    file = getattr(modules.get(module), "__file__", None)
    if file is None:
        return module != "__main__" and module in modules
    return bool(file.startswith(_LIBRARIES)) or module.startswith("playhead.")
