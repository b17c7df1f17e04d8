"""What counts in a JSON schema: a model writes `properties` in order, and `required` is a set."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from playhead.compare.mismatch import Comparer, Difference
from playhead.model.records import Call, Request
from playhead.model.user_json import SCHEMAS
from playhead.model.values import Json, JsonObject, parse

Orders: TypeAlias = dict[str, list[str]]
"""The names in each `properties`, by its path."""

_USER_DATA = frozenset({"input_examples", "metadata", "variables"})
# Within a schema, the keywords that hold values, and those whose keys are the user's own names.
_VALUES = frozenset({"const", "default", "enum", "example", "examples"})
_NAMED = frozenset(
    {"$defs", "definitions", "defs", "dependencies", "dependentSchemas", "patternProperties"}
)
# As a sorting encoder leaves keys, and as JSONB does.
_SORTINGS: tuple[Callable[[str], Json], ...] = (str, lambda name: (len(name.encode()), name))


def read_schemas(name: str, value: Json, orders: Orders, path: str) -> Json:
    """A field's value with each `required` sorted. `orders` gains those of its schemas."""
    if name in SCHEMAS:
        return _schema(value, orders, path)
    if isinstance(value, list):
        return [read_schemas("", each, orders, f"{path}[{at}]") for at, each in enumerate(value)]
    if isinstance(value, dict) and name not in _USER_DATA:
        return {k: read_schemas(k, v, orders, f"{path}.{k}") for k, v in value.items()}
    return value


def _schema(schema: Json, orders: Orders, path: str) -> Json:
    if isinstance(schema, list):
        return [_schema(each, orders, f"{path}[{at}]") for at, each in enumerate(schema)]
    if not isinstance(schema, dict):
        return schema
    read = dict(schema)
    for keyword, value in schema.items():
        if keyword in _VALUES or not isinstance(value, dict | list):
            continue
        place = f"{path}.{keyword}"
        if keyword == "required" and isinstance(value, list):
            read[keyword] = sorted(value, key=str)
        elif isinstance(value, dict) and (keyword == "properties" or keyword in _NAMED):
            if keyword == "properties" and len(value) > 1:
                orders[place] = list(value)
            read[keyword] = {k: _schema(v, orders, f"{place}.{k}") for k, v in value.items()}
        else:
            read[keyword] = _schema(value, orders, place)
    return read


def orders_in(settings: JsonObject) -> Orders:
    orders: Orders = {}
    for name, value in settings.items():
        read_schemas(name, value, orders, name)
    return orders


def reordered(old: Orders, new: Orders) -> list[str]:
    """The paths at which the same properties stand in another order."""
    return [
        path
        for path, names in old.items()
        if names != (others := new.get(path, names)) and set(names) == set(others)
    ]


def order_differences(old: Orders, new: Orders, compare: Comparer) -> Iterator[Difference]:
    for path in reordered(old, new):
        yield Difference(
            field=compare.conceal(f"{path} (the order changed)"),
            recorded=compare.conceal(", ".join(old[path])),
            got=compare.conceal(", ".join(new[path])),
        )


def order_is_known(call: Call, imported: bool) -> bool:
    """Whether the call has its keys as they were sent. Another tool may have sorted them."""
    if call.trace and not call.trace.exact:
        return False
    return not ((imported or call.trace) and _is_sorted(call.sent))


def _is_sorted(request: Request) -> bool:
    fields, last = request.envelope.fields, request.history.last
    pieces = [parse(last.raw) if last else None, {n: parse(raw) for n, raw in fields.items()}]
    return any(_in_order(pieces, key) for key in _SORTINGS)


def _in_order(value: Json, key: Callable[[str], Json]) -> bool:
    if isinstance(value, dict):
        return list(value) == sorted(value, key=key) and _in_order(list(value.values()), key)
    return not isinstance(value, list) or all(_in_order(each, key) for each in value)
