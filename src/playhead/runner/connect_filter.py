"""Linux holds each `connect` of an agent's processes until Playhead has allowed it.

A seccomp filter binds one thread and all that it starts. So a thread of its own starts the agent,
and Playhead stays free. With no one to answer, every `connect` fails, so what outlives Playhead is
handed to this module as a script: `connect_filter LISTENERS ADDRESS...`.
"""

import ctypes
import fcntl
import os
import re
import socket
import struct
import sys
from _socket import AF_UNIX, MSG_CMSG_CLOEXEC, SOCK_SEQPACKET, socketpair
from _thread import get_native_id, start_new_thread
from collections.abc import Callable, Collection
from contextlib import suppress
from errno import EACCES, ECONNREFUSED, EINVAL
from queue import SimpleQueue
from select import POLLHUP, POLLIN, poll
from typing import Any, NamedTuple, Self, TypeVar, cast

from playhead.hooks import WEB_PORTS
from playhead.transport import process_table as table

T = TypeVar("T")
_Outcome = tuple[Any, BaseException | None]

# By machine: its name in a filter, and the numbers of `seccomp` and `connect`.
_MACHINES = {"x86_64": (0xC000003E, 317, 42), "aarch64": (0xC00000B7, 277, 203)}
_LOAD, _IF_EQUAL, _RETURN, _ASK, _ALLOW = 0x20, 0x15, 0x06, 0x7FC00000, 0x7FFF0000
_SET_FILTER, _KEEP_SPEED, _NEW_LISTENER, _IGNORE_SIGNALS, _NO_NEW_PRIVILEGES = 1, 4, 8, 32, 38
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_QUESTION, _ANSWER = struct.Struct("=QI20xi4xQI28x"), struct.Struct("=QqiI")
_FIRST_KERNEL = 5, 9
"""It tells when a filter has no process left."""
_THREAD_END_MS = 50

_libc = ctypes.CDLL(None, use_errno=True)


class Attempt(NamedTuple):
    """A TCP connection that is about to be made."""

    thread: int
    descriptor: int
    peer: table.Peer


def is_for_web(attempt: Attempt) -> bool:
    """All that can be said once its run has ended. Hooks decide for themselves."""
    thread, descriptor, peer = attempt
    is_web = peer.port in WEB_PORTS and not peer.is_local
    return is_web and not table.is_shown_to_hooks(thread, descriptor)


class ConnectFilter:
    def __init__(self, admits: Callable[[Attempt], bool]) -> None:
        self._admits = admits
        self._reached: set[str] = set()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[_Outcome]] | None] = (
            SimpleQueue()
        )
        self._left: SimpleQueue[list[int]] = SimpleQueue()
        self._sending, self._receiving = socketpair(AF_UNIX, SOCK_SEQPACKET)
        self._listeners: list[int] = []

    @classmethod
    def open(cls, admits: Callable[[Attempt], bool]) -> Self | None:
        """None where the system has no such filter, or another program is using it."""
        made, caller = cls(admits), get_native_id()
        # Not `threading`: a test may look for threads that are left, or pass its context on.
        start_new_thread(made._work, ())
        # Under gevent, that may have been no thread.
        if made.run(lambda: get_native_id() != caller and made.enter()):
            start_new_thread(made._serve, ())
            return made
        made._jobs.put(None)
        made.forget()
        return None

    def run(self, start: Callable[[], T]) -> T:
        """What `start` starts is filtered."""
        done: SimpleQueue[_Outcome] = SimpleQueue()
        self._jobs.put((start, done))
        return cast(T, _result_of(done))

    def run_apart(self, start: Callable[[], T]) -> T:
        """For one that waits for its process."""
        done: SimpleQueue[_Outcome] = SimpleQueue()
        self.run(lambda: start_new_thread(_do, (start, done)))
        return cast(T, _result_of(done))

    def enter(self) -> bool:
        """Filters the calling thread, which may be that of a forked process."""
        if (listener := _install()) is None:
            return False
        socket.send_fds(self._sending, [b"."], [listener])  # type: ignore[arg-type]
        os.close(listener)
        return True

    def forget(self) -> None:
        """In a forked process, which has none of the threads."""
        self._sending.close()
        self._receiving.close()
        while self._listeners:
            os.close(self._listeners.pop())

    def close(self) -> None:
        self._jobs.put(None)
        self._sending.send(b".")
        if used := [each for each in self._left.get() if not _is_unused(each)]:
            with suppress(OSError):
                _hand_over(used, self._reached)
        self.forget()

    def _work(self) -> None:
        # It stays, because a process may have asked to end with the thread that started it.
        while job := self._jobs.get():
            _do(*job)
            del job

    def _serve(self) -> None:
        _serve(self._listeners, self._admit, self._receiving)
        self._left.put(self._listeners)

    def _admit(self, attempt: Attempt) -> bool:
        if is_admitted := self._admits(attempt):
            self._reached.add(attempt.peer.ip)
        return is_admitted


def _do(job: Callable[[], Any], done: SimpleQueue[_Outcome]) -> None:
    try:
        done.put((job(), None))
    except BaseException as error:
        done.put((None, error))


def _result_of(done: SimpleQueue[_Outcome]) -> Any:
    result, error = done.get()
    if error:
        raise error
    return result


def _install() -> int | None:
    system = os.uname()
    version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    if system.machine not in _MACHINES or version < _FIRST_KERNEL:
        return None
    machine, seccomp, connect = _MACHINES[system.machine]
    rules = (
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, 3, machine),
        (_LOAD, 0, 0, 0),
        (_IF_EQUAL, 0, 1, connect),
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
    return listener if listener >= 0 else None


def _serve(listeners: list[int], admits: Callable[[Attempt], bool], channel: Any = None) -> None:
    """More listeners come over `channel`, until a message has none."""
    waiting = poll()
    for each in (*listeners, *filter(None, [channel])):
        waiting.register(each, POLLIN)
    while listeners or channel:
        for ready, events in waiting.poll():
            if ready not in listeners:
                if not (more := _received(channel)):
                    return
                listeners.append(more)
                waiting.register(more, POLLIN)
            elif events & POLLIN:
                # Its process may have ended meanwhile.
                with suppress(OSError):
                    _answer(ready, admits)
            else:
                waiting.unregister(ready)
                listeners.remove(ready)
                os.close(ready)


def _received(channel: Any) -> int | None:
    _, sent, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(4), MSG_CMSG_CLOEXEC)
    return int.from_bytes(sent[0][2], sys.byteorder) if sent else None


def _answer(listener: int, admits: Callable[[Attempt], bool]) -> None:
    number, thread, descriptor, address, size = _QUESTION.unpack(
        fcntl.ioctl(listener, _RECEIVE, bytes(_QUESTION.size))
    )
    try:
        peer = table.peer_asked_for(thread, descriptor, address, size)
    except OSError:
        # The system may keep a daemon's memory from its ancestors. It is still watched.
        peer = None
    is_admitted = False
    with suppress(Exception):
        is_admitted = peer is None or admits(Attempt(thread, descriptor, peer))
    answer = (0, _GO_ON) if is_admitted else (-ECONNREFUSED, 0)
    fcntl.ioctl(listener, _SEND, _ANSWER.pack(number, 0, *answer))


def _is_unused(listener: int) -> bool:
    waiting = poll()
    waiting.register(listener, POLLHUP)
    return bool(waiting.poll(_THREAD_END_MS))


def _hand_over(listeners: list[int], reached: Collection[str]) -> None:
    import subprocess

    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    command = [sys.executable, "-SPm", __name__, ",".join(map(str, listeners)), *reached]
    subprocess.call(
        ["/bin/sh", "-c", '"$@" &', "playhead-filter", *command],
        env={**os.environ, "PYTHONPATH": os.path.dirname(package)},
        cwd=os.sep,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=listeners,
        start_new_session=True,
    )


if __name__ == "__main__":
    _serve(
        [*map(int, sys.argv[1].split(","))],
        lambda attempt: attempt.peer.ip in sys.argv[2:] or not is_for_web(attempt),
    )
