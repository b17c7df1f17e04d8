"""The globals, class attributes, and context and environment variables that a tool's code names."""

import os
import re
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import cached_property, partial, reduce
from importlib.util import resolve_name
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from playhead.compare.tool_context import DIGEST, GLOBALS, UNREADABLE
from playhead.model.values import JsonObject
from playhead.sdk.client_defaults import ClientDefaults, defaults_of, is_client
from playhead.sdk.code_names import TESTED, names_in
from playhead.sdk.data_text import short_digest
from playhead.sdk.global_entries import EntryReader, Found, Shape, Uses, variable_entry
from playhead.sdk.library_data import DrawnFields, is_data
from playhead.sdk.library_objects import is_machinery
from playhead.sdk.library_text import is_store
from playhead.sdk.library_variables import getter_values, has_settings, settings_in
from playhead.sdk.module_source import owner_within
from playhead.sdk.object_parts import (
    PER_CALLER,
    is_library_object,
    is_own_mapping,
    is_plain_mapping,
    is_source,
)
from playhead.sdk.orm_rows import can_expire, is_emptied, is_orm_row, key_fields
from playhead.sdk.own_source import CLIENT_DEFAULT, own_source
from playhead.sdk.plain_objects import COLLECTIONS, LEAVES, cells_of, is_from_library, is_handle
from playhead.sdk.settings_fields import (
    SettingsField,
    cached_settings,
    is_settings_class,
    settings_fields,
    validators,
)
from playhead.sdk.snapshot import Snapshot, is_set_by_tool
from playhead.sdk.tool_changes import Parts
from playhead.sdk.unloaded_modules import module_named
from playhead.secrets.rules import is_secret_name

_MOST_KEYS = 20
"""A dict with more has one entry, and a refusal does not name the key."""

_WORD = re.compile(r"[A-Za-z][a-z_]*(-[A-Z][a-z]*)*|[A-Z_]+")
_ENVIRONMENT = {"environ", "getenv"}
_HOLDERS = (SimpleNamespace, Namespace, partial, *PER_CALLER)
_CALLED_UNNAMED = ("__init__", "__post_init__", "__call__", "__enter__", "__getitem__")
_FUNCTION_IN = {
    CellType: "cell_contents",
    property: "fget",
    **dict.fromkeys((MethodType, classmethod, staticmethod), "__func__"),
    **dict.fromkeys((partial, cached_property), "func"),
}


def read_globals(
    snapshot: Snapshot, tool: Callable[..., Any], beside: Iterable[object], ignore: Collection[str]
) -> JsonObject:
    """By path. Never raises: recording must not break a tool that works."""
    entries: JsonObject = {}
    left_out = tuple(f"{path}." for path in ignore)

    def counts(path: str) -> bool:
        return not f"{GLOBALS}.{path}.".startswith(left_out)

    def keep(path: str, entry: JsonObject | None) -> None:
        if entry and counts(path):
            entries[path] = entry

    try:
        search = _Search(snapshot, tool)
        values, fields = search.values(beside), [*search.settings_fields()]
        snapshot.drawn.named = search.uses().named
        if values or fields or snapshot.credentials or snapshot.addresses:
            reader = EntryReader(snapshot, search.uses())
            for found in values:
                path = search.shown(found.path)
                keep(path, reader.entry(found) if counts(path) and counts(found.path) else None)
            for field in fields:
                keep(field.path, reader.field_entry(field))
            for path, entry in reader.library_entries():
                keep(path, entry)
        for name, is_required in search.variables():
            keep(f"environ.{name}", variable_entry((name,), os.environ.get(name), is_required))
        for path in search.unreadable:
            keep(search.shown(path), {DIGEST: UNREADABLE})
    except Exception:
        keep("others", {DIGEST: UNREADABLE})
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
        self._found: list[Found] = []
        self.unreadable: list[str] = []
        self._unspelled: set[str] = set()
        """The paths of keys that came with the data, and so may be private."""
        self._reads_environment = False
        self._variables: set[str] = set()
        self._settings: dict[type, Any] = {}
        """The classes that the code names, and so may build. Each with its cached object."""

    def values(self, beside: Iterable[object]) -> list[Found]:
        for each in (self._tool, *beside):
            self._follow(each)
        for kind in self._snapshot.kinds_read:
            self._queue(kind)
        clients: defaultdict[str, list[object]] = defaultdict(list)
        for holder, parts in self._snapshot.holders_read():
            self._follow(holder)
            for name, each in parts.items():
                if (
                    type(name) is str
                    and name
                    and is_client(each)
                    and not _is_library_handle(holder)
                ):
                    clients[name] += [each]
                self._follow(each, str(name) if issubclass(type(each), PER_CALLER) else None)
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.popleft())
            for key, holder in list(self._open.items()):
                self._take(holder, self._named(holder, self._holders[key][2]))
            for name in sorted(self._fields & clients.keys()):
                for at, client in enumerate(clients[name]):
                    self._follow(client, f"{name}{at or ''}")
            for settings in [*self._settings]:
                for each in validators(settings, self._fields):
                    self._follow(each)
            if not self._waiting:
                self._take_wholes()
        for name, value in getter_values(self._snapshot, self._seen.values(), self.uses()).items():
            self._found.append(Found(name, "", name, value, self._module))
        held = (each for key in self._open if (each := self._shape(*self._holders[key])))
        return [*{each.path: each for each in (*held, *self._found)}.values()]

    def variables(self) -> Iterator[tuple[str, bool]]:
        """The environment variables that the code names, and whether it needs each to be set."""
        if self._reads_environment:
            named = {name for name in self._fields if name.isidentifier() and name in os.environ}
            named |= {name.rstrip("?") for name in self._variables}
            for name in sorted(named - self.assigns):
                if not is_set_by_tool(name):
                    yield name, f"{name}?" not in self._variables

    def settings_fields(self) -> Iterator[SettingsField]:
        for settings, built in self._settings.items():
            held = self._snapshot.parts(built) if built else {}
            options = own_source().options_given(settings.__name__)
            for field in settings_fields(settings, self._fields, options):
                if not is_set_by_tool(field.names[-1].upper()):
                    yield field
                name = field.path.partition(".")[2]
                if name in held and name in built.model_fields_set:
                    yield field._replace(path=f"{field.path}.cached", given=held[name])

    def shown(self, path: str) -> str:
        names = path.split(".")
        return ".".join(
            _hidden(name) if ".".join(names[: at + 1]) in self._unspelled else name
            for at, name in enumerate(names)
        )

    def uses(self) -> Uses:
        return Uses(self._fields, self.assigns, self._uses)

    def _named(self, holder: object, parts: dict[Any, Any]) -> set[str]:
        if is_library_object(holder):
            uses = self._uses[self._holders[id(holder)][0].rpartition(".")[2]]
            return {name for name in uses & parts.keys() if not is_store(parts[name])}
        if type(holder) is dict and has_settings(str(parts.get("__name__"))):
            return settings_in(parts, self._fields)
        if issubclass(type(holder), dict) or not is_plain_mapping(holder):
            keys = key_fields(type(holder)) if can_expire(type(holder)) else ()
            return {*(self._fields & parts.keys()), *keys}
        # The keys of headers and of a `ConfigParser` are read in any case.
        named = {name.lower() for name in self._fields}
        return {name for name in parts if type(name) is str and name.lower() in named}

    def _shape(self, path: str, holder: object, parts: Parts) -> Found | None:
        """That it is there, with the keys that the code names. Its parts alone do not show that."""
        outer, _, name = path.rpartition(".")
        if issubclass(type(holder), (type, ClientDefaults, ContextVar)) or "__name__" in parts:
            return None
        is_keyed = is_plain_mapping(holder) or issubclass(type(holder), _HOLDERS)
        keys = self._named(holder, parts) - self.assigns if is_keyed else ()
        shape = " ".join(sorted(key for key in keys if not is_secret_name(key)))
        return Found(path, self._owner(outer), name, Shape(shape), self._module)

    def _take_wholes(self) -> None:
        """The code may read any part of what it hands on, or reads by a key that it computes."""
        drawn = DrawnFields(self._fields)
        for key, holder in list(self._open.items()):
            path, _, parts = self._holders[key]
            if key in self._whole or not self._is_used_whole(path, holder):
                continue
            self._whole.add(key)
            if (is_dict := is_plain_mapping(holder)) or is_library_object(holder):
                is_large = len(parts) > _MOST_KEYS or not is_dict
                outer, _, name = path.rpartition(".")
                found = Found(path, self._owner(outer), name, holder, self._module, not is_large)
                self._found.append(found)
                if is_large:
                    continue
            for name in sorted(parts, key=str):
                if (key, name) in self._taken:
                    self._uses[str(name)].add("")
                elif drawn.leaves_out(type(holder), str(name), parts[name]):
                    continue
                elif is_dict or not str(name).startswith("__"):
                    self._taken.add((key, name))
                    inner, value = f"{path}.{_label(name)}", parts[name]
                    if is_dict and _is_word(name) and not self._spells(path, holder, name):
                        self._unspelled.add(inner)
                    if is_client(value) or callable(value):
                        self._follow(value, inner)
                    if not is_client(value):
                        self._add(holder, name, inner, value)
            # Another round, for the parts that are holders themselves.
            self._waiting.append(None)

    def _spells(self, path: str, holder: object, key: str) -> bool:
        return type(holder) is ClientDefaults or key in own_source().fields_of(self._owner(path))

    def _is_used_whole(self, path: str, holder: object) -> bool:
        kind, parts = type(holder), self._holders[id(holder)][2]
        if issubclass(kind, (partial, ClientDefaults)):
            return True
        if is_library_object(holder):
            uses = self._uses[path.rpartition(".")[2]]
            return not uses or bool(uses - {TESTED, "logger"} - self._named(holder, parts))
        if issubclass(kind, (type, ContextVar)) or "__name__" in parts:
            return False
        for use in self._uses[path.rpartition(".")[2]]:
            maker = next((each for each in kind.__mro__ if use in vars(each)), None)
            if not use or (maker and is_from_library(maker.__module__)):
                return True
        return False

    def _add(self, holder: object, key: object, path: str, value: object) -> None:
        owner = self._owner(outer := self._holders[id(holder)][0])
        if type(holder) is ClientDefaults:
            owner = self._owner(outer.rpartition(".")[0]) + CLIENT_DEFAULT + owner
        is_spare = key not in self._fields and self._has_fields_left(holder)
        self._found.append(Found(path, owner, str(key), value, self._module, is_spare=is_spare))

    def _has_fields_left(self, row: object) -> bool:
        """Whether it is an ORM's row that no commit has emptied, and is read by named fields."""
        if not can_expire(type(row)) or id(row) in self._whole:
            return False
        return not is_emptied(type(row), map(self._holders[id(row)][2].get, self._fields))

    def _owner(self, path: str) -> str:
        return reduce(owner_within, path.split("."), self._module)

    def _follow(self, value: Any, path: str | None = None) -> None:
        """With no path, only its code is of interest."""
        kind = type(value)
        if kind is ContextVar and not path:
            path = value.name
        if is_settings_class(value):
            self._settings.setdefault(value)
        self._settings |= {type(each): each for each in cached_settings(value)}
        if path is not None:
            try:
                self._follow_data(value, path or kind.__name__)
            except Exception:
                self.unreadable.append(path)
        self._queue(value)

    def _follow_data(self, value: Any, path: str) -> None:
        kind = type(value)
        if _is_holder(value):
            self._hold(path, value)
        for name, each in defaults_of(value).items() if is_client(value) else ():
            self._follow(each, f"{path}.{name}")
        if kind is MethodType:
            self._follow(value.__self__, f"{path}.{type(value.__self__).__name__}")
        if kind is FunctionType and not is_from_library(value.__globals__.get("__name__", "sys")):
            self._take_closure(value, path)

    def _take_closure(self, function: FunctionType, path: str) -> None:
        for name, cell in cells_of(function).items():
            if (id(cell), name) in self._taken:
                continue
            self._taken.add((id(cell), name))
            if (value := self._snapshot.parts(cell).get("", cell)) is cell:
                continue
            if _is_value(value):
                found = Found(f"{path}.{name}", self._owner(path), name, value, self._module)
                self._found.append(found)
            elif not callable(value) or is_library_object(value):
                self._follow(value, f"{path}.{name}")

    def _queue(self, value: Any) -> None:
        if id(value) not in self._seen and not issubclass(type(value), LEAVES):
            self._seen[id(value)] = value
            self._waiting.append(value)

    def _hold(self, path: str, holder: object, is_open: bool = True) -> None:
        if id(holder) not in self._holders:
            self._holders[id(holder)] = path, holder, self._snapshot.parts(holder)
        if is_open:
            self._open[id(holder)] = holder

    def _hold_module(self, names: dict[str, Any], is_open: bool) -> None:
        module = names["__name__"]
        self._hold("" if module == self._tool.__module__ else module, names, is_open)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._visit_function(value)
        elif issubclass(kind, ModuleType):
            if not is_from_library(value.__name__) or has_settings(value.__name__):
                self._hold_module(vars(value), is_open=True)
        elif issubclass(kind, type):
            if not (is_from_library(value.__module__) or issubclass(value, Enum)):
                self._hold(value.__name__, value)
                for base in value.__bases__:
                    self._queue(base)
        elif kind in _FUNCTION_IN:
            with suppress(ValueError):  # An empty cell.
                self._follow(getattr(value, _FUNCTION_IN[kind]))
        else:
            self._queue(kind)
            if issubclass(kind, (dict, *COLLECTIONS)):
                self._visit_items(value.values() if issubclass(kind, dict) else value)
        if callable(value) and not issubclass(kind, type):
            with suppress(AttributeError, TypeError):
                self._follow(object.__getattribute__(value, "__dict__").get("__wrapped__"))

    def _visit_items(self, items: Collection[object]) -> None:
        """The functions in a table may be called, and so may the methods of its rows."""
        kinds = [kind for kind in set(map(type, items)) if not issubclass(kind, LEAVES)]
        for kind in sorted(kinds, key=lambda kind: kind.__name__):
            self._queue(kind)
        for each in [*filter(callable, items)] if kinds else ():
            self._follow(each)

    def _visit_function(self, function: FunctionType) -> None:
        module = function.__globals__
        # Generated code, such as that of a named tuple, may have no module.
        name = module.get("__name__") or "builtins"
        if name != self._tool.__module__ and is_from_library(name):
            return
        names = names_in(function)
        self._fields |= names.fields
        self._reads_environment |= not _ENVIRONMENT.isdisjoint(names.fields | names.globals)
        self._variables |= names.variables
        self.assigns |= names.assigned
        for use in names.uses:
            name, _, attribute = use.rpartition(".")
            self._uses[name].add(attribute)
        self._hold_module(module, is_open=False)
        self._take(module, names.globals)
        for name in sorted(names.imported):
            with suppress(ImportError):
                self._follow(module_named(resolve_name(name, module.get("__package__"))))
        for name, cell in cells_of(function).items():
            self._follow(cell)
            for each in filter(is_client, self._snapshot.parts(cell).values()):
                self._follow(each, name)

    def _take(self, holder: object, names: Iterable[str]) -> None:
        prefix, _, parts = self._holders[id(holder)]
        for name in sorted(names):
            if name in parts and (id(holder), name) not in self._taken:
                self._taken.add((id(holder), name))
                path, value = f"{prefix}.{name}".strip("."), self._snapshot.behind(parts[name])
                if name.startswith("__"):
                    self._follow(value)
                elif _is_value(value):
                    self._add(holder, name, path, value)
                    self._queue(value)
                else:
                    self._follow(value, path)
                    if type(holder) is ContextVar:
                        # Its value is often handed on, so that the code names none of its fields.
                        self._uses[path.rpartition(".")[2]].add("")


def _label(key: object) -> str:
    """As a part of a path."""
    is_position = type(key) is int and 0 <= key < 10
    return str(key) if is_position or _is_word(key) else _hidden(key)


def _is_word(key: object) -> bool:
    return type(key) is str and len(key) <= 30 and bool(_WORD.fullmatch(key))


def _hidden(key: object) -> str:
    return f"#{short_digest(str(key))}"


def _is_library_handle(value: object) -> bool:
    return is_from_library(type(value).__module__) and is_handle(value)


def _is_value(value: object) -> bool:
    """It counts as a whole, where a holder counts by the parts that the code names."""
    kind = type(value)
    if issubclass(kind, (*LEAVES, *COLLECTIONS)) or hasattr(kind, "get_secret_value"):
        return True
    return is_source(value) or (not issubclass(kind, _HOLDERS) and is_data(value))


def _is_holder(value: Any) -> bool:
    kind = type(value)
    if is_plain_mapping(value) or issubclass(kind, _HOLDERS) or is_own_mapping(kind):
        return True
    if is_orm_row(kind) or (is_library_object(value) and not is_machinery(kind)):
        return True
    return not (issubclass(kind, (type, *COLLECTIONS, *LEAVES)) or is_from_library(kind.__module__))
