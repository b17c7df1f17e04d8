"""The globals, class attributes and context variables that a marked tool's code names."""

import re
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar
from datetime import date
from enum import Enum
from functools import cached_property, lru_cache, partial
from numbers import Number
from pathlib import PurePath
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from uuid import UUID

from playhead.compare.tool_context import COMPUTED, GIVEN, GLOBALS
from playhead.model.values import JsonObject, digest
from playhead.sdk.code_names import names_in
from playhead.sdk.given_values import is_counter, is_given, own_source
from playhead.sdk.object_state import PER_CALLER, Snapshot, is_from_library
from playhead.secrets.markers import check_value
from playhead.secrets.rules import is_secret_name

# These keep a call cheap, however large the program and its data are.
_MOST_FUNCTIONS = 200
_MOST_VALUES = 200
_MOST_ITEMS = 1000
_LONGEST_TEXT = 10_000

_LEAVES = (type(None), str, bytes, Number, Enum, date, UUID, PurePath)
_HOLDERS = (dict, SimpleNamespace, Namespace, *PER_CALLER)
_CALLED_UNNAMED = ("__init__", "__post_init__", "__call__", "__enter__", "__getitem__")
_FUNCTION_IN = {
    CellType: "cell_contents",
    property: "fget",
    **dict.fromkeys((MethodType, classmethod, staticmethod), "__func__"),
    **dict.fromkeys((partial, cached_property), "func"),
}
_MAY_HOLD_PASSWORD = re.compile(r"://.*[@?]|password=", re.IGNORECASE)

# A tool that assigns the value that was there already changes nothing that could be seen. But in a
# replay, another value may be there. By id, as in `object_state`.
_assigned: dict[int, tuple[object, set[str]]] = {}


def read_globals(
    snapshot: Snapshot, tool: Callable[..., Any], beside: Iterable[object], ignore: Collection[str]
) -> JsonObject:
    """By path. Never raises: recording must not break a tool that works."""
    found: JsonObject = {}
    with suppress(Exception):
        left_out = tuple(f"{path}." for path in ignore)
        values = _Search(snapshot, tool).values(beside)
        source = own_source() if values else ()
        for path, value in values.items():
            is_count = type(value) is int and is_counter(source, path.rpartition(".")[2])
            if not (is_count or f"{GLOBALS}.{path}.".startswith(left_out)):
                kind = GIVEN if not _is_secret(path) and is_given(source, path, value) else COMPUTED
                found[path] = {kind: _digest(path, value)}
    return found


class _Search:
    """Follows the user's own functions, classes and modules from a tool, by the names in its code.

    It goes by `type`, since asking a lazy proxy for its class would wake it.
    """

    def __init__(self, snapshot: Snapshot, tool: Callable[..., Any]) -> None:
        self._snapshot, self._tool = snapshot, tool
        self._seen: dict[int, object] = {}
        self._waiting: deque[Any] = deque()
        self._holders: dict[int, tuple[str, object, dict[Any, Any]]] = {}
        self._open: dict[int, object] = {}
        """The holders whose fields count. A function's own module is read by its globals."""
        self._fields = {"", *_CALLED_UNNAMED}
        self._assigns: set[str] = set()
        self._taken: set[tuple[int, str]] = set()
        self._found: list[tuple[object, str, str, object]] = []
        self._functions_left = _MOST_FUNCTIONS

    def values(self, beside: Iterable[object]) -> dict[str, object]:
        for each in (self._tool, *beside):
            self._follow(each)
        for holder, parts in self._snapshot.watched():
            self._follow(holder)
            for name, each in parts.items():
                self._follow(each, str(name) if issubclass(type(each), PER_CALLER) else None)
        while self._waiting:
            while self._waiting:
                with suppress(Exception):
                    self._visit(self._waiting.popleft())
            for key, holder in list(self._open.items()):
                self._take(holder, self._fields & self._holders[key][2].keys())
        for key, (path, holder, parts) in self._holders.items():
            is_whole = path.rpartition(".")[2] in self._assigns
            if names := parts.keys() if is_whole else self._assigns & parts.keys():
                _assigned.setdefault(key, (holder, set()))[1].update(names)
        return {
            path: value
            for holder, name, path, value in self._found[:_MOST_VALUES]
            if name not in _assigned.get(id(holder), (None, ()))[1]
        }

    def _follow(self, value: Any, path: str | None = None) -> None:
        """With no path, only its code is of interest."""
        kind = type(value)
        if kind is ContextVar and not path:
            path = value.name
        if path is not None and _is_holder(value):
            with suppress(Exception):
                self._hold(path or kind.__name__, value)
        if id(value) not in self._seen and not issubclass(kind, _LEAVES):
            self._seen[id(value)] = value
            self._waiting.append(value)

    def _hold(self, path: str, holder: object, is_open: bool = True) -> None:
        if id(holder) not in self._holders:
            self._holders[id(holder)] = path, holder, self._snapshot.unchanged(holder)
        if is_open:
            self._open[id(holder)] = holder

    def _hold_module(self, names: dict[str, Any], is_open: bool) -> None:
        module = names["__name__"]
        self._hold("" if module == self._tool.__module__ else module, names, is_open)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._visit_function(value)
        elif kind is ModuleType:
            if not is_from_library(value.__name__):
                self._hold_module(vars(value), is_open=True)
        elif issubclass(kind, type):
            if not (is_from_library(value.__module__) or issubclass(value, Enum)):
                self._hold(value.__name__, value)
                for base in value.__bases__:
                    self._follow(base)
        elif kind in _FUNCTION_IN:
            self._follow(getattr(value, _FUNCTION_IN[kind]))
        elif kind is dict and len(value) <= _MOST_FUNCTIONS:
            for each in filter(callable, value.values()):
                self._follow(each)
        else:
            self._follow(kind)
        if callable(value) and not issubclass(kind, type):
            self._follow(object.__getattribute__(value, "__dict__").get("__wrapped__"))

    def _visit_function(self, function: FunctionType) -> None:
        module = function.__globals__
        is_own = module["__name__"] == self._tool.__module__
        if not self._functions_left or (not is_own and is_from_library(module["__name__"])):
            return
        self._functions_left -= 1
        names = names_in(function.__code__)
        self._fields |= names.fields
        self._assigns |= names.assigned
        self._hold_module(module, is_open=False)
        self._take(module, names.globals)
        for name in sorted(names.imported):
            self._follow(sys.modules.get(name))
            self._follow(sys.modules.get(f"{module.get('__package__')}.{name}".rstrip(".")))
        for cell in function.__closure__ or ():
            self._follow(cell)

    def _take(self, holder: object, names: Iterable[str]) -> None:
        prefix, _, parts = self._holders[id(holder)]
        for name in sorted(names):
            if name in parts and (id(holder), name) not in self._taken:
                self._taken.add((id(holder), name))
                path, value = f"{prefix}.{name}".strip("."), parts[name]
                if name.startswith("__") or len(self._found) >= _MOST_VALUES:
                    self._follow(value)
                elif _is_plain(value):
                    self._found.append((holder, name, path, value))
                else:
                    self._follow(value, path)
                    if type(holder) is ContextVar and id(value) in self._holders:
                        # It is often handed on whole, so that the code names none of its fields.
                        self._take(value, filter(_is_name, self._holders[id(value)][2]))


def _is_name(key: object) -> bool:
    return type(key) is str and bool(re.fullmatch(r"[a-z_]{1,20}", key))


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, tuple):
        return len(value) <= _MOST_VALUES and all(type(each) in (str, int, UUID) for each in value)
    is_long = issubclass(kind, str | bytes) and len(value) > _LONGEST_TEXT
    return issubclass(kind, _LEAVES) and not is_long


def _is_holder(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, _HOLDERS):
        return not issubclass(kind, dict) or len(value) <= _MOST_ITEMS
    is_other = issubclass(kind, (type, Collection, *_LEAVES)) or hasattr(kind, "shape")
    return not (is_other or is_from_library(kind.__module__))


@lru_cache(maxsize=1024)
def _is_secret(path: str) -> bool:
    return any(is_secret_name(name) for name in path.split("."))


def _digest(path: str, value: object) -> str:
    text = str(value)
    if _is_secret(path) or _MAY_HOLD_PASSWORD.search(text):
        return _slow_digest(path, text)
    return digest(text.encode(errors="replace")).hex()[:8]


_slow_digest = lru_cache(maxsize=1024)(check_value)
