from pathlib import Path
from urllib.parse import quote

import pytest

from tests.server.caller import ASK, SUNNY, verdict, with_header
from tests.support.wire import chat, everything_stored

TRACE = "0c0ffee0-1234-4abc-8def-0123456789ab"


def test_a_run_is_uploaded_step_by_step(team):
    team.record()
    tape = team.export("weather")
    _, first, second = tape.splitlines()
    assert team.post("/v1/runs", with_header(tape, 0, run="up", outcome="unknown"))["steps"] == 0
    counts = [team.post("/v1/runs/up/steps", line)["steps"] for line in (first, first, second)]
    assert counts == [2, 2, 3]
    assert team.end("up", "failure")["outcome"] == "failure"
    assert verdict(team.call("POST", "/v1/runs/up/steps", second)) == (409, "run_ended")
    again = team.call("POST", "/v1/runs/up/end", {"outcome": "success"})
    assert verdict(again) == (409, "run_ended")
    assert team.get("/v1/diff?a=weather&b=up")["first_divergence"] is None
    assert team.weather(team.replay("up")).text == "The weather: rain"
    assert verdict(team.call("POST", "/v1/runs", tape)) == (409, "name_taken")


def test_an_upload_is_taken_whole_or_not_at_all(team):
    team.record()
    tape = team.export("weather")
    team.post("/v1/runs", with_header(tape, 0, run="up", outcome="unknown"))
    got = team.call("POST", "/v1/runs/up/steps", tape.splitlines()[1] + b'\n{"n": 1}')
    assert (verdict(got), team.steps("up")) == ((400, "invalid_tape"), [])


def test_listing(team):
    team.record("a", chat("red apples"))
    team.record("b", chat("green apples"), outcome="failure")
    team.ask(team.recording("c"), chat("red cars"))
    queries = {
        "": ["c", "b", "a"],
        "q=APPLE": ["b", "a"],
        "q=red": ["c", "a"],
        "q=red+apples": ["a"],
        "q=%27%00%22": [],
        "outcome=failure": ["b"],
        "outcome=unknown&q=red": ["c"],
        "limit=2": ["c", "b"],
    }
    assert {query: team.names(query) for query in queries} == queries
    cursor = team.get("/v1/runs?limit=2")["next_cursor"]
    last = team.get(f"/v1/runs?limit=2&cursor={cursor}")
    assert ([each["run"] for each in last["runs"]], last["next_cursor"]) == (["a"], None)


def test_a_tape_is_paged(team):
    team.record()
    first = team.get("/v1/tapes/weather?limit=2")
    last = team.get(f"/v1/tapes/weather?cursor={first['next_cursor']}")
    pages = [[(step["index"], step["kind"]) for step in page["steps"]] for page in (first, last)]
    assert (pages, last["next_cursor"]) == ([[(0, "llm"), (1, "tool")], [(2, "llm")]], None)


@pytest.mark.parametrize("name", ["a b", "100%25", "a%2Fb", "what?#&+", "café 東京", "steps"])
def test_any_name_can_be_put_in_a_url(local, name):
    local.recording(name)
    quoted = quote(name, safe="")
    assert local.end(quoted)["run"] == local.get(f"/v1/tapes/{quoted}")["run"] == name
    assert local.get(f"/v1/forks?run={quoted}")["parent"] == name
    assert local.call("DELETE", f"/v1/runs/{quoted}%2F").status == 404
    assert local.call("DELETE", f"/v1/runs/{quoted}").status == 204


def test_removal_takes_one_run_and_withdraws_its_replays(team):
    team.record()
    team.fork("weather", "child")
    replay, fork, spared = team.replay(), team.replay(**SUNNY), team.replay("child")
    team.ask(replay)
    assert team.call("DELETE", "/v1/runs/weather").status == 204
    team.record()
    for gone in (replay, fork):
        assert verdict(team.ask(gone)) == (410, "replay_erased")
        assert verdict(team.call("GET", f"/v1/replays/{gone}")) == (410, "replay_erased")
    assert team.weather(spared).text == "The weather: sun"
    assert team.get("/v1/forks?run=weather")["forks"] == []


@pytest.mark.parametrize("removed", [[], ["weather"], ["weather", "child"]])
def test_an_erasure_takes_all_that_descends(team, removed):
    team.record()
    team.record("other", chat("q"))
    team.fork("weather", "child")
    team.fork("child", "grandchild")
    tape, replay = team.export("grandchild"), team.replay("grandchild")
    for name in removed:
        team.call("DELETE", f"/v1/runs/{name}")
    assert team.erase("weather") == ["weather", "child", "grandchild"][len(removed) :]
    assert (team.names(), team.names("q=paris")) == (["other"], [])
    assert verdict(team.ask(replay)) == (410, "replay_erased")
    assert verdict(team.call("POST", "/v1/runs", tape)) == (410, "run_erased")


@pytest.mark.parametrize("spelling", [TRACE, TRACE.upper(), TRACE.replace("-", "")])
def test_an_erasure_by_trace(team, spelling):
    team.record()
    team.post("/v1/runs", with_header(team.export("weather"), run="traced", trace_id=spelling))
    team.fork("traced", "child")
    erased = team.post("/v1/erasures", {"subject": {"kind": "trace", "trace_id": spelling}})
    assert erased["runs"] == ["traced", "child"]


def test_an_erased_run_takes_no_more_steps(team, model):
    recording = team.recording("run")
    team.ask(recording)
    line = team.export("run").splitlines()[1]
    assert team.erase("run") == ["run"]
    assert verdict(team.ask(recording)) == (410, "replay_erased")
    assert verdict(team.call("POST", "/v1/runs/run/steps", line)) == (410, "run_erased")
    assert (team.names(), len(model.requests)) == ([], 1)


def test_an_erasure_leaves_nothing_in_the_files(local, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_STORE", local.server.store)
    local.record("zanzibar-run", chat("zanzibar prompt"))
    fork = local.replay("zanzibar-run", edits=[{"step": 0, "response": "zanzibar edit"}])
    assert local.ask(fork, ASK).status == 409
    assert local.ask(fork, chat("zanzibar prompt")).status == 200
    assert b"zanzibar" in everything_stored()
    local.erase("zanzibar-run")
    assert b"zanzibar" not in everything_stored()
    assert not [
        f for f in Path(local.server.store).iterdir() if local.key.encode() in f.read_bytes()
    ]
