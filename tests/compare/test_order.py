"""Which step a request gets, in strict and in loose replay."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import playhead
from tests.support.wire import assistant, chat, record, replaying, says, send, steps

A1, A2 = chat("a"), chat("a", assistant("a1"), "more")
B1, B2 = chat("b"), chat("b", assistant("b1"), "more")
CHANGED_B2 = chat("b", assistant("b1"), "changed")
OTHER = chat("other")


def outcome(got):
    return got.text if got.status == 200 else (got.status, got.error["type"])


DIVERGED, EXHAUSTED = (409, "replay_divergence"), (410, "replay_exhausted")


@pytest.mark.parametrize(
    ("loose", "sent", "expected"),
    [
        pytest.param(False, [B1, A1, A2, B2], ["b1", "a1", "a2", "b2"], id="independent-calls"),
        pytest.param(False, [A2, A1, A2], [DIVERGED, "a1", "a2"], id="parent-comes-first"),
        pytest.param(False, [OTHER, OTHER, A1], [DIVERGED, DIVERGED, "a1"], id="refusal-is-free"),
        pytest.param(False, [A1, A1], ["a1", DIVERGED], id="served-once"),
        pytest.param(
            False, [A1, A2, B1, B2, B2], ["a1", "a2", "b1", "b2", EXHAUSTED], id="overrun"
        ),
        pytest.param(True, [B1, A2], ["b1", "a2"], id="loose-prefers-a-match"),
        pytest.param(True, [B1, CHANGED_B2], ["b1", "b2"], id="loose-follows-the-conversation"),
        pytest.param(True, [OTHER] * 5, ["a1", "b1", "a2", "b2", EXHAUSTED], id="loose-lowest"),
    ],
)
def test_two_conversations(upstream, loose, sent, expected):
    upstream.script(*map(says, ["a1", "b1", "a2", "b2"]))
    record(A1, B1, A2, B2)
    with replaying(loose=loose):
        assert [outcome(send(body)) for body in sent] == expected
    assert len(upstream.requests) == 4


def test_equal_steps_go_by_their_uncompared_fields_then_in_recorded_order(upstream):
    upstream.script(*map(says, ["ann", "bob 1", "bob 2", "cy"]))
    record(*(chat("q", user=name) for name in ["ann", "bob", "bob", "cy"]))
    with playhead.replay("run"):
        got = [send(chat("q", user=name)).text for name in ["bob", "cy", "dee", "bob"]]
    assert got == ["bob 1", "cy", "ann", "bob 2"]


def test_a_marked_retry_gets_a_served_answer_again(upstream):
    upstream.script(says("a1"), says("b1"))
    record(A1, B1)
    with playhead.replay("run"):
        tries = [send(A1, headers={"x-stainless-retry-count": count}).text for count in "012"]
        assert (tries, send(B1).text) == (["a1"] * 3, "b1")


@pytest.mark.parametrize(
    ("loose", "path"), [(False, "/responses"), (False, "/embeddings"), (True, "/embeddings")]
)
def test_an_api_that_the_tape_lacks_is_not_recorded(upstream, loose, path):
    record(A1)
    with replaying(loose=loose):
        assert outcome(send({"input": "a"}, path)) == (400, "not_recorded")
    assert len(upstream.requests) == 1


def test_the_first_refusal_is_the_one_reported(upstream):
    record(A1)
    with pytest.raises(playhead.TapeMismatch) as raised, playhead.replay("run"):
        [send(body) for body in (chat("first"), chat("second"), A1)]
    assert (raised.value.step, raised.value.difference.got) == (0, "first")


def test_fifty_calls_from_eight_threads_each_get_their_own_answer(upstream):
    def ask(number):
        return number, send(chat(f"question {number}", stream=number % 2 == 0)).body

    with ThreadPoolExecutor(8) as threads:
        with playhead.record("run"):
            recorded = dict(threads.map(ask, range(50)))
        upstream.stop()
        with playhead.replay("run"):
            replayed = dict(threads.map(ask, random.Random(0).sample(range(50), 50)))
    assert replayed == recorded
    assert len(set(recorded.values())) == len(steps()) == 50


def test_tool_steps_follow_their_answer_in_call_order(upstream):
    calls = [
        {"id": id, "type": "function", "function": {"name": id, "arguments": "{}"}} for id in "xyz"
    ]
    results = [{"role": "tool", "tool_call_id": id, "content": id.upper()} for id in "wyx"]
    past = ["q", {"role": "assistant", "tool_calls": [calls[0] | {"id": "w"}]}, results[0]]
    upstream.script(says(None, tool_calls=calls), says("done"))
    record(chat(*past), chat(*past, {"role": "assistant", "tool_calls": calls}, *results[1:]))
    assert [(step["name"], step["tool"] and step["response"]) for step in steps()] == [
        ("openai-chat", None),
        ("x", "X"),
        ("y", "Y"),
        ("z", None),
        ("openai-chat", None),
    ]


def test_a_canned_history_does_not_wait_for_a_call_that_starts_alike(upstream):
    canned = chat("a", assistant("fixture"), "more")
    upstream.script(says("a1"), says("c"))
    record(A1, canned)
    with playhead.replay("run"):
        assert [outcome(send(body)) for body in (canned, A1)] == ["c", "a1"]
