"""OTLP's encodings, replies and files, and a span's place in its run."""

import json
import random
import subprocess
import sys

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from playhead.model.errors import UsageError
from playhead.model.records import LOST
from playhead.traces.otlp import failure, is_otlp, read_batch, read_file, reply
from playhead.traces.spans import ForkMark
from tests.importers.otlp_forms import as_protobuf, read
from tests.support.spans import (
    START_NS,
    attributes,
    chat_span,
    event,
    logs,
    said,
    span,
    trace_id,
    traces,
    weather_trace,
)

CALL = chat_span([said("user", "Hello")], said("assistant", "Hi"))
TRACES = traces(*weather_trace("s"))
LOGS = logs(event(span(trace_id(), 0, {}), 1, "gen_ai.user.message", content="Hello"))


def read_json(request):
    return read_batch(json.dumps(request).encode(), "traces", as_json=True)


def test_json_is_read_in_every_spelling_that_the_specification_allows():
    plain = span("ab" * 16, 0, CALL, failed=True) | {"spanId": "cd" * 8}
    respelled = plain | {
        "traceId": "AB" * 16,
        "spanId": "CD" * 8,
        "startTimeUnixNano": START_NS,
        "parentSpanId": None,
        "newField": {"x": 1},
        "attributes": json.loads(json.dumps(plain["attributes"]).replace('"1000"', "1000")),
    }

    (found,) = read_json(traces(respelled)).spans

    assert [found] == read(traces(plain)).spans
    assert (found.trace_id, found.start_ns, found.failed) == ("ab" * 16, START_NS, True)


def test_only_spans_that_tell_about_a_run_are_kept():
    root = span(trace_id(), 0, {})
    inner = [
        span(root["traceId"], 1, {"db.system": "sqlite"}, root) | {"flags": 0x100},
        span(root["traceId"], 2, {}, root) | {"flags": 0x301},
        span(root["traceId"], 3, {"gen_ai.conversation.id": "talk", "session.id": 7}, root),
        span(root["traceId"], 4, {"openinference.span.kind": "CHAIN"}, root),
    ]

    batch = read(traces(root, *inner))

    assert [(each.is_root, each.session) for each in batch.spans] == [
        (True, None),
        (True, None),
        (False, (0, "7")),
    ]
    assert batch.rejected == 0


def test_a_resource_may_name_the_session_and_the_fork():
    request = traces(span(trace_id(), 0, CALL | {"gen_ai.conversation.id": "talk"}))
    marks = {"playhead.fork.id": "f", "playhead.fork.parent": "p", "playhead.fork.step": "3"}
    request["resourceSpans"][0]["resource"] = {
        "attributes": attributes(marks | {"session.id": "s"})
    }

    (found,) = read(request).spans

    assert (found.session, found.fork) == ((0, "s"), ForkMark("f", "p", "", 3))


@pytest.mark.parametrize(
    "damage",
    [
        {"traceId": ""},
        {"traceId": "0" * 32},
        {"spanId": "abcd"},
        {"traceId": "W47/95gDgQPSabYzgT/GDA=="},
        {"startTimeUnixNano": "soon"},
        {"startTimeUnixNano": str(2**64 - 1)},
        {"attributes": "none"},
        {"status": 2},
    ],
    ids=str,
)
def test_a_bad_span_costs_only_itself(damage):
    good = span(trace_id(), 0, CALL)

    batch = read_json(traces(span(trace_id(), 0, CALL) | damage, good))

    assert ([each.span_id for each in batch.spans], batch.rejected) == ([good["spanId"]], 1)
    assert "was rejected: " in batch.why


def test_bytes_that_are_not_utf8_cost_only_their_span():
    good = span(trace_id(), 0, CALL)
    body = as_protobuf(traces(span(trace_id(), 0, CALL | {"note": "é"}), good))

    batch = read_batch(body.replace("é".encode(), b"\xc3("), "traces", as_json=False)

    assert ([each.span_id for each in batch.spans], batch.rejected) == ([good["spanId"]], 1)


def test_a_text_cut_inside_a_character_is_marked_as_cut():
    indexed = {"gen_ai.prompt.0.content": "Look \ud83d", "gen_ai.completion.0.content": "\ud83d"}

    (found,) = read_json(traces(span(trace_id(), 0, indexed))).spans

    assert json.loads(found.content.request)["messages"][0]["content"] == f"Look {LOST}"
    assert [gap.part for gap in found.content.gaps] == ["request", "answer"]


def test_a_span_that_ends_before_it_starts_takes_no_time():
    (found,) = read(traces(span(trace_id(), 9, CALL, ms=-5))).spans
    assert found.end_ns == found.start_ns


ODD = [None, True, -1, 0.5, [[1]], {"a": 1}, "", "{", "[null]", "[" * 5000, '{"n":[]}']
ODD += ['[{"role":1,"parts":2}]', '[{"type":"text"},3]', '[{"parts":[{"type":[]}]}]']
ODD += ['[{"parts":[{"type":"tool_call","id":{}},{"type":"blob","content":[1]}]}]']
NAMES = """
    gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions gen_ai.tool.definitions
    gen_ai.request.model gen_ai.request.seed gen_ai.response.finish_reasons error.type
    gen_ai.usage.input_tokens gen_ai.tool.call.arguments gen_ai.tool.call.result session.id
    anthropic.content.truncated anthropic.tool_result.content playhead.fork.id llm.request.type
    gen_ai.prompt.0.role gen_ai.prompt.0.content gen_ai.completion.0.content input.value
    gen_ai.completion.1.tool_calls.0.name llm.request.functions.0.parameters output.value
    llm.invocation_parameters llm.input_messages.0.message.role llm.tools.0.tool.json_schema
    llm.input_messages.0.message.content
    llm.output_messages.0.message.contents.0.message_content.type
    llm.output_messages.1.message.content embedding.embeddings.0.embedding.vector llm.model_name
    traceloop.entity.input traceloop.entity.output
""".split()  # noqa: SIM905
KINDS = [
    *({"gen_ai.operation.name": name} for name in ("chat", "embeddings", "execute_tool")),
    *({"openinference.span.kind": kind} for kind in ("LLM", "EMBEDDING", "TOOL")),
    {"llm.request.type": "chat"},
    {"traceloop.span.kind": "tool"},
]


def any_value(value):
    match value:
        case None:
            return {}
        case list():
            return {"arrayValue": {"values": list(map(any_value, value))}}
        case dict():
            pairs = [{"key": key, "value": any_value(each)} for key, each in value.items()]
            return {"kvlistValue": {"values": pairs}}
    name = {bool: "bool", int: "int", float: "double", str: "string"}[type(value)]
    return {f"{name}Value": value}


def test_attributes_of_odd_types_never_lose_a_step():
    chance = random.Random(6)
    spans = []
    for _ in range(3000):
        odd = {name: chance.choice(ODD) for name in chance.sample(NAMES, chance.randint(1, 12))}
        each = span(trace_id(), 0, {}, failed=chance.random() < 0.2)
        each["attributes"] = any_value(odd | chance.choice(KINDS))["kvlistValue"]["values"]
        each["droppedAttributesCount"] = int(chance.random() < 0.2)
        if chance.random() < 0.3:
            sdk, name = chance.choice([("openai", "ChatCompletion"), ("anthropic", "messages")])
            each |= {"scope": f"openinference.instrumentation.{sdk}", "name": name}
        spans.append(each)

    batches = [read_json(traces(*spans[at : at + 500])) for at in range(0, len(spans), 500)]

    assert {batch.why for batch in batches} == {""}
    assert [each.span_id for batch in batches for each in batch.spans if not each.content] == []


@pytest.mark.parametrize(
    ("body", "as_json"),
    [
        (b"\xff\xff\xff", False),
        (json.dumps(TRACES).encode(), False),
        (as_protobuf(TRACES)[:-9], False),
        (as_protobuf(TRACES), True),
        (b"[]", True),
        (b'{"resourceSpans": 1}', True),
        (b'{"resource_spans": []}', True),
        (json.dumps(LOGS).encode(), True),
        (b"[" * 100_000, True),
    ],
    ids=range(9),
)
def test_a_body_that_is_not_otlp_is_refused(body, as_json):
    with pytest.raises(UsageError, match="not an OTLP request"):
        read_batch(body, "traces", as_json)


@pytest.mark.parametrize(("body", "as_json"), [(b"", False), (b"", True), (b"{}", True)])
def test_an_empty_request_is_no_error(body, as_json):
    assert read_batch(body, "traces", as_json) == ([], 0, "", 0)


def test_replies_are_those_of_the_specification():
    spans = ExportTraceServiceResponse.FromString(reply("traces", 2, "why", False)).partial_success
    records = ExportLogsServiceResponse.FromString(reply("logs", 3, "why", False)).partial_success

    assert (spans.rejected_spans, spans.error_message) == (2, "why")
    assert (records.rejected_log_records, records.error_message) == (3, "why")
    assert json.loads(reply("logs", 3, "why", True)) == {
        "partialSuccess": {"rejectedLogRecords": "3", "errorMessage": "why"}
    }
    assert (reply("traces", 0, "", False), reply("traces", 0, "", True)) == (b"", b"{}")
    assert Status.FromString(failure("bad", False)) == Status(message="bad")
    assert json.loads(failure("bad", True)) == {"message": "bad"}


LINES = json.dumps(TRACES), json.dumps(LOGS)


@pytest.mark.parametrize(
    "text",
    [
        "{}\n{}\n".format(*LINES),
        "\ufeff\r\n{}\r\n\r\n{}".format(*LINES),
        '{{"resourceMetrics":[]}}\n{}\n{}\n'.format(*LINES),
        json.dumps(TRACES, indent=2) + "\n" + json.dumps(LOGS, indent="\t"),
        json.dumps(TRACES | LOGS, indent=1),
        json.dumps([TRACES, LOGS]),
    ],
    ids=["lines", "windows", "metrics", "indented", "one-document", "list"],
)
def test_a_file_reads_the_same_however_it_was_saved(text):
    assert is_otlp(text.encode()[:64])
    assert read_file(text.encode()) == (read(TRACES).spans + read(LOGS).spans, 0, "", 0)


def test_a_damaged_line_is_named_and_the_rest_is_read():
    batch = read_file(f"{LINES[0]}\n{LINES[0][:99]}\n{LINES[1]}".encode())

    assert (len(batch.spans), batch.rejected) == (5, 1)
    assert batch.why.startswith("Line 2 is not JSON")


def test_other_files_are_not_taken_for_otlp():
    assert not is_otlp(b'{"log": {"entries": [{"resourceSpans": 1}]}}')
    with pytest.raises(UsageError, match="Line 1 is not JSON"):
        read_file(b"interactions: []")


def test_reading_json_does_not_load_protobuf():
    program = "import sys, playhead.traces.otlp as o; o.read_file(b'{}'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "otlp.json_form" in loaded
    assert "google.protobuf" not in loaded
