"""Runs a command with no terminal, for the features that run an agent many times."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import call
from typing import IO, NamedTuple, Self

from playhead.runner.process import Process, Spawn, exit_code

_OUTPUT_KEPT = 1024 * 1024


class Finished(NamedTuple):
    status: int
    """128 plus the signal's number, if one ended it."""
    stdout: str
    stderr: str
    """Of each, the last MiB."""
    seconds: float
    timed_out: bool


class Children:
    """Any number of threads may call `run`. Leaving the `with` block kills what still runs."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self.stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            for child in self._running:
                _kill_group(child)

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str | None],
        timeout: float | None = None,
        stdin: bytes = b"",
        started: Callable[[Process], None] = lambda _: None,
        leaves_nothing: bool = False,
        spawn: Spawn = call,
    ) -> Finished:
        """`variables` change this process's environment, and None removes one."""
        # Files, because a grandchild that holds a pipe open would keep its reader waiting.
        with (
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            given.write(stdin)
            given.seek(0)
            began = time.monotonic()
            process = Process(command, variables, (given, stdout, stderr), spawn)
            started(process)
            status = self._wait(process.child, timeout)
            seconds = time.monotonic() - began
            timed_out = timeout is not None and seconds >= timeout and status == -signal.SIGKILL
            if timed_out or self.stopped or leaves_nothing:
                process.kill_all()
            else:
                process.release()
            return Finished(exit_code(status), tail_of(stdout), tail_of(stderr), seconds, timed_out)

    def _wait(self, child: subprocess.Popen[bytes], timeout: float | None) -> int:
        with self._lock:
            self._running.add(child)
            if self.stopped:
                _kill_group(child)
        # `wait(timeout)` polls, which would add up to 50 ms to each run.
        deadline = threading.Timer(timeout or 0, _kill_group, [child])
        if timeout is not None:
            deadline.start()
        try:
            return child.wait()
        finally:
            deadline.cancel()
            _kill_group(child)
            with self._lock:
                self._running.discard(child)


def _kill_group(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def tail_of(file: IO[bytes], start: int = 0) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _OUTPUT_KEPT, start))
    return file.read().decode(errors="replace")
