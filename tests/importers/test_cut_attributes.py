"""One string that a length limit has cut, in a span where nothing else was."""

import json

import pytest

from playhead.model.messages import Other
from playhead.model.records import Response
from playhead.providers.routes import route
from playhead.traces.conventions.cuts import length_limit
from playhead.traces.decoded import RawSpan
from tests.importers.otlp_forms import content
from tests.support import traffic
from tests.support.spans import attributes, chat_span, said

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
    "whole": (indexed(ESSAY.strip()), []),
    "no-full-stop": (indexed(ESSAY[:777], tokens=190), []),
    "hidden-reasoning": (indexed(ESSAY[:764], model="o3-mini"), []),
    "unknown-model": (indexed(ESSAY[:764], model="mine"), []),
    "tokens-alone": (indexed(ESSAY[:764]), ["answer"]),
    "mid-sentence": (indexed(ESSAY[:777], model="o3-mini"), ["answer"]),
    "out-of-tokens": (flattened(ESSAY[:777]) | {"llm.finish_reason": "length"}, []),
    "open-code": (flattened("```\n" + "f(x);\n" * 33), ["answer"]),
    "two-alike": (indexed(ESSAY[:764], ESSAY[3:767], model="o3"), ["request", "answer"]),
    "chinese": (indexed("雨" * 777, tokens=1000), []),
    "something-is-longer": (indexed(ESSAY[:1024], ESSAY.strip()), []),
    "whole-json": (tool(json.dumps({"a": "b" * 1015})), []),
}


@pytest.mark.parametrize(("given", "lacking"), CASES.values(), ids=CASES)
def test_a_cut_is_a_gap(given, lacking):
    assert [gap.part for gap in content(given).gaps] == lacking


def test_a_cut_in_an_event_is_a_gap():
    events = [
        {"name": "gen_ai.user.message", "attributes": attributes({"content": "q"})},
        {"name": "gen_ai.choice", "attributes": attributes({"message": ESSAY[:1024]})},
    ]
    found = content({"gen_ai.operation.name": "chat"}, events=events)
    assert [gap.part for gap in found.gaps] == ["answer"]


def real_answers():
    for api in ("openai-chat", "openai-responses", "anthropic-messages", "gemini"):
        for call in (call for run in traffic.runs(api) for call in run["calls"]):
            headers = {"content-type": call["content_type"]}
            response = Response(call["status"], headers, call["response"].encode())
            answer = route("POST", call["path"]).dialect.read_answer(response)
            if answer.message.text:
                yield answer


def seems_cut(answer, limit=None):
    """In the worst case: the answer is its span's longest string, and reasoning is not counted."""
    tokens = answer.usage.output if answer.usage else 0
    given = indexed(answer.message.text[:limit], tokens=tokens, model=answer.model)
    given["gen_ai.completion.0.finish_reason"] = "length" if answer.truncated else "stop"
    for at, call in enumerate(answer.message.calls):
        given[f"gen_ai.completion.0.tool_calls.{at}.name"] = call.name
    return length_limit(RawSpan(trace_id="", span_id="", attributes=given)) is not None


def test_real_answers_are_seldom_taken_for_cut_and_always_when_they_are():
    answers = list(real_answers())
    # Without its hosted tool's work, an answer is not whole either.
    whole = [a for a in answers if not any(isinstance(p, Other) for p in a.message.parts)]
    assert sum(map(seems_cut, whole)) < len(whole) / 150
    for limit in (333, 777, 1234):
        found = [seems_cut(a, limit) for a in answers if len(a.message.text) > limit]
        assert sum(found) > len(found) / 2
    for limit in (128, 256, 500, 1000, 1024, 2048, 4095):
        assert {seems_cut(a, limit) for a in answers if len(a.message.text) > limit} == {True}
