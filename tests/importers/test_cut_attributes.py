"""Texts that a length limit has cut, and whole ones that look so."""

import json

import pytest

from playhead.model.messages import Other
from playhead.model.records import LOST, Response
from playhead.providers.routes import route
from playhead.traces.conventions.dispatch import read_span
from playhead.traces.decoded import RawSpan
from playhead.traces.spans import Longest
from tests.importers.otlp_forms import lacks_alone, records
from tests.support import traffic
from tests.support.spans import attributes, chat_span, said, span, trace_id

ESSAY = "The rain in Spain stays mainly in the plain. " * 120


def indexed(answer, question="q", tokens=1300, model="gpt-4o"):
    return {
        "gen_ai.request.model": model,
        "gen_ai.prompt.0.content": question,
        "gen_ai.completion.0.content": answer,
        "gen_ai.usage.output_tokens": tokens,
    }


def flattened(answer):
    return {
        "openinference.span.kind": "LLM",
        "llm.input_messages.0.message.content": "q",
        "llm.output_messages.0.message.content": answer,
    }


def tool(result):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": result}


def generation(answer, tokens):
    fields = {"type": "generation", "model.name": "gpt-4o", "input": "q", "output": answer}
    fields["usage_details"] = {"completion_tokens": tokens}
    return {f"langfuse.observation.{name}": value for name, value in fields.items()}


BOTH, UNPROVEN = ["request", "answer"], ["proof"]
STOPS, THOUGHT = "gen_ai.request.stop_sequences", "gen_ai.completion.0.reasoning"
RAW = json.dumps({"choices": [{"message": {"refusal": ESSAY}}]})
DESCRIBED = {
    "llm.request.functions.0.name": "f",
    "llm.request.functions.0.description": ESSAY[:512],
}
CASES = {
    "usual-limit": (indexed(ESSAY[:1024]), ["answer"]),
    "at-a-full-stop": (indexed(ESSAY[:1023] + ".", tokens=260), ["answer"]),
    "utf-16": (indexed("😀" + ESSAY[:1021] + ".", tokens=260), ["answer"]),
    "round-limit": (flattened(ESSAY[:750]), ["answer"]),
    "odd-limit": (indexed(ESSAY[:777]), ["answer"]),
    "question": (indexed("a", ESSAY[:2000], tokens=1), ["request"]),
    "tool-result": (tool(ESSAY[:4096]), ["result"]),
    "tool-list": (tool(json.dumps(ESSAY.split())[:333]), ["result"]),
    "system": (
        chat_span(
            [said("user", "q")], said("assistant", "a"), gen_ai__system_instructions=ESSAY[:512]
        ),
        ["request"],
    ),
    "whole": (indexed(ESSAY.strip()), UNPROVEN),
    "no-full-stop": (indexed(ESSAY[:765] + "TERMINATE", tokens=175), UNPROVEN),
    "command-and-too-many-tokens": (indexed(ESSAY[:765] + "TERMINATE", tokens=220), ["answer"]),
    "last-words-missing": (indexed(ESSAY[:783], tokens=180), ["answer"]),
    "stop-sequence": (indexed(ESSAY[:783], tokens=180) | {STOPS: "[]"}, UNPROVEN),
    "open-bracket": (flattened(ESSAY[:765] + "See [this](https://exam"), ["answer"]),
    "list-item": (flattened(f"{ESSAY[:764]}\n- It pours.\n- It dri"), ["answer"]),
    "bare-list": (flattened(f"{ESSAY[:764]}\n- Spain\n- Portugal"), UNPROVEN),
    "verdict": (flattened(f"{ESSAY[:764]}\nConfidence: high"), UNPROVEN),
    "signature": (flattened(f"{ESSAY[:764]}\n\nYours,\nEliza"), UNPROVEN),
    "paragraph-break": (flattened(ESSAY[:764] + "\n\n"), ["answer"]),
    "half-missing": (indexed(ESSAY[:764], tokens=340), ["answer"]),
    "langfuse": (generation(ESSAY[:764], tokens=1300), ["answer"]),
    "whole-in-langfuse": (generation(ESSAY[:764], tokens=175), UNPROVEN),
    "longer-in-utf-16": (indexed("😀" + ESSAY[:1021] + ".", ESSAY[:1024], 240), BOTH),
    "longer-in-bytes": (indexed("雨" * 333 + ".", ESSAY[:899], 300), ["answer"]),
    "only-reasoning": (indexed("Yes.", tokens=300) | {THOUGHT: ESSAY[:1024]}, []),
    "only-the-raw-answer": (flattened("Yes.") | {"output.value": RAW[:777]}, []),
    "refusal-in-the-raw-answer": (flattened("") | {"output.value": RAW[:777]}, ["answer"]),
    "tool-description": (indexed("a", tokens=1) | DESCRIBED, ["request"]),
    "hidden-reasoning": (indexed(ESSAY[:764], model="o3-mini"), UNPROVEN),
    "unknown-model": (indexed(ESSAY[:764], model="mine"), UNPROVEN),
    "tokens-alone": (indexed(ESSAY[:764]), ["answer"]),
    "mid-sentence": (indexed(ESSAY[:777], model="o3-mini"), ["answer"]),
    "out-of-tokens": (flattened(ESSAY[:777]) | {"llm.finish_reason": "length"}, UNPROVEN),
    "open-code": (flattened("```\n" + "f(x);\n" * 33), ["answer"]),
    "two-alike": (indexed(ESSAY[:764], ESSAY[3:767], model="o3"), ["request", "answer"]),
    "chinese": (indexed("雨" * 777, tokens=1000), UNPROVEN),
    "something-is-longer": (indexed(ESSAY[:1024], ESSAY.strip()), []),
    "odd-limit-at-a-full-stop": (tool(ESSAY[:764]), UNPROVEN),
    "odd-limit-in-bytes": (indexed("雨" * 333 + "。", ESSAY[:899], 300), UNPROVEN),
    "tiny-limit": (indexed(ESSAY[:64]), UNPROVEN),
    "short": (indexed(ESSAY[:44], tokens=10), []),
    "whole-json": (tool(json.dumps({"a": "b" * 1015})), []),
}


@pytest.mark.parametrize(("given", "lacking"), CASES.values(), ids=CASES)
def test_a_cut_is_a_gap(given, lacking):
    assert lacks_alone(given) == lacking


@pytest.mark.parametrize(("limit", "lacking"), [(1024, ["answer"]), (764, UNPROVEN)])
def test_a_cut_in_an_event_is_a_gap(limit, lacking):
    events = [
        {"name": "gen_ai.user.message", "attributes": attributes({"content": "q"})},
        {"name": "gen_ai.choice", "attributes": attributes({"message": ESSAY[:limit]})},
    ]
    assert lacks_alone({"gen_ai.operation.name": "chat"}, events=events) == lacking


def test_a_hosted_call_is_not_the_agents_where_only_the_raw_answer_was_cut():
    call = {"id": "mcp_1", "function.name": "search", "function.arguments": "{}"}
    given = flattened("Found.") | {"output.value": RAW[:777], "llm.model_name": "gpt-5"}
    for name, value in call.items():
        given[f"llm.output_messages.0.message.tool_calls.0.tool_call.{name}"] = value
    assert "answer" in lacks_alone(given, "openinference.instrumentation.openai")


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ({"function_call": {"name": "joke", "arguments": "{}"}}, b'"name":"joke"'),
        ({"refusal": "No."}, b'"refusal":"No."'),
    ],
)
def test_an_answer_stays_whole_where_only_the_request_was_cut(message, kept):
    answer = {"choices": [{"message": {"role": "assistant"} | message, "finish_reason": "stop"}]}
    given = flattened("") | {"input.value": RAW[:777], "output.value": answer}
    scope = "openinference.instrumentation.openai"
    (call,) = records(span(trace_id(), 0, given, scope=scope) | {"name": "ChatCompletion"})
    assert (kept in call.response.body, call.trace.gap("answer")) == (True, None)


def test_an_answer_in_parts_is_read_as_its_text():
    def part(**fields):
        return {"kvlistValue": {"values": attributes(fields)}}

    parts = [part(type="thinking", thinking="Hm."), part(type="text", text="Four.")]
    given = span(trace_id(), 0, flattened("") | {"llm.output_messages.0.message.role": "assistant"})
    given["attributes"][2]["value"] = {"arrayValue": {"values": parts}}
    (call,) = records(given)
    assert json.loads(call.response.body)["choices"][0]["message"]["content"] == "Four."


@pytest.mark.parametrize(
    ("limit", "is_same_trace", "lacking"),
    [(1024, True, []), (1024, False, ["answer"]), (764, True, []), (764, False, UNPROVEN)],
)
def test_a_longer_string_clears_a_doubt_if_one_process_sent_both(limit, is_same_trace, lacking):
    doubted = span(trace_id(), 0, indexed(ESSAY[:limit], tokens=175))
    longer = span(doubted["traceId"] if is_same_trace else trace_id(), 10, tool(ESSAY.strip()))
    call, _ = records(doubted, longer)
    assert [gap.part for gap in call.trace.gaps] == lacking
    assert LOST.encode() not in call.response.body


def test_a_question_is_marked_where_another_span_shows_the_limit():
    asked = span(trace_id(), 0, indexed("a", ESSAY[:764], tokens=1))
    call, _ = records(asked, span(trace_id(), 10, tool(RAW[:764])))
    assert call.request.history.last.message.text == ESSAY[:764] + LOST


def real_answers():
    for api in ("openai-chat", "openai-responses", "anthropic-messages", "gemini"):
        for call in (call for run in traffic.runs(api) for call in run["calls"]):
            headers = {"content-type": call["content_type"]}
            response = Response(call["status"], headers, call["response"].encode())
            answer = route("POST", call["path"]).dialect.read_answer(response)
            if answer.message.text:
                yield answer


def longest_of(answer, limit=None):
    """In the worst case: the answer is its span's longest string, and reasoning is not counted."""
    tokens = answer.usage.output if answer.usage else 0
    given = indexed(answer.message.text[:limit], tokens=tokens, model=answer.model)
    given["gen_ai.completion.0.finish_reason"] = "length" if answer.truncated else "stop"
    for at, call in enumerate(answer.message.calls):
        given[f"gen_ai.completion.0.tool_calls.{at}.name"] = call.name
    read = read_span(RawSpan(trace_id="1" * 32, span_id="1" * 16, attributes=given))
    return read.longest or Longest(0)


def seems_cut(answer, limit=None):
    return bool(longest_of(answer, limit).doubt)


def test_real_answers_are_seldom_taken_for_cut_and_always_when_they_are():
    answers = list(real_answers())
    # Without its hosted tool's work, an answer is not whole either.
    whole = [a for a in answers if not any(isinstance(p, Other) for p in a.message.parts)]
    assert sum(map(seems_cut, whole)) < len(whole) / 150
    for limit in (333, 777, 1234):
        found = [seems_cut(a, limit) for a in answers if len(a.message.text) > limit]
        assert sum(found) > len(found) * 0.9
        assert all(longest_of(a, limit).unproven for a in answers if len(a.message.text) > limit)
    for limit in (128, 256, 500, 1000, 1024, 2048, 4095):
        assert {seems_cut(a, limit) for a in answers if len(a.message.text) > limit} == {True}
