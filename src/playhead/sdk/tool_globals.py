"""The globals, class attributes and context variables that a marked tool's code names."""

import dis
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from playhead.compare.tool_context import DIGEST, NOT_COMPARED
from playhead.model.values import Json, JsonObject, digest, encode
from playhead.sdk.object_state import (
    PER_CALLER,
    SCALARS,
    Snapshot,
    changed_in,
    is_from_library,
    shortened,
)
from playhead.sdk.varying_names import ADDING, FIELD, GLOBAL, varies
from playhead.secrets import rules
from playhead.secrets.fields import is_credential

# A larger table is a database in all but name, and reading it would slow every call.
_MOST_VALUES = 2000
_BYTES_PER_VALUE = 100
_MOST_FUNCTIONS = 200
_LONGEST_SHOWN = 60
_LEAVES = (type(None), str, bytes, PurePath, *SCALARS)
_COLLECTIONS = (dict, list, tuple, deque, set, frozenset)
_HOLDERS = (SimpleNamespace, Namespace, *PER_CALLER)


class _TooLarge(Exception):
    pass


class _Names(NamedTuple):
    read: frozenset[str]
    """The globals that it does more with than add to them, as to a log."""
    assigned: frozenset[str]
    globals: frozenset[str]
    attributes: frozenset[str]
    imported: frozenset[str]


class Globals(Snapshot):
    """Follows the user's own functions, classes and modules from a tool, by the names in its code.

    What it sees is watched as a part of `call`.
    """

    def __init__(self, call: Snapshot, tool: Callable[..., Any]) -> None:
        self._parts, self._above, self._in_library = call._parts, [], 0
        self._tool = tool
        self._followed: dict[int, object] = {}
        self._waiting: deque[Any] = deque()
        self._owners: list[type | ModuleType] = []
        self._attributes = {"__init__", "__post_init__", "__call__", "__enter__", "__getitem__"}
        self._states: JsonObject = {}
        self._read: set[str] = set()
        self._functions_left = _MOST_FUNCTIONS
        self._module, self._values_left = "", 0

    def read(self, given: Iterable[object]) -> JsonObject:
        """By name. `given` is what the tool was called with. Never raises."""
        for each in (self._tool, *given):
            self._follow(each)
        for holder, parts in list(self._parts.values()):
            if type(holder) is ContextVar:
                self._take({holder.name: holder}, holder.name, self._tool.__module__)
            for each in (holder, *parts.values()):
                self._follow(each)
        while self._waiting:
            while self._waiting:
                with suppress(Exception):
                    self._visit(self._waiting.popleft())
            for owner in self._owners:
                is_class = isinstance(owner, type)
                module = owner.__module__ if is_class else owner.__name__
                for name in sorted(self._attributes & vars(owner).keys()):
                    self._take(owner if is_class else vars(owner), name, module)
        states = ((name, self._states[name]) for name in sorted(self._read))
        return {name: state for name, state in states if state != NOT_COMPARED}

    def _follow(self, value: object) -> None:
        if not issubclass(type(value), _LEAVES) and id(value) not in self._followed:
            self._followed[id(value)] = value
            self._waiting.append(value)

    def _visit(self, value: Any) -> None:
        # By type, since asking a lazy proxy for its class would wake it.
        kind = type(value)
        if kind is FunctionType:
            self._visit_function(value)
        elif kind is ModuleType:
            self._owners += [] if is_from_library(value.__name__) else [value]
        elif issubclass(kind, type):
            if not (is_from_library(value.__module__) or issubclass(value, Enum)):
                self._owners.append(value)
                for base in value.__bases__:
                    self._follow(base)
        elif kind is CellType:
            self._follow(value.cell_contents)
        elif kind is property:
            self._follow(value.fget)
        elif kind in (MethodType, classmethod, staticmethod):
            self._follow(value.__func__)
        elif kind in (partial, cached_property):
            self._follow(value.func)
        else:
            self._follow(kind)
        if callable(value) and not issubclass(kind, type):
            self._follow(object.__getattribute__(value, "__dict__").get("__wrapped__"))

    def _visit_function(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__", "")
        if not self._functions_left or (is_from_library(module) and function is not self._tool):
            return
        self._functions_left -= 1
        names = _names_in(function.__code__)
        self._attributes |= names.attributes
        for name in sorted(names.globals & function.__globals__.keys()):
            # Whether a lazy global is filled yet depends on what ran before, such as other tests.
            is_lazy = name in names.assigned and function.__globals__[name] is None
            self._take(function.__globals__, name, module, name in names.read and not is_lazy)
        for each in (*map(sys.modules.get, sorted(names.imported)), *(function.__closure__ or ())):
            self._follow(each)

    def _take(self, holder: Any, name: str, module: str, is_read: bool = True) -> None:
        """`holder` is a class, or the globals of a module."""
        is_class = isinstance(holder, type)
        value = (vars(holder) if is_class else holder).get(name)
        self._follow(value)
        if name.startswith("__") or _is_code(value):
            return
        owner = holder.__name__ if is_class else module.rpartition(".")[2]
        label = name if module == self._tool.__module__ and not is_class else f"{owner}.{name}"
        if label not in self._states:
            if id(holder) not in self._parts:
                self._watch(holder)
            self._module, self._values_left = module, _MOST_VALUES
            self._states[label] = NOT_COMPARED
            with suppress(Exception):
                state = shortened(self._named(name, value))
                scope = FIELD if is_class else GLOBAL
                if state != NOT_COMPARED and name not in changed_in(holder):
                    is_varying = varies(module, scope, name, value)
                    self._states[label] = NOT_COMPARED if is_varying else state
        self._read.update([label] * is_read)

    def _named(self, name: str, value: object) -> Json:
        state = self._state(value)
        held = value.get(None) if type(value) is ContextVar else value
        if type(held) is str and _is_shown(name) and is_credential(name, held):
            return held  # The session masks it, with a check that is slow to guess.
        if not rules.is_secret_name(name):
            return state
        text = encode(state).decode()
        return NOT_COMPARED if NOT_COMPARED in text else _digest_of(text)

    def _state(self, value: Any) -> Json:
        kind = type(value)
        size = len(value) if issubclass(kind, (*_COLLECTIONS, str, bytes)) else 0
        is_text = issubclass(kind, str | bytes)
        self._values_left -= 1 + is_text * size // _BYTES_PER_VALUE
        if self._values_left < (0 if is_text else size):
            raise _TooLarge
        if issubclass(kind, _LEAVES):
            state = super()._state(value)
            return _shown(state) if is_text else state
        self._follow(value)
        is_own = not (_is_code(value) or is_from_library(kind.__module__))
        if not (issubclass(kind, _COLLECTIONS) or kind in _HOLDERS or is_own):
            return NOT_COMPARED
        if kind in PER_CALLER:
            fields = self._fields(value, self._watch(value), self._state)
            return fields.get("", fields)
        return super()._state(value)

    def _fields(
        self, holder: object, parts: Mapping[Any, Any], state: Callable[[Any], Json]
    ) -> JsonObject:
        if "" in parts and not isinstance(holder, Mapping):
            return super()._fields(holder, parts, state)
        changed = changed_in(holder)
        modules = {self._module, type(holder).__module__}
        fields = dict.fromkeys(map(_key, changed), NOT_COMPARED)
        for name, inner in parts.items():
            if name not in changed:
                state_of_it = self._named(str(name), inner)
                is_varying = any(varies(each, FIELD, str(name), inner) for each in modules)
                fields[_key(name)] = NOT_COMPARED if is_varying else state_of_it
        return fields


def _is_code(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, type | ModuleType) or hasattr(kind, "__get__")


def _key(key: object) -> str:
    if " at 0x" in (text := str(key)):
        raise TypeError("an address is not the same in any two runs")
    return _shown(text)


def _shown(text: str) -> str:
    return text if _is_shown(text) else _digest_of(text)


def _is_shown(text: str) -> bool:
    """Any text in a program's settings may be a secret, so only a few plain words are stored."""
    return len(text) <= _LONGEST_SHOWN and rules.is_plain_words(text)


def _digest_of(text: str) -> str:
    without_password = rules.URL_PASSWORD.sub(r"\1", text)
    return f"{DIGEST}{digest(without_password.encode(errors='replace')).hex()[:12]}>"


@cache
def _names_in(code: CodeType) -> _Names:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    def named(*operations: str) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in operations)

    read = frozenset(
        step.argval
        for step, then in pairwise(steps)
        if step.opname == "LOAD_GLOBAL"
        if not (then.opname in ("LOAD_ATTR", "LOAD_METHOD") and then.argval in ADDING)
    )
    attributes = named("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "IMPORT_FROM")
    assigned = named("STORE_GLOBAL")
    own = _Names(read, assigned, assigned | named("LOAD_GLOBAL"), attributes, named("IMPORT_NAME"))
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return _Names(*(frozenset().union(*kind) for kind in zip(own, *inner, strict=True)))
