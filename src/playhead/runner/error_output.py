"""Keeps the end of an agent's error output, while the user gets all of it as before."""

import os
import stat
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from playhead.runner.children import tail_of

_DRAIN_S = 0.5


class ErrorOutput:
    """A terminal is left alone: a stand-in would reorder the output, or break its modes.

    There, the hooks in a Python or Node agent report an uncaught exception.
    """

    def __init__(self, folder: Path) -> None:
        """`folder` is private, and goes when the command ends."""
        self.variables: dict[str, str] = {}
        self.stdout: IO[bytes] | None = None
        self.stderr: IO[bytes] | None = None
        """For the agent. None is Playhead's own."""
        self._kept: IO[bytes] | None = None
        self._start = 0
        self._relay: subprocess.Popen[bytes] | None = None
        self._inlet: IO[bytes] | None = None
        with suppress(OSError):
            if os.isatty(2):
                self._listen(folder / "uncaught")
            else:
                self._open(os.fstat(2))

    def _listen(self, pipe: Path) -> None:
        # Not a file, which would hold an unmasked secret after a kill.
        os.mkfifo(pipe, 0o600)
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as outlet:
            os.set_blocking(outlet.fileno(), True)
            self._inlet, self._kept = pipe.open("wb"), tempfile.TemporaryFile()  # noqa: SIM115
            self._relay = subprocess.Popen(
                ["cat"], stdin=outlet, stdout=self._kept, start_new_session=True
            )
        self.variables = {"PLAYHEAD_CAPTURE_UNCAUGHT": str(pipe)}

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
            self.stderr = self._inlet = self._relay.stdin
            self.stdout = self.stderr if is_shared else None

    def text(self) -> str:
        """Once the agent has ended."""
        if self._relay and self._inlet:
            self._inlet.close()
            with suppress(subprocess.TimeoutExpired):
                self._relay.wait(_DRAIN_S)
        with suppress(OSError):
            return tail_of(self._kept, self._start) if self._kept else ""
        return ""
