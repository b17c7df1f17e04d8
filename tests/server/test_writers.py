"""Who may write to a run, and what happens to a writer whose run or server goes away."""

import os
import re
import signal
import time

import pytest

import playhead
from tests.server.caller import ASK, Caller, verdict, with_header
from tests.support.team_server import TeamServer
from tests.support.wire import chat, says, send, steps


def use(caller, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_URL", caller.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", caller.key)


def test_an_erased_runs_steps_do_not_reach_the_next_run_of_its_name(local, steady, monkeypatch):
    use(local, monkeypatch)

    def record_while_it_is_erased():
        with playhead.record("x"):
            send(chat("before"))
            local.erase("x")
            local.recording("x")
            assert send(chat("after")).status == 200

    with pytest.raises(playhead.RecordingError, match=r"another has its name now\.$"):
        record_while_it_is_erased()
    assert local.steps("x") == []


def test_a_stalled_server_costs_no_answer_and_no_step(steady, monkeypatch, tmp_path):
    with TeamServer(tmp_path / "served") as server:
        use(Caller(server, "default", server.key()), monkeypatch)
        waits = []

        def record_while_it_stalls_and_dies():
            with playhead.record("x"):
                os.kill(server.process.pid, signal.SIGSTOP)
                for question in ("one", "two"):
                    began = time.monotonic()
                    assert send(chat(question)).status == 200
                    waits.append(time.monotonic() - began)
                server.kill()

        with pytest.raises(playhead.RecordingError, match="incomplete") as failed:
            record_while_it_stalls_and_dies()
    assert waits[1] < waits[0] / 2
    rescued = re.search(r"playhead import (\S+)", str(failed.value))[1]
    assert [step["output"] for step in steps(rescued)] == ["You said: one", "You said: two"]


def test_an_ingest_key_reads_no_prompt_and_ends_no_recording(local):
    ingest = local.with_scope("ingest")
    local.record("weather")
    ingest.post("/v1/runs", with_header(local.export("weather"), run="open", outcome="unknown"))
    local.recording("theirs")
    assert ingest.post("/v1/runs/open/steps", b"\n")["input"] == ""
    assert ingest.end("open")["input"] == ""
    ending = ingest.call("POST", "/v1/runs/theirs/end", {"outcome": "success"})
    assert verdict(ending) == (403, "forbidden")


def test_a_new_replay_serves_a_step_as_it_was_masked(local, model):
    model.script(says("old"))
    local.record("first", chat("q"))
    tape = with_header(local.export("first"), run="open", outcome="unknown")
    local.post("/v1/runs", tape)
    assert local.ask(local.replay("open"), chat("q")).text == "old"
    local.post(
        "/v1/runs/open/steps", tape.splitlines()[1].replace(b'"old"', b'"[playhead-secret:A]"')
    )
    assert local.ask(local.replay("open"), chat("q")).text == "[playhead-secret:A]"


@pytest.mark.parametrize(
    ("city", "live", "expected"),
    [
        ("Paris", {}, 200),
        ("Rome", {}, (409, "tool_unreadable")),
        ("Rome", {"live_after": 1}, (409, "replay_live")),
    ],
)
def test_tools_next_follows_an_edited_answer(local, city, live, expected):
    local.record("weather")
    answer = {
        "content": "Hm.",
        "tool_calls": [{"name": "get_weather", "arguments": {"city": city}}],
    }
    replay = local.replay(edits=[{"step": 0, "response": answer}], **live)
    local.ask(replay, ASK)
    assert verdict(local.call("POST", f"/v1/replays/{replay}/tools/next", {})) == expected
