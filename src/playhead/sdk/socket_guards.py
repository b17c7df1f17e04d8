"""Test plugins that block the network let a client reach its session, which stands in for it.

Only a session that was asked to record may go on from there to another machine.
"""

import _socket
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from playhead.hooks.in_place import copy_of, divert
from playhead.session.upstreams import stays_here

_SOCKET: Any = [kind for kind in _socket.socket.__subclasses__() if kind.__module__ == "socket"][-1]
_CONNECT_GUARDS = ("pytest_recording.network", "pytest_socket")

_sessions: set[tuple[str | None, int | None]] = set()
_is_recording = False


@contextmanager
def real_sockets() -> Iterator[None]:
    """For starting the session's server."""
    guard, socket.socket = socket.socket, _SOCKET  # type: ignore[misc]
    try:
        yield
    finally:
        socket.socket = guard  # type: ignore[misc]


def let_through(session_url: str, is_live: bool) -> None:
    """Each test gets new guards, and the exception goes when they do."""
    global _is_recording
    _is_recording = is_live
    is_connect_guarded = getattr(_SOCKET.connect, "__module__", "") in _CONNECT_GUARDS
    is_disabled = socket.socket.__module__ == "pytest_socket"
    if is_connect_guarded or is_disabled:
        parts = urlsplit(session_url)
        _sessions.add((parts.hostname, parts.port))
    if is_connect_guarded:
        _SOCKET.connect = _connecting_to_sessions(_SOCKET.connect)
    if is_disabled and socket.socket.__new__.__module__ != __name__:
        _open_disabled(socket.socket)


def _is_sessions_own(host: object = None) -> bool:
    """A child process meets no guard, but its calls to this machine come through the proxy."""
    may_go = _is_recording or host is None or stays_here(str(host))
    return may_go and threading.current_thread().name == "playhead"


def _connecting_to_sessions(guarded: Any) -> Any:
    def connect(self: Any, address: Any) -> None:
        is_pair = isinstance(address, tuple)
        is_free = (is_pair and address in _sessions) or _is_sessions_own(is_pair and address[0])
        (_socket.socket.connect if is_free else guarded)(self, address)

    return connect


def _open_disabled(guard: Any) -> None:
    """pytest-socket refuses to make a socket. For TCP, that now waits for the address."""
    create = guard.__new__

    def refuse(self: Any, *_: object) -> None:
        self.close()
        create(guard)

    methods = dict.fromkeys(("bind", "connect_ex", "listen"), refuse)
    limited = type("socket", (_SOCKET,), methods | {"connect": _connecting_to_sessions(refuse)})

    def new(kind: type, *arguments: Any, **options: Any) -> Any:
        wanted = (*arguments, options.get("family"), options.get("type"))[:2]
        if wanted == (socket.AF_INET, socket.SOCK_STREAM) or _is_sessions_own():
            return limited(*arguments, **options)
        return create(kind, *arguments, **options)

    guard.__new__ = staticmethod(new)
    # It puts the real function back only where it finds its own.
    guarded = socket.getaddrinfo
    if guarded.__module__ == "pytest_socket" and not hasattr(guarded, "__wrapped__"):
        look_up = copy_of(guarded)

        def getaddrinfo(*arguments: Any, **options: Any) -> Any:
            if arguments[:2] in _sessions:
                return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", arguments[:2])]
            is_free = _is_sessions_own(arguments[0] if arguments else "")
            return (_socket.getaddrinfo if is_free else look_up)(*arguments, **options)

        divert(guarded, getaddrinfo)
