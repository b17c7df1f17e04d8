"""What ages, what a removal takes, and what a reused name inherits."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
from msgspec import structs

from playhead.model.errors import ApiError
from playhead.model.runs import Origin, new_run
from playhead.server.playground import failure_response
from playhead.store import runs as stored_runs
from playhead.store.database import Database
from playhead.store.retention import Retention
from playhead.store.runs import Runs
from tests.limits.inputs import line
from tests.server.console.visitor import Visitor, text_of
from tests.server.test_old_runs import tape
from tests.store.fixtures import restore
from tests.support.ages import backdate
from tests.support.spans import traces, weather_trace
from tests.support.wire import command

DAY_S = 86_400
STEP = line(1, b'"messages":[]')


def old(team, days):
    listed = team.get(f"/v1/old-runs?older_than_seconds={days * DAY_S}")["runs"]
    return {each["run"] for each in listed}


def remove(team, days):
    named = {"older_than_seconds": days * DAY_S, "runs": team.names()}
    return set(team.post("/v1/removals", named)["runs"])


def test_a_run_ages_from_when_the_store_last_took_a_part_of_it(team):
    for name in ("added-to", "ended"):
        team.post("/v1/runs", tape(name, 40, "unknown"))
    team.post("/v1/runs", tape("undated", 0))
    team.post("/v1/traces", traces(*weather_trace("session")))
    backdate(team.server.store, team.project, dict.fromkeys(team.names(), 40))
    assert old(team, 30) == {"added-to", "ended", "undated", "session"}

    team.post("/v1/runs", tape("imported", 400))
    team.post("/v1/runs/added-to/steps", STEP)
    team.end("ended")
    team.post("/v1/traces", traces(*weather_trace("session", at_ms=100)))
    assert (old(team, 30), remove(team, 30)) == ({"undated"}, {"undated"})


def test_an_open_run_goes_after_a_week_of_silence(team):
    for name in ("killed", "waiting"):
        team.post("/v1/runs", tape(name, 40, "unknown"))
    team.recording("served")
    backdate(team.server.store, team.project, {"killed": 8, "waiting": 6, "served": 8})
    assert (old(team, 30), old(team, 1), remove(team, 1)) == (set(), {"killed"}, {"killed"})


def test_a_local_recording_that_goes_on_does_not_age(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_runs, "_NOTED_EVERY_S", 0)
    with closing(Runs(Database(str(tmp_path), create=True))) as runs:
        recording, _ = runs.begin(new_run("alive")), runs.begin(new_run("killed"))
        backdate(tmp_path, "default", {"alive": 40, "killed": 40})
        recording.write({0: line(0, b'"messages":[]')}, 0)
        assert Retention(runs).remove_old_runs(DAY_S, ["alive", "killed"]) == ["killed"]
        recording.discard()


def test_the_runs_of_an_older_store_age_from_its_upgrade(tmp_path):
    held = restore(2, "sqlite", str(tmp_path))
    with closing(Runs(Database(str(tmp_path), create=False))) as runs:
        assert Retention(runs).old_runs(60).runs == []
        backdate(tmp_path, "default", dict.fromkeys(held["tapes"], 2))
        assert "weather" in [each.run for each in Retention(runs).old_runs(DAY_S).runs]


def test_an_operator_removes_one_projects_old_runs(local, monkeypatch):
    local.post("/v1/runs", tape("old", 40))
    monkeypatch.setenv("PLAYHEAD_STORE", local.server.store)
    words = "rm", "--older-than", "30d", "--yes", "--project", local.project
    assert "whatever its own dates" in command(*words).err
    backdate(local.server.store, local.project, {"old": 40})
    assert command("rm", "old", "--project", local.project).status == 2
    said = " ".join(command(*words).err.split())
    assert f"removed 1 run older than 30d from the project {local.project} of /" in said
    assert local.names() == []


def test_a_try_whose_body_stalls_gets_the_playgrounds_error():
    got = failure_response(ApiError(408, "request_timeout", "No more came."), "id")
    assert (got.status, json.loads(got.body)["error"]["message"]) == (400, "No more came.")


def test_a_fork_that_lands_while_the_console_erases_stops_it(postgresql_server, join):
    team = join(postgresql_server)
    team.record()
    waiting = (
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() "
        "AND wait_event = 'advisory'"
    )
    with (
        ThreadPoolExecutor() as pool,
        closing(Runs(Database(team.server.store, create=False), team.project)) as runs,
        psycopg.connect(team.server.store, autocommit=True) as watcher,
    ):
        origin = Origin("f", "weather", 0, None, ancestors=runs.find("weather").info.lineage)
        with runs.database.begin() as connection:
            runs.insert(connection, structs.replace(new_run("late"), fork=origin))
            sent = pool.submit(Visitor.of(team).submit, "/runs/weather/erase", "/erase")
            while not (sent.done() or watcher.execute(waiting).fetchone()):
                time.sleep(0.01)
        assert re.search("nothing was erased.* late", text_of(sent.result()))
    assert team.names() == ["late", "weather"]


def test_a_session_that_reuses_a_name_inherits_no_forks(team):
    def forks():
        return [each["run"] for each in team.get("/v1/forks?run=chat")["forks"]]

    for name in ("first", "second"):
        team.post("/v1/traces", traces(*weather_trace("chat", f"The {name} question?")))
        assert forks() == []
        team.replay("chat", live_after=0, name=name)
        assert forks() == [name]
        team.call("DELETE", "/v1/runs/chat")
    team.post("/v1/traces", traces(*weather_trace("chat")))
    team.call("PUT", "/v1/goldens/chat")
    for at_ms in (100, 200):
        team.post("/v1/traces", traces(*weather_trace("chat", at_ms=at_ms)))

    # An erasure is of the session, whichever of its runs held the text.
    assert team.erase("chat") == ["first", "second", "chat", "chat.later"]
    team.post("/v1/traces", traces(*weather_trace("chat")))
    assert team.names() == []
