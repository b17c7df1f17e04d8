"""Failed tries, cut streams and timing."""

import socket
import threading
import time

import openai
import pytest

import playhead
from tests.support.provider import Reply
from tests.support.wire import (
    CHAT,
    DONE,
    GEMINI,
    MESSAGES,
    RESPONSES,
    chat,
    delta,
    opened,
    record,
    says,
    send,
    steps,
    streams,
)

Q, STREAMED = chat("q"), chat("q", stream=True)
DROPPED = Reply(drop=True)


def failure(status, **headers):
    return Reply(b'{"error":{"message":"busy"}}', status, headers=headers)


@pytest.mark.parametrize(
    ("failures", "attempts", "replayed"),
    [
        pytest.param([failure(429)], [429], [429, 200], id="429"),
        pytest.param([failure(500), failure(529)], [500, 529], [500, 529, 200], id="5xx"),
        pytest.param([DROPPED], [None], [200], id="dropped"),
        pytest.param([Reply(b"<html>", 503, "text/html")], [503], [503, 200], id="html"),
    ],
)
def test_failed_tries_are_attempts_of_one_step(upstream, failures, attempts, replayed):
    upstream.script(*failures, says("ok"))
    record(*[Q] * (len(failures) + 1))
    (step,) = steps()
    assert ([each["status"] for each in step["attempts"]], step["status"]) == (attempts, "ok")
    with playhead.replay("run"):
        assert [send(Q).status for _ in replayed] == replayed


def test_a_400_is_a_step_of_its_own(upstream):
    upstream.script(failure(400), says("ok"))
    record(Q, Q)
    assert [(step["status"], step["error"]) for step in steps()] == [
        ("error", "busy"),
        ("ok", None),
    ]


@pytest.mark.parametrize(
    ("pace", "waits"), [("instant", {"retry-after-ms": "1"}), ("recorded", {"retry-after": "30"})]
)
def test_nobody_waits_for_a_replayed_attempt_unless_paced(upstream, pace, waits):
    upstream.script(failure(429, **{"retry-after": "30"}))
    record(Q)
    with playhead.replay("run", pace=pace):
        assert {n: v for n, v in send(Q).headers.items() if n.startswith("retry")} == waits


@pytest.mark.parametrize("last", [says("ok"), failure(500), DROPPED], ids=["ok", "500", "dropped"])
def test_an_sdk_that_retries_ends_the_same_way_in_a_replay(upstream, last):
    def agent():
        try:
            return openai.OpenAI().chat.completions.create(**Q).choices[0].message.content
        except openai.APIStatusError as error:
            return error.status_code

    upstream.script(*(failure(code, **{"retry-after-ms": "1"}) for code in (429, 503)), last)
    with playhead.record("run"):
        recorded = agent()
    with playhead.replay("run"):
        assert agent() == recorded
    assert [len(step["attempts"]) for step in steps()] == [2]


def test_a_provider_that_is_down_is_named_in_a_502(upstream, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://me:hunter2@{host}/v1")
        (got,) = record(Q)
    assert (got.status, got.error["type"]) == (502, "provider_unreachable")
    assert f"openai at {host}" in got.error["message"]
    assert b"hunter2" not in got.body
    with playhead.replay("run"):
        assert send(Q).status == 502


def test_chunks_reach_the_agent_as_they_are_sent(upstream):
    first_arrived = threading.Event()
    upstream.script(streams(delta("a"), first_arrived, delta("b"), DONE))
    with playhead.record("run"), opened(STREAMED) as response:
        assert response.read1() == delta("a")
        first_arrived.set()
        assert response.read() == delta("b") + DONE


@pytest.mark.parametrize(
    ("path", "last"),
    [
        (CHAT, DONE),
        (RESPONSES, b'data: {"type":"response.completed","response":{}}\n\n'),
        (MESSAGES, b'event: message_stop\ndata: {"type":"message_stop"  }\n\n'),
        (GEMINI, b'data: {"candidates":[{"finishReason": "STOP"}]}\r\n\r\n'),
    ],
)
def test_a_step_is_stored_before_its_last_event_arrives(upstream, path, last):
    upstream.script(streams(last[:-9], 0.02, last[-9:], threading.Event()))
    with playhead.record("run"), opened(STREAMED, path) as response:
        assert response.read(len(last)) == last
        assert [step["status"] for step in steps()] == ["ok"]
    assert [step["status"] for step in steps()] == ["ok"]


@pytest.mark.parametrize(
    ("body", "reply", "part"),
    [
        pytest.param(STREAMED, streams(delta("a"), drop=True), delta("a"), id="stream"),
        pytest.param(Q, Reply(b'{"id":', drop=True), b'{"id":', id="json"),
    ],
)
def test_an_answer_that_the_provider_cuts_is_kept_and_cut_again(upstream, body, reply, part):
    upstream.script(reply)
    (recorded,) = record(body)
    with playhead.replay("run"):
        replayed = send(body)
    assert recorded[2:] == replayed[2:] == (part, False)
    assert [(step["status"], step["cut"]) for step in steps()] == [("cut", "provider")]


def test_a_stream_that_the_agent_leaves_is_kept_and_marked(upstream):
    upstream.script(streams(delta("a"), threading.Event()))
    for block in (playhead.record("run"), playhead.replay("run")):
        with block, opened(STREAMED) as response:
            assert response.read1() == delta("a")
    assert [(step["cut"], step["output"]) for step in steps()] == [("agent", "a")]


@pytest.mark.parametrize(("pace", "waits"), [("instant", False), ("recorded", True)])
def test_pace_restores_the_time_between_chunks(upstream, pace, waits):
    upstream.script(streams(delta("a"), 0.6, delta("b"), DONE))
    record(STREAMED)
    with playhead.replay("run", pace=pace):
        began = time.monotonic()
        with opened(STREAMED) as response:
            first = response.read1()
            assert first + response.read() == delta("a") + delta("b") + DONE
        assert (time.monotonic() - began > 0.55, first == delta("a")) == (waits, waits)


def test_a_try_that_timed_out_is_an_attempt_that_a_replay_skips(upstream):
    upstream.script(Reply([threading.Event()]), says("ok"))
    with playhead.record("run"):
        openai.OpenAI(timeout=1).chat.completions.create(**Q)
    assert [[each["cut"] for each in step["attempts"]] for step in steps()] == [["agent"]]
    with playhead.replay("run"):
        assert send(Q).text == "ok"


@pytest.mark.parametrize("url", ["127.0.0.1:1/v1", "http://[", "http://127.0.0.1:port", " "])
def test_a_base_url_that_is_no_url_is_named_in_a_502(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    (got,) = record(Q)
    assert got.status == 502
    assert "OPENAI_BASE_URL" in got.error["message"]


def test_a_sqlite_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 31, 1))
    with pytest.raises(playhead.PlayheadError, match=r"needs 3\.35 or later"):
        record(Q)
