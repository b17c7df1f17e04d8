"""Keeps the end of an agent's error output, while the user gets all of it as before."""

import os
import stat
import subprocess
import tempfile
from contextlib import suppress
from typing import IO

from playhead.runner.children import tail_of

_DRAIN_S = 0.5


class ErrorOutput:
    """A terminal is left alone: a stand-in would reorder the output, or break its modes."""

    def __init__(self) -> None:
        self.stdout: IO[bytes] | None = None
        self.stderr: IO[bytes] | None = None
        """For the agent. None is Playhead's own."""
        self._kept: IO[bytes] | None = None
        self._start = 0
        self._relay: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            self._open(os.fstat(2))

    def _open(self, status: os.stat_result) -> None:
        if stat.S_ISREG(status.st_mode):
            self._kept, self._start = open("/dev/fd/2", "rb"), status.st_size  # noqa: SIM115
        # `tee` would drop what a full pipe that does not block refuses.
        elif stat.S_IFMT(status.st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) and os.get_blocking(2):
            is_shared = os.path.samestat(status, os.fstat(1))
            self._kept = kept = tempfile.TemporaryFile()  # noqa: SIM115
            # A process, since what the agent leaves running may write after Playhead has gone.
            self._relay = subprocess.Popen(
                ["tee", f"/dev/fd/{kept.fileno()}"],
                stdin=subprocess.PIPE,
                stdout=2,
                stderr=subprocess.DEVNULL,
                pass_fds=[kept.fileno()],
                start_new_session=True,
            )
            # Two streams that went into one pipe keep their order only by sharing this one.
            self.stderr = self._relay.stdin
            self.stdout = self.stderr if is_shared else None

    def text(self) -> str:
        """Once the agent has ended."""
        if self._relay and self.stderr:
            self.stderr.close()
            with suppress(subprocess.TimeoutExpired):
                self._relay.wait(_DRAIN_S)
        with suppress(OSError):
            return tail_of(self._kept, self._start) if self._kept else ""
        return ""
