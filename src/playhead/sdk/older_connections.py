"""Stdio MCP servers and WebSockets that were connected before the hooks were in place.

A server is adopted if it runs under asyncio. A recording names the others, and elsewhere nothing is
sent to them.
"""

import os
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any
from urllib.parse import SplitResult, urlsplit

from playhead import hooks
from playhead.model.errors import RecordingError
from playhead.sdk import redirect
from playhead.sdk.between import between
from playhead.session.upstreams import is_loopback
from playhead.transport.endpoint import endpoint
from playhead.transport.standing import standing

_ENDED = "This call was not sent: its recording or replay has ended."


def guard_older_connections() -> None:
    hooks.when_imported("anyio._backends._asyncio", lambda m: _guard_pipe(m.StreamWriterWrapper))
    hooks.when_imported("anyio._backends._trio", lambda m: _guard_pipe(m.SendStreamWrapper))
    hooks.when_imported("websockets.asyncio.connection", _guard_websockets)
    hooks.when_imported("websockets.sync.connection", _guard_websockets)
    hooks.when_imported("aiohttp.client_ws", _guard_aiohttp)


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


def _guard_websockets(module: Any) -> None:
    def url_of(connection: Any) -> str | None:
        is_client = connection.protocol.side.name == "CLIENT"
        request = connection.request
        return f"//{request.headers['host']}{request.path}" if is_client else None

    _guard_socket(module.Connection, ["send"], url_of)


def _guard_aiohttp(module: Any) -> None:
    def url_of(connection: Any) -> str | None:
        # Its response has the URL that was asked for, also where a hook has moved it.
        is_moved = (connection.get_extra_info("peername") or ())[:2] == (
            "127.0.0.1",
            endpoint().port,
        )
        return None if is_moved else str(connection._response.url)

    kind = module.ClientWebSocketResponse
    methods = [name for name in ("send_str", "send_bytes", "send_frame") if hasattr(kind, name)]
    _guard_socket(kind, methods, url_of)


def _guard_socket(kind: Any, methods: list[str], url_of: Callable[[Any], str | None]) -> None:
    init = kind.__init__

    @wraps(init)
    def init_marked(self: Any, *arguments: Any, **options: Any) -> None:
        capture = redirect.current()
        self.playhead_session = capture and capture.url
        init(self, *arguments, **options)

    def guarded(send: Any) -> Any:
        @wraps(send)
        def send_guarded(self: Any, *arguments: Any, **options: Any) -> Any:
            if _is_older(self) and (url := url_of(self)):
                _admit_socket(urlsplit(url))
            return send(self, *arguments, **options)

        return send_guarded

    kind.__init__ = init_marked
    for name in methods:
        setattr(kind, name, guarded(getattr(kind, name)))


def _admit_socket(url: SplitResult) -> None:
    address = url.netloc.rpartition("@")[2]
    is_model = url.path.rstrip("/").endswith(("/responses", "/realtime"))
    is_free = f"http://{address}" == endpoint().url if is_model else is_loopback(url.hostname or "")
    if not is_free and (refusal := _refusal(address, f"the WebSocket at {address}", is_model)):
        raise RecordingError(refusal)
