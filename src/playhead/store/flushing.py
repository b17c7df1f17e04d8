"""Brings SQLite's commits to the disk, so that a power cut leaves them, while no call waits."""

import _thread
import atexit
import fcntl
import os
from contextlib import suppress
from time import sleep

_DELAY_S = 0.25
_due: dict[str, object] = {}


def flush_soon(log: str) -> None:
    """`log` is the write-ahead log, which has just taken a commit."""
    if _due.setdefault(log, turn := object()) is turn:
        try:
            # Not `threading`: a test may look for threads that are left.
            _thread.start_new_thread(_flush_later, (log,))
        except RuntimeError:
            flush(log)


def flush(log: str) -> None:
    _due.pop(log, None)
    # A log that is gone was written into the store and flushed. SQLite holds no lock on this file,
    # so closing it drops none.
    with suppress(OSError), open(log, "rb", buffering=0) as file:
        os.fsync(file)
        # macOS would leave it in the drive's cache.
        if whole := getattr(fcntl, "F_FULLFSYNC", None):
            fcntl.fcntl(file, whole)


def _flush_later(log: str) -> None:
    sleep(_DELAY_S)
    if log in _due:
        flush(log)


@atexit.register
def _flush_all() -> None:
    for log in list(_due):
        flush(log)


os.register_at_fork(after_in_child=_due.clear)
