"""Reads one hand-written request in both of OTLP's encodings."""

import json
from base64 import b64encode

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from playhead.model.runs import RunInfo
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.traces.assembly import assemble
from playhead.traces.otlp import read_batch
from playhead.traces.stored_span import SpanEncoder, header_of, read_stored_spans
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


def records(*spans):
    """The steps of a run of these spans, with what each tells of the others."""
    encoder = SpanEncoder(ParseCache(), Masker({}))
    lines = [encoder.line(header_of(each), each.content) for each in read(traces(*spans)).spans]
    return assemble(RunInfo("run", "", 0), read_stored_spans(lines, ParseCache())).records


def lacks_alone(given, scope="tests", **fields):
    """The parts that a run of just this span lacks."""
    (record,) = records(span(trace_id(), 0, given, scope=scope) | fields)
    return [gap.part for gap in record.trace.gaps]
