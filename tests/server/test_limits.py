import time
from contextlib import ExitStack

import pytest

from tests.server.caller import verdict, with_header
from tests.support.needs import slow
from tests.support.postgres import empty_store
from tests.support.team_server import TeamServer
from tests.support.wire import chat

LIMITS = {
    "PLAYHEAD_MAX_BODY_MIB": "1",
    "PLAYHEAD_MAX_BODY_DEPTH": "20",
    "PLAYHEAD_MAX_RUN_STEPS": "4",
    "PLAYHEAD_REPLAY_SECONDS": "3",
    "PLAYHEAD_PROJECT_REPLAYS": "2",
    "PLAYHEAD_KEY_REQUESTS_PER_MINUTE": "30",
    "PLAYHEAD_PROJECT_REQUESTS_PER_MINUTE": "45",
}


@pytest.fixture(scope="module")
def servers(operator_env, tmp_path_factory):
    with ExitStack() as stack:
        started = {}

        def server(database):
            if database not in started:
                store = stack.enter_context(empty_store(database, tmp_path_factory.mktemp("tight")))
                started[database] = stack.enter_context(TeamServer(store, operator_env | LIMITS))
            return started[database]

        yield server


@pytest.fixture(params=[slow("sqlite"), "postgresql"])
def team(request, servers, join):
    return join(servers(request.param))


@pytest.fixture
def local(servers, join):
    return join(servers("sqlite"))


def until_refused(caller):
    for allowed in range(200):
        if (got := caller.call("GET", "/v1/tapes/none")).status == 429:
            return allowed, got
    pytest.fail("nothing was refused")


def test_a_full_project_has_room_once_retry_after_has_passed(team, join):
    team.record()
    first, second = team.replay(), team.replay()
    assert team.call("DELETE", f"/v1/replays/{second}").status == 204
    team.replay()
    refused = team.call("POST", "/v1/replays", {"run": "weather"})
    assert verdict(refused) == (429, "replay_limit")
    assert refused.headers["retry-after"] in ("1", "2", "3")
    assert team.ask(first).status == 200
    join(team.server).recording("elsewhere")
    time.sleep(int(refused.headers["retry-after"]))
    team.replay()
    assert verdict(team.ask(first)) == (404, "not_found")


def test_rates_hold_per_key_and_per_project(team, join):
    allowed, refused = until_refused(team)
    assert (allowed >= 30, verdict(refused)) == (True, (429, "rate_limit"))
    assert "The key" in refused.error["message"]
    allowed, refused = until_refused(team.with_scope("read"))
    assert (15 <= allowed < 30, "The project" in refused.error["message"]) == (True, True)
    assert join(team.server).names() == []
    wait = until_refused(team)[1].headers["retry-after"]
    assert wait in ("1", "2")
    time.sleep(int(wait))
    assert team.names() == []


def test_rates_spare_the_calls_of_a_replay(local):
    local.record()
    replay = local.replay()
    until_refused(local)
    assert local.weather(replay).text == "The weather: rain"
    assert local.post(f"/v1/replays/{replay}/tools/next")["result"] == "rain"


@pytest.mark.parametrize(
    ("content", "cause"),
    [('"' + "x" * 2**20 + '"', "1 MiB"), ("[" * 20 + "]" * 20, "20 levels")],
    ids=["size", "depth"],
)
def test_the_limits_on_a_body_are_settings(local, model, content, cause):
    recording = local.recording("run")
    body = b'{"messages":[{"role":"user","content":%b}]}' % content.encode()
    for got in (local.ask(recording, body), local.call("POST", "/v1/replays", body)):
        assert verdict(got) == (413, "too_large")
        assert cause in got.error["message"]
    assert model.requests == []


def test_a_run_has_a_limit_of_steps(local, sqlite_server, join):
    roomy = join(sqlite_server)
    roomy.record("long", *map(chat, "abcde"))
    tape, too_large = roomy.export("long"), (413, "too_large")
    assert verdict(local.call("POST", "/v1/runs", tape)) == too_large
    local.post("/v1/runs", with_header(tape, 4, outcome="unknown"))
    assert verdict(local.call("POST", "/v1/runs/long/steps", tape.splitlines()[5])) == too_large
    recording = local.recording("run")
    got = [verdict(local.ask(recording, chat(question))) for question in "abcde"]
    assert got == [200, 200, 200, 200, too_large]
