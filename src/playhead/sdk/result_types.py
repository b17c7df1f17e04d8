"""The types within the result of a tool that its annotation does not give, to rebuild it.

They are kept as JSON: None for plain JSON, "module:Name" for a class, and for a container
`{kind: its items' types}`. One type in a list stands for all items. A dataclass that `holds_any`
is a dict with its "class".
"""

import dataclasses
import sys
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import cycle
from pathlib import PurePath
from typing import Any
from uuid import UUID

from playhead.model.surrogates import restore
from playhead.model.values import Json, encode
from playhead.sdk.plain_objects import is_from_library, per_class

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_VALUES = (bytes, bytearray, date, time, timedelta, Decimal, Enum, PurePath, UUID)


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def imported_class(name: str) -> type | None:
    """Only what is imported already: a tape must not choose code to load."""
    module, _, path = name.partition(":")
    kind: Any = sys.modules.get(module)
    for part in path.split("."):
        kind = vars(kind).get(part) if hasattr(kind, "__dict__") else None
    return kind if isinstance(kind, type) else None


def adapter_for(hint: Any) -> Any:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(hint, config={"val_json_bytes": "base64"})
    except PydanticUserError:
        # Models and dataclasses take no configuration but their own.
        return TypeAdapter(hint)


@per_class
def holds_any(kind: Any) -> bool:
    """A library's dataclass whose annotations hide what it holds, as LangGraph's `Command`."""
    if not dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_validator__"):
        return False
    fields = dataclasses.fields(kind)
    is_open = any("Any" in str(field.type) for field in fields)
    return is_open and all(field.init for field in fields) and is_from_library(kind.__module__)


def types_in(value: object, recorded: Json) -> Json:
    """`recorded` is the value as JSON."""
    kind = type(value)
    if holds_any(kind) and isinstance(recorded, dict):
        fields = {name: types_in(getattr(value, name), got) for name, got in recorded.items()}
        return {"class": name_of(kind), "dict": {name: it for name, it in fields.items() if it}}
    if _is_data(kind):
        return name_of(kind)
    if value is None or isinstance(value, str | int | float):
        return None
    if isinstance(value, dict) and isinstance(recorded, dict):
        pairs = zip(value.values(), recorded.items(), strict=False)
        inner = {key: types for each, (key, got) in pairs if (types := types_in(each, got))}
        if value and all(type(key) is int for key in value):
            return {"numbered": inner}
        return {"dict": inner} if inner else None
    if isinstance(value, list | tuple | set | frozenset) and isinstance(recorded, list):
        name = next(name for name, base in _SEQUENCES.items() if isinstance(value, base))
        items = [*map(types_in, value, recorded)]
        if all(each == items[0] for each in items):
            return {name: items[:1]} if name != "list" or any(items) else None
        # A set is recorded in another order than its own.
        return {name: items} if name in ("list", "tuple") else name_of(kind)
    # Its text is all that is recorded, and is what a framework sends on.
    return None if str(value) == recorded else name_of(kind)


def rebuilt(result: Json, types: Json) -> Any:
    """Raises ValueError, with the cause."""
    match types, result:
        case None, _:
            return result
        case str(name), _:
            return _instance(name, result)
        case {"class": str(name), "dict": inner}, dict():
            if (dataclass := imported_class(name)) and holds_any(dataclass):
                with suppress(ValueError, TypeError):
                    return dataclass(**rebuilt(result, {"dict": inner}))
            return _instance(name, result)
        case {"dict": dict(inner)}, dict():
            return {key: rebuilt(each, inner.get(key)) for key, each in result.items()}
        case {"numbered": dict(inner)}, dict():
            return {int(key): rebuilt(each, inner.get(key)) for key, each in result.items()}
        case dict(), list():
            for name, kind in _SEQUENCES.items():
                if isinstance(items := types.get(name), list):
                    return kind(map(rebuilt, result, cycle(items or [None])))
    raise ValueError("It does not have the recorded shape.")


def _instance(name: str, result: Json) -> Any:
    from pydantic import PydanticUserError

    kind = imported_class(name)
    if kind is None or not _is_data(kind):
        raise ValueError(f"{name} is no dataclass or pydantic model that its module names.")
    try:
        return restore(adapter_for(kind).validate_json(encode(result), by_alias=True, by_name=True))
    except PydanticUserError as error:
        raise ValueError(str(error)) from error


def _is_data(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    is_model = hasattr(kind, "__pydantic_validator__")
    return is_model or is_named_tuple or dataclasses.is_dataclass(kind) or issubclass(kind, _VALUES)
