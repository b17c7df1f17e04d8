"""Traces as Phoenix and Langfuse hand them out, respelled as the OTLP requests that they were."""

import json
import re
from datetime import UTC, datetime, timedelta

from playhead.model.values import Json, JsonObject, digest
from playhead.traces.conventions import genai, langfuse, openinference_exact, vercel
from playhead.traces.decoded import STATUS_ERROR, STATUS_OK

_OPENS = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"(?:(trace"\s*:\s*\{|resource_spans"))?')
_PHOENIX_KEYS = (b'"span_kind"', b'"context"', b'"trace_id"')
_LANGFUSE_KEYS = (b'"traceId"', b'"startTime"', b'"parentObservationId"')
_KIND = "openinference.span.kind"
_SNAKE = re.compile(r"_([a-z])")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# From an observation's field to the attribute that the SDK sent it in.
_OBSERVED = {
    "type": "type",
    "level": "level",
    "statusMessage": "status_message",
    "input": "input",
    "output": "output",
    "model": "model.name",
    "modelParameters": "model.parameters",
    "usageDetails": "usage_details",
    "providedCostDetails": "cost_details",
    "completionStartTime": "completion_start_time",
}


def is_download(start: bytes) -> bool:
    opening = _OPENS.match(start)
    return opening is not None and (
        opening[1] is not None
        or any(all(key in start for key in keys) for keys in (_PHOENIX_KEYS, _LANGFUSE_KEYS))
    )


def as_otlp(document: Json) -> Json:
    """Anything else comes back as it is."""
    match document:
        case {"resource_spans": list(groups)}:
            scoped = [each for group in groups for each in group["scope_spans"]]
            spans = [_with_scope(_camel_case(span)) for each in scoped for span in each["spans"]]
        case {"observations": list(rows)}:
            trace = document.get("trace") or document
            spans = [_from_langfuse(row, trace.get("sessionId")) for row in rows]
        case {"data": list(rows)}:
            groups = [group for row in rows for group in as_otlp(row)["resourceSpans"]]
            return {"resourceSpans": groups}
        case {"context": {"span_id": _}}:
            spans = [_from_phoenix(document)]
        case {"traceId": _, "startTime": _}:
            spans = [_from_langfuse(document, None)]
        case _:
            return document
    scopes = [{"scope": {"name": scope}, "spans": [span]} for scope, span in spans]
    return {"resourceSpans": [{"scopeSpans": scopes}]}


def _from_phoenix(row: JsonObject) -> tuple[str, JsonObject]:
    status = {"OK": STATUS_OK, "ERROR": STATUS_ERROR}.get(row.get("status_code", ""), 0)
    span = {
        "traceId": row["context"]["trace_id"],
        "spanId": row["context"]["span_id"],
        "parentSpanId": row.get("parent_id"),
        "name": row["name"],
        "startTimeUnixNano": _nanoseconds(row["start_time"]),
        "endTimeUnixNano": _nanoseconds(row.get("end_time")),
        "status": {"code": status, "message": row.get("status_message")},
        "attributes": _pairs({_KIND: row.get("span_kind"), **row["attributes"]}),
        "events": [
            {"name": event["name"], "attributes": _pairs(event.get("attributes") or {})}
            for event in row.get("events") or ()
        ],
    }
    return _with_scope(span)


def _with_scope(span: JsonObject) -> tuple[str, JsonObject]:
    """Phoenix forgets the instrumentation, and adds its own reading of other conventions."""
    pairs = {pair["key"]: pair for pair in span.get("attributes") or ()}
    if own := next((n for n in (genai.INPUT, vercel.OPERATION, langfuse.TYPE) if n in pairs), None):
        return own, span | {"attributes": [pair for key, pair in pairs.items() if key != _KIND]}
    system = pairs.get("llm.system", {}).get("value", {}).get("stringValue")
    return openinference_exact.likely_scope(span.get("name", ""), system), span


def _from_langfuse(row: JsonObject, session: Json) -> tuple[str, JsonObject]:
    metadata = row.get("metadata")
    fields = {name: row.get(key) for key, name in _OBSERVED.items()}
    fields["metadata.finish_reason"] = (
        type(metadata) is dict and metadata.get("finish_reason")
    ) or None
    attributes = {
        langfuse.PREFIX + name: value if type(value) is str else json.dumps(value)
        for name, value in fields.items()
        if value is not None
    }
    parent = row.get("parentObservationId")
    return "langfuse-sdk", {
        "traceId": _hex_id(row["traceId"], 32),
        "spanId": _hex_id(row["id"], 16),
        "parentSpanId": parent and _hex_id(parent, 16),
        "name": row.get("name"),
        "startTimeUnixNano": _nanoseconds(row["startTime"]),
        "endTimeUnixNano": _nanoseconds(row.get("endTime")),
        "status": {"code": STATUS_ERROR if row.get("level") == "ERROR" else 0},
        "attributes": _pairs(attributes | {"session.id": row.get("sessionId") or session}),
    }


def _hex_id(given: str, digits: int) -> str:
    """Langfuse's older SDKs took any text as an id."""
    plain = given.replace("-", "")
    if re.fullmatch(f"[0-9a-fA-F]{{{digits}}}", plain):
        return plain
    return digest(given.encode()).hex()[:digits]


def _nanoseconds(moment: str | None) -> int:
    if not moment:
        return 0
    when = datetime.fromisoformat(moment)
    return (when.replace(tzinfo=when.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000


def _camel_case(value: Json) -> Json:
    if type(value) is list:
        return [_camel_case(each) for each in value]
    if type(value) is not dict:
        return value
    return {
        _SNAKE.sub(lambda found: found[1].upper(), name): _camel_case(each)
        for name, each in value.items()
        if each is not None
    }


def _pairs(attributes: JsonObject) -> list[JsonObject]:
    return [{"key": k, "value": _typed(v)} for k, v in attributes.items() if v is not None]


def _typed(value: Json) -> JsonObject:
    match value:
        case str():
            return {"stringValue": value}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": value}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [_typed(each) for each in value]}}
        case dict():
            return {"kvlistValue": {"values": _pairs(value)}}
    return {}
