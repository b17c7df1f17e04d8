import pytest

import playhead
from tests.support.exchange import compact
from tests.support.wire import GEMINI, chat, record, says, send, steps, streams

STREAMED_GEMINI = GEMINI.replace(":generateContent", ":streamGenerateContent?alt=sse")


def last_of_candidate(index):
    candidate = {"index": index, "content": {"parts": [{"text": "hi"}]}, "finishReason": "STOP"}
    return f"data: {compact({'candidates': [candidate]})}\r\n\r\n".encode()


@pytest.mark.parametrize(("finished", "whole", "cut"), [(1, False, "provider"), (2, True, None)])
def test_a_gemini_stream_ends_with_its_last_candidate(upstream, finished, whole, cut):
    upstream.script(streams(*map(last_of_candidate, range(finished)), drop=True))
    body = {"contents": [{"parts": [{"text": "q"}]}], "generationConfig": {"candidateCount": 2}}
    (got,) = record(body, path=STREAMED_GEMINI)
    assert (got.whole, steps()[0]["cut"]) == (whole, cut)


def test_a_fork_does_not_send_a_request_that_it_cannot_change(upstream):
    upstream.script(says("hi"))
    record(chat("q"))
    with (
        pytest.raises(playhead.RecordingError, match="cannot be applied"),
        playhead.fork("run", at=0, model="gpt-4o-mini"),
    ):
        got = send(chat("q", temperature=float("nan")))
    assert (got.status, len(upstream.requests)) == (409, 1)


def test_a_fork_drops_thinking_that_is_older_than_the_run(upstream):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed-for-the-old-prompt"}
    earlier = {"role": "assistant", "content": [thought, {"type": "text", "text": "Hello."}]}
    body = chat("Hi", earlier, "And?", model="claude-sonnet-5-5", max_tokens=9)
    upstream.script(says("first"), says("second"))
    record(body, path="/v1/messages")
    with pytest.warns(match="thinking blocks"), playhead.fork("run", at=0, system="Be brief."):
        send(body, "/v1/messages")
    assert upstream.requests[1].json["messages"][1]["content"] == [
        {"type": "text", "text": "Hello."}
    ]
