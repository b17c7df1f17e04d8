import json
import os
import runpy
import subprocess
import sys
import threading
from base64 import b64encode

import pytest

import playhead
from tests.clients.agents import EXAMPLES
from tests.server.caller import ASK, SUNNY, Caller, follow_up, verdict
from tests.support.wire import DONE, Reply, chat, delta, record, says, streams

AS_TYPED = r"""
set -e
REPLAY_ID=$(curl -s $URL/v1/replays -H "Authorization: Bearer $KEY" -d '{"run": "sess-42", "mode": "strict"}' | jq -r .id)
export OPENAI_BASE_URL=$URL/v1/replays/$REPLAY_ID/openai/v1 OPENAI_API_KEY=$KEY
export ANTHROPIC_BASE_URL=$URL/v1/replays/$REPLAY_ID/anthropic ANTHROPIC_API_KEY=$KEY
curl -s $OPENAI_BASE_URL/chat/completions -H "Authorization: Bearer $OPENAI_API_KEY" -d "$ASK" | jq .object
curl -s $URL/v1/replays/$REPLAY_ID/tools/next -H "Authorization: Bearer $KEY" -d '{"tool": "search_orders"}' | jq .result
curl -s "$URL/v1/diff?a=sess-42&b=sess-43" -H "Authorization: Bearer $KEY" | jq .first_divergence | jq -c '[.a, .b]'
"""  # noqa: E501


def test_the_curl_lines(local):
    ask = json.loads(json.dumps(ASK).replace("get_weather", "search_orders"))
    for run, result in [("sess-42", "one order"), ("sess-43", "none")]:
        recording = local.recording(run)
        local.ask(recording, follow_up(local.ask(recording, ask), result) | {"tools": ask["tools"]})
    env = os.environ | {"URL": local.server.url, "KEY": local.key, "ASK": json.dumps(ask)}
    printed = subprocess.check_output(["bash", "-c", AS_TYPED], env=env, text=True)
    assert printed.splitlines() == ['"chat.completion"', '"one order"', "[1,1]"]


@pytest.mark.parametrize(
    "script", ["openai_chat", "openai_responses", "anthropic_messages", "google_gemini"]
)
def test_a_real_sdk_records_replays_and_forks(local, model, script, monkeypatch, capsys):
    def agent(client, made, *arguments):
        for name, value in client.environment(made).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(EXAMPLES / f"{script}.py"), run_name="__main__")
        return capsys.readouterr().out

    url = local.server.url
    with (
        playhead.Client(url, local.key) as full,
        playhead.Client(url, local.with_scope("read").key) as reader,
    ):
        recorded = agent(full, full.create_recording("run"))
        assert ("rain" in recorded, full.end_run("run", "success").steps) == (True, 3)
        assert "sun" in agent(full, full.create_replay("run", **SUNNY, live=True), "--stream")
        for arguments in ([], ["--stream"]):
            replay = reader.create_replay("run")
            assert agent(reader, replay, *arguments) == recorded
            assert reader.replay_status(replay.id).remaining == 0
        assert len(model.requests) == 3


def test_a_replay_from_creation_to_deletion(team, model):
    (recorded,) = team.record()
    made = team.post("/v1/replays", {"run": "weather"})
    replay, base = made.pop("id"), "/v1/replays/"
    del made["expires_at_ns"]
    assert made == {
        "run": "weather",
        "mode": "strict",
        "steps": 3,
        "llm_steps": 2,
        "unreadable_tool_steps": [],
        "holds_writes": True,
        "base_urls": {
            "openai": f"{base}{replay}/openai/v1",
            "anthropic": f"{base}{replay}/anthropic",
            "gemini": f"{base}{replay}/gemini",
        },
    }
    first = team.ask(replay)
    refused = team.ask(replay, follow_up(first, "snow"))
    assert verdict(refused) == (409, "replay_divergence")
    assert (refused.error["step"], refused.headers["x-should-retry"]) == (2, "false")
    assert team.ask(replay, follow_up(first)).body == recorded.body
    assert verdict(team.ask(replay)) == (410, "replay_exhausted")
    assert team.ask(replay, headers={"x-stainless-retry-count": "1"}).body == first.body
    embeddings = team.call("POST", f"{base}{replay}/openai/v1/embeddings", {"input": "x"})
    assert verdict(embeddings) == (400, "not_recorded")
    status = team.get(base + replay)
    difference = status["diverged"]["difference"]
    assert (status["served"], status["remaining"], status["exhausted_calls"]) == (2, 0, 1)
    assert (difference["recorded"], difference["got"]) == ("rain", "snow")
    assert [(call["step"], call["matched"]) for call in status["calls"]] == [(0, True), (2, True)]
    assert team.call("DELETE", base + replay).status == 204
    assert verdict(team.ask(replay)) == (404, "not_found")
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("options", "body", "expected"),
    [
        ({}, ASK | {"model": "other"}, (409, "replay_divergence")),
        ({"ignore": ["model"]}, ASK | {"model": "other"}, 200),
        ({"mode": "loose"}, chat("anything"), 200),
        ({"live_after": -1}, ASK, (409, "replay_live")),
    ],
)
def test_options(local, options, body, expected):
    local.record()
    assert verdict(local.ask(local.replay(**options), body)) == expected


@pytest.mark.parametrize(
    ("options", "result", "edited", "then"),
    [
        ({}, "rain", False, (410, "replay_exhausted")),
        (SUNNY, "sun", True, (409, "replay_live")),
    ],
)
def test_tools_next(team, options, result, edited, then):
    team.record()
    path = f"/v1/replays/{team.replay(**options)}/tools/next"
    assert team.post(path) == {
        "step": 1,
        "tool": "get_weather",
        "arguments": {"city": "Paris"},
        "result": result,
        "edited": edited,
        "error": None,
    }
    assert verdict(team.call("POST", path)) == then


def test_a_tool_with_no_result_is_unreadable(local):
    local.record("weather", ASK)
    made = local.post("/v1/replays", {"run": "weather"})
    got = local.call("POST", f"/v1/replays/{made['id']}/tools/next")
    assert (made["unreadable_tool_steps"], verdict(got)) == ([1], (409, "tool_unreadable"))


@pytest.mark.parametrize(("scope", "kept"), [("full", ["sunny"]), ("read", [])])
def test_a_fork_whose_client_goes_live(team, model, scope, kept):
    team.record()
    caller = team.with_scope(scope)
    asked = {"run": "weather", **SUNNY, "save": True, "name": "sunny", "model": "gpt-4o-mini"}
    made = caller.post("/v1/replays", asked)
    fork, base = made["fork"], f"/v1/replays/{made['id']}"
    assert (fork["parent"], fork["step"], fork["run"]) == ("weather", 1, next(iter(kept), None))
    second = follow_up(caller.ask(made["id"]))
    live = caller.ask(made["id"], second)
    assert verdict(live) == (409, "replay_live")
    assert (live.error["live_after"], live.error["fork_id"]) == (1, made["fork_id"])
    path = "/v1/chat/completions"
    sent = caller.post(f"{base}/rewrite", {"path": path, "body": second})
    assert (sent["messages"][-1]["content"], sent["model"]) == ("sun", "gpt-4o-mini")
    bodies = {"request": json.dumps(second).encode(), "response": says("Sunny.").body}
    call = {name: b64encode(body).decode() for name, body in bodies.items()}
    caller.post(f"{base}/calls", call | {"provider": "openai", "path": path, "status": 200})
    assert caller.call("DELETE", base).status == 204
    assert [each["run"] for each in team.get("/v1/forks?run=weather")["forks"]] == kept
    assert (team.names(), len(model.requests)) == ([*kept, "weather"], 2)
    for name in kept:
        assert team.steps(name, "source", "output") == [
            ("recorded", ""),
            ("edited", None),
            ("live", "Sunny."),
        ]


def test_a_fork_that_the_server_takes_live(team, model):
    team.record()
    fork = team.replay(**SUNNY, live=True, name="sunny")
    first = team.ask(fork)
    model.script(says("Sunny."))
    assert team.ask(fork, follow_up(first)).text == "Sunny."
    assert model.requests[-1].json["messages"][-1]["content"] == "sun"
    team.end("sunny", "failure")
    (listed,) = team.get("/v1/forks?run=weather")["forks"]
    fields = ("run", "fork_step", "outcome", "cost_usd", "diverged_before_cut")
    assert [listed[name] for name in fields] == ["sunny", 1, "failure", 0.0035, False]
    assert verdict(team.ask(fork, chat("more"))) == (409, "run_ended")
    assert team.weather(team.replay("sunny")).text == "Sunny."


def test_an_edited_answer_needs_no_provider(local, model):
    local.record()
    fork = local.with_scope("read").replay(edits=[{"step": 2, "response": "Edited."}])
    assert (local.weather(fork).text, len(model.requests)) == ("Edited.", 2)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"edits": [{"step": 0, "tool_result": 1}]}, "response"),
        ({"edits": [{"step": 9, "response": "x"}]}, "9"),
        ({"edits": [{"step": 0}]}, "tool result"),
        ({"edits": [{"step": 2, "response": "x"}], "live_after": 0}, "live"),
        ({"edits": [{"step": 0, "response": "x"}] * 65}, "64"),
        ({"live": True}, "live_after"),
        ({"save": True}, "fork"),
        ({"live_after": 0, "name": "a/b"}, "name"),
    ],
)
def test_a_wrong_fork_is_refused(local, options, named):
    local.record()
    got = local.call("POST", "/v1/replays", {"run": "weather", **options})
    assert verdict(got) == (400, "invalid_request")
    assert named in got.error["message"]


def test_a_recording_keeps_failed_tries_as_attempts(team, model):
    recording = team.recording("run")
    model.script(Reply(b"{}", 500), says("Fine."))
    retry = {"x-stainless-retry-count": "1"}
    assert [team.ask(recording, headers=sent).status for sent in ({}, retry)] == [500, 200]
    assert team.end("run")["steps"] == 1
    replay = team.replay("run")
    assert [team.ask(replay, headers=sent).status for sent in ({}, retry)] == [500, 200]


def test_a_call_in_flight_when_its_run_ends_is_kept(team, model):
    rest = threading.Event()
    model.script(streams(delta("a"), rest, delta("b"), DONE))
    with team.streaming(team.recording("run"), chat("q")) as response:
        assert team.end("run")["steps"] == 0
        rest.set()
        response.read()
    assert team.steps("run", "output") == [("ab",)]
    assert [each["steps"] for each in team.get("/v1/runs")["runs"]] == [1]


def test_a_replay_of_an_open_run_keeps_its_steps(team):
    recording = team.recording("run")
    team.ask(recording, chat("one"))
    replay = team.replay("run")
    team.ask(recording, chat("two"))
    got = [verdict(team.ask(replay, chat(question))) for question in ("one", "two")]
    assert got == [200, (410, "replay_exhausted")]


def test_a_run_recorded_beside_the_server_is_served(sqlite_server, steady, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_STORE", sqlite_server.store)
    (recorded,) = record(chat("q"), name="beside")
    caller = Caller(sqlite_server, "default", sqlite_server.first_key)
    assert caller.ask(caller.replay("beside"), chat("q")).body == recorded.body
