"""What sort of thing an object is, and the attributes that it holds."""

import re
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Callable
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from functools import cache, cached_property, lru_cache, partial
from numbers import Number
from pathlib import PurePath
from types import CellType, FunctionType
from typing import Any, TypeVar
from uuid import UUID

from playhead.sdk.orm_rows import can_expire, with_expired

T = TypeVar("T")

SCALARS = (Number, Enum, date, time, timedelta, tzinfo, UUID)
LEAVES = (type(None), str, bytes, PurePath, *SCALARS)
"""Their text says all that there is to them."""
COLLECTIONS = (list, tuple, deque, set, frozenset)

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_INSTALLED = re.compile(r"/[^\n]*?/(site|dist)-packages/")
_HANDLE_METHODS = ("close", "aclose", "connect", "__enter__", "__aenter__")
_HANDLE_NAME = re.compile(r"(Client|Connection)$")
_CREDENTIAL = re.compile(r"(api_?key|authorization|password|secret(_key)?|token)$", re.IGNORECASE)


class _NotPlain(Exception):
    pass


def per_class(ask: Callable[[Any], T]) -> Callable[[Any], T]:
    return lru_cache(maxsize=1024)(ask)


@cache
def is_from_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module != "__main__" and module in sys.modules
    return is_library_file(file) or module.startswith("playhead.")


def is_library_file(file: str) -> bool:
    """A `.pth` file may add another environment's packages, as `uv run --with` does."""
    return file.startswith(_LIBRARIES) or bool(_INSTALLED.match(file))


def is_own_collection(kind: type) -> bool:
    """The user's subclass of a list, set or dict, which may have attributes too."""
    return issubclass(kind, (dict, *COLLECTIONS)) and not is_from_library(kind.__module__)


def is_handle(value: object) -> bool:
    """A connection or a client: its state says nothing of the call, and may hold a key."""
    kind = type(value)
    return bool(_HANDLE_NAME.search(kind.__name__)) or any(
        callable(getattr(kind, name, None)) for name in _HANDLE_METHODS
    )


def cells_of(function: FunctionType) -> dict[str, CellType]:
    """The variables that it closes over."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def attributes_of(value: object) -> dict[str, Any]:
    """With its slots."""
    try:
        state: Any = object.__getstate__(value)
    except TypeError:
        return {}
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    return {
        name: inner
        for name, inner in {**(attributes or {}), **(slots or {})}.items()
        # A tool that fills a cache in a recording does not run in the replay.
        if not isinstance(getattr(type(value), name, None), cached_property)
    }


@per_class
def attribute_reader(kind: Any) -> Callable[[Any], dict[str, Any]]:
    """It gives the data among an object's attributes, and is `vars` where that will do."""
    members = [it for each in kind.__mro__ for it in vars(each).values()]
    if is_from_library(kind.__module__) and not hasattr(kind, "__dataclass_fields__"):
        is_simple = False
    else:
        is_simple = not any(getattr(each, "__slots__", ()) for each in kind.__mro__)
    if hasattr(kind, "__private_attributes__"):
        is_simple = not kind.__private_attributes__ and kind.model_config.get("extra") != "allow"
    is_simple &= kind.__dictoffset__ != 0 and kind.__getattribute__ is object.__getattribute__
    read = vars if is_simple and cached_property not in map(type, members) else _data_attributes
    return partial(with_expired, read) if can_expire(kind) else read


def _data_attributes(value: object) -> dict[str, Any]:
    held = attributes_of(value)
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        held |= held.get(name) or {}
    return {name: inner for name, inner in held.items() if not name.startswith("__")}


def spelled_out(value: object) -> str | None:
    """Such as `Order(id=1)`; None unless all of its state is plain data."""
    try:
        return _instance(value)
    except (_NotPlain, RecursionError):
        return None


def _instance(value: object) -> str:
    kind: Any = type(value)
    # A class with a `__new__` of its own may keep state where no attribute shows it.
    if kind.__new__ is not object.__new__ or callable(value) or is_handle(value):
        raise _NotPlain
    held = sorted(attributes_of(value).items())
    fields = [f"{name}={_spell(inner)}" for name, inner in held if not _CREDENTIAL.search(name)]
    if not fields:
        raise _NotPlain
    return f"{kind.__qualname__}({', '.join(fields)})"


def _spell(value: object) -> str:
    if value is None or isinstance(value, str | bytes):
        return repr(value)
    if isinstance(value, Number | Enum | date | time | timedelta | PurePath | UUID):
        return str(value)
    if isinstance(value, list | tuple | deque):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_spell, value)))}}}"
    if isinstance(value, dict):
        items = [f"{_spell(key)}: {_spell(inner)}" for key, inner in value.items()]
        return f"{{{', '.join(sorted(items))}}}"
    return _instance(value)
