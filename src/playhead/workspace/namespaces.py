"""What this system lets a command have of its own, and Playhead's end of a seal."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from playhead.model.values import JsonObject

_ENTER = sys.executable, "-I", "-S", str(Path(__file__).with_name("enter.py"))
# No way out, or nothing that listens, where outside there is a name server or a local model.
_FAILURES = {"OutNoRoutes", "Ip6OutNoRoutes", "NoPorts", "Udp6NoPorts", "AttemptFails"}


def entering(plan: JsonObject) -> list[str]:
    """What to put before a command."""
    return [*_ENTER, json.dumps(plan)]


def may_mount(environment: Mapping[str, str], scratch: Path) -> bool:
    """`scratch` is on the file system that would take the writes to an overlay."""
    return _is_offered(environment) and _can_mount(scratch)


def may_seal(environment: Mapping[str, str]) -> bool:
    return _is_offered(environment) and _can_seal()


def _is_offered(environment: Mapping[str, str]) -> bool:
    return sys.platform == "linux" and environment.get("PLAYHEAD_NAMESPACES") != "0"


@cache
def _can_mount(scratch: Path) -> bool:
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        lower = f"{folder}/lower"
        return works(entering({"overlays": [(lower, folder, lower)], "binds": [(lower, lower)]}))


@cache
def _can_seal() -> bool:
    with TemporaryDirectory(prefix="playhead-") as folder, socket.socket(socket.AF_UNIX) as door:
        door.bind(f"{folder}/seal")
        door.listen()
        return works(entering({"seal": {"socket": f"{folder}/seal", "port": 0}}))


def works(command: list[str]) -> bool:
    quiet = subprocess.DEVNULL
    with suppress(OSError):
        return subprocess.call(command, stdin=quiet, stdout=quiet, stderr=quiet) == 0
    return False


class Seal:
    """Each command that enters it has a network with nothing but Playhead's port."""

    def __init__(
        self, folder: Path, port: int, serve: Callable[[socket.socket], Callable[[], object]]
    ) -> None:
        self._path = folder / f"seal-{os.urandom(4).hex()}"
        self.plan = {"socket": str(self._path), "port": port}
        self._serve = serve
        self._channels: list[socket.socket] = []
        self._stops: list[Callable[[], object]] = []
        self._counters: list[int] = []
        self._asking = threading.Lock()
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(str(self._path))
        self._door.listen()

    def start(self) -> None:
        threading.Thread(target=self._admit, name="playhead-seal", daemon=True).start()

    def inner_socket(self, family: int) -> socket.socket:
        """On the agent's own loopback. Raises OSError once the agent has gone."""
        with self._asking:
            self._channels[-1].send(bytes([family]))
            return self._received(self._channels[-1])

    @property
    def has_stopped(self) -> bool:
        """Something inside has tried to reach what is not there."""
        try:
            texts = [os.pread(each, 65536, 0).decode() for each in self._counters]
        except OSError:
            return True
        return any(name in _FAILURES and n != "0" for text in texts for name, n in _counts(text))

    def close(self) -> None:
        with suppress(OSError):
            self._door.shutdown(socket.SHUT_RDWR)
        for each in (self._door, *self._channels):
            each.close()
        for stop in self._stops:
            stop()
        while self._counters:
            os.close(self._counters.pop())
        self._path.unlink(missing_ok=True)

    def _admit(self) -> None:
        with suppress(OSError):
            while True:
                channel, _ = self._door.accept()
                self._channels.append(channel)
                self._stops.append(self._serve(self._received(channel)))

    def _received(self, channel: socket.socket) -> socket.socket:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 3)
        if not descriptors:
            raise ConnectionResetError("The sealed command has ended.")
        for each in descriptors:
            os.set_inheritable(each, False)
        self._counters += descriptors[1:]
        return socket.socket(fileno=descriptors[0])


def _counts(text: str) -> Iterable[Sequence[str]]:
    """For IPv4 a line of names has its numbers below it. For IPv6 each line has one of each."""
    rows = [line.split() for line in text.splitlines()]
    if ":" not in text:
        return rows
    return zip(chain(*rows[::2]), chain(*rows[1::2]), strict=True)
