"""Stdio MCP servers and WebSockets that were connected before the hooks were in place.

A server is adopted if it runs under asyncio. A recording names the others, and elsewhere nothing is
sent to them.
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
from playhead.sdk.between import between
from playhead.transport.standing import standing

_ENDED = "This call was not sent: its recording or replay has ended."


def guard_older_connections() -> None:
    hooks.when_imported("anyio._backends._asyncio", lambda m: _guard_pipe(m.StreamWriterWrapper))
    hooks.when_imported("anyio._backends._trio", lambda m: _guard_pipe(m.SendStreamWrapper))
    hooks.when_imported("websockets.asyncio.connection", _guard_websocket)
    hooks.when_imported("websockets.sync.connection", _guard_websocket)


def _is_older(connection: Any) -> bool:
    capture = redirect.current()
    url = getattr(connection, "playhead_session", None) or ""
    return capture is not None and url != capture.url


def _is_standing(process: Any) -> bool:
    return standing.has((getattr(process, "playhead_session", None) or "").rpartition("/")[2])


def _refusal(target: str, name: str, is_model: bool = False) -> str | None:
    from playhead.transport.unreadable import admit_older

    capture = redirect.current()
    run = capture and capture.run
    return admit_older(run.app, target, name, is_model) if run else _ENDED


def _guard_pipe(pipe: Any) -> None:
    send = pipe.send

    @wraps(send)
    def send_guarded(self: Any, item: bytes) -> Any:
        # The server may be older than the hooks, and then only the writer tells what it is.
        caller = sys._getframe(1)
        is_mcp = caller.f_globals.get("__name__") == "mcp.client.stdio"
        process = caller.f_locals["process"] if is_mcp else None
        is_adopted = hasattr(process, "playhead_adopted")
        if is_adopted or (process and _is_older(process) and not _is_standing(process)):
            if is_adopted or (hasattr(self._stream, "drain") and not redirect.outlived()):
                return _send_adopted(process, caller.f_locals["server"], item)
            return _send_mcp(send, self, item, dict(caller.f_locals))
        return send(self, item)

    pipe.send = send_guarded


async def _send_adopted(process: Any, server: Any, line: bytes) -> None:
    from playhead.sdk.older_servers import AdoptedServer

    if not hasattr(process, "playhead_adopted"):
        between.pass_socket_guards()
        process.playhead_adopted = await AdoptedServer.adopt(process, server, between.url)
    process.playhead_adopted.from_client(line)


async def _send_mcp(send: Any, pipe: Any, line: bytes, writer: Mapping[str, Any]) -> None:
    from playhead.session import mcp_calls as calls
    from playhead.session.mcp_servers import program_name

    message, server, refusal = calls.read_message(line) or {}, writer["server"], None
    if calls.is_request(message) and message["method"] != "ping":
        name = program_name([server.command, *server.args], os.fspath(server.cwd or os.getcwd()))
        refusal = _refusal(name, f"the MCP server {name}")
    if refusal:
        raise BrokenPipeError(refusal)
    await send(pipe, line)


def _guard_websocket(module: Any) -> None:
    kind = module.Connection
    init, send = kind.__init__, kind.send

    @wraps(init)
    def init_marked(self: Any, *arguments: Any, **options: Any) -> None:
        capture = redirect.current()
        self.playhead_session = capture and capture.url
        init(self, *arguments, **options)

    @wraps(send)
    def send_guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        if _is_older(self) and self.protocol.side.name == "CLIENT":
            from playhead.session.upstreams import is_loopback
            from playhead.transport.endpoint import endpoint

            url = urlsplit(f"//{self.request.headers['host']}{self.request.path}")
            is_model = url.path.rstrip("/").endswith(("/responses", "/realtime"))
            is_ours = f"http://{url.netloc}" == endpoint().url
            if (not is_ours if is_model else not is_loopback(url.hostname or "")) and (
                refusal := _refusal(url.netloc, f"the WebSocket at {url.netloc}", is_model)
            ):
                raise RecordingError(refusal)
        return send(self, *arguments, **options)

    kind.__init__, kind.send = init_marked, send_guarded
