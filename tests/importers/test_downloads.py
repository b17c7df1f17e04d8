"""Traces in the shapes that Phoenix's and Langfuse's download buttons and APIs give."""

import json

import pytest

from tests.importers.files import imported, names
from tests.support.wire import chat, command, replaying, send, steps

ASKED = chat("Weather in Paris?", temperature=0.5)
SAID = {"role": "assistant", "content": "Rain."}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
TRACE, START, END = "ab" * 16, "2026-12-01T10:00:00.000Z", "2026-12-01T10:00:01.500Z"
ANSWER = {
    "object": "chat.completion",
    "model": "gpt-4o-mini",
    "choices": [{"index": 0, "message": SAID, "finish_reason": "stop"}],
    "usage": USAGE,
}
ATTRIBUTES = {
    "session.id": "s",
    "llm.system": "openai",
    "llm.model_name": "gpt-4o-mini",
    "input.value": json.dumps(ASKED),
    "output.value": json.dumps(ANSWER),
}
PHOENIX = {
    "id": "U3Bhbjox",
    "name": "ChatCompletion",
    "context": {"trace_id": TRACE, "span_id": "cd" * 8},
    "span_kind": "LLM",
    "parent_id": None,
    "start_time": START,
    "end_time": END,
    "status_code": "OK",
    "attributes": ATTRIBUTES,
    "events": [],
}
PHOENIX_OTLP = {
    "trace_id": TRACE,
    "span_id": "cd" * 8,
    "name": "ChatCompletion",
    "start_time_unix_nano": 1796119200_000_000_000,
    "end_time_unix_nano": 1796119201_500_000_000,
    "status": {"code": 1},
    "attributes": [
        {"key": key, "value": {"int_value": None, "string_value": value}}
        for key, value in (ATTRIBUTES | {"openinference.span.kind": "LLM"}).items()
    ],
}
OBSERVATION = {
    "id": "time-10-00-00_chatcmpl-1",
    "traceId": "4f9c2b1e-7a3d-4c5e-9b8a-1d2e3f4a5b6c",
    "parentObservationId": None,
    "type": "GENERATION",
    "startTime": START,
    "endTime": END,
    "model": "gpt-4o-mini",
    "modelParameters": {"temperature": 0.5},
    "usageDetails": {"input": 1000, "input_cached_tokens": 0, "output": 100, "total": 1100},
    "input": ASKED["messages"],
    "output": SAID,
}
IN_SESSION = OBSERVATION | {"sessionId": "s", "input": json.dumps(ASKED["messages"])}
FILES = {
    "phoenix.jsonl": PHOENIX,
    "phoenix-api.json": {"data": [PHOENIX], "next_cursor": None},
    "phoenix-otlp.json": {"resource_spans": [{"scope_spans": [{"spans": [PHOENIX_OTLP]}]}]},
    "langfuse.json": {"observations": [IN_SESSION], "scores": []},
    "langfuse-older.json": {"trace": {"sessionId": "s"}, "observations": [OBSERVATION]},
    "langfuse-api.json": {"id": "t", "sessionId": "s", "observations": [OBSERVATION]},
    "langfuse-table.json": [IN_SESSION],
}


@pytest.mark.parametrize("name", FILES)
def test_a_download_replays(tmp_path, name):
    (tmp_path / name).write_text(json.dumps(FILES[name]) + "\n")
    imported(tmp_path / name)

    (step,) = steps("s")
    assert (step["tokens"], step["duration_ns"]) == (1100, 1_500_000_000)
    assert step["cost_usd"] == pytest.approx(0.00021)
    with replaying("s"):
        assert send(ASKED).json["choices"][0]["message"]["content"] == "Rain."
    # Phoenix holds the whole request, so any new field is noticed.
    change = {"tool_choice": "none"} if "phoenix" in name else {"temperature": 0.9}
    with replaying("s"):
        assert send(ASKED | change).error["type"] == "replay_divergence"


def test_a_damaged_download_is_refused(tmp_path):
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"observations": [OBSERVATION | {"startTime": "noon"}]}))
    refused = command("import", path)
    assert (refused.status != 0, "noon" in refused.err, names()) == (True, True, [])
