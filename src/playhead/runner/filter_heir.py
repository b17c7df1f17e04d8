"""Takes a filter over when Playhead has gone. With no one to answer, every `connect` would fail.

A killed process can hand nothing over. So the listeners lie unread in a socket that a shell holds,
and unless Playhead has dismissed it, that shell then runs `connect_filter` as a script.
"""

import os
import struct
import sys
from _socket import AF_UNIX, MSG_DONTWAIT, SCM_RIGHTS, SOCK_SEQPACKET, SOL_SOCKET, socketpair
from collections.abc import Iterable, Sequence
from contextlib import suppress
from posix import environ, listdir, posix_spawn, waitpid

_WAIT = 'trap "" HUP; cd /; exec 3<&0; (read -r dismissed <&3 || exec "$@") &'
_MOST_DESCRIPTORS, _MOST_BYTES = 253, 65536


class Heir:
    def __init__(self) -> None:
        self._lifeline, heirs_end = socketpair()
        self._sending, self._holding = socketpair(AF_UNIX, SOCK_SEQPACKET)
        self._is_holding = False
        folder = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        script = sys.executable, "-SPm", "playhead.runner.connect_filter"
        # Not `subprocess`, which would start it under the filter, or may be a test's mock.
        with suppress(OSError):
            files = [
                (os.POSIX_SPAWN_DUP2, heirs_end.fileno(), 0),
                (os.POSIX_SPAWN_DUP2, self._holding.fileno(), 1),
                *((os.POSIX_SPAWN_CLOSE, n) for n in map(int, listdir("/proc/self/fd")) if n > 1),
                (os.POSIX_SPAWN_OPEN, 2, "/dev/null", os.O_WRONLY, 0),
            ]
            words = "sh", "-c", _WAIT, "playhead-filter", *script
            variables = {**environ, b"PYTHONPATH": os.fsencode(folder)}
            waitpid(posix_spawn("/bin/sh", words, variables, file_actions=files, setpgroup=0), 0)
        heirs_end.close()

    def leave(self, listeners: Sequence[int], reached: Iterable[str]) -> None:
        """In place of what it was left before."""
        given = b"".join(struct.pack("i", each) for each in listeners[:_MOST_DESCRIPTORS])
        addresses = " ".join(["", *reached]).encode()[:_MOST_BYTES] + b" "
        with suppress(OSError):
            self._sending.sendmsg([addresses], [(SOL_SOCKET, SCM_RIGHTS, given)], MSG_DONTWAIT)
            if self._is_holding:
                self._holding.recv(1, MSG_DONTWAIT)
            self._is_holding = True

    def dismiss(self) -> None:
        with suppress(OSError):
            self._lifeline.send(b"\n")

    def close(self) -> None:
        for each in (self._sending, self._holding, self._lifeline):
            each.close()


def inheritance() -> tuple[list[int], list[str]]:
    """In the script: the listeners, and the addresses that the run was allowed to reach."""
    import socket

    listeners: list[int] = []
    addresses = b""
    with socket.socket(fileno=1) as holding, suppress(BlockingIOError):
        holding.setblocking(False)
        while (left := socket.recv_fds(holding, _MOST_BYTES, _MOST_DESCRIPTORS))[0]:
            addresses, listeners = left[:2]
    return listeners, addresses.decode().split()
