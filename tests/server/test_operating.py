import socket
import threading
import time
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.server.caller import Caller, verdict
from tests.support.needs import slow
from tests.support.postgres import postgres_database
from tests.support.team_server import TeamServer
from tests.support.wire import DONE, chat, command, delta, steps, streams


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def is_closed(server):
    url = urlsplit(server.url)
    with socket.socket() as probe:
        return probe.connect_ex((url.hostname, url.port)) != 0


def test_the_log_has_request_ids_and_no_text(local):
    local.record("quokka-run", chat("quokka prompt"))
    replay = local.replay("quokka-run")
    local.call("GET", "/v1/runs?q=quokka", headers={"x-request-id": local.key})
    local.call("POST", "/v1/replays", b"quokka")
    got = local.ask(replay, chat("quokka again"), {"x-request-id": local.project})
    assert got.headers["x-request-id"] == local.project
    (line,) = eventually(
        lambda: [each for each in local.server.events if each.get("request_id") == local.project]
    )
    fields = ("route", "status", "project", "key_id")
    assert [line[name] for name in fields] == ["model call", 409, local.project, local.key[:13]]
    log = local.server.log
    assert [text for text in ("quokka", local.key, "the-operators") if text in log] == []


@pytest.mark.parametrize("workers", [slow(1), 2])
def test_metrics_and_a_graceful_stop(model, workers, tmp_path, monkeypatch):
    with TeamServer(tmp_path, model.env, workers) as server:
        caller = Caller(server, "default", server.first_key)
        assert caller.get("/healthz") == {"status": "ok"}
        for _ in range(20):
            caller.call("GET", "/v1/tapes/private-name")
        counted = b'playhead_requests_total{route="GET /v1/tapes/{run}",status="404"} 20.0'
        eventually(lambda: counted in caller.call("GET", "/metrics").body)
        rest = threading.Event()
        model.script(streams(delta("a"), rest, delta("b"), DONE))
        with caller.streaming(caller.recording("run"), chat("q")) as response:
            server.process.terminate()
            eventually(lambda: is_closed(server))
            rest.set()
            assert response.read() == delta("a") + delta("b") + DONE
        assert server.process.wait(30) == 0
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path))
    assert [(step["status"], step["output"]) for step in steps()] == [("ok", "ab")]


def test_a_stream_that_outlasts_the_stop_is_kept_as_cut(model, tmp_path, monkeypatch):
    with TeamServer(tmp_path, model.env | {"PLAYHEAD_STOP_SECONDS": "1"}) as server:
        caller = Caller(server, "default", server.first_key)
        model.script(streams(delta("a"), threading.Event()))
        with caller.streaming(caller.recording("run"), chat("q")) as response:
            response.readline()
            server.stop()
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path))
    assert [(step["status"], step["output"]) for step in steps()] == [("cut", "a")]


def test_a_database_outage_is_a_503_and_passes(model):
    with postgres_database() as store, TeamServer(store, model.env) as server:
        caller, name = Caller(server, "default", server.first_key), urlsplit(store).path[1:]
        caller.record()
        replay = caller.replay()
        caller.get(f"/v1/replays/{replay}")
        with psycopg.connect(store, dbname="postgres", autocommit=True) as admin:
            drop = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            admin.execute(drop, [name])
            for got in (caller.ask(replay), caller.call("GET", "/healthz")):
                assert verdict(got) == (503, "store_unavailable")
                assert (got.headers["retry-after"], name in got.error["message"]) == ("1", False)
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert caller.weather(replay).text == "The weather: rain"


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("PLAYHEAD_PROJECT_REPLAYS", "many", "PLAYHEAD_PROJECT_REPLAYS"),
        ("PLAYHEAD_STORE", "mysql://127.0.0.1/x", "postgresql://"),
        ("PLAYHEAD_PROVIDERS", "not toml", "PLAYHEAD_PROVIDERS"),
        ("PLAYHEAD_PROVIDERS", '[shop.openai]\nkey = "x"', "key_env"),
        ("PLAYHEAD_PROVIDERS", '[shop.openai]\nkey_env = "NOT_SET"', "[shop.openai]"),
        ("PLAYHEAD_PROVIDERS", '[shop.openai]\nurl = "nowhere"', "http://"),
    ],
)
def test_a_wrong_setting_stops_the_start(monkeypatch, tmp_path, variable, value, cause):
    if variable == "PLAYHEAD_PROVIDERS":
        (tmp_path / "providers.toml").write_text(value)
        value = str(tmp_path / "providers.toml")
    monkeypatch.setenv(variable, value)
    printed = command("serve", "--port", "0")
    assert printed.status != 0
    assert cause in printed.err


def test_a_port_in_use_is_named(sqlite_server):
    printed = command("serve", "--port", urlsplit(sqlite_server.url).port)
    assert (printed.status, "--port" in printed.err) == (2, True)
