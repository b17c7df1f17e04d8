"""OTLP's binary encoding."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from playhead.model.errors import UsageError
from playhead.model.limits import check_count
from playhead.model.values import Json, JsonObject
from playhead.traces.decoded import (
    Decoded,
    RawEvent,
    RawSpan,
    Signal,
    UnreadableSpan,
    is_wanted_event,
)

_LENGTH_DELIMITED = 2
_FROM_16 = bytes(range(16, 256))
_MOST_SLICED = 1000


def check_fields(body: bytes, most: int) -> None:
    """Refuse a body of very many short fields, which take thirty times their size once parsed.

    The length of each is a byte below 16, and text has few of those.
    """
    if len(body) > most:
        check_count(len(body.translate(None, _FROM_16)), most, "short fields")


def decode_request(body: bytes, signal: Signal) -> Iterator[Decoded]:
    """Each span is parsed apart, since one string that is not UTF-8 fails all that holds it."""
    try:
        # Requests of both signals nest alike: the resource or scope is field 1, its list field 2.
        for group in _fields(body)[0]:
            resources, scoped_lists = _fields(group)
            resource = _attributes(Resource.FromString(b"".join(resources)).attributes)
            for scoped in scoped_lists:
                scopes, items = _fields(scoped)
                scope = InstrumentationScope.FromString(b"".join(scopes)).name
                for position, item in enumerate(items):
                    try:
                        if signal == "traces":
                            yield _span(Span.FromString(item), scope, resource)
                        elif record := _log(LogRecord.FromString(item), scope):
                            yield record
                    except DecodeError as error:
                        yield UnreadableSpan(
                            f"Item {position} of {scope[:80]!r} was rejected: {error}"
                        )
    except DecodeError as error:
        raise UsageError(
            f"The body is not an OTLP request for {signal} in protobuf: {error}. "
            "Send JSON with the content type application/json."
        ) from None


def partial_success(signal: Signal, rejected: int, why: str) -> bytes:
    if signal == "traces":
        spans = trace_service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=why)
        return trace_service.ExportTraceServiceResponse(partial_success=spans).SerializeToString()
    logs = logs_service.ExportLogsPartialSuccess(rejected_log_records=rejected, error_message=why)
    return logs_service.ExportLogsServiceResponse(partial_success=logs).SerializeToString()


def status(message: str) -> bytes:
    # google.rpc.Status lives in a package of its own. Like this, it has its message as field 2.
    return trace_service.ExportTracePartialSuccess(error_message=message).SerializeToString()


def _listed(repeated: Any) -> Iterable[Any]:
    # A slice is quicker to iterate than the container, but makes all its objects at once.
    return repeated[:] if len(repeated) < _MOST_SLICED else repeated  # type: ignore[no-any-return]


def _fields(message: bytes) -> tuple[list[bytes], list[bytes]]:
    """The values of a message's fields 1 and 2, unparsed."""
    found: tuple[list[bytes], list[bytes]] = [], []
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    for field in fields:
        if field.field_number <= 2 and field.wire_type == _LENGTH_DELIMITED:
            found[field.field_number - 1].append(field.data)
    return found


def _span(span: Span, scope: str, resource: JsonObject) -> RawSpan:
    status = span.status
    return RawSpan(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex(),
        flags=span.flags,
        name=span.name,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        status=status.code,
        status_message=status.message,
        attributes=_attributes(span.attributes),
        dropped_attributes=span.dropped_attributes_count,
        events=[
            RawEvent(name=e.name, time_ns=e.time_unix_nano, attributes=_attributes(e.attributes))
            for e in _listed(span.events)
            if is_wanted_event(e.name)
        ],
        dropped_events=span.dropped_events_count,
        scope=scope,
        resource=resource,
    )


def _log(record: LogRecord, scope: str) -> RawEvent | None:
    attributes = _attributes(record.attributes)
    name = record.event_name or str(attributes.get("event.name"))
    if not is_wanted_event(name):
        return None
    return RawEvent(
        name=name,
        time_ns=record.time_unix_nano or record.observed_time_unix_nano,
        attributes=attributes,
        body=_value(record.body),
        trace_id=record.trace_id.hex(),
        span_id=record.span_id.hex(),
        scope=scope,
    )


def _attributes(pairs: Any) -> JsonObject:
    listed: Iterable[KeyValue] = _listed(pairs)
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in listed}


def _value(value: AnyValue) -> Json:
    match kind := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(each) for each in _listed(value.array_value.values)]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
    return getattr(value, kind)
