"""The one place where an agent or a check is started. It does not outlive a killed Playhead.

A killed process can clean nothing up, so a shell waits on a pipe that only Playhead holds open. If
the pipe closes before Playhead has released the command, the shell runs `orphans.py`.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import call
from pathlib import Path
from typing import IO

from playhead.model.errors import UsageError

_WATCH = 'read -r pid; read -r released || exec "$@" $pid'
_KILL_ORPHANS = sys.executable, "-P", str(Path(__file__).with_name("orphans.py"))
_GRACE_S = 5

Spawn = Callable[[Callable[[], subprocess.Popen[bytes]]], subprocess.Popen[bytes]]
"""Calls the function that starts a process, on any thread."""


class Process:
    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str | None],
        streams: tuple[IO[bytes] | None, IO[bytes] | None, IO[bytes] | None] = (None, None, None),
        spawn: Spawn = call,
    ) -> None:
        """`variables` change this process's environment, and None removes one.

        With an input of its own, the command leads a session. Without, it shares Playhead's
        terminal, process group and the descriptors that the shell passed on.
        """
        # The name differs and not the value, so that a nested Playhead keeps the outer mark.
        mark = self.mark = f"PLAYHEAD_PROCESS_{os.urandom(8).hex().upper()}"
        changed = {**os.environ, **variables, mark: "1"}
        stdin, stdout, stderr = streams
        self._leads_group = stdin is not None
        self._deadline: threading.Timer | None = None
        try:
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "playhead-watcher", *_KILL_ORPHANS, mark],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"Cannot run /bin/sh: {error.strerror}.") from error

        def start() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command,
                env={name: value for name, value in changed.items() if value is not None},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                close_fds=self._leads_group,
                start_new_session=self._leads_group,
            )

        try:
            self.child = spawn(start)
        except (OSError, ValueError) as error:
            self._watcher.communicate(b"\n\n")
            cause = getattr(error, "strerror", None) or error
            raise UsageError(f"Cannot run {command[0]!r}: {cause}.") from error
        assert self._watcher.stdin is not None
        with suppress(BrokenPipeError):
            self._watcher.stdin.write(b"%d\n" % self.child.pid)

    def end(self) -> None:
        """Ask the command to end, and kill it if it does not. Any thread may call this."""
        self._deadline = threading.Timer(_GRACE_S, self.child.kill)
        self._deadline.daemon = True
        self._deadline.start()
        if not self._leads_group:
            self.child.terminate()
        elif self.child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.child.pid, signal.SIGTERM)

    def release(self) -> None:
        """The command has exited. What it left running may stay, unless it was told to end."""
        if self._deadline:
            self._deadline.cancel()
            self.kill_all()
        else:
            self._watcher.communicate(b"\n")

    def kill_all(self) -> None:
        """Returns once all that the command started is killed."""
        self._watcher.communicate()


def exit_code(status: int) -> int:
    """As a shell gives it."""
    return status if status >= 0 else 128 - status
