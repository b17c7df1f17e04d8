"""The HTTP server that a process embeds, on a thread of its own."""

import asyncio
import logging
import socket
import threading
from collections.abc import Coroutine, Mapping

import uvicorn
import uvloop

from playhead.session.refusals import error_response
from playhead.session.session import Reply
from playhead.transport.app import SessionApp
from playhead.transport.asgi import Receive, Scope, Send
from playhead.transport.playback import play
from playhead.transport.protocol import Protocol

# Closing an idle connection would race with the agent's next request on it.
_KEEP_ALIVE_S = 24 * 3600
_ENDED = "No recording or replay is at this address. It may have ended before this call was made."


class EmbeddedServer:
    def __init__(self, listener: socket.socket, apps: Mapping[bytes, SessionApp]) -> None:
        """`apps` are the open sessions, by the unguessable first segment of their path."""
        self._apps = apps
        self._loop = uvloop.new_event_loop()
        config = uvicorn.Config(
            self._handle,
            http=Protocol,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
        )
        config.load()
        state = uvicorn.server.ServerState()

        def connect() -> asyncio.Protocol:
            protocol = config.http_protocol_class(config, state, {}, self._loop)  # type: ignore[call-arg]
            # The host process owns logging: it gets no line per call, and none for a replayed cut.
            protocol.access_log = False  # type: ignore[attr-defined]
            protocol.logger = _logger  # type: ignore[attr-defined]
            return protocol

        threading.Thread(target=self._loop.run_forever, name="playhead", daemon=True).start()
        self.run(self._loop.create_server(connect, sock=listener, backlog=socket.SOMAXCONN))

    def run(self, work: Coroutine[object, object, object]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        token, slash, path = scope["raw_path"][1:].partition(b"/")
        app = self._apps.get(token)
        if app is None:
            await play(Reply(error_response(404, "not_found", _ENDED)), receive, send)
            return
        await app.handle((slash + path).decode("latin-1"), scope, receive, send)


_logger = logging.getLogger("playhead.session")
_logger.setLevel(logging.ERROR)
_logger.addFilter(lambda record: record.exc_info is not None)
