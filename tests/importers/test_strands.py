"""Spans as Strands Agents 1.72 emits them, by default and under `gen_ai_latest_experimental`."""

import json

import pytest

from tests.importers.files import imported
from tests.importers.otlp_forms import content
from tests.support.spans import attributes, said, span, trace_id, traces
from tests.support.wire import chat, replaying, send, steps

SCOPE, DETAILS = "strands.telemetry.tracer", "gen_ai.client.inference.operation.details"
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.system": "strands-agents",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 100,
    "session.id": "s",
}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "f"}
USE = {"toolUse": {"toolUseId": "c", "name": "f", "input": {"a": 1}}}
RESULT = {"toolResult": {"toolUseId": "c", "status": "success", "content": [{"text": "rain"}]}}
HISTORY = [
    said("user", "Paris?"),
    said("assistant", {"type": "tool_call", "id": "c", "name": "f", "arguments": {"a": 1}}),
    said("user", {"type": "tool_call_response", "id": "c", "response": [{"text": "rain"}]}),
]
ANSWER = said("assistant", "Rain.") | {"finish_reason": "end_turn"}
EVENTS = {
    "default": [
        ("gen_ai.system.message", {"content": [{"text": "Be brief."}]}),
        ("gen_ai.user.message", {"content": [{"text": "Paris?"}]}),
        ("gen_ai.assistant.message", {"content": [USE]}),
        ("gen_ai.tool.message", {"content": [RESULT]}),
        ("gen_ai.choice", {"finish_reason": "end_turn", "message": [{"text": "Rain."}]}),
    ],
    "latest": [
        (DETAILS, {"gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}]}),
        (DETAILS, {"gen_ai.input.messages": HISTORY}),
        (DETAILS, {"gen_ai.output.messages": [ANSWER]}),
    ],
}


def events(*pairs):
    return [{"name": name, "attributes": attributes(given)} for name, given in pairs]


def asking(result):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
    return chat(
        {"role": "system", "content": "Be brief."},
        "Paris?",
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    )


@pytest.mark.parametrize("form", EVENTS)
def test_a_call_has_its_cost_and_replays_the_same_question_and_no_other(tmp_path, form):
    traced = span(trace_id(), 0, CHAT, scope=SCOPE) | {"events": events(*EVENTS[form])}
    (tmp_path / "spans.json").write_text(json.dumps(traces(traced)))
    imported(tmp_path / "spans.json")

    assert steps("s")[-1]["cost_usd"] == pytest.approx(0.0035)
    with pytest.warns(match="tools' definitions"), replaying("s"):
        assert send(asking("rain")).text == "Rain."
    with pytest.warns(match="tools' definitions"), replaying("s"):
        assert send(asking("sun")).error["type"] == "replay_divergence"


@pytest.mark.parametrize("message", ['[{"text": "Rain."}, {"toolUse": {"too', "[REDACTED]", None])
def test_an_answer_that_is_not_whole_is_a_gap(message):
    choice = "gen_ai.choice", {"finish_reason": "end_turn", "message": message}
    found = content(CHAT, SCOPE, events=events(EVENTS["default"][1], choice))
    assert [gap.part for gap in found.gaps] == ["answer"]


@pytest.mark.parametrize(
    ("blocks", "result"),
    [([{"text": "rain"}], "rain"), ([{"json": {"a": 1}}], {"a": 1}), ("[REDACTED]", None)],
)
def test_a_tool_has_its_arguments_and_its_own_result(blocks, result):
    held = ("gen_ai.tool.message", {"content": {"a": 1}}), ("gen_ai.choice", {"message": blocks})
    found = content(TOOL, SCOPE, events=events(*held))
    assert (found.arguments, found.result, bool(found.gaps)) == ({"a": 1}, result, not result)


def test_a_bedrock_model_has_bedrocks_price(tmp_path):
    model = {"gen_ai.request.model": "global.anthropic.claude-haiku-4-5-20251001-v1:0"}
    traced = span(trace_id(), 0, CHAT | model, scope=SCOPE) | {"events": events(*EVENTS["latest"])}
    (tmp_path / "spans.json").write_text(json.dumps(traces(traced)))
    imported(tmp_path / "spans.json")
    assert steps("s")[-1]["cost_usd"] == pytest.approx(0.0015)
