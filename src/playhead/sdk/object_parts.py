"""The parts of any Python object at one moment, read without changing it."""

import io
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from tempfile import SpooledTemporaryFile
from types import BuiltinFunctionType, CellType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from playhead.model.values import digest
from playhead.sdk.data_text import DataText, has_parts
from playhead.sdk.library_data import is_data, is_record
from playhead.sdk.library_objects import library_attributes
from playhead.sdk.plain_objects import (
    COLLECTIONS,
    LEAVES,
    attribute_reader,
    attributes_of,
    is_from_library,
    is_handle,
    is_own_collection,
    per_class,
)
from playhead.sdk.tool_changes import Items, items_of

PER_CALLER = (ContextVar, threading.local)
"""Each thread or task sees a value of its own in these."""
WHOLE = ""
NAMED = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)
"""Code, which is known by its name."""
_CHUNK = 2**20
_READ_OTHERWISE = (*LEAVES, *PER_CALLER, type, ModuleType, partial, io.IOBase)


class Content(str):
    """The text of a library's data object, which is stored only as a digest."""


def parts_of(value: Any) -> dict[Any, Any]:
    """By key or attribute. What has neither is one part."""
    if is_library_object(value):
        return library_attributes(value)
    if isinstance(value, Mapping) and not is_own_mapping(type(value)):
        held = attributes_of(value) if is_own_collection(type(value)) else {}
        return _entries_of(value) | held
    if isinstance(value, partial):
        bound = {"func": value.func} if type(value.func) is MethodType else {}
        return dict(enumerate(value.args)) | value.keywords | bound
    if isinstance(value, COLLECTIONS):
        return {WHOLE: items_of(value)}
    if isinstance(value, type | threading.local):
        return dict(vars(value))
    if isinstance(value, ContextVar):
        with suppress(LookupError):
            return {WHOLE: value.get()}
        return {WHOLE: None}
    if isinstance(value, CellType):
        with suppress(ValueError):
            return {WHOLE: value.cell_contents}
        return {WHOLE: None}
    if isinstance(value, SpooledTemporaryFile):
        return parts_of(value._file)  # Asking for its descriptor would move it to the disk.
    if _is_stream(value):
        return {WHOLE: None if value.closed else value.getvalue()[value.tell() :]}
    if isinstance(value, io.IOBase):
        return {WHOLE: _file_digest(value)}
    if isinstance(value, GeneratorType):
        frame = value.gi_frame
        return {WHOLE: Items(frame.f_locals.values() if frame else ())}
    if is_source(value):
        _, made_from, *position = value.__reduce__()
        return {
            WHOLE: Items([*(tuple(it) if type(it) is list else it for it in made_from), *position])
        }
    if hasattr(type(value), "get_secret_value"):
        return {"secret": value.get_secret_value()}
    if not is_record(type(value)) and is_data(value):
        text = (reader := DataText()).of(value)
        # Such as the steps of a pipeline.
        others = Items(filter(is_library_object, reader.passed_over))
        return {WHOLE: Content(text)} | ({"others": others} if others else {})
    return dict(attribute_reader(type(value))(value))


def is_library_object(value: object) -> bool:
    """One that is more than data, and is no code."""
    kind = type(value)
    if not is_from_library(kind.__module__) or issubclass(kind, _READ_OTHERWISE):
        return False
    if kind.__module__ == "builtins" or hasattr(kind, "get_secret_value"):
        return False
    return not (has_parts(value) or is_plain_mapping(value) or is_data(value))


@per_class
def is_local(kind: Any) -> bool:
    """That of asgiref or Werkzeug, which keeps its attributes in a context variable."""
    bases = (each for each in kind.__mro__ if each.__name__ in ("Local", "LocalStack"))
    return any(is_from_library(each.__module__) for each in bases)


def variable_in(local: object) -> object:
    held = [*attributes_of(local).values()]
    held += [each for part in held for each in attributes_of(part).values()]
    return next((each for each in held if issubclass(type(each), PER_CALLER)), None)


def is_source(value: object) -> bool:
    """A stream, a file or an iterator, which is compared by what it has left to give."""
    kind = type(value)
    return issubclass(kind, io.IOBase) or (
        issubclass(kind, Iterator) and kind.__module__ == "builtins"
    )


def _is_stream(value: object) -> bool:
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


def _entries_of(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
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


def _file_digest(file: Any) -> str:
    """Of what a file that is open for reading holds, without moving its position."""
    with suppress(OSError, ValueError):
        if file.readable() and file.seekable():
            starts = range(0, os.fstat(file.fileno()).st_size, _CHUNK)
            chunks = (os.pread(file.fileno(), _CHUNK, start) for start in starts)
            return digest(b"".join(map(digest, chunks))).hex()
    return f"<{type(file).__qualname__}>"
