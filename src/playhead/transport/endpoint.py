"""The loopback address at which this process serves its sessions."""

from __future__ import annotations

import atexit
import os
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from playhead.hooks import ASK_IN_DOUBT

if TYPE_CHECKING:
    from playhead.session.routing import Headers
    from playhead.transport.app import SessionApp
    from playhead.transport.authority import Authority
    from playhead.transport.in_memory import Answered
    from playhead.transport.server import EmbeddedServer


class Endpoint:
    """It takes connections from the start, so an agent can be launched before the server loads."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._apps: dict[bytes, SessionApp] = {}
        self._server: EmbeddedServer | None = None
        self._starting = threading.RLock()
        self._authority: Authority | None = None
        self._folder: Path | None = None
        self.on_late_call: dict[str, Callable[[], None]] = {}
        """By a session's URL: whom to tell of a call that comes after its end."""
        atexit.register(self.remove_folder)

    def _turned_away(self, token: bytes, method: str, target: str) -> None:
        from playhead.transport.telemetry import is_telemetry

        if tell := self.on_late_call.get(f"{self.url}/{token.decode('latin-1')}"):
            url = re.sub(r"^(/in-tool-\d+)?/via/(https?)/", r"\2://", target)
            with suppress(ValueError):
                parts = urlsplit(f"//{url}" if method == "CONNECT" else url)
                if not (is_telemetry(method, parts) or url.endswith(("/tools/done", ASK_IN_DOUBT))):
                    tell()

    @property
    def authority(self) -> Authority:
        from playhead.transport.authority import Authority

        with self._starting:
            self._authority = self._authority or Authority()
            return self._authority

    @property
    def folder(self) -> Path:
        from playhead.transport.agent_files import new_folder

        with self._starting:
            self._folder = self._folder or new_folder()
            return self._folder

    def remove_folder(self) -> None:
        """It goes by itself, unless the process exits without unloading."""
        # A forked process inherits what is to run at the exit.
        if self._folder and self is _endpoints.get(os.getpid()):
            from playhead.workspace.places import remove

            with suppress(OSError):
                remove(self._folder)

    def serve(self, token: str, app: SessionApp) -> None:
        from playhead.transport.server import EmbeddedServer

        # The session comes first: its agent's request may be waiting on the socket already.
        self._apps[token.encode()] = app
        with self._starting:
            self._server = self._server or EmbeddedServer(
                self._listener, self._apps, lambda: self.authority, self._turned_away
            )

    def listen_also(self, listener: socket.socket) -> Callable[[], object]:
        """For this same address inside a seal. Returns what stops it."""
        assert self._server is not None
        return self._server.listen(listener)

    def exchange(
        self, token: str, method: str, target: str, headers: Headers, body: bytes
    ) -> Answered | None:
        """None if it takes the socket, as when the session is another process's."""
        from playhead.transport.in_memory import exchange

        app = self._apps.get(token.encode())
        return exchange(app, method, target, headers, body) if app else None

    def close(self, token: str) -> None:
        assert self._server is not None
        if not (app := self._apps.pop(token.encode())).is_idle:
            self._server.run(app.close())


_endpoints: dict[int, Endpoint] = {}


def endpoint() -> Endpoint:
    # A forked process inherits the socket, but not the thread that serves it.
    pid = os.getpid()
    # Of threads that race for the first, all get the same.
    return _endpoints.get(pid) or _endpoints.setdefault(pid, Endpoint())
