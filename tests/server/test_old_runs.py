import json
import os
import pty
import sqlite3
import time
from base64 import b64encode
from contextlib import closing
from uuid import uuid4

import psycopg
import pytest

from tests.limits.inputs import line
from tests.server.caller import Caller
from tests.support.ages import DAY_NS, backdate
from tests.support.spans import START_NS, traces, weather_trace
from tests.support.team_server import TeamServer
from tests.support.warm import COMMANDS, PLAYHEAD
from tests.support.wire import command, store_file


def tape(name, days, outcome="success", text="Hello."):
    """A run that began so many days ago, or at no known time."""
    start_ns = days and time.time_ns() - days * DAY_NS
    header = {"playhead": 1, "records": 1, "run": name, "trace_id": str(uuid4())}
    record = line(0, b'"messages":[{"role":"user","content":"%b"}]' % text.encode())
    return json.dumps(header | {"start_ns": start_ns, "outcome": outcome}).encode() + b"\n" + record


def imported(folder, name, days, **more):
    (file := folder / f"{name}.jsonl").write_bytes(tape(name, days, **more))
    assert command("import", str(file)).status == 0
    backdate(os.environ["PLAYHEAD_STORE"], "default", {name: days})


def names():
    return [each["run"] for each in json.loads(command("runs", "--json").out)["runs"]]


def test_only_old_runs_that_nothing_needs_are_removed(team, join, monkeypatch):
    other = join(team.server)
    other.post("/v1/runs", tape("old", 40))
    for name, days in {"old": 40, "golden": 40, "replaying": 40, "new": 20, "undated": 0}.items():
        team.post("/v1/runs", tape(name, days))
    team.post("/v1/runs", tape("open", 40, "unknown"))
    store, ages = team.server.store, {"old": 40, "golden": 40, "replaying": 40, "new": 20}
    backdate(store, other.project, {"old": 40})
    backdate(store, team.project, ages)
    team.call("PUT", "/v1/goldens/golden")
    team.replay("replaying")
    now_ms = (time.time_ns() - START_NS) // 10**6
    for session, days in ("ended", 50), ("going-on", 50), ("going-on", 1):
        team.post("/v1/traces", traces(*weather_trace(session, at_ms=now_ms - days * 86_400_000)))
        backdate(store, team.project, {session: 50} if days == 50 else {})
    before = set(team.names())
    monkeypatch.setenv("PLAYHEAD_URL", team.server.url)
    monkeypatch.setenv("PLAYHEAD_API_KEY", team.key)

    asked = command("rm", "--older-than", "30d")
    assert (asked.status, "--yes" in asked.err, set(team.names())) == (2, True, before)
    assert [row.split()[0] for row in asked.out.splitlines()[1:]] == ["ended", "old"]
    assert "removed 2 runs" in command("rm", "--older-than", "30d", "--yes").err
    assert before - set(team.names()) == {"old", "ended"}
    named = {"older_than_seconds": 30 * 86_400, "runs": list(before)}
    assert team.post("/v1/removals", named) == {"runs": []}
    assert other.names() == ["old"]
    assert team.erase("old") == ["old"]


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", []), (b"\n", ["old"])])
def test_at_a_terminal_it_asks(answer, left, tmp_path):
    imported(tmp_path, "old", 40)
    ours, theirs = pty.openpty()
    with open(ours, "r+b", 0) as keyboard, open(theirs, "r+b", 0) as terminal:
        keyboard.write(answer)
        arguments = [PLAYHEAD, "rm", "--older-than", "4w"]
        COMMANDS.start(arguments, dict(os.environ), (terminal,) * 3).wait(60)
    assert names() == left


@pytest.mark.parametrize(
    "words",
    ["rm", "rm old --older-than 1d", "rm --erase --older-than 1d", "retention 1d --project typo"]
    + [f"rm --older-than {age}" for age in ("30", "3m", "0d", "99999d")],
)
def test_an_unclear_command_removes_nothing(words, tmp_path):
    imported(tmp_path, "old", 40)
    assert (command(*words.split(), "--yes").status, names()) == (2, ["old"])


def fill(folder):
    for name, days in ("a", 40), ("b", 40), ("c", 40), ("new", 1):
        imported(folder, name, days, text=b64encode(os.urandom(300_000)).decode())


@pytest.mark.parametrize("is_older", [False, True])
def test_a_sqlite_store_shrinks(is_older, tmp_path):
    def size():
        return sum(each.stat().st_size for each in store_file().parent.iterdir())

    fill(tmp_path)
    with closing(sqlite3.connect(store_file())) as server:
        if is_older:
            server.executescript("PRAGMA auto_vacuum=NONE; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        server.execute("SELECT 1 FROM runs").fetchall()
        full = size()
        command("rm", "--older-than", "30d", "--yes")
        assert (names(), size() < full / 2) == (["new"], True)
        left = size()
        command("rm", "new")
        assert size() < left - 100_000


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_a_postgresql_table_shrinks(store, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYHEAD_STORE", store)
    fill(tmp_path)
    with psycopg.connect(store, autocommit=True) as connection:
        (full,) = connection.execute("SELECT pg_table_size('records')").fetchone()
        command("rm", "--older-than", "30d", "--yes")
        (left,) = connection.execute("SELECT pg_table_size('records')").fetchone()
    assert (names(), left < full / 2) == (["new"], True)


def test_a_server_applies_each_projects_retention(tmp_path):
    key = command("keys", "create", "--project", "acme", "--scope", "full").out.strip()
    imported(tmp_path, "before", 40)
    assert command("retention", "30d").status == 2
    assert "off" in command("retention").err
    command("retention", "30D", "--yes")
    assert names() == []
    for name, days in ("old", 40), ("new", 20):
        imported(tmp_path, name, days)
    with TeamServer(os.environ["PLAYHEAD_STORE"]) as server:
        deadline = time.monotonic() + 30
        while "old_runs_removed" not in server.log and time.monotonic() < deadline:
            time.sleep(0.02)
        assert names() == ["new"]
        acme = Caller(server, "acme", key)
        assert acme.get("/v1/retention") == {"seconds": None}
        assert acme.call("PUT", "/v1/retention", {"seconds": 7200}).status == 200
    assert "kept for 2h" in command("retention", "--project", "acme").err
