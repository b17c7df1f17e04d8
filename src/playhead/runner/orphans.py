"""Kills a command and all that it started. Run as a script: `orphans.py MARK [PID]`.

A process group is not enough: a recorded agent shares the user's, and a child may leave it. So a
process is found by its parent, by the command's own group, or by the inherited variable MARK.
"""

import os
import sys
from contextlib import suppress

import psutil


def kill_all(mark: str, pid: int | None) -> None:
    found: dict[int, psutil.Process] = {}
    # Each is stopped first, so that it starts no other and its children keep their parent.
    while more := [
        process
        for process in psutil.process_iter()
        if process.pid not in found and _belongs(process, mark, pid, found)
    ]:
        for process in more:
            found[process.pid] = process
            with suppress(psutil.Error):
                process.suspend()
    for process in found.values():
        with suppress(psutil.Error):
            process.kill()


def _belongs(
    process: psutil.Process, mark: str, pid: int | None, found: dict[int, psutil.Process]
) -> bool:
    try:
        return (
            pid in (process.pid, os.getpgid(process.pid))
            or process.ppid() in found
            or mark in process.environ()
        )
    except (psutil.Error, OSError):
        return False


if __name__ == "__main__":
    kill_all(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None)
