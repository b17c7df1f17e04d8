"""The HTTP server that a process embeds, on a thread of its own: gateway and proxy in one."""

from __future__ import annotations

import asyncio
import binascii
import socket
import threading
from base64 import b64decode
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, cast

import uvloop
from msgspec import structs

from playhead.session.refusals import error_response
from playhead.session.session import Reply
from playhead.transport.app import SessionApp
from playhead.transport.asgi import Receive, Scope, Send, header
from playhead.transport.browsers import BROWSER, is_browser
from playhead.transport.callers import Caller, Callers
from playhead.transport.playback import play
from playhead.transport.protocol import Service
from playhead.transport.standing import standing

if TYPE_CHECKING:
    from playhead.transport.authority import Authority

_ENDED = "No recording or replay is at this address. It may have ended before this call was made."
_STRANGER = "This proxy serves only the agent that Playhead started, and only while its run lasts."


class EmbeddedServer:
    def __init__(
        self,
        listener: socket.socket,
        apps: Mapping[bytes, SessionApp],
        authority: Callable[[], Authority],
        turned_away: Callable[[bytes, str, str], None],
    ) -> None:
        """`apps` are the open sessions, by the unguessable token in their path or proxy URL."""
        self._apps, self._authority, self._turned_away = apps, authority, turned_away
        self._own_origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._callers = Callers(listener.getsockname()[1], apps)
        self._loop = uvloop.new_event_loop()
        # It has no idle limit: closing a connection would race with the agent's next request.
        self._service = Service(self._handle)
        threading.Thread(target=self._loop.run_forever, name="playhead", daemon=True).start()
        self.listen(listener)

    def listen(self, listener: socket.socket) -> Callable[[], object]:
        """Returns what stops it."""
        making = self._loop.create_server(
            self._service.protocol, sock=listener, backlog=socket.SOMAXCONN
        )
        server = asyncio.run_coroutine_threadsafe(making, self._loop).result()
        return lambda: self._loop.call_soon_threadsafe(server.close)

    def run(self, work: Coroutine[object, object, object]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _app_at(self, token: bytes) -> SessionApp | None:
        leads_on = standing.has(token.decode("latin-1"))
        return cast("SessionApp | None", standing.app) if leads_on else self._apps.get(token)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        target = scope["target"].decode("latin-1")
        # A connection that a CONNECT has opened knows where it leads, and for whom.
        url = scope.get("origin", "") + target if target.startswith("/") else target
        if not url.startswith(("/", f"{self._own_origin}/")):
            await self._proxy(url, scope, receive, send)
            return
        token, slash, path = scope["raw_path"][1:].partition(b"/")
        app = self._app_at(token)
        if app is None:
            self._turned_away(token, scope["method"], (slash + path).decode("latin-1"))
            await play(Reply(error_response(404, "not_found", _ENDED)), receive, send)
            return
        await app.handle(app.tools.own_path((slash + path).decode("latin-1")), scope, receive, send)

    async def _proxy(self, url: str, scope: Scope, receive: Receive, send: Send) -> None:
        token = scope.get("token") or _password(header(scope, b"proxy-authorization"))
        caller = Caller() if token else self._caller(scope)
        if caller.token:
            token = scope["token"] = caller.token
            if is_browser(caller.program, header(scope, b"user-agent")):
                scope[BROWSER] = self._authority().spki in caller.command
        if (app := self._app_at(token)) is None:
            from playhead.transport.unreadable import note_turned_away

            self._turned_away(token, scope["method"], url)
            for each in [*self._apps.values()]:
                note_turned_away(each, scope["method"], url, caller)
            refusal = error_response(407, "not_found", _STRANGER)
            challenge = {"proxy-authenticate": 'Basic realm="Playhead"'}
            refusal = structs.replace(refusal, headers=refusal.headers | challenge)
            await play(Reply(refusal), receive, send)
        elif scope["method"] == "CONNECT":
            from playhead.transport.connect import open_tunnel

            await open_tunnel(app, scope, send, self._service, self._authority, token)
        else:
            await app.handle_proxied(url, None, scope, receive, send)

    def _caller(self, scope: Scope) -> Caller:
        connection = scope["connection"]
        if "caller" not in connection:
            transport = connection["transport"]
            if transport.is_closing():
                return Caller(has_hung_up=True)
            connection["caller"] = self._callers.at(transport.get_extra_info("socket"))
        return cast("Caller", connection["caller"])


def _password(credentials: bytes) -> bytes:
    """Or the user's name, if there is none."""
    try:
        user, _, password = b64decode(credentials.partition(b" ")[2]).partition(b":")
        return password or user
    except binascii.Error:
        return b""
