"""Spelling out an instance of a plain class, so that a replay can tell it from another."""

import re
from collections import deque
from datetime import date, time, timedelta
from enum import Enum
from functools import cached_property
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

_HANDLE_METHODS = ("close", "aclose", "connect", "__enter__", "__aenter__")
_HANDLE_NAME = re.compile(r"(Client|Connection)$")
_CREDENTIAL = re.compile(r"(api_?key|authorization|password|secret(_key)?|token)$", re.IGNORECASE)


class _NotPlain(Exception):
    pass


def is_handle(value: object) -> bool:
    """A connection or a client: its state says nothing of the call, and may hold a key."""
    kind = type(value)
    return bool(_HANDLE_NAME.search(kind.__name__)) or any(
        callable(getattr(kind, name, None)) for name in _HANDLE_METHODS
    )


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
