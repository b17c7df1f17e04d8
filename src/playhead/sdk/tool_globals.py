"""The globals, class attributes, and context and environment variables that a tool's code names."""

import re
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import cached_property, partial, reduce
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from playhead.compare.tool_context import GLOBALS
from playhead.model.values import JsonObject
from playhead.sdk.code_names import GROWERS, names_in
from playhead.sdk.global_entries import (
    COLLECTIONS,
    LEAVES,
    MOST_ITEMS,
    EntryReader,
    Found,
    short_digest,
    variable_entry,
)
from playhead.sdk.object_state import PER_CALLER, Snapshot, is_from_library
from playhead.sdk.own_source import owner_within
from playhead.sdk.value_origins import is_question

# These keep a call cheap, however large the program and its data are.
_MOST_FUNCTIONS = 200
_MOST_VALUES = 200
_MOST_KEYS = 20
"""A dict with more has one entry, and a refusal does not name the key."""

_ENVIRONMENT = {"environ", "getenv"}
_TAKERS = ("pop", "popleft", "remove", "discard", "clear")
_HOLDERS = (dict, SimpleNamespace, Namespace, *PER_CALLER)
_CALLED_UNNAMED = ("__init__", "__post_init__", "__call__", "__enter__", "__getitem__")
_FUNCTION_IN = {
    CellType: "cell_contents",
    property: "fget",
    **dict.fromkeys((MethodType, classmethod, staticmethod), "__func__"),
    **dict.fromkeys((partial, cached_property), "func"),
}

# A tool that assigns the value that was there already changes nothing that could be seen. But in a
# replay, another value may be there. By id, as in `object_state`.
_assigned: dict[int, tuple[object, set[str]]] = {}


def read_globals(
    snapshot: Snapshot, tool: Callable[..., Any], beside: Iterable[object], ignore: Collection[str]
) -> JsonObject:
    """By path. Never raises: recording must not break a tool that works."""
    entries: JsonObject = {}
    with suppress(Exception):
        left_out = tuple(f"{path}." for path in ignore)
        search = _Search(snapshot, tool)
        if values := search.values(beside):
            reader = EntryReader(search.is_changed, search.assigns)
            for found in values:
                is_wanted = not f"{GLOBALS}.{found.path}.".startswith(left_out)
                if is_wanted and (entry := reader.entry(found)):
                    entries[found.path] = entry
        for name in search.variables():
            if not f"{GLOBALS}.environ.{name}.".startswith(left_out):
                entries[f"environ.{name}"] = variable_entry(name)
        search.note_takings()
    return entries


class _Search:
    """Follows the user's own functions, classes and modules from a tool, by the names in its code.

    It goes by `type`, since asking a lazy proxy for its class would wake it.
    """

    def __init__(self, snapshot: Snapshot, tool: Callable[..., Any]) -> None:
        self._snapshot, self._tool = snapshot, tool
        self._module = tool.__module__.rpartition(".")[2]
        self._seen: dict[int, object] = {}
        self._waiting: deque[Any] = deque()
        self._holders: dict[int, tuple[str, object, dict[Any, Any]]] = {}
        self._open: dict[int, object] = {}
        """The holders whose fields count. A function's own module is read by its globals."""
        self._fields = {"", *_CALLED_UNNAMED}
        self.assigns: set[str] = set()
        self._uses: defaultdict[str, set[str]] = defaultdict(set)
        self._whole: set[int] = set()
        self._taken: set[tuple[int, str]] = set()
        self._found: list[tuple[object, Any, Found]] = []
        self._functions_left = _MOST_FUNCTIONS
        self._reads_environment = False

    def values(self, beside: Iterable[object]) -> list[Found]:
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
            if not self._waiting:
                self._take_wholes()
        for key, (path, holder, parts) in self._holders.items():
            is_whole = path.rpartition(".")[2] in self.assigns
            if names := parts.keys() if is_whole else self.assigns & parts.keys():
                _assigned.setdefault(key, (holder, set()))[1].update(names)
        self._note_uses((*GROWERS, "setdefault"))
        return [
            found
            for holder, name, found in self._found[:_MOST_VALUES]
            if name not in _assigned.get(id(holder), (None, ()))[1]
        ]

    def variables(self) -> list[str]:
        """The environment variables that the code names."""
        named = self._fields - self.assigns if self._reads_environment else ()
        return sorted(filter(is_question, filter(str.isidentifier, named)))

    def note_takings(self) -> None:
        """What a tool empties, such as a cart, still is the question of its first call."""
        self._note_uses(_TAKERS)

    def is_changed(self, value: object) -> bool:
        return self._snapshot.is_changed(value) or id(value) in _assigned

    def _note_uses(self, methods: Iterable[str]) -> None:
        held = [(path, holder) for path, holder, _ in self._holders.values()]
        for path, value in (*held, *((found.path, found.value) for *_, found in self._found)):
            name = path.rpartition(".")[2]
            is_used = name in self.assigns or not self._uses[name].isdisjoint(methods)
            if is_used and issubclass(type(value), (dict, list, deque, set)):
                keys = value.keys() if isinstance(value, dict) else ()
                _assigned.setdefault(id(value), (value, set()))[1].update(keys)

    def _take_wholes(self) -> None:
        """The code may read any part of what it hands on, or reads by a key that it computes."""
        for key, holder in list(self._open.items()):
            path, _, parts = self._holders[key]
            if key in self._whole or not self._is_used_whole(path, holder):
                continue
            self._whole.add(key)
            if is_dict := issubclass(type(holder), dict):
                is_large = len(parts) > _MOST_KEYS
                outer, _, name = path.rpartition(".")
                found = Found(path, self._owner(outer), name, holder, self._module, not is_large)
                self._found.append((None, None, found))
                if is_large:
                    continue
            for name in sorted(parts, key=str):
                if (key, name) in self._taken:
                    self._uses[str(name)].add("")
                elif is_dict or not str(name).startswith("_"):
                    self._taken.add((key, name))
                    self._add(holder, name, f"{path}.{_label(name)}", parts[name])
            # Another round, for the parts that are holders themselves.
            self._waiting.append(None)

    def _is_used_whole(self, path: str, holder: object) -> bool:
        kind = type(holder)
        if issubclass(kind, (type, ContextVar)) or "__name__" in self._holders[id(holder)][2]:
            return False
        for use in self._uses[path.rpartition(".")[2]]:
            maker = next((each for each in kind.__mro__ if use in vars(each)), None)
            if not use or (maker and is_from_library(maker.__module__)):
                return True
        return False

    def _add(self, holder: object, key: object, path: str, value: object) -> None:
        owner = self._owner(self._holders[id(holder)][0])
        self._found.append((holder, key, Found(path, owner, str(key), value, self._module)))

    def _owner(self, path: str) -> str:
        return reduce(owner_within, path.split("."), self._module)

    def _follow(self, value: Any, path: str | None = None) -> None:
        """With no path, only its code is of interest."""
        kind = type(value)
        if kind is ContextVar and not path:
            path = value.name
        if path is not None and _is_holder(value):
            with suppress(Exception):
                self._hold(path or kind.__name__, value)
        if id(value) not in self._seen and not issubclass(kind, LEAVES):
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
        self._reads_environment |= not _ENVIRONMENT.isdisjoint(names.fields | names.globals)
        self.assigns |= names.assigned
        for use in names.uses:
            name, _, attribute = use.rpartition(".")
            self._uses[name].add(attribute)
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
                kind = type(value)
                if name.startswith("__") or len(self._found) >= _MOST_VALUES:
                    self._follow(value)
                elif issubclass(kind, (*LEAVES, *COLLECTIONS)) or hasattr(kind, "get_secret_value"):
                    self._add(holder, name, path, value)
                else:
                    self._follow(value, path)
                    if type(holder) is ContextVar:
                        # Its value is often handed on, so that the code names none of its fields.
                        self._uses[path.rpartition(".")[2]].add("")


def _label(key: object) -> str:
    """A key that the code does not spell may itself be private."""
    is_name = type(key) is str and re.fullmatch(r"[A-Za-z][a-z_]*(-[A-Z][a-z]*)*|[A-Z_]+", key)
    return str(key) if is_name and len(str(key)) <= 30 else f"#{short_digest(str(key))}"


def _is_holder(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, _HOLDERS):
        return not issubclass(kind, dict) or len(value) <= MOST_ITEMS
    is_other = issubclass(kind, (type, Collection, *LEAVES)) or hasattr(kind, "shape")
    return not (is_other or is_from_library(kind.__module__))
