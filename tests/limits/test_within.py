"""Real input meets no limit, and the densest input within them fits in 1 GiB."""

import json
from base64 import b64encode

import pytest

from tests.importers.otlp_forms import as_protobuf
from tests.limits import inputs
from tests.limits.conftest import needs_linux
from tests.limits.inputs import MIB
from tests.server.caller import with_header
from tests.support.spans import attributes, chat_span, said, span, trace_id, traces
from tests.support.wire import DONE, assistant, chat, delta

pytestmark = needs_linux


def upload(capped, name, records):
    return capped.post("/v1/runs", with_header(inputs.tape(records), run=name, outcome="success"))


def test_a_run_of_2000_steps_with_a_sliding_window(capped, scale):
    def new(number):
        return json.dumps([assistant(f"a{number}"), {"role": "user", "content": f"q{number}"}])

    window = 1000 if scale.full else 20
    messages = [new(0)[1:-1]] + [
        f"[{n - 1},{2 * (n >= window)},{2 * min(n, window)}],{new(n)[1:-1]}" for n in range(1, 2000)
    ]
    assert (
        upload(capped, f"long-{window}", inputs.lines(*map(str.encode, messages)))["steps"] == 2000
    )


def test_an_image_of_20_mb(capped):
    url = "data:image/png;base64," + b64encode(bytes(range(250)) * 80_000).decode()
    asked = chat({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]})
    assert capped.ask(capped.replay(mode="loose"), asked).status == 200


def test_a_stream_of_100_000_events(capped):
    event = delta("word ")
    answer = {
        "status": 200,
        "headers": {"content-type": "text/event-stream"},
        "chunks": [[1, len(event)]] * 100_000,
        "text": (event * 100_000 + DONE).decode(),
    }
    record = inputs.line(0, b'"messages":[]', b'"response":' + json.dumps(answer).encode())
    assert upload(capped, "streamed", [record])["steps"] == 1


@pytest.mark.parametrize("as_json", [True, pytest.param(False, marks=pytest.mark.whole)])
def test_a_collectors_batch(capped, scale, as_json):
    """8,192 spans is the default of its batch processor."""
    trace, session = trace_id(), f"batch-{as_json}-{scale.full}"
    root = span(trace, 0, {"session.id": session})
    usual = attributes({f"http.field.{n}": "value" for n in range(30 if scale.full else 1)})
    asked = chat_span([said("user", "Hello")] * 20, said("assistant", "Hi"))
    spans = [span(trace, 1, {}, root) | {"attributes": usual} for _ in range(8092)]
    batch = traces(root, *spans, *(span(trace, at, asked, root) for at in range(99)))
    kind = {} if as_json else {"content-type": "application/x-protobuf"}
    got = capped.call("POST", "/v1/traces", batch if as_json else as_protobuf(batch), kind)
    assert (got.status, got.body) == (200, b"{}" if as_json else b"")
    assert len(capped.steps(session)) == 99


def numbered(item, count):
    return b",".join([item % number for number in range(count)])


def answered(body):
    answer = b'"response":{"status":200,"json":%b}' % body
    return inputs.tape([inputs.line(0, b'"messages":[]', answer)])


MODEL_CALL = "/v1/replays/{}/anthropic/v1/messages"
DENSEST = {
    "messages": (MODEL_CALL, lambda: b'{"messages":[%b]}' % numbered(b'{"content":"%d"}', 200_000)),
    "fields": (MODEL_CALL, lambda: b"{%b}" % numbered(b'"f%d":1', 124_000)),
    "tool-calls": (
        MODEL_CALL,
        lambda: (
            b'{"messages":[{"role":"assistant","content":[%b]}]}'
            % numbered(b'{"type":"tool_use","id":"%d","name":"f"}', 330_000)
        ),
    ),
    "nested-objects": (
        "/v1/traces",
        lambda: inputs.listing("unknown", b'{"a":' * 50 + b"1" + b"}" * 50, 15),
    ),
    "tape-messages": (
        "/v1/runs",
        lambda: inputs.tape(
            inputs.lines(*(numbered(b'{"content":"%d-%%d"}' % n, 130_000) for n in range(3)))
        ),
    ),
    "answer-calls": (
        "/v1/runs",
        lambda: answered(
            b'{"choices":[{"message":{"tool_calls":[%b]}}]}'
            % numbered(b'{"function":{"name":"%d"}}', 500_000)
        ),
    ),
    "words": (
        "/v1/runs",
        lambda: answered(
            b'{"choices":[{"message":{"content":"%b"}}]}'
            % numbered(b"w%d", 6_000_000).replace(b",", b" ")
        ),
    ),
    "long-session-id": (
        "/v1/traces",
        lambda: {
            "resourceSpans": [
                {
                    "resource": {"attributes": attributes({"session.id": "s" * 20 * MIB})},
                    "scopeSpans": [
                        {
                            "scope": {"name": "s" * 20 * MIB},
                            "spans": [span(trace_id(), 0, {}) for _ in range(2000)],
                        }
                    ],
                }
            ]
        },
    ),
}


@pytest.mark.whole
@pytest.mark.parametrize(("path", "make"), DENSEST.values(), ids=DENSEST)
def test_the_densest_input_fits_in_memory(capped, path, make):
    replay = capped.replay(mode="loose")
    got = capped.call("POST", path.format(replay), make())
    capped.call("DELETE", f"/v1/replays/{replay}")
    assert got.status in (200, 201, 413), got.body[:300]
    capped.call("DELETE", "/v1/runs/huge")
    assert capped.weather(capped.replay()).status == 200
