"""Rules that the providers' SDKs state or follow, and shapes that the fuzzer found."""

import json

import pytest

import playhead
from playhead.model.records import Response
from playhead.providers.anthropic import ANTHROPIC
from playhead.providers.gemini import GEMINI
from playhead.providers.openai import CHAT, RESPONSES
from tests.support import wire
from tests.support.exchange import json_reply
from tests.support.wire import MESSAGES, chat, send

TEXT = {"type": "text", "text": "Hi"}


def whole(body):
    return Response(200, {}, json.dumps(body).encode())


def stream(*events, start=b""):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return Response(200, {"content-type": "text/event-stream"}, start + body.encode())


def block(index, opening, *deltas, **stop):
    return [
        {"type": "content_block_start", "index": index, "content_block": opening},
        *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": index, **stop},
    ]


def test_an_incomplete_block_is_no_tool_call():
    call = {"type": "tool_use", "id": "c", "name": "refund", "input": {}}
    half = {"type": "input_json_delta", "partial_json": '{"order":'}
    answer = ANTHROPIC.read_answer(stream(*block(0, TEXT), *block(1, call, half, incomplete=True)))
    assert (answer.message.text, list(answer.message.calls)) == ("Hi", [])


def test_a_fallback_names_the_model_that_answered():
    start = {"type": "message_start", "message": {"model": "first"}}
    fallback = block(0, {"type": "fallback", "to": {"model": "second"}})
    assert ANTHROPIC.read_answer(stream(start, *fallback)).model == "second"


@pytest.mark.parametrize(
    ("kind", "delta", "field"),
    [("thinking", "signature_delta", "signature"), ("compaction", "compaction_delta", "content")],
)
def test_some_deltas_replace_what_came_before(kind, delta, field):
    deltas = [{"type": delta, field: each} for each in ("old", "new")]
    body = ANTHROPIC.whole_body(stream(*block(0, {"type": kind, field: ""}, *deltas)))
    assert body["content"] == [{"type": kind, field: "new"}]


def test_a_compactions_tokens_are_counted_and_priced(upstream):
    own = {"input_tokens": 200, "output_tokens": 10}
    compaction = {"type": "compaction", "input_tokens": 99_800, "output_tokens": 990}
    usage = own | {"iterations": [compaction, own | {"type": "message"}]}
    upstream.script(json_reply({"model": "claude-haiku-4-5", "content": [TEXT], "usage": usage}))
    with playhead.record() as recording:
        send(chat("q", model="claude-haiku-4-5"), MESSAGES)
    assert recording.summary.tokens == 101_000
    assert recording.summary.cost_usd == pytest.approx(0.105)


@pytest.mark.parametrize(
    ("dialect", "body", "finish"),
    [
        (ANTHROPIC, {"stop_reason": "server_timeout"}, "length"),
        (ANTHROPIC, {"stop_reason": "schema_enforcement_failed"}, "content_filter"),
        (GEMINI, {"candidates": [{"finishReason": "CONTINUATION"}]}, "length"),
        (GEMINI, {"candidates": [{"finishReason": "TOO_MANY_TOOL_CALLS"}]}, "length"),
        (RESPONSES, {"incomplete_details": {"reason": "max_messages"}}, "length"),
        (RESPONSES, {"incomplete_details": {"reason": "reasoning_deadline_exceeded"}}, "length"),
    ],
)
def test_an_unfinished_answer_is_not_translated_as_a_finished_one(dialect, body, finish):
    written = CHAT.answers.write(dialect.read_answer(whole(body)))
    assert written["choices"][0]["finish_reason"] == finish


def test_a_stream_may_start_with_a_byte_order_mark():
    event = {"choices": [{"delta": {"content": "Hi"}}]}
    assert CHAT.read_answer(stream(event, start=b"\xef\xbb\xbf")).message.text == "Hi"


@pytest.mark.filterwarnings("ignore:the fork made no live call")
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"at": 0, "response": "Edited"}, "lacks the fork's edits"),
        ({"at": 1, "model": "gpt-4o"}, "held by the first provider"),
    ],
)
def test_a_fork_does_not_lose_its_changes_or_history_to_a_thread(upstream, changes, cause):
    first = chat("a", model="claude-haiku-4-5", max_tokens=9, thread={"type": "create"})
    second = first | {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
    upstream.script(*[json_reply({"id": "msg_1", "content": [TEXT]})] * 2)
    wire.record(first, second, path=MESSAGES)
    with pytest.raises(playhead.PlayheadError, match=cause), playhead.fork("run", **changes):
        send(first, MESSAGES), send(second, MESSAGES)
    assert len(upstream.requests) == 2


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (wire.CHAT, {"choices": [{"message": True}]}),
        (wire.CHAT, {"choices": [{"message": {"tool_calls": ["x"]}}]}),
        (wire.RESPONSES, {"output": [{"type": "message", "content": [None]}]}),
        (MESSAGES, {"content": 1}),
    ],
)
def test_a_misshapen_answer_is_not_streamed(upstream, path, body):
    upstream.script(json_reply(body))
    wire.record(chat("q"), path=path)
    with wire.replaying():
        got = send(chat("q", stream=True), path)
    assert (got.status, got.headers["x-should-retry"]) == (500, "false")
    assert "cannot be streamed" in got.error["message"]
