"""The standing address, for what lasts longer than a block: it leads to whichever block is open.

Between blocks it leads to a session that keeps nothing.
"""

from __future__ import annotations

import asyncio
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playhead.session.mcp import Connection
    from playhead.transport.asgi import Scope
    from playhead.transport.gateway import Gateway


class Standing:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.token = secrets.token_urlsafe(18)
        self._series, self._recordings = secrets.token_urlsafe(18), 0
        self._last_kept = ""
        self.app: Gateway | None = None
        """Where it leads now."""
        self.fixture = ""
        """The shared fixture that is being set up."""
        self.is_recording = False
        """The open block is a recording. What it starts was live all along, and may go on."""
        self.is_needed = False
        """The open block has started something that may go on."""
        self.connections: dict[Connection, str] = {}
        """Those to MCP servers, each with the fixture that opened it."""
        self.links: dict[tuple[str, str, str], Any] = {}
        """The MCP sessions over HTTP."""
        self._unread: set[socket.socket] = set()

    def token_for_recording(self) -> str:
        """They are numbered, so that no list of those that lead on has to grow."""
        self._recordings += 1
        return f"{self._series}{self._recordings:09}"

    def keep_recordings(self) -> None:
        """A process or a connection was left behind, so their tokens now lead where this does."""
        self._last_kept = f"{self._series}{self._recordings:09}"

    def has(self, token: str) -> bool:
        return token == self.token or (token.startswith(self._series) and token <= self._last_kept)

    def is_shared(self, scope: Scope) -> bool:
        """This request comes from a shared fixture, or by the standing address."""
        token = scope.get("token") or scope["raw_path"][1:].partition(b"/")[0]
        return bool(self.fixture) or self.has(token.decode("latin-1"))

    def keeps(self, scope: Scope) -> bool:
        """The connection that this request opens is to go on from block to block."""
        self.is_needed |= self.is_recording
        return self.is_recording or self.is_shared(scope)

    @contextmanager
    def until_next_block(self, app: Gateway, connection: asyncio.BaseTransport) -> Iterator[None]:
        """For a connection that is passed on unread. Its client must open another for a block."""
        ours = connection.get_extra_info("socket")
        with socket.fromfd(ours.fileno(), ours.family, ours.type) as duplicate:
            self._unread.add(duplicate)
            try:
                # Only now: a block that opens in between must find it, or be found.
                if app is not self.app:
                    connection.close()
                    raise ConnectionResetError
                yield
            finally:
                self._unread.discard(duplicate)

    def cut_unread(self) -> None:
        for connection in tuple(self._unread):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


standing = Standing()
os.register_at_fork(after_in_child=standing.reset)
