"""Reading attributes that hold JSON or a flattened list, and may have been cut or dropped."""

import json
import re
from contextlib import suppress
from typing import Literal, TypeAlias

import msgspec

from playhead.model.records import LOST
from playhead.model.surrogates import mend_json
from playhead.model.values import MAX_DEPTH, Json, JsonObject, parse
from playhead.traces.decoded import RawSpan

JsonState: TypeAlias = Literal["whole", "cut", ""]

REDACTED = "__REDACTED__"

_BEFORE_ITEM = re.compile(r"\s*[\[,]\s*")
_NUMBERED = re.compile(r"\.(\d+)\.")
_JSON_OPENING = re.compile(r'\s*(\[\s*)*[\[{]\s*"')
_decode_at = json.JSONDecoder().raw_decode
_skim = msgspec.json.Decoder(msgspec.Raw).decode


def load(value: Json) -> Json:
    """An attribute's JSON, which may be text or already structured. Raises ValueError."""
    if type(value) is not str:
        return value
    # Counting brackets is much quicker than measuring the depth.
    if value.count("[") + value.count("{") <= MAX_DEPTH:
        with suppress(ValueError):
            return msgspec.json.decode(value)
    return parse(value, exact=True)


def load_object(value: Json) -> JsonObject:
    """Empty unless the attribute holds a whole object."""
    with suppress(ValueError):
        if type(found := load(value)) is dict:
            return found
    return {}


def load_list(value: Json) -> list[Json]:
    """The whole items of a list. If it was cut or is malformed, a None stands for the rest."""
    items = []
    try:
        if type(found := load(value)) is list:
            return found
    except ValueError:
        end = 0
        with suppress(ValueError, RecursionError):
            while before := _BEFORE_ITEM.match(value, end):
                _, end = _decode_at(value, before.end())
                items.append(load(value[before.end() : end]))
    return [*items, None]


def is_cut_json(text: str) -> bool:
    return json_state(text) == "cut"


def json_state(text: str) -> JsonState:
    """Empty for any text but a list or an object, or the start of one."""
    is_listed = _JSON_OPENING.match(text)
    if not (is_listed or (text.startswith("[") and text.endswith("]"))):
        return ""
    try:
        _skim(mend_json(text.removesuffix(LOST).encode()))
    except (ValueError, RecursionError) as error:
        return "cut" if is_listed and "truncated" in str(error) else ""
    return "whole"


def flattened(span: RawSpan, prefix: str) -> list[JsonObject | None]:
    """The items under `prefix`N., with a None wherever the attribute limit may have taken some."""
    items = numbered(span.attributes, prefix)
    if not span.dropped_attributes:
        return list(items.values())
    if not items:
        return [None]
    doubted = numbered(dict.fromkeys(_edges(span)), prefix)
    found: list[JsonObject | None] = []
    expected = 0
    for number, item in items.items():
        if (number != expected or number in doubted) and found[-1:] != [None]:
            found.append(None)
        if number not in doubted:
            found.append(item)
        expected = number + 1
    return found


def _edges(span: RawSpan) -> list[str]:
    """The attributes whose neighbours may have been dropped, leaving their item incomplete.

    Most SDKs turn away the newest attributes. Older ones for Python evict the oldest, which shows
    where a span starts in the middle of a list.
    """
    first = next(iter(span.attributes))
    if (listed := _NUMBERED.search(first)) and listed[1] != "0":
        return [first]
    return [first, next(filter(_NUMBERED.search, reversed(span.attributes)), first)]


def numbered(attributes: JsonObject, prefix: str) -> dict[int, JsonObject]:
    """Groups the attributes named `prefix`N.rest by N, in order."""
    items: dict[int, JsonObject] = {}
    start = len(prefix)
    for name, value in attributes.items():
        if name.startswith(prefix):
            number, _, rest = name[start:].partition(".")
            if number.isdecimal() and len(number) < 10:
                items.setdefault(int(number), {})[rest] = value
    return dict(sorted(items.items())) if len(items) > 1 else items
