"""What a power cut leaves is what has been flushed."""

import ctypes
from contextlib import closing

import playhead
from playhead.store.database import Database
from tests.support.talk import Chat
from tests.support.wire import command

CACHESTAT = 451


def unflushed_pages(path):
    """0 also where the system does not say, as before Linux 6.5."""
    whole, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
    if hasattr(libc := ctypes.CDLL(None), "prctl"):
        with path.open("rb") as file:
            libc.syscall(CACHESTAT, file.fileno(), whole, counts, 0)
    _, dirty, being_written, *_ = counts
    return dirty + being_written


def test_a_step_is_on_the_disk_when_the_agent_has_its_answer(steady, monkeypatch, tmp_path):
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path))
    with playhead.record("run"):
        Chat(tools=False).ask()
        assert unflushed_pages(tmp_path / "store.db-wal") == 0
    command("export", "run", "-o", tmp_path / "run.jsonl")
    assert unflushed_pages(tmp_path / "run.jsonl") == 0


def test_sqlite_is_told_to_flush_each_commit_through_the_drives_cache(tmp_path):
    with closing(Database(str(tmp_path), create=True)) as database, database.begin() as connection:
        asked = ("PRAGMA synchronous", "PRAGMA fullfsync")
        assert [connection.exec_driver_sql(each).scalar() for each in asked] == [2, 1]
