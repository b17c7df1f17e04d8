"""Notes, and in a replay cuts, native code's connections in a block's own, unfiltered process.

Every test pays for it, so one thread serves all blocks, and a look costs few system calls.
"""

from __future__ import annotations

import ctypes
import os
import socket
import struct
import sys
from _socket import IPPROTO_TCP, SHUT_RDWR, SO_ACCEPTCONN, SO_TYPE, SOCK_STREAM, SOL_SOCKET
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable, Iterator
from contextlib import suppress
from fcntl import F_GETFL, fcntl
from functools import cache
from itertools import chain, count, takewhile
from select import POLLNVAL
from time import sleep
from typing import TYPE_CHECKING

from playhead.hooks import SOCKET_MARK
from playhead.sdk import current_tool
from playhead.transport import process_table as table
from playhead.transport.endpoint import endpoint

if TYPE_CHECKING:
    from playhead.runner.agent_run import AgentRun

# A call to another machine takes longer, and most clients keep their connection afterwards.
_TICK_S = 0.01
_PORT, _SHORTEST_ADDRESS, _AT_ONCE = slice(2, 4), 16, 64
# An idle connection only pings, in fewer bytes.
_SHORTEST_REQUEST = 100
_TCP_INFO, _RECEIVED, _SENT = 11, 16, 25
_TLS_PORTS = (443, 8443)
_Ends = tuple[int, bytes, bytes]

# Not `socket`: an object for another's descriptor may change it, and a duplicate may unlock a file.
_libc = ctypes.PyDLL(None)
_buffer, _size = ctypes.create_string_buffer(table.ADDRESS_BYTES), (ctypes.c_int * 1)()


class _NativeConnections:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._run: AgentRun | None = None
        self._known: set[_Ends] = set()
        self._unused: dict[_Ends, int] = {}
        """Those from before the block, each with the bytes that it has sent."""
        self._tools = 0
        self._looking, self._is_idle, self._has_thread = allocate_lock(), allocate_lock(), False

    def begin(self, run: AgentRun) -> None:
        if not _has_marks():
            return
        with self._looking:
            self._known, self._run = _connections(), run
            self._unused = {each: _counts(each[0])[_SENT] for each in self._known}
        if not self._has_thread:
            self._has_thread = True
            start_new_thread(self._keep_looking, ())
        with suppress(RuntimeError):
            self._is_idle.release()

    def end(self) -> None:
        with self._looking:
            self._look()
            self._run = None

    def note_tool(self, begins: bool) -> None:
        """Nothing tells who made a connection, so while a marked tool runs it is that tool's."""
        with self._looking:
            if not begins:
                self._look()
            self._tools += 1 if begins else -1

    def _keep_looking(self) -> None:
        while self._run or self._is_idle.acquire():
            sleep(_TICK_S)
            with self._looking:
                self._look()

    def _look(self) -> None:
        if (run := self._run) is None:
            return
        own_port, now = endpoint().port.to_bytes(2), _connections()
        served = None
        for each in (now - self._known) | self._newly_used(now):
            descriptor, own, other = each
            if own_port in (own[_PORT], other[_PORT]) or not _is_stream(descriptor):
                continue
            if own[_PORT] in (served := _served_ports() if served is None else served):
                continue
            with suppress(OSError):
                if table.is_shown_to_hooks(os.getpid(), descriptor):
                    # uvloop may have been connecting another.
                    now.discard(each)
                elif (peer := table.peer_in(other)) and _ends(descriptor) == each:
                    is_forbidden = run.restraint.direct.note_native(peer, in_tool=self._tools > 0)
                    # A client whose request has left would only send it again.
                    if is_forbidden and _ends(descriptor) == each and _is_early(descriptor, peer):
                        _libc.shutdown(descriptor, SHUT_RDWR)
        self._known = now

    def _newly_used(self, now: set[_Ends]) -> set[_Ends]:
        before = self._unused
        sent = {each: _counts(each[0])[_SENT] for each in now & before.keys()}
        self._unused = {each: n for each, n in sent.items() if n - before[each] < _SHORTEST_REQUEST}
        return sent.keys() - self._unused.keys()


def _connections() -> set[_Ends]:
    """Those that are not marked."""
    return {*filter(None, map(_ends, _descriptors()))}


def _served_ports() -> set[bytes]:
    listening = (each for each in _descriptors() if _option(each, SO_ACCEPTCONN))
    return {_address(_libc.getsockname, each)[_PORT] for each in listening}


def _descriptors() -> Iterator[int]:
    # A new descriptor is the lowest that is free, so none is far above the others.
    return chain.from_iterable(takewhile(bool, map(_open_from, count(0, _AT_ONCE))))


def _open_from(first: int) -> list[int]:
    """Listing /proc would take a descriptor, and let other threads run at each entry."""
    polled = _to_poll(first)
    if _libc.poll(polled, ctypes.c_ulong(_AT_ONCE), 0) < 0:
        return []
    answers = memoryview(polled).cast("B").cast("h")[3::4]
    return [number for number, answer in enumerate(answers, first) if answer != POLLNVAL]


@cache
def _to_poll(first: int) -> ctypes.Array[ctypes.c_char]:
    asked = b"".join(struct.pack("i4x", first + each) for each in range(_AT_ONCE))
    return ctypes.create_string_buffer(asked, len(asked))


def _ends(descriptor: int) -> _Ends | None:
    other = _address(_libc.getpeername, descriptor)
    if len(other) < _SHORTEST_ADDRESS or _libc.fcntl(descriptor, F_GETFL) & SOCKET_MARK:
        return None
    return descriptor, _address(_libc.getsockname, descriptor), other


def _address(ask: Callable[..., int], descriptor: int) -> bytes:
    _size[0] = table.ADDRESS_BYTES
    return b"" if ask(descriptor, _buffer, _size) else _buffer.raw[: _size[0]]


def _is_early(descriptor: int, peer: table.Peer) -> bool:
    """It has sent nothing, or only the greeting of a TLS handshake."""
    counts = _counts(descriptor)
    return not counts[_SENT] or (peer.port in _TLS_PORTS and not counts[_RECEIVED])


def _counts(descriptor: int) -> list[int]:
    """Linux's `tcp_info`, in which `_SENT` and `_RECEIVED` count bytes."""
    numbers = (ctypes.c_uint64 * (_SENT + 1))()
    size = ctypes.c_int(ctypes.sizeof(numbers))
    _libc.getsockopt(descriptor, IPPROTO_TCP, _TCP_INFO, numbers, ctypes.byref(size))
    return [*numbers]


def _is_stream(descriptor: int) -> bool:
    return _option(descriptor, SO_TYPE) == SOCK_STREAM


def _option(descriptor: int, name: int) -> int:
    value, size = ctypes.c_int(), ctypes.c_int(4)
    _libc.getsockopt(descriptor, SOL_SOCKET, name, ctypes.byref(value), ctypes.byref(size))
    return value.value


@cache
def _has_marks() -> bool:
    """Without them, every connection would pass for native code's."""
    with suppress(Exception), socket.socket() as any_socket:
        return sys.platform == "linux" and bool(fcntl(any_socket, F_GETFL) & SOCKET_MARK)
    return False


native_connections = _NativeConnections()
current_tool.observers.append(native_connections.note_tool)
os.register_at_fork(after_in_child=native_connections.reset)
