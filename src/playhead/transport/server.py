"""The HTTP server that a process embeds, on a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Coroutine, Mapping

import uvloop

from playhead.session.refusals import error_response
from playhead.session.session import Reply
from playhead.transport.app import SessionApp
from playhead.transport.asgi import Receive, Scope, Send
from playhead.transport.playback import play
from playhead.transport.protocol import Service

_ENDED = "No recording or replay is at this address. It may have ended before this call was made."


class EmbeddedServer:
    def __init__(self, listener: socket.socket, apps: Mapping[bytes, SessionApp]) -> None:
        """`apps` are the open sessions, by the unguessable first segment of their path."""
        self._apps = apps
        self._loop = uvloop.new_event_loop()
        # It has no idle limit: closing a connection would race with the agent's next request.
        service = Service(self._handle)
        threading.Thread(target=self._loop.run_forever, name="playhead", daemon=True).start()
        self.run(
            self._loop.create_server(service.protocol, sock=listener, backlog=socket.SOMAXCONN)
        )

    def run(self, work: Coroutine[object, object, object]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        token, slash, path = scope["raw_path"][1:].partition(b"/")
        app = self._apps.get(token)
        if app is None:
            await play(Reply(error_response(404, "not_found", _ENDED)), receive, send)
            return
        await app.handle((slash + path).decode("latin-1"), scope, receive, send)
