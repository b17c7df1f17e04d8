"""Whose a proxy request is, if it has no credentials: a browser drops those of the proxy's URL.

The system tells which process holds the other end of the connection. That process is a session's
if it, or one that it descends from, was given the session's token, or if the session follows it.
"""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from playhead import hooks
from playhead.transport import process_table as table

if TYPE_CHECKING:
    from subprocess import Popen

    from playhead.transport.gateway import Gateway

_WITH_TOKEN = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", hooks.STANDBY)

_started: WeakKeyDictionary[Popen[Any], dict[str, str]] = WeakKeyDictionary()


def note_start(process: Popen[Any], environment: Mapping[Any, Any]) -> None:
    """Chromium overwrites what the system knows of its variables."""
    with suppress(TypeError):
        _started[process] = {n: str(environment[n]) for n in _WITH_TOKEN if n in environment}


class Caller(NamedTuple):
    token: bytes = b""
    """Empty if it is no session's."""
    program: str = ""
    command: str = ""
    is_descendant: bool = False
    """Of this process."""
    has_hung_up: bool = False


class Callers:
    def __init__(self, port: int, apps: Mapping[bytes, Gateway]) -> None:
        self._apps = apps
        address = rf"127\.0\.0\.1:{port}"
        self._token = re.compile(rf":([\w-]+)@{address}\b|//{address}/([\w-]+)")
        self._latest = os.getpid()

    def at(self, connection: Any) -> Caller:
        """`connection` is the socket that this process has accepted."""
        with suppress(OSError):
            if pid := table.holder_of_other_end(connection, likely=self._latest):
                self._latest, lineage = pid, [*_lineage(pid)]
                program = os.path.basename(table.program_of(pid))
                is_descendant = os.getpid() in lineage[1:]
                # All of this process's sessions descend from it.
                own = lineage[: lineage.index(os.getpid())] if is_descendant else lineage
                token = self._given_to(own) or self._follower_of(own)
                return Caller(token, program, " ".join(table.command_of(pid)), is_descendant)
        return Caller(has_hung_up=_has_hung_up(connection))

    def _given_to(self, lineage: list[int]) -> bytes:
        noted = {each.pid: given for each, given in [*_started.items()] if each.returncode is None}
        for pid in lineage:
            with suppress(OSError):
                variables = noted.get(pid) or table.variables_of(pid)
                for name in _WITH_TOKEN:
                    if found := self._token.search(variables.get(name, "")):
                        return (found[1] or found[2]).encode()
        return b""

    def _follower_of(self, lineage: list[int]) -> bytes:
        apps = [*self._apps.items()]
        return next((token for pid in lineage for token, app in apps if app.has_process(pid)), b"")


def _has_hung_up(connection: Any) -> bool:
    try:
        with socket.fromfd(connection.fileno(), connection.family, connection.type) as duplicate:
            duplicate.setblocking(False)
            return not duplicate.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _lineage(pid: int | None) -> Iterator[int]:
    with suppress(OSError):
        while pid:
            yield pid
            pid = None if pid == os.getpid() else table.parent_of(pid)
