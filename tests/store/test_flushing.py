"""What a power cut leaves is what has been flushed."""

import os
import sqlite3
import threading
from contextlib import closing

import playhead
from tests.support.talk import Chat
from tests.support.wire import command


def test_a_step_soon_reaches_the_disk_and_an_ended_run_is_there(steady, monkeypatch, tmp_path):
    flushed, has_flushed, fsync = {}, threading.Event(), os.fsync
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path / "flushed"))
    log = tmp_path / "flushed/store.db-wal"

    def note(file):
        status = os.fstat(file.fileno())
        flushed[status.st_ino] = status.st_size
        fsync(file)
        has_flushed.set()

    def is_flushed(path):
        return flushed.get(path.stat().st_ino) == path.stat().st_size

    monkeypatch.setattr(os, "fsync", note)
    with playhead.record("run"):
        Chat(tools=False).ask()
        while not is_flushed(log):
            assert has_flushed.wait(5)
            has_flushed.clear()
        # The last connection to close flushes anyway.
        other = sqlite3.connect(log.with_name("store.db"))
        other.execute("SELECT 1 FROM runs")
    with closing(other):
        assert is_flushed(log)
    command("export", "run", "-o", tmp_path / "run.jsonl")
    assert is_flushed(tmp_path / "run.jsonl")
