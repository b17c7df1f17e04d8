"""Stdio MCP servers and WebSockets that were connected before the open block.

They do not lead through its session. So a recording names them, and elsewhere nothing is sent.
"""

import os
import sys
from collections.abc import Mapping
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from playhead import hooks
from playhead.model.errors import RecordingError
from playhead.sdk import redirect

_ENDED = "This call was not sent: its recording or replay has ended."


def guard_older_connections() -> None:
    hooks.when_imported("anyio._backends._asyncio", lambda m: _guard_pipe(m.StreamWriterWrapper))
    hooks.when_imported("anyio._backends._trio", lambda m: _guard_pipe(m.SendStreamWrapper))
    hooks.when_imported("websockets.asyncio.connection", _guard_websocket)
    hooks.when_imported("websockets.sync.connection", _guard_websocket)


def _is_older(connection: Any) -> bool:
    capture = redirect.outlived() or redirect.active
    return capture is not None and getattr(connection, "playhead_session", None) != capture.url


def _refusal(target: str, name: str, is_model: bool = False) -> str | None:
    from playhead.transport.unreadable import admit_older

    capture = redirect.outlived() or redirect.active
    run = capture and capture.run
    return admit_older(run.app, target, name, is_model) if run else _ENDED


def _guard_pipe(pipe: Any) -> None:
    send = pipe.send

    @wraps(send)
    def send_guarded(self: Any, item: bytes) -> Any:
        # The server may be older than the hooks, and then only the writer tells what it is.
        caller = sys._getframe(1)
        is_mcp = caller.f_globals.get("__name__") == "mcp.client.stdio"
        if is_mcp and _is_older(caller.f_locals["process"]):
            return _send_mcp(send, self, item, dict(caller.f_locals))
        return send(self, item)

    pipe.send = send_guarded


async def _send_mcp(send: Any, pipe: Any, line: bytes, writer: Mapping[str, Any]) -> None:
    from playhead.model.values import encode
    from playhead.session import mcp_calls as calls
    from playhead.session.mcp_servers import program_name

    message, server, refusal = calls.read_message(line) or {}, writer["server"], None
    if calls.is_request(message) and message["method"] != "ping":
        name = program_name([server.command, *server.args], os.fspath(server.cwd or os.getcwd()))
        refusal = _refusal(name, f"the MCP server {name}")
    if refusal is None:
        await send(pipe, line)
    elif feed := getattr(writer["process"].stdout._stream, "feed_data", None):
        # An answer leaves the connection of use to the code that comes after the block.
        feed(encode(calls.answer_to(message, calls.failure(message, refusal))) + b"\n")
    else:
        raise BrokenPipeError(refusal)


def _guard_websocket(module: Any) -> None:
    kind = module.Connection
    init, send = kind.__init__, kind.send

    @wraps(init)
    def init_marked(self: Any, *arguments: Any, **options: Any) -> None:
        capture = redirect.outlived() or redirect.active
        self.playhead_session = capture and capture.url
        init(self, *arguments, **options)

    @wraps(send)
    def send_guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        if _is_older(self) and self.protocol.side.name == "CLIENT":
            from playhead.session.upstreams import is_loopback

            url = urlsplit(f"//{self.request.headers['host']}{self.request.path}")
            is_model = url.path.rstrip("/").endswith(("/responses", "/realtime"))
            if (is_model or not is_loopback(url.hostname or "")) and (
                refusal := _refusal(url.netloc, f"the WebSocket at {url.netloc}", is_model)
            ):
                raise RecordingError(refusal)
        return send(self, *arguments, **options)

    kind.__init__, kind.send = init_marked, send_guarded
