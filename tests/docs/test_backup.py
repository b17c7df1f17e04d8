"""The commands of docs/backup.md, run as they stand."""

import os
import shlex
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.docs.test_examples import ROOT, examples
from tests.server.caller import ASK, Caller, follow_up
from tests.support.needs import need
from tests.support.postgres import postgres_database
from tests.support.team_server import TeamServer
from tests.support.warm import COMMANDS, PLAYHEAD
from tests.support.wire import chat, command, exported, record, store_file
from tests.workspace.conftest import project, run  # noqa: F401

BACK_UP, RESTORE, DUMP, RESTORE_DUMP, REMOVE, RETAIN = examples(ROOT / "docs/backup.md", "sh")


def shell(code, folder, **env):
    playhead = f'playhead() {{ {shlex.join(COMMANDS.command(PLAYHEAD))} "$@"; }}\n'
    done = subprocess.run(
        ["bash", "-ec", playhead + code],
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_a_live_server_is_backed_up_and_restored(tmp_path, steady):
    with TeamServer(os.environ["PLAYHEAD_STORE"], steady.env) as server:
        caller = Caller(server, "default", server.key())
        caller.record()
        caller.call("PUT", "/v1/goldens/weather")
        recording = caller.recording("open")
        first = caller.ask(recording, ASK)
        assert "backed up 2 runs" in shell(BACK_UP, tmp_path)
        assert caller.ask(recording, follow_up(first)).status == 200

        log, deadline = Path(f"{store_file()}-wal"), time.monotonic() + 30
        while log.stat().st_size and time.monotonic() < deadline:
            time.sleep(0.05)
        with closing(sqlite3.connect(shutil.copy(store_file(), tmp_path))) as plain_copy:
            assert plain_copy.execute("SELECT count(*) FROM records").fetchone() == (4,)

    assert "weather" in shell(RESTORE, tmp_path)
    modes = [(tmp_path / "restored" / name).stat().st_mode & 0o777 for name in ("", "store.db")]
    assert modes == [0o700, 0o600]
    with TeamServer(tmp_path / "restored") as server:
        caller = caller.at(server)
        assert caller.weather(caller.replay()).text == "The weather: rain"
        assert (caller.names("golden=true"), caller.names("q=rain")) == (["weather"], ["weather"])
        assert caller.steps("open", "kind") == [("llm",), ("tool",)]
        assert (tmp_path / "restored/store.db-wal").exists()


def test_snapshots_outlive_the_repository_and_the_home(run, project, tmp_path, monkeypatch):  # noqa: F811
    for name in ("fix", "again"):
        done = run("record", "--name", name, "--workspace", ".", steps=["echo fixed > src/app.py"])
        assert done.returncode == 0, done.stderr
    shell(BACK_UP, tmp_path)
    objects = list(tmp_path.glob("monday/bases/*/objects/??/*"))
    assert len(objects) == 2 * len({each.stat().st_ino for each in objects}) > 0
    for lost in (project, tmp_path / "home", store_file().parent):
        shutil.rmtree(lost)
    shell(f"{RESTORE}playhead checkout fix files", tmp_path)
    assert (tmp_path / "files/src/app.py").read_text() == "fixed\n"
    assert (tmp_path / "files/notes.txt").read_text() == "old\n"

    shutil.rmtree(tmp_path / "home")
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path / "restored"))
    command("rm", "fix")
    assert command("backup", str(tmp_path / "tuesday")).status == 0
    assert [len(list(tmp_path.glob(f"{each}/bases/*"))) for each in ("restored", "tuesday")] == [
        1,
        1,
    ]


def test_postgresql_is_dumped_and_restored(tmp_path, steady, monkeypatch):
    need(shutil.which("pg_dump"), "needs pg_dump")
    with postgres_database() as old, postgres_database() as new:
        monkeypatch.setenv("PLAYHEAD_STORE", old)
        record(chat("Is it sunny?"))
        before = exported()
        assert "pg_dump" in command("backup", str(tmp_path / "monday")).err
        shell(DUMP, tmp_path)
        assert "Is it sunny?" in shell(RESTORE_DUMP, tmp_path, NEW_DATABASE=new)
        monkeypatch.setenv("PLAYHEAD_STORE", new)
        record(chat("And tomorrow?"), name="later")
        assert exported() == before
        assert "later" not in command("runs", "sunny").out


def test_the_commands_for_old_runs(tmp_path):
    said = shell(REMOVE + RETAIN, tmp_path)
    assert "removed 0 runs" in said
    assert (said.count("kept for 90d"), said.count("retention is off")) == (2, 1)


@pytest.mark.parametrize(
    ("case", "cause"),
    [("no store", "no store at"), ("in use", "new or an empty"), ("url", "PLAYHEAD_URL")],
)
def test_a_backup_that_would_mislead_is_refused(case, cause, tmp_path, steady, monkeypatch):
    if case == "in use":
        record(chat("Hello."))
        (tmp_path / "notes.txt").touch()
    elif case == "url":
        monkeypatch.delenv("PLAYHEAD_STORE")
        monkeypatch.setenv("PLAYHEAD_URL", steady.url)
    done = command("backup", str(tmp_path))
    assert (done.status, cause in done.err) == (2, True)
    assert not (tmp_path / "store.db").exists()
