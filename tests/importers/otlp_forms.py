"""Reads one hand-written request in both of OTLP's encodings."""

import json
from base64 import b64encode

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from playhead.traces.otlp import read_batch
from tests.support.spans import span, trace_id, traces


def as_protobuf(request):
    def with_base64_ids(holder):
        for name in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
            holder[name] = b64encode(bytes.fromhex(holder[name])).decode()
        return holder

    message = ExportLogsServiceRequest if "resourceLogs" in request else ExportTraceServiceRequest
    fields = json.loads(json.dumps(request), object_hook=with_base64_ids)
    return ParseDict(fields, message(), ignore_unknown_fields=True).SerializeToString()


def read(request):
    signal = "logs" if "resourceLogs" in request else "traces"
    batch = read_batch(json.dumps(request).encode(), signal, as_json=True)
    assert read_batch(as_protobuf(request), signal, as_json=False) == batch
    return batch


def content(given, scope="tests", **fields):
    """What a span with these attributes, and these fields of OTLP JSON, is read as."""
    batch = read(traces(span(trace_id(), 0, given, scope=scope) | fields))
    assert batch.why == ""
    return batch.spans[0].content
