"""Which objects of a library are data, and what they hold.

It goes by the protocols that a class has, so no library is named or imported.
"""

import copyreg
import inspect
import re
from collections.abc import Collection, Iterator, Mapping, MappingView, Sequence, Set, Sized
from contextlib import suppress
from dataclasses import MISSING
from datetime import datetime
from logging import Logger
from operator import attrgetter, itemgetter
from string import Template
from typing import Any

from playhead.model.values import digest
from playhead.sdk.orm_rows import is_stamped
from playhead.sdk.plain_objects import (
    COLLECTIONS,
    LEAVES,
    attribute_reader,
    attributes_of,
    is_from_library,
    is_handle,
    per_class,
)

_LIST_METHODS = ("tolist", "to_list", "to_pylist")
_BUFFERS = (bytearray, memoryview)
_VALUES = (Template, BaseException, re.Match, attrgetter, itemgetter)
"""Data, although no protocol says so."""
_CLIENT_FIELDS = ("api_key", "_api_key")
_ID_FIELD = re.compile(r"(.*_)?id_?")
RANDOM_ID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?[47][0-9a-f]{3}-?[0-9a-f]{4}-?[0-9a-f]{12}")


class DrawnFields:
    """A library may give its record an id or a time where the user's source does not show it."""

    def __init__(self, named: Collection[str] = ()) -> None:
        self.named = named
        """The fields that the tool's code names, which always count."""
        self.left_out: set[str] = set()
        self._drawing: set[str] = set()
        """The libraries that have drawn an id. Their other records may refer to such ids."""

    def leaves_out(self, kind: type, name: str, value: object) -> bool:
        return self._is_drawn(kind, name, value) and not self.asks(name)

    def asks(self, name: str) -> bool:
        """For a field that counts only if the code names it."""
        if name not in self.named:
            self.left_out.add(name)
        return name in self.named

    def _is_drawn(self, kind: type, name: str, value: object) -> bool:
        if not (is_from_library(kind.__module__) and is_record(kind)):
            return is_stamped(kind, name, value)
        is_time = issubclass(type(value), datetime)
        if not (is_time or (_ID_FIELD.fullmatch(name) and is_random_id(value))):
            return False
        fields = getattr(kind, "__pydantic_fields__", getattr(kind, "__dataclass_fields__", {}))
        field, library = fields.get(name), kind.__module__.partition(".")[0]
        has_maker = getattr(field, "default_factory", None) not in (None, MISSING)
        if is_time:
            return has_maker
        # An id that must be given, or that names something else, is part of the question.
        if has_maker or (name == "id" and getattr(field, "default", MISSING) is None):
            self._drawing.add(library)
        return library in self._drawing


def is_random_id(value: object) -> bool:
    return issubclass(type(value), LEAVES) and bool(RANDOM_ID.search(str(value)))


@per_class
def is_row(kind: Any) -> bool:
    """Of a query's result. It also holds its cursor's state, which is no data."""
    return (
        kind.__name__ == "Row" and issubclass(kind, Sequence) and is_from_library(kind.__module__)
    )


@per_class
def _is_markup(kind: Any) -> bool:
    """Part of a parsed page, which links to every other part."""
    return hasattr(kind, "prettify") and is_from_library(kind.__module__)


def is_url(kind: type) -> bool:
    return kind.__name__.lower().endswith(("url", "uri"))


def is_record(kind: type) -> bool:
    """Its fields are all that there is to it."""
    return any(
        hasattr(kind, mark)
        for mark in ("__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__")
    )


def is_data(value: object, above: tuple[int, ...] = ()) -> bool:
    """Whether it is a library's array or value, and no client, model or other worker."""
    kind = type(value)
    if is_row(kind) or _is_markup(kind):
        return True
    if not _is_data_class(kind):
        return _is_read_response(value)
    if _is_array(kind):
        # These stand for a file or a computation, which the tool fetches.
        is_stored = hasattr(kind, "file") or kind.__name__ == "memmap"
        return not (is_stored or ("chunks" in dir(kind) and type(value.chunks) is tuple))  # type: ignore[attr-defined]
    if id(value) in above:
        return True
    above, held = (*above, id(value)), attribute_reader(kind)(value)
    if is_record(kind):
        return not any(name in held for name in _CLIENT_FIELDS) and not any(
            map(_shows_a_client, held.values())
        )
    return all(
        issubclass(type(each), (dict, *COLLECTIONS, *LEAVES))
        or _is_stateless(each)
        or is_data(each, above)
        for each in held.values()
    )


def is_plain_value(value: object) -> bool:
    """Data whose attributes are all that there is to it."""
    kind = type(value)
    return (
        not (can_pickle(kind) or _is_array(kind)) and is_data(value) and bool(attributes_of(value))
    )


def data_in(value: Any) -> object:
    """What `value`, which `is_data`, holds: plain data, or further objects of that sort."""
    kind = type(value)
    if issubclass(kind, _BUFFERS):
        return bytes(value)
    if is_row(kind):
        return tuple(value)
    if _is_markup(kind):
        return str(value)
    if kind is re.Match:
        return value.string, value.regs
    if _is_read_response(value):
        return value.status_code, value._content
    if is_url(kind):
        return str(value)  # As text, its loopback port may differ and its password is seen.
    if issubclass(kind, Set | MappingView):
        return set(value) if issubclass(kind, Set) and kind.__module__ != "builtins" else [*value]
    if _is_array(kind):
        return _array(value)
    return pickled(value)


@per_class
def _is_data_class(kind: Any) -> bool:
    if not is_from_library(kind.__module__) or issubclass(kind, type | Mapping | Iterator):
        return False
    if _is_array(kind) or issubclass(kind, (*_BUFFERS, *_VALUES)):
        return True
    has_items = issubclass(kind, Collection) or (
        issubclass(kind, Sized) and hasattr(kind, "__getitem__")
    )
    if kind.__eq__ is object.__eq__ and not has_items:
        return False
    if is_record(kind) and hasattr(kind, "format"):
        return True  # A prompt template, which can also be awaited in a chain.
    members = {name: it for each in kind.__mro__[::-1] for name, it in vars(each).items()}
    # Settings say where the program runs, and what can be called or awaited does work.
    return not (
        members.keys() & {"__call__", "close", "__enter__", "settings_customise_sources"}
        or kind.__name__.endswith(("Client", "Connection", "Cache"))
        or any(
            inspect.isfunction(it) and inspect.iscoroutinefunction(it) for it in members.values()
        )
    )


@per_class
def _is_array(kind: Any) -> bool:
    """Or a table or an image."""
    return any(hasattr(kind, mark) for mark in ("__array__", "__array_interface__", "to_pylist"))


def _is_read_response(value: object) -> bool:
    """Of an HTTP client. It can be closed, but its body is all there."""
    kind = type(value)
    if kind.__name__ != "Response" or not is_from_library(kind.__module__):
        return False
    return type(getattr(value, "__dict__", {}).get("_content")) is bytes


def _is_stateless(value: object) -> bool:
    """Such as a policy."""
    kind = type(value)
    if kind.__new__ is not object.__new__ or callable(value) or is_handle(value):
        return False
    return not attribute_reader(kind)(value)


def _shows_a_client(value: object) -> bool:
    """A record that holds such a thing does work, and is more than data."""
    kind = type(value)
    if issubclass(kind, (dict, *COLLECTIONS, *LEAVES)) or _is_array(kind):
        return False
    is_secret = hasattr(kind, "get_secret_value")
    return is_secret or issubclass(kind, Logger) or is_handle(value)


def _array(value: Any) -> object:
    kind = type(value)
    if hasattr(kind, "column_names"):
        held = [*zip(value.column_names, value.columns, strict=True)]
    elif hasattr(kind, "columns") and hasattr(kind, "items"):
        held = [(name, _cells(column)) for name, column in value.items()]
    elif hasattr(kind, "columns"):
        held = [(name, value[name]) for name in value.columns]
    else:
        held = [(getattr(value, "name", None), _cells(value))]
    labels = [_cells(value.index), [*value.index.names]] if hasattr(kind, "iloc") else []
    # As a key, a column's name shows whether it holds passwords.
    return [*({name: column} for name, column in held), labels, getattr(value, "coords", None)]


def _cells(value: Any) -> object:
    if hasattr(type(value), "detach"):
        with suppress(TypeError):  # NumPy lacks some of a tensor's types.
            value = value.detach().cpu().numpy()
    dtype: Any = getattr(value, "dtype", None)
    is_numpy = hasattr(type(dtype), "hasobject")
    if is_numpy and not hasattr(value, "hardmask"):
        with suppress(AttributeError):
            value = value.__array__()
        # Other types have padding or pointers among their bytes.
        if dtype.kind in "biufmM" and dtype.itemsize <= 8:
            data = value if value.flags.c_contiguous and dtype.kind not in "mM" else value.tobytes()
            return [dtype.str, value.shape, digest(data).hex()]
    if getattr(dtype, "tz", None):
        return [str(dtype), _cells(value.values)]  # A list would make an object of each time.
    for method in _LIST_METHODS:
        if hasattr(type(value), method):
            return getattr(value, method)()
    return _cells(value.__array__()) if hasattr(type(value), "__array__") else pickled(value)


def can_pickle(kind: type) -> bool:
    """In a way of its own."""
    methods = ("__reduce_ex__", "__reduce__", "__getstate__")
    return any(getattr(kind, name) is not getattr(object, name) for name in methods)


def pickled(value: Any) -> object:
    """What `pickle` would keep, but nothing is built and no cached property is kept."""
    kind = type(value)
    if reducer := copyreg.dispatch_table.get(kind):
        return reducer(value)[1:]
    held = attribute_reader(kind)(value)
    if held and not can_pickle(kind):
        return held
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError:
        # It cannot be pickled. A default repr holds an address.
        return held or (None if " at 0x" in (text := repr(value)) else text)
    if isinstance(reduced, str):
        return reduced
    return [[*part] if isinstance(part, Iterator) else part for part in reduced[1:]]
