"""Linux holds each `connect` of an agent's processes until Playhead has allowed it.

A seccomp filter binds one thread and all that it starts. So a new thread starts each process,
and Playhead stays free. For what outlives Playhead, `filter_heir` runs this module as a script.
"""

import ctypes
import os
import re
import socket
import struct
import sys
from _queue import SimpleQueue
from _socket import AF_UNIX, CMSG_SPACE, MSG_CMSG_CLOEXEC, SOCK_SEQPACKET, socketpair
from _thread import start_new_thread
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from errno import EACCES, ECONNREFUSED, EINVAL
from fcntl import F_DUPFD_CLOEXEC
from functools import cache, partial
from posix import kill, waitid
from select import POLLHUP, POLLIN
from signal import SIGKILL
from time import monotonic
from typing import Any, NamedTuple, TypeVar, cast

from playhead.hooks import WEB_PORTS
from playhead.runner import unread_connect
from playhead.runner.adoption import adoption
from playhead.runner.filter_heir import Heir, inheritance
from playhead.transport import process_table as table

T = TypeVar("T")
_Outcome = tuple[Any, BaseException | None]

# By machine: its name in a filter, and the numbers of `seccomp`, `connect` and `getsockopt`.
_MACHINES = {"x86_64": (0xC000003E, 317, 42, 55), "aarch64": (0xC00000B7, 277, 203, 209)}
_CONNECTS = {numbers[2] for numbers in _MACHINES.values()}
_LOAD, _IF_EQUAL, _RETURN, _ASK, _ALLOW = 0x20, 0x15, 0x06, 0x7FC00000, 0x7FFF0000
_SET_FILTER, _KEEP_SPEED, _NEW_LISTENER, _IGNORE_SIGNALS, _NO_NEW_PRIVILEGES = 1, 4, 8, 32, 38
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_QUESTION, _ANSWER = struct.Struct("=QI4xi12xi4xQI28x"), struct.Struct("=QqiI")
_POLLED = struct.Struct("ihh")
_FIRST_KERNEL = 5, 9
"""It tells when a filter has no process left."""
_THREAD_END_S, _LOWEST_DESCRIPTOR, _OWN_CHILDREN, _END = 0.05, 100, 0x20000000, b"end"

_libc = ctypes.CDLL(None, use_errno=True)


class Attempt(NamedTuple):
    """A TCP connection that is about to be made."""

    thread: int
    descriptor: int
    peer: table.Peer
    is_its_own: Callable[[], bool] | None = None
    """For one that has begun, as `unread_connect` says. To refuse that is to kill its process."""

    @property
    def is_for_others(self) -> bool:
        """The hooks decide it, or it is another process's after all."""
        if self.is_its_own and not self.is_its_own():
            return True
        with suppress(PermissionError):
            return table.is_shown_to_hooks(self.thread, self.descriptor)
        return False


def is_for_web(attempt: Attempt) -> bool:
    """All that can be said once its run has ended."""
    is_web = attempt.peer.port in WEB_PORTS and not attempt.peer.is_local
    return is_web and not attempt.is_for_others


@cache
def is_available() -> bool:
    """Only trying tells, and that binds the thread."""
    installed: SimpleQueue[int | None] = SimpleQueue()
    start_new_thread(lambda: installed.put(_install()), ())
    return (listener := installed.get()) is not None and not _libc.close(listener)


class ConnectFilter:
    """Where the system has no such filter, or another program is using it, all just starts."""

    def __init__(self, admits: Callable[[Attempt], bool], *, may_be_killed: bool = False) -> None:
        """With `may_be_killed`, its processes are to go on even then."""
        self._admits = admits
        # Nothing outlives the first process of a container.
        self._heir = Heir() if may_be_killed and os.getpid() != 1 else None
        self._reached: set[str] = set()
        self._listeners: list[int] = []
        self._sending, self._receiving = socketpair(AF_UNIX, SOCK_SEQPACKET)
        self._has_ended: SimpleQueue[None] = SimpleQueue()
        # Not `threading`: a test may look for threads that are left.
        start_new_thread(self._serve, ())

    def run(self, start: Callable[[], T], *, is_filtered: bool = True) -> T:
        """What `start` starts is filtered. A new thread inherits the caller's signal mask."""
        done: SimpleQueue[_Outcome] = SimpleQueue()
        start_new_thread(copy_context().run, (self._start, start, is_filtered, done))
        result, error = done.get()
        if error:
            raise error
        return cast(T, result)

    def _start(
        self, start: Callable[[], object], is_filtered: bool, done: SimpleQueue[_Outcome]
    ) -> None:
        try:
            if is_filtered and (listener := _install()) is not None:
                self._sending.send(b"%d" % listener)
            done.put((start(), None))
        except BaseException as error:
            done.put((None, error))
        adoption.note_children()
        # A process may have asked to end with the thread that started it.
        with suppress(ChildProcessError):
            waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | _OWN_CHILDREN)

    def enter(self) -> None:
        """In a forked process."""
        if (listener := _install()) is not None:
            socket.send_fds(self._sending, [b"."], [listener])  # type: ignore[arg-type]
            os.close(listener)

    def forget(self) -> None:
        """In a forked process, which has none of the threads."""
        self._sending.close()
        self._receiving.close()
        if self._heir:
            self._heir.close()
        while self._listeners:
            os.close(self._listeners.pop())

    def close(self) -> None:
        self._sending.send(_END)
        self._has_ended.get()
        deadline = monotonic() + _THREAD_END_S
        if not all(_is_unused(each, deadline) for each in self._listeners):
            self._heir = self._heir or Heir()
            self._tell_heir()
        elif self._heir:
            self._heir.dismiss()
        self.forget()

    def _serve(self) -> None:
        try:
            _serve(self._listeners, self._admit, self._receiving, self._tell_heir)
        finally:
            self._has_ended.put(None)

    def _admit(self, attempt: Attempt) -> bool:
        if (is_admitted := self._admits(attempt)) and attempt.peer.ip not in self._reached:
            self._reached.add(attempt.peer.ip)
            self._tell_heir()
        return is_admitted

    def _tell_heir(self) -> None:
        if self._heir:
            self._heir.leave(self._listeners, self._reached)


def _install() -> int | None:
    system = os.uname()
    version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    if system.machine not in _MACHINES or version < _FIRST_KERNEL:
        return None
    machine, seccomp, connect, getsockopt = _MACHINES[system.machine]
    rules = (
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, 8, machine),
        (_LOAD, 0, 0, 0),
        (_IF_EQUAL, 5, 0, connect),
        # This asks whether a socket has connected. `unread_connect` needs it to wait its turn.
        (_IF_EQUAL, 0, 5, getsockopt),
        (_LOAD, 0, 0, 24),
        (_IF_EQUAL, 0, 3, socket.SOL_SOCKET),
        (_LOAD, 0, 0, 32),
        (_IF_EQUAL, 0, 1, socket.SO_ERROR),
        (_RETURN, 0, 0, _ASK),
        (_RETURN, 0, 0, _ALLOW),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))

    def installed(flags: int) -> int:
        numbers = map(ctypes.c_long, (seccomp, _SET_FILTER, _NEW_LISTENER | _KEEP_SPEED | flags))
        listener: int = _libc.syscall(*numbers, program)
        is_older = listener < 0 and flags and ctypes.get_errno() == EINVAL
        return installed(0) if is_older else listener

    # Only an administrator may do without this, which keeps `sudo` from working.
    if (listener := installed(_IGNORE_SIGNALS)) < 0 and ctypes.get_errno() == EACCES:
        _libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        listener = installed(_IGNORE_SIGNALS)
    return _out_of_the_way(listener) if listener >= 0 else None


def _out_of_the_way(listener: int) -> int:
    """A program may close its lowest descriptors, and expect to get the same numbers again."""
    if (moved := _libc.fcntl(listener, F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR)) < 0:
        return listener
    _libc.close(listener)
    return int(moved)


def _serve(
    listeners: list[int],
    admits: Callable[[Attempt], bool],
    channel: Any = None,
    on_listener: Callable[[], object] = bool,
) -> None:
    """It calls nothing that a test or gevent may have replaced. `channel` brings listeners."""
    others = [channel.fileno()] if channel else []
    while listeners or channel:
        for ready, events in _poll([*listeners, *others], POLLIN, -1):
            if ready not in listeners:
                message, sent, _, _ = channel.recvmsg(16, CMSG_SPACE(4), MSG_CMSG_CLOEXEC)
                if message in (_END, b""):
                    return
                if sent or message.isdigit():
                    given = sent and _out_of_the_way(int.from_bytes(sent[0][2], sys.byteorder))
                    listeners.append(given or int(message))
                    on_listener()
            elif events & POLLIN:
                _answer(ready, admits)
            else:
                listeners.remove(ready)
                _libc.close(ready)


def _answer(listener: int, admits: Callable[[Attempt], bool]) -> None:
    question = ctypes.create_string_buffer(_QUESTION.size)
    if _libc.ioctl(listener, ctypes.c_ulong(_RECEIVE), question):
        return  # Its process has ended, or has got a signal.
    number, thread, call, descriptor, address, size = _QUESTION.unpack(question)
    reply, peer, is_admitted = partial(_reply, listener, number), None, False
    try:
        if call in _CONNECTS:
            peer = table.peer_asked_for(thread, descriptor, address, size)
    except PermissionError:
        with suppress(BaseException):
            begun = unread_connect.begun(thread, descriptor, size, partial(reply, True))
            if begun and not admits(Attempt(thread, descriptor, *begun)):
                kill(thread, SIGKILL)
        return
    except Exception:
        pass  # It has ended, or the system is going to refuse these arguments.
    with suppress(BaseException):
        is_admitted = peer is None or admits(Attempt(thread, descriptor, peer))
    reply(is_admitted)


def _reply(listener: int, number: int, is_admitted: bool) -> None:
    answer = (0, _GO_ON) if is_admitted else (-ECONNREFUSED, 0)
    _libc.ioctl(listener, ctypes.c_ulong(_SEND), _ANSWER.pack(number, 0, *answer))


def _is_unused(listener: int, deadline: float) -> bool:
    return bool(_poll([listener], POLLHUP, int(max(0, deadline - monotonic()) * 1000)))


def _poll(descriptors: list[int], wanted: int, milliseconds: int) -> list[tuple[int, int]]:
    asked = b"".join(_POLLED.pack(each, wanted, 0) for each in descriptors)
    polled = ctypes.create_string_buffer(asked, len(asked))
    _libc.poll(polled, ctypes.c_ulong(len(descriptors)), milliseconds)
    return [(each, events) for each, _, events in _POLLED.iter_unpack(polled) if events]


if __name__ == "__main__":
    inherited, reached = inheritance()
    _serve(inherited, lambda attempt: attempt.peer.ip in reached or not is_for_web(attempt))
