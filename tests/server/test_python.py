"""The commands, the blocks and the typed client, against a server."""

import os
import socket
import sys
import time
from pathlib import Path

import pytest

import playhead
from tests.server.caller import ASK, SUNNY, follow_up
from tests.support.wire import Reply, chat, command, record, send, steps

AGENT = """
import json, os, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "q"}]}).encode()
reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
print(json.load(reply)["choices"][0]["message"]["content"])
"""


@pytest.fixture
def remote(local, steady, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_URL", local.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", local.key)
    yield local
    assert list(Path(os.environ["PLAYHEAD_STORE"]).iterdir()) == []


def weather():
    return send(follow_up(send(ASK))).text


def test_the_blocks_use_the_servers_runs(remote, steady, model):
    with playhead.record("weather"):
        assert weather() == "The weather: rain"
    with playhead.replay("weather"):
        assert weather() == "The weather: rain"
    with playhead.fork("weather", at=1, tool_result="sun") as fork:
        assert weather() == "The weather: sun"
    assert playhead.diff("weather", fork.run).first_divergence.a == 1
    (listed,) = remote.get("/v1/forks?run=weather")["forks"]
    assert (listed["run"], listed["fork_step"], listed["outcome"]) == (fork.run, 1, "success")
    assert listed["cost_usd"] > 0
    assert (len(steady.requests), model.requests) == (3, [])


def test_a_provider_key_stays_on_this_machine(remote, steady):
    key = steady.env["OPENAI_API_KEY"]
    with playhead.record("run"):
        send(chat(f"my key is {key}"), headers={"authorization": f"Bearer {key}"})
    assert b"my key is" in remote.export("run")
    assert key.encode() not in remote.export("run")
    assert remote.key not in repr(steady.requests)


def test_a_run_with_a_broken_request_replays_on_the_server(remote):
    (recorded,) = record(b'{"model":')
    assert remote.ask(remote.replay("run"), b'{"model":').body == recorded.body


def test_a_read_key_forks_and_says_that_it_did_not_save(remote, monkeypatch):
    remote.record()
    monkeypatch.setenv("PLAYHEAD_API_KEY", remote.with_scope("read").key)
    with pytest.warns(match="not saved"), playhead.fork("weather", at=1, tool_result="sun"):
        assert weather() == "The weather: sun"
    with pytest.raises(playhead.PlayheadError, match="scope read"), playhead.record():
        pytest.fail("the agent started")
    assert remote.names() == ["weather"]


def test_an_ingest_key_records(remote, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_API_KEY", remote.with_scope("ingest").key)
    record(chat("a"), chat("b"))
    with pytest.raises(playhead.RecordingError), playhead.record("empty"):
        pass
    assert (remote.names(), len(remote.steps("run"))) == (["run"], 2)


def test_a_run_erased_while_it_is_recorded_stays_erased(remote):
    block = playhead.record("run").__enter__()
    send(chat("a"))
    remote.erase("run")
    assert send(chat("b")).status == 200
    with pytest.raises(playhead.RecordingError, match="erased"):
        block.__exit__(None, None, None)
    assert remote.names() == []


def test_the_commands_that_run_an_agent(remote, cli):
    agent = ["--", sys.executable, "-c", AGENT]
    assert cli("record", "--name", "run", *agent).stdout == "You said: q\n"
    assert cli("replay", *agent).stdout == "You said: q\n"
    reader = {"PLAYHEAD_API_KEY": remote.with_scope("read").key}
    forked = cli("fork", "run", "--at", 0, "--response", "Edited.", *agent, env=reader)
    assert (forked.returncode, forked.stdout) == (0, "Edited.\n")
    assert "not saved" in forked.stderr
    assert "playhead diff" not in forked.stderr


def test_the_commands_that_report(remote, tmp_path):
    remote.record()
    remote.fork("weather", "child")
    assert command("runs", "paris", "--json").json == remote.get("/v1/runs?q=paris")
    assert steps("weather") == remote.get("/v1/tapes/weather")["steps"]
    assert command("forks", "weather", "--json").json == remote.get("/v1/forks?run=weather")
    assert command("diff", "weather", "child").status == 1
    assert command("export", "child", "-o", tmp_path / "tape.jsonl").status == 0
    assert command("rm", "child").status == 0
    assert command("show", "child").status == 2
    assert [command("import", tmp_path / "tape.jsonl").status for _ in range(2)] == [0, 0]
    assert "weather, child" in command("rm", "--erase", "weather").err
    assert (command("show").status, remote.names()) == (2, [])


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("PLAYHEAD_URL", "{down}", "Cannot reach the server at 127.0.0.1"),
        ("PLAYHEAD_URL", "127.0.0.1", "http://"),
        ("PLAYHEAD_URL", "{provider}", "is a Playhead server"),
        ("PLAYHEAD_API_KEY", "", "PLAYHEAD_API_KEY"),
        ("PLAYHEAD_API_KEY", "ph_wrong", "playhead keys create"),
    ],
)
def test_a_server_that_cannot_be_used(remote, steady, monkeypatch, variable, value, cause):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        monkeypatch.setenv(variable, value.format(down=down, provider=steady.url))
        printed = command("runs")
        assert printed.status != 0
        assert cause in printed.err
        with pytest.raises(playhead.PlayheadError, match=cause), playhead.record():
            pytest.fail("the agent started")


def test_the_typed_client(remote):
    remote.record()
    with playhead.Client() as client:
        fork = client.create_replay("weather", **SUNNY, name="sunny")
        assert client.next_tool(fork.id, "get_weather").result == "sun"
        second = follow_up(remote.ask(fork.id))
        sent = client.rewrite(fork.id, "/v1/chat/completions", second)
        assert sent["messages"][-1]["content"] == "sun"
        assert client.replay_status(fork.id).served == 1
        client.delete_replay(fork.id)
        assert [each.run for each in client.all_runs("paris")] == ["sunny", "weather"]
        assert [step.kind for step in client.tape("weather").steps] == ["llm", "tool", "llm"]
        assert client.diff("weather", "sunny").delta.steps == -1
        assert [each.run for each in client.forks("weather").forks] == ["sunny"]
        assert client.erase(trace_id=client.tape("sunny").trace_id).runs == ["sunny"]
        with pytest.raises(playhead.ApiError, match="no run 'sunny'") as raised:
            client.tape("sunny")
        assert (raised.value.status, raised.value.type) == (404, "not_found")
        with pytest.raises(playhead.PlayheadError, match="toolResult"):
            client.create_replay("weather", edits=[{"step": 1, "toolResult": "sun"}])


def test_the_client_waits_out_only_a_short_rate_limit(provider):
    def limited(seconds):
        body = b'{"type": "error", "error": {"type": "rate_limit", "message": "Wait."}}'
        return Reply(body, 429, headers={"retry-after": seconds})

    provider.script(limited("1"), Reply(b'{"runs": [], "next_cursor": null}'), limited("60"))
    with playhead.Client(provider.url, "ph_key") as client:
        began = time.monotonic()
        assert (client.runs().runs, time.monotonic() - began >= 1) == ([], True)
        with pytest.raises(playhead.ApiError) as raised:
            client.runs()
    assert raised.value.retry_after == 60


def test_environment_leaves_no_client_a_way_to_the_provider(remote, steady, monkeypatch):
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    def agent():
        return [each.invoke("Hi").text for each in (ChatOpenAI(), ChatAnthropic(model="m"))]

    monkeypatch.setenv("OPENAI_API_BASE", f"{steady.url}/v1")
    monkeypatch.setenv("ANTHROPIC_API_URL", steady.url)
    with playhead.record("run"):
        recorded = agent()
    steady.requests.clear()

    with playhead.Client() as client:
        for name, value in client.environment(client.create_replay("run")).items():
            monkeypatch.setenv(name, value)

    assert (agent(), steady.requests) == (recorded, [])
