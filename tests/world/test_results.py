"""Tool results that differ from run to run."""

import json
import sys
from itertools import count

import pytest

import playhead
from playhead.compare.mismatch import Comparer
from tests.support.wire import (
    MESSAGES,
    assistant,
    chat,
    command,
    record,
    replaying,
    says,
    send,
    steps,
    user,
)
from tests.world.answers import calls


def converse(results, question="Go.", history=()):
    """One tool call for each result. Returns the last reply."""
    messages = [*history, question]
    for result in results:
        if (got := send(chat(*messages))).status != 200:
            return got
        answer = got.json["choices"][0]["message"]
        reply = {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": result}
        messages += answer, reply
    return send(chat(*messages))


def recorded(provider, results, **options):
    provider.script(*(calls(("test", {})) for _ in results), says("Done."))
    with playhead.record("run"):
        converse(results, **options)


def seen(provider):
    return [m["content"] for m in provider.requests[-1].json["messages"] if m["role"] == "tool"]


def test_only_results_go_uncompared(steady):
    def history(text):
        answer = json.loads(calls(("test", {})).body)["choices"][0]["message"]
        reply = {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": text}
        return "Earlier.", answer, reply

    recorded(steady, ["a", "b", "c"], history=history("old"))
    with replaying() as block:
        refusal = converse(["a", "x", "c"], history=history("old")).error["message"]
    assert 'add `results="recorded"`' in refusal
    with playhead.replay("run", results="recorded") as block:
        converse(["a", "x", "c"], history=history("old"))
    assert block.drifted == [3]
    for question, earlier in [("Stop.", "old"), ("Go.", "new")]:
        with replaying(results="recorded"):
            refusal = converse(["a", "b", "c"], question, history(earlier)).error["message"]
        assert "results=" not in refusal


def test_a_fork_shows_the_recorded_results_and_forks_again(steady):
    recorded(steady, ["a", "b", "c", "d"])
    with playhead.fork("run", at=7, tool_result="edit", name="fork") as fork:
        converse(["1", "b", "3", "4"])
    assert (seen(steady), fork.drifted) == (["a", "b", "c", "edit"], [1, 5])
    assert [(s["source"], s["response"]) for s in steps("fork")[1:8:4]] == [
        ("recorded", "a"),
        ("recorded", "c"),
    ]
    listing = command("diff", "run", "fork").out
    assert "First divergence: step 7" in listing
    assert "decision, the edit" in listing
    with playhead.replay("fork"):
        assert converse(["1", "b", "3", "other"]).status == 200
    for results, sent in [("recorded", ["5", "6", "7", "8"]), ("strict", ["1", "b", "3", "8"])]:
        with playhead.fork("fork", at=8, results=results):
            converse(sent)
        assert seen(steady) == ["a", "b", "c", "edit"]


@pytest.mark.parametrize(("at", "expected"), [(3, ["a", "2"]), (4, ["a", "b"])])
def test_a_tool_past_the_cut_keeps_its_own_result(steady, at, expected):
    recorded(steady, ["a", "b"])
    with playhead.fork("run", at=at):
        converse(["1", "2"])
    assert seen(steady) == expected


def test_media_and_an_error_flag_are_restored(steady):
    def converse(**result):
        tools = [{"name": "look", "input_schema": {"type": "object"}}]
        body = chat("Paris?", model="claude-haiku-4-5", max_tokens=100, tools=tools)
        answer = send(body, MESSAGES).json["content"]
        reply = {"type": "tool_result", "tool_use_id": answer[-1]["id"], **result}
        body["messages"] += assistant(answer), user([reply])
        body["messages"] += assistant(send(body, MESSAGES).json["content"]), user("Sure?")
        assert send(body, MESSAGES).status == 200
        return steady.requests[-1].json["messages"][2]

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    with playhead.record("run"):
        first = converse(content=[{"type": "text", "text": "old"}, image], is_error=True)
    for parent, name, at in [("run", "a", 3), ("a", "b", 2), ("b", "c", 3)]:
        with playhead.fork(parent, at=at, name=name):
            assert converse(content=f"new in {name}") == first
        assert playhead.diff("run", name).aligned[2].why is None


def test_a_result_that_the_agent_has_shortened_stays_short(steady):
    recorded(steady, ["long"])
    with playhead.fork("run", at=2):
        converse(["longer"])
        messages = steady.requests[-1].json["messages"]
        send(chat(*messages[:2], messages[2] | {"content": "[cleared]"}, "Again."))
    assert seen(steady) == ["[cleared]"]


def test_the_conversation_with_the_same_results_is_preferred(steady):
    ask = calls(("test", {}))
    steady.script(ask, says("First."), ask, says("Second."))
    with playhead.record("run"):
        converse(["a in 1s"]), converse(["b in 1s"])
    with playhead.replay("run", results="recorded", volatile=["duration"]) as block:
        assert b"Second." in converse(["b in 2s"]).body
        assert b"First." in converse(["c in 2s"]).body
    assert block.drifted == [1]


def test_comparisons_grow_with_what_is_new(steady, monkeypatch):
    recorded(steady, [f"old {number}" for number in range(30)])
    compared, messages = count(), Comparer.messages
    monkeypatch.setattr(Comparer, "messages", lambda *all: (next(compared), messages(*all))[1])
    with playhead.replay("run", results="recorded") as block:
        converse([f"new {number}" for number in range(30)])
    assert len(block.drifted) == 30
    assert 0 < next(compared) <= 3 * 30


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Ran 3 tests in 0.047s", "Ran 3 tests in 0.037s"),
        ("took 12 ms", "took 1.2 s"),
        ("real 1m3s", "real 59.2s"),
        ("Wall time: 0.6 seconds, 0.6 seconds", "Wall time: 0.6 seconds, 0.7 seconds"),
        ('{"duration_ms": 120}', '{"duration_ms": 95}'),
        ('{"wall_time_seconds":0.61}', '{"wall_time_seconds":1}'),
    ],
)
def test_a_duration_is_ignored(steady, old, new):
    recorded(steady, [old, old])
    with replaying():
        assert 'volatile=["duration"]' in converse([new, old]).error["message"]
    for results in ("strict", "recorded"):
        with playhead.replay("run", volatile=["duration"], results=results) as block:
            converse([new, old])
        assert block.drifted == []
    with replaying(volatile=["duration"]):
        assert converse([f"{new}, 2 failed", old]).status == 409


def test_diff_takes_settings_and_flags(steady, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(chat("Ran in 0.047s", temperature=0), name="a")
    record(chat("Ran in 0.037s", temperature=1), name="b")
    assert playhead.diff("a", "b").first_divergence.kind == "input"
    assert playhead.diff("a", "b", volatile=["duration"]).first_divergence.kind == "config"
    flags = "--volatile", "duration", "--ignore", "temperature"
    assert command("diff", "a", "b", *flags).status == 0
    settings = '[tool.playhead]\nvolatile = ["duration"]\nignore = ["temperature"]'
    (tmp_path / "pyproject.toml").write_text(settings)
    assert command("diff", "a", "b").status == 0
    assert playhead.diff("a", "b").first_divergence is None


@pytest.mark.whole
def test_diff_knows_outside_calls(agent, shop):
    for name, amount in [("a", 5), ("b", 6)]:
        agent("record", "--name", name, tool=f"bool(call('/refund', {{'amount': {amount}}}))")
    assert "made other outside calls" in command("diff", "a", "b").out
    changed = json.loads(command("diff", "a", "b", "--json").out)["aligned"][1]
    assert changed["outside"] == {
        side: [f'POST {shop.url}/refund {{"amount":{amount}}}']
        for side, amount in [("a", 5), ("b", 6)]
    }


RETRYING = """
import json, os, sys, urllib.request
for number in range(int(sys.argv[1])):
    question = sys.argv[2].format(number)
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": question}]})
    try:
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode())
    except OSError:
        pass
print("finished")
"""


@pytest.mark.parametrize(
    ("tries", "question", "is_ended"), [(10**6, "No.", True), (7, "No.", False), (30, "{}", False)]
)
@pytest.mark.whole
def test_an_agent_that_only_repeats_itself_is_ended(cli, steady, tries, question, is_ended):
    record(chat("Yes."))
    done = cli("replay", "run", "--", sys.executable, "-c", RETRYING, tries, question)
    assert done.returncode == 3
    assert ("so it was ended" in done.stderr) == is_ended == (done.stdout == "")
