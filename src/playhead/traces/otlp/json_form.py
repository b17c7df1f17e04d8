"""OTLP's JSON encoding.

The standard library reads it, because msgspec refuses a whole document for one lone surrogate,
which JavaScript leaves wherever it cuts a string inside a character.
"""

import json
import re
from collections.abc import Iterator
from itertools import product

from playhead.model.errors import UsageError
from playhead.model.limits import check_count
from playhead.model.records import LOST
from playhead.model.values import Json, JsonObject
from playhead.traces.decoded import (
    MALFORMED,
    Decoded,
    RawEvent,
    RawSpan,
    Signal,
    UnreadableSpan,
    is_wanted_event,
)
from playhead.traces.downloads import as_otlp

_LISTS: dict[Signal, tuple[str, str, str]] = {
    "traces": ("resourceSpans", "scopeSpans", "spans"),
    "logs": ("resourceLogs", "scopeLogs", "logRecords"),
}
# The specification asks for integers, but protobuf's own JSON writers give names.
_STATUS_NAMES = {"STATUS_CODE_UNSET": 0, "STATUS_CODE_OK": 1, "STATUS_CODE_ERROR": 2}
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_decode_at = json.JSONDecoder().raw_decode


def decode_request(body: bytes, signal: Signal, most_spans: int) -> Iterator[Decoded]:
    try:
        request = json.loads(body) if body else {}
        yield from _items(request, signal, most_spans)
        # Unknown fields are ignored, but here that would silently drop all that was sent.
        if _LISTS[signal][0] not in request and any(key.startswith("resource") for key in request):
            raise ValueError(f"it has no {_LISTS[signal][0]}")
    except MALFORMED as error:
        raise UsageError(f"The body is not an OTLP request in JSON: {error}.") from None


def decode_file(data: bytes, most_spans: int) -> Iterator[Decoded]:
    """A damaged line, such as the last of a file still being written, costs only itself."""
    # Bytes that are not UTF-8 become lone surrogates, and so mark their strings as cut.
    text = data.decode(errors="surrogateescape")
    documents = text.split("\n") if _is_line_by_line(text) else [text]
    check_count(len(documents), most_spans, "lines")
    any_read, damaged = False, []
    for number, document in enumerate(documents, 1):
        end = 0
        try:
            while start := _NOT_SPACE.search(document, end):
                found, end = _decode_at(document, start.start())
                requests = map(as_otlp, found if type(found) is list else [found])
                for request, signal in product(requests, _LISTS):
                    yield from _items(request, signal, most_spans)
                any_read = True
        except json.JSONDecodeError as error:
            damaged.append(f"Line {number + error.lineno - 1} is not JSON: {error.msg}.")
        except MALFORMED as error:
            damaged.append(f"Line {number} is not an OTLP request: {error}.")
    if damaged and not any_read:
        raise UsageError(damaged[0])
    yield from map(UnreadableSpan, damaged)


def _is_line_by_line(text: str) -> bool:
    return re.match(r"[\s\ufeff]*\{[^\n]*\}[ \t\r]*\n", text) is not None


def _items(request: Json, signal: Signal, most_spans: int) -> Iterator[Decoded]:
    groups, scoped_lists, items = _LISTS[signal]
    if type(request) is not dict:
        raise TypeError(f"it must be an object with {groups}")
    for group in _objects(request, groups):
        resource = _attributes(group.get("resource") or {})
        for scoped in _objects(group, scoped_lists):
            scope = _text((scoped.get("scope") or {}).get("name"))
            listed = _list(scoped, items)
            check_count(len(listed), most_spans, "spans or log records")
            for position, item in enumerate(listed):
                try:
                    if signal == "traces":
                        yield _span(item, scope, resource)
                    elif record := _log(item, scope):
                        yield record
                except MALFORMED as error:
                    yield UnreadableSpan(f"Item {position} of {scope[:80]!r} was rejected: {error}")


def _list(holder: JsonObject, name: str) -> list[Json]:
    items = holder.get(name) or []
    if type(items) is not list:
        raise TypeError(f"{name} must be a list")
    return items


def _objects(holder: JsonObject, name: str) -> list[JsonObject]:
    items = _list(holder, name)
    if any(type(item) is not dict for item in items):
        raise TypeError(f"{name} must be a list of objects")
    return items


def _span(span: JsonObject, scope: str, resource: JsonObject) -> RawSpan:
    status = span.get("status") or {}
    code: Json = status.get("code") or 0
    return RawSpan(
        trace_id=_text(span.get("traceId")).lower(),
        span_id=_text(span.get("spanId")).lower(),
        parent_id=_text(span.get("parentSpanId")).lower(),
        flags=_number(span, "flags"),
        name=_text(span.get("name")),
        start_ns=_number(span, "startTimeUnixNano"),
        end_ns=_number(span, "endTimeUnixNano"),
        status=_STATUS_NAMES[code] if code in _STATUS_NAMES else int(code),
        status_message=_text(status.get("message")),
        attributes=_attributes(span),
        dropped_attributes=_number(span, "droppedAttributesCount"),
        events=[
            RawEvent(name=name, time_ns=_number(e, "timeUnixNano"), attributes=_attributes(e))
            for e in _objects(span, "events")
            if is_wanted_event(name := _text(e.get("name")))
        ],
        dropped_events=_number(span, "droppedEventsCount"),
        scope=scope,
        resource=resource,
    )


def _log(record: JsonObject, scope: str) -> RawEvent | None:
    attributes = _attributes(record)
    name = _text(record.get("eventName") or attributes.get("event.name"))
    if not is_wanted_event(name):
        return None
    return RawEvent(
        name=name,
        time_ns=_number(record, "timeUnixNano") or _number(record, "observedTimeUnixNano"),
        attributes=attributes,
        body=_value(record.get("body")),
        trace_id=_text(record.get("traceId")).lower(),
        span_id=_text(record.get("spanId")).lower(),
        scope=scope,
    )


def _number(holder: JsonObject, name: str) -> int:
    return int(holder.get(name) or 0)


def _text(value: Json) -> str:
    """A string counts as cut at its first lone surrogate, which cannot be stored."""
    if type(value) is not str:
        return ""
    try:
        value.encode()
    except UnicodeEncodeError as error:
        return value[: error.start] + LOST
    return value


def _attributes(holder: JsonObject, name: str = "attributes") -> JsonObject:
    return {_text(pair.get("key")): _value(pair.get("value")) for pair in _objects(holder, name)}


def _value(value: Json) -> Json:
    """None for a value that is empty or malformed."""
    try:
        match value:
            case {"stringValue": str(text)} | {"bytesValue": str(text)}:
                return _text(text)
            case {"intValue": number}:
                return int(number)
            case {"doubleValue": number}:
                return float(number)
            case {"boolValue": bool(flag)}:
                return flag
            case {"arrayValue": array}:
                return [_value(each) for each in _list(array, "values")]
            case {"kvlistValue": pairs}:
                return _attributes(pairs, "values")
    except MALFORMED:
        return None
    return None
