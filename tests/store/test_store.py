import sqlite3
import stat
from contextlib import closing

import pytest

import playhead
from playhead.store import database
from tests.support.wire import chat, command, record, send, steps, store_file

Q = chat("q")


@pytest.fixture
def other_connection(monkeypatch):
    monkeypatch.setattr(database, "_WAIT_S", 0.05)
    return lambda: closing(sqlite3.connect(store_file(), isolation_level=None))


def test_the_default_store_is_private_ignored_and_at_the_root(upstream, monkeypatch, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    monkeypatch.delenv("PLAYHEAD_STORE")
    assert command("runs").status == 0
    assert not (tmp_path / ".playhead").exists()
    record(Q)
    assert stat.S_IMODE((tmp_path / ".playhead").stat().st_mode) == 0o700
    assert (tmp_path / ".playhead" / ".gitignore").read_text() == "*\n"


def test_a_locked_store_costs_the_agent_no_answer(upstream, other_connection):
    block = playhead.record("run").__enter__()
    with other_connection() as other:
        other.execute("BEGIN IMMEDIATE")
        got = send(Q)
        with pytest.raises(playhead.RecordingError, match=r"incomplete.*locked"):
            block.__exit__(None, None, None)
    assert got.text.startswith("You said: q")


def test_a_write_that_failed_is_made_up_for(upstream, other_connection):
    with playhead.record("run"), other_connection() as other:
        other.execute("BEGIN IMMEDIATE")
        send(Q)
        other.execute("ROLLBACK")
        send(Q)
    assert len(steps()) == 2


def test_a_store_that_cannot_be_made_is_refused(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path / "file" / "store"))
    with pytest.raises(playhead.PlayheadError, match="set PLAYHEAD_STORE"), playhead.record():
        pytest.fail("the agent started")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE versions SET format = 99", "Upgrade Playhead"),
        ("UPDATE records SET line = x'00'", "The run 'run' is damaged in the store"),
    ],
)
def test_a_newer_or_damaged_store_is_refused(upstream, other_connection, statement, message):
    record(Q)
    with other_connection() as other:
        other.execute(statement)
    shown = command("show", "run")
    assert (shown.status, message in shown.err) == (1, True)


def test_a_file_that_is_no_database_is_refused():
    store_file().write_bytes(b"junk" * 100)
    listed = command("runs")
    assert (listed.status, "Cannot use the store" in listed.err) == (1, True)
