"""Running commands and servers, and watching their memory."""

import os
import re
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 300
# The caller's own proxies, stores and providers must not steer a measurement off this machine.
STEERING_VARIABLE = re.compile(
    r"^(PLAYHEAD|OPENAI|ANTHROPIC|GOOGLE|AIMOCK)_|_PROXY$", re.IGNORECASE
)

Command = Sequence[object]


class MeasurementFailed(Exception):
    pass


@dataclass
class Process:
    """Times are `time.monotonic()`, which all processes on a machine share."""

    launched: float
    exited: float = 0
    pid: int = 0
    peak_bytes: int = 0
    stdout: bytes = b""

    @property
    def seconds(self) -> float:
        return self.exited - self.launched


def run(
    command: Command,
    variables: Mapping[str, str] | None = None,
    expected_status: int = 0,
    watch_memory: bool = False,
) -> Process:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = Process(launched=time.monotonic())
        child = _launch(command, variables or {}, stdout, stderr)
        # `wait(timeout)` polls, which would add up to 50 ms to the time measured.
        watchdog = threading.Timer(TIMEOUT_SECONDS, child.kill)
        watchdog.daemon = True
        watchdog.start()
        while watch_memory and child.poll() is None:
            process.peak_bytes = max(process.peak_bytes, peak_bytes(child.pid))
            time.sleep(0.002)
        child.wait()
        process.exited = time.monotonic()
        watchdog.cancel()
        if child.returncode != expected_status:
            raise _failure(child, f"exited with {child.returncode}", stderr)
        stdout.seek(0)
        process.stdout = stdout.read()
    return process


@contextmanager
def serving(
    command: Command, port: int, variables: Mapping[str, str] | None = None
) -> Iterator[Process]:
    with tempfile.TemporaryFile() as log:
        process = Process(launched=time.monotonic())
        child = _launch(command, variables or {}, log, log)
        process.pid = child.pid
        try:
            while not _is_listening(port):
                late = time.monotonic() - process.launched > TIMEOUT_SECONDS
                if late or child.poll() is not None:
                    raise _failure(child, "never listened", log)
                time.sleep(0.01)
            yield process
            process.peak_bytes = peak_bytes(child.pid)
        finally:
            child.terminate()
            child.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _launch(
    command: Command, variables: Mapping[str, str], stdout: IO[bytes], stderr: IO[bytes]
) -> subprocess.Popen[bytes]:
    inherited = {k: v for k, v in os.environ.items() if not STEERING_VARIABLE.search(k)}
    return subprocess.Popen(
        list(map(str, command)),
        cwd=ROOT,
        env={**inherited, "NO_PROXY": "127.0.0.1", **variables},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
    )


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def peak_bytes(pid: int) -> int:
    """One process's peak resident memory. `getrusage` would count its children too."""
    with suppress(OSError, psutil.Error):
        if not psutil.LINUX:
            return psutil.Process(pid).memory_info().rss
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024
    return 0


def _failure(child: subprocess.Popen[bytes], what: str, log: IO[bytes]) -> MeasurementFailed:
    log.seek(0)
    tail = log.read()[-2000:].decode(errors="replace")
    return MeasurementFailed(f"`{shlex.join(child.args)}` {what}:\n{tail}")
