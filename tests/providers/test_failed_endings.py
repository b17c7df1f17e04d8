"""An answer that comes with status 200 and ends in an error is a failed step."""

import json

import pytest

from tests.support.exchange import Reply
from tests.support.wire import (
    CHAT,
    GEMINI,
    RESPONSES,
    chat,
    command,
    record,
    replaying,
    send,
    streams,
)

CHOICE = {"choices": [{"index": 0, "delta": {"content": "Hal"}, "finish_reason": "error"}]}
FAILED = {"status": "failed", "error": None, "output": []}
MALFORMED = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}
ASKS = {"contents": [{"parts": [{"text": "q"}]}]}


def whole(body):
    return Reply(json.dumps(body).encode())


def stream(event):
    return streams(f"data: {json.dumps(event)}\n\n".encode())


@pytest.mark.parametrize(
    ("path", "body", "reply", "named"),
    [
        (CHAT, chat("q"), whole(CHOICE), "finish_reason"),
        (CHAT, chat("q", stream=True), stream(CHOICE), "finish_reason"),
        (
            "/completions",
            {},
            stream({"choices": [{"text": "a", "finish_reason": "error"}]}),
            "finish_reason",
        ),
        (RESPONSES, {"input": "q"}, whole(FAILED), "failed"),
        (
            RESPONSES,
            {"input": "q"},
            stream({"type": "response.failed", "response": FAILED}),
            "failed",
        ),
        (GEMINI, ASKS, whole(MALFORMED), "MALFORMED_FUNCTION_CALL"),
        (GEMINI, ASKS, stream(MALFORMED), "MALFORMED_FUNCTION_CALL"),
    ],
)
def test_the_step_failed(upstream, path, body, reply, named):
    upstream.script(reply)
    record(body, path=path)
    assert command("runs", "--json").json["runs"][0]["errors"] == 1
    assert named in command("show", "run").out


def test_the_other_stream_flag_gets_the_same_ending(upstream):
    upstream.script(stream(CHOICE))
    record(chat("q", stream=True))
    with replaying():
        assert send(chat("q")).json["choices"][0]["finish_reason"] == "error"
