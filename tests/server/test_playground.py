import json
import re
import runpy
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import pytest

import playhead
from tests.clients.agents import EXAMPLES
from tests.server.caller import SUNNY, Caller
from tests.support.exchange import Reply, json_reply
from tests.support.team_server import TeamServer
from tests.support.wire import chat, command, says, send, user

PATH = "/api/v1/playground/replay"
INVALID, NOT_FOUND = (400, "VALIDATION_ERROR"), (404, "NOT_FOUND")
FAILED = (502, "REPLAY_GATEWAY_FAILED")


def trace_of(caller, run="weather"):
    return caller.get(f"/v1/tapes/{run}")["trace_id"]


def attempt(caller, trace, **overrides):
    return caller.call("POST", PATH, {"traceId": trace, "overrides": overrides})


def recorded(caller, *questions):
    caller.record("weather", *map(chat, questions))
    return trace_of(caller)


def refusal(got):
    """The status and the code, once the envelope has been checked."""
    code, message = got.error["code"], got.error["message"]
    error = {"code": code, "message": message, "requestId": got.headers["x-request-id"]}
    assert got.json == {"success": False, "error": error}
    return got.status, code


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture(scope="module")
def asker(sqlite_server, join):
    """A caller and a trace of one step, for tests that count no runs."""
    caller = join(sqlite_server)
    return caller, recorded(caller, "hello")


@pytest.fixture(scope="module")
def tight(operator_env, shared_provider, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tight")
    providers = folder / "providers.toml"
    providers.write_text(
        Path(operator_env["PLAYHEAD_PROVIDERS"]).read_text()
        + f'[thrifty]\nplayground_max_usd = 0.00001\nopenai.url = "{shared_provider.url}/v1"\n'
    )
    limits = {
        "PLAYHEAD_PROVIDERS": str(providers),
        "PLAYHEAD_PLAYGROUND_SECONDS": "1",
        "PLAYHEAD_PLAYGROUND_MAX_USD": "1",
        "PLAYHEAD_KEY_REQUESTS_PER_MINUTE": "30",
        "PLAYHEAD_PROJECT_REQUESTS_PER_MINUTE": "45",
    }
    with TeamServer(folder / "store", operator_env | limits) as server:
        yield server


def test_a_try_is_compared_saved_and_erased_with_its_parent(team, model):
    model.script(says("It is warm today"))
    trace = recorded(team, "How is it?")
    model.script(says("It is cold today"))

    got = attempt(team, trace.upper(), systemPrompt="Be gloomy.")

    assert (got.status, got.json["success"], "x-request-id" in got.headers) == (200, True, True)
    data = got.json["data"]
    run, (step,) = data["replay"]["run"], data["diff"]["steps"]
    assert (data["traceId"], data["replayTraceId"]) == (trace, trace_of(team, run))
    assert [data[side]["output"] for side in ("original", "replay")] == [
        "It is warm today",
        "It is cold today",
    ]
    assert [(words["op"], words["text"].strip()) for words in step["word_diff"]] == [
        ("same", "It is"),
        ("delete", "warm"),
        ("insert", "cold"),
        ("same", "today"),
    ]
    assert (step["delta"]["tokens"], step["delta"]["cost_usd"]) == (0, 0)
    assert (data["diff"]["first_changed_step"], step["replay"]["cost_usd"]) == (0, 0.0035)
    assert model.requests[-1].headers["authorization"] == "Bearer the-operators-openai-key"
    assert team.steps(run, "output") == [("It is cold today",)]
    later = team.get(f"/v1/diff?a=weather&b={run}")
    assert later["first_divergence"] == data["diff"]["first_divergence"]
    assert sorted(team.erase("weather")) == sorted([run, "weather"])
    assert refusal(attempt(team, trace)) == NOT_FOUND


@pytest.mark.parametrize(
    ("field", "taken", "refused"),
    [
        ("model", ["m", "m" * 200, "é" * 200], ["", "m" * 201, 1, None]),
        ("systemPrompt", ["", "é" * 50_000], ["s" * 50_001, [], None]),
        ("temperature", [0, 2, 0.5], [-0.001, 2.001, "1", True, None]),
        ("maxTokens", [1, 128_000], [0, 128_001, 1.5, "1", True, 10**30]),
        ("step", [0], [-1, 1, "0", 10**30]),
        ("allowHostedTools", [True, False], ["yes"]),
        ("top_p", [0.5], []),
        ("stream", [], [True]),
        ("tools", [[]], [5, ["x"]]),
        ("seed", [2, 10**400], []),
        (
            "messages",
            [[user("hi")], [user("")]],
            [
                "hi",
                [],
                ["hi"],
                [{"role": "user"}],
                [{"content": "hi"}],
                [user(1)],
                [user("hi") | {"name": "x"}],
                [{"role": "narrator", "content": "hi"}],
                [{"role": "system", "content": "hi"}],
            ],
        ),
    ],
)
def test_each_bound_on_both_sides(asker, model, field, taken, refused):
    for value in taken:
        assert attempt(*asker, **{field: value}).status == 200, value
    for value in refused:
        got = attempt(*asker, **{field: value})
        assert refusal(got) == INVALID, value
        assert field in got.error["message"]
    assert len(model.requests) == len(taken)


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        ("00000000-0000-0000-0000-000000000000", NOT_FOUND),
        ("ffffffff-ffff-ffff-ffff-ffffffffffff", NOT_FOUND),
        ("12345678-1234-1234-8234-123456789abc", NOT_FOUND),
        ("12345678-1234-8234-B234-123456789ABC", NOT_FOUND),
        ("12345678-1234-0234-8234-123456789abc", INVALID),
        ("12345678-1234-9234-8234-123456789abc", INVALID),
        ("12345678-1234-4234-7234-123456789abc", INVALID),
        ("12345678-1234-4234-c234-123456789abc", INVALID),
        ("12345678-1234-4234-8234-123456789abc\n", INVALID),
        ("12345678123442348234123456789abc", INVALID),
        ("weather", INVALID),
        (None, INVALID),
    ],
)
def test_trace_ids(asker, trace, expected):
    got = attempt(asker[0], trace)
    assert (refusal(got), "traceId" in got.error["message"]) == (expected, True)


def test_a_body_of_the_wrong_shape(asker):
    caller, trace = asker
    for body, named in [
        ({}, "traceId"),
        ({"traceId": trace, "colour": 1}, "colour"),
        ({"traceId": trace, "overrides": {"maxTokens": 9, "max_tokens": 8}}, "only one"),
        ({"traceId": trace, "overrides": []}, "overrides"),
        ({"traceId": trace, "overrides": None}, "overrides"),
        (b"", "JSON"),
        (b'{"traceId":', "JSON"),
        (b"[1]", "object"),
        (b'{"overrides":' + b"[" * 5000 + b"]" * 5000 + b"}", "200 levels"),
    ]:
        got = caller.call("POST", PATH, body)
        assert (refusal(got), named in got.error["message"]) == (INVALID, True), got.error
    assert caller.call("POST", PATH, {"traceId": trace}).status == 200


def test_who_is_refused(asker, join):
    caller, trace = asker
    assert refusal(attempt(replace(caller, key=None), trace)) == (401, "AUTH_REQUIRED")
    assert refusal(attempt(caller.with_scope("read"), trace)) == (403, "FORBIDDEN")
    assert refusal(attempt(join(caller.server), trace)) == NOT_FOUND
    assert refusal(caller.call("GET", PATH)) == (405, "METHOD_NOT_ALLOWED")


def test_rate_limits_by_key_and_by_project(tight, join):
    first = join(tight)
    for caller, bucket in [(first, "key"), (first.with_scope("full"), "project")]:
        replies = (caller.call("POST", PATH, {}) for _ in range(200))
        limited = next(got for got in replies if got.status != 400)
        assert refusal(limited) == (429, "RATE_LIMITED")
        assert limited.error["message"].startswith(f"The {bucket} ")
        assert 0 < int(limited.headers["retry-after"]) <= 60


def test_a_broken_store_gives_no_internals(tight, join):
    caller = join(tight)
    trace = recorded(caller, "hello")
    with closing(sqlite3.connect(Path(tight.store, "store.db"), isolation_level=None)) as database:
        database.execute("ALTER TABLE records RENAME TO mislaid")
        try:
            got = attempt(caller, trace)
        finally:
            database.execute("ALTER TABLE mislaid RENAME TO records")
    assert refusal(got) == (500, "INTERNAL_ERROR")
    assert not re.search(r"records|sqlite|store\.db", got.error["message"], re.IGNORECASE)


def test_the_caps_refuse_before_any_call(tight, join, model):
    thrifty, other = Caller(tight, "thrifty", tight.key("thrifty")), join(tight)
    traces = recorded(thrifty, "hello"), recorded(other, "hello")

    own, default = attempt(thrifty, traces[0]), attempt(other, traces[1], maxTokens=128_000)

    assert (refusal(own), refusal(default), len(model.requests)) == (INVALID, INVALID, 2)
    assert re.search(r"a cap of \$0\.29, and the cap is \$0\.00001\.", own.error["message"])
    assert "a cap of $2.19, and the cap is $1.00." in default.error["message"]


def test_a_provider_that_is_slow_or_not_configured(tight, join, model):
    caller, bare = join(tight), Caller(tight, "bare", tight.key("bare"))
    trace = recorded(caller, "hello")
    bare.post("/v1/runs", caller.export("weather"))
    model.script(Reply([2.0]))

    slow, missing = attempt(caller, trace), attempt(bare, trace)

    assert (refusal(slow), "after 1 s" in slow.error["message"]) == (FAILED, True)
    assert (refusal(missing), "not configured" in missing.error["message"]) == (FAILED, True)
    assert (caller.names(), len(model.requests)) == (["weather"], 2)


def test_a_failure_part_way_names_the_saved_run(local, model):
    trace = recorded(local, "one", "two")
    leak = {"error": {"message": "Bad key the-operators-openai-key"}}
    model.script(says("paid for"), json_reply(leak, 401))

    got = attempt(local, trace)

    assert refusal(got) == FAILED
    assert "the-operators" not in got.error["message"] + local.server.log
    run = re.search(r"1 of the 2 steps are saved as the run (\S+)\.$", got.error["message"])[1]
    assert local.steps(run, "output") == [("paid for",)]
    assert local.get(f"/v1/tapes/{run}")["outcome"] == "failure"
    assert local.get(f"/v1/diff?a=weather&b={run}")["first_divergence"]


def test_hanging_up_stops_the_spending(local, model):
    trace, held = recorded(local, *map(str, range(12))), threading.Event()
    model.requests.clear()
    model.script(says("paid for"), *[Reply([held, says("late").body])] * 8)
    with closing(HTTPConnection(local.server.url.removeprefix("http://"))) as connection:
        headers = {"authorization": f"Bearer {local.key}"}
        connection.request("POST", PATH, json.dumps({"traceId": trace}), headers)
        eventually(lambda: len(model.requests) == 9)
    eventually(
        lambda: any(
            event.get("status") == 499 and PATH in event["route"] for event in local.server.events
        )
    )
    held.set()

    assert local.steps(local.names()[0], "output") == [("paid for",)]
    assert len(model.requests) == 9


def test_the_python_client(local, model):
    trace = recorded(local)
    with playhead.Client(local.server.url, local.key) as client:
        result = client.try_run(trace, system_prompt="", max_tokens=20, step=2, seed=1)
        with pytest.raises(playhead.ApiError, match="temperature: must be a number from") as raised:
            client.try_run(trace, temperature=3)
        translated = client.try_run(trace, model="anthropic:claude-haiku-4-5")

    sent = model.requests[2].json
    assert (sent["max_completion_tokens"], sent["seed"]) == (20, 1)
    assert (result.replay.output, result.diff.first_changed_step) == ("The weather: rain", None)
    assert (raised.value.status, raised.value.type) == INVALID
    assert [step.decision_changed for step in translated.diff.steps] == [False, False]
    assert model.requests[-1].headers["x-api-key"] == "the-operators-anthropic-key"


def test_the_command_saves_its_try_on_the_server(local, steady, monkeypatch):
    local.record()
    monkeypatch.setenv("PLAYHEAD_URL", local.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", local.key)

    run = command("try", "weather", "--json").json["replay"]["run"]

    assert (len(steady.requests), sorted(local.erase("weather"))) == (2, [run, "weather"])


@pytest.mark.parametrize(
    ("script", "other", "route"),
    [
        ("openai_chat", "anthropic:claude-haiku-4-5", "/messages"),
        ("openai_responses", "gemini-2.5-flash", ":generateContent"),
        ("anthropic_messages", "openai-responses:gpt-4o", "/responses"),
        ("google_gemini", "gpt-4o", "/chat/completions"),
    ],
)
def test_a_live_fork_with_another_provider(local, model, script, other, route, monkeypatch, capsys):
    def agent(made, *arguments):
        for name, value in client.environment(made).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(EXAMPLES / f"{script}.py"), run_name="__main__")
        return capsys.readouterr().out

    with playhead.Client(local.server.url, local.key) as client:
        agent(client.create_recording("run"))
        client.end_run("run", "success")
        model.requests.clear()
        assert "sun" in agent(client.create_replay("run", **SUNNY, live=True, model=other))
        from_the_start = client.create_replay("run", live_after=-1, live=True, model=other)
        assert "rain" in agent(from_the_start, "--stream")

    assert [request.route.endswith(route) for request in model.requests] == [True] * 3
    assert local.key not in str([request.headers for request in model.requests])


@pytest.mark.parametrize("name", ["maxTokens", "max_tokens", "max_completion_tokens"])
def test_the_cap_counts_an_output_limit_under_any_name(local, model, name):
    trace = recorded(local, "q")
    got = attempt(local, trace, model="o1-pro", **{name: 128_000})
    assert (refusal(got), len(model.requests)) == (INVALID, 1)
    assert "can cost up to $76." in got.error["message"]


def test_an_erasure_stops_a_try(local, model):
    trace, held = recorded(local, *map(str, range(60))), threading.Event()
    model.requests.clear()
    model.script(*[Reply([held, 0.05, says("late").body])] * 60)
    with ThreadPoolExecutor(1) as pool:
        trying = pool.submit(attempt, local, trace)
        eventually(lambda: len(model.requests) == 8)
        local.erase("weather")
        held.set()
    sent = len(model.requests)
    for _ in range(60 - sent):
        send(chat("use up the script"), base=f"{model.url}/v1")
    assert (refusal(trying.result()), sent <= 24) == (NOT_FOUND, True)
