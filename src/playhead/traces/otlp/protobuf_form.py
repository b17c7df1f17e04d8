"""OTLP's binary encoding."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from playhead.model.allowance import SPAN_VALUES, Allowance
from playhead.model.errors import UsageError
from playhead.model.values import Json, JsonObject
from playhead.traces.decoded import (
    Decoded,
    RawEvent,
    RawSpan,
    Signal,
    UnreadableSpan,
    matters,
)
from playhead.traces.otlp.protobuf_fields import LENGTH_DELIMITED, check_fields

M = TypeVar("M", bound=Message)

# A batch of the largest size may then have an attribute in every hundred bytes.
_ELEMENT_VALUES = 12
_MOST_SLICED = 1000


def decode_request(body: bytes, signal: Signal, values: Allowance) -> Iterator[Decoded]:
    """Each span is parsed apart, since one string that is not UTF-8 fails all that holds it."""
    try:
        # Requests of both signals nest alike: the resource or scope is field 1, its list field 2.
        for group in _fields(body, values)[0]:
            resources, scoped_lists = _fields(group, values)
            resource = _attributes(
                _parsed(Resource, b"".join(resources), values).attributes, values
            )
            for scoped in scoped_lists:
                scopes, items = _fields(scoped, values)
                scope = _parsed(InstrumentationScope, b"".join(scopes), values).name
                for position, item in enumerate(items):
                    try:
                        if signal == "traces":
                            yield _span(_parsed(Span, item, values), scope, resource, values)
                        elif record := _log(_parsed(LogRecord, item, values), scope, values):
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


def _parsed(kind: type[M], message: bytes, values: Allowance) -> M:
    check_fields(message, kind.DESCRIPTOR, values)
    return kind.FromString(message)


def _listed(repeated: Any, values: Allowance) -> Iterable[Any]:
    values.spend(_ELEMENT_VALUES * (count := len(repeated)))
    # Iterating ends by raising an IndexError. A slice does not, but holds an object for each.
    return repeated[:] if count < _MOST_SLICED else repeated  # type: ignore[no-any-return]


def _fields(message: bytes, values: Allowance) -> tuple[list[bytes], list[bytes]]:
    """The values of a message's fields 1 and 2, unparsed."""
    found: tuple[list[bytes], list[bytes]] = [], []
    fields: Any = UnknownFieldSet(_parsed(Empty, message, values))
    values.spend(SPAN_VALUES * len(fields))
    for field in fields:
        if field.field_number <= 2 and field.wire_type == LENGTH_DELIMITED:
            found[field.field_number - 1].append(field.data)
    return found


def _span(span: Span, scope: str, resource: JsonObject, values: Allowance) -> RawSpan:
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
        attributes=_attributes(span.attributes, values),
        dropped_attributes=span.dropped_attributes_count,
        events=[
            RawEvent(
                name=e.name, time_ns=e.time_unix_nano, attributes=_attributes(e.attributes, values)
            )
            for e in _listed(span.events, values)
            if matters(e.name)
        ],
        dropped_events=span.dropped_events_count,
        scope=scope,
        resource=resource,
    )


def _log(record: LogRecord, scope: str, values: Allowance) -> RawEvent | None:
    attributes = _attributes(record.attributes, values)
    name = record.event_name or str(attributes.get("event.name"))
    if not matters(name):
        return None
    return RawEvent(
        name=name,
        time_ns=record.time_unix_nano or record.observed_time_unix_nano,
        attributes=attributes,
        body=_value(record.body, values),
        trace_id=record.trace_id.hex(),
        span_id=record.span_id.hex(),
        scope=scope,
    )


def _attributes(pairs: Any, values: Allowance) -> JsonObject:
    listed: Iterable[KeyValue] = _listed(pairs, values)
    return {
        pair.key: (value := pair.value).string_value or _value(value, values) for pair in listed
    }


def _value(value: AnyValue, values: Allowance) -> Json:
    match kind := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(each, values) for each in _listed(value.array_value.values, values)]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values, values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
    return getattr(value, kind)
