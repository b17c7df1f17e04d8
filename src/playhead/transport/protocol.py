"""The server's side of an HTTP/1.1 connection: it reads requests and runs an ASGI application."""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from playhead.model.records import Response
from playhead.session.refusals import error_response
from playhead.transport.asgi import App, Scope
from playhead.transport.exchange import Exchange, closing_reply

TAKE_OVER = "playhead.take_over"
"""The scope extension of a CONNECT or a WebSocket handshake. Its `take` function returns the
transport, paused, and the bytes that followed the request. The caller then owns the connection."""

_HEAD_BYTES = 64 * 1024
_ASGI = {"version": "3.0", "spec_version": "2.3"}

_log = logging.getLogger("playhead.server")


class Service:
    """An application, with its open connections and running requests."""

    def __init__(self, app: App, idle_seconds: float | None = None) -> None:
        self.app = app
        self.idle_seconds = idle_seconds
        self.connections: set[HttpProtocol] = set()
        self.tasks: set[asyncio.Task[None]] = set()

    def protocol(self) -> "HttpProtocol":
        return HttpProtocol(self, {})

    def adopt(self, transport: asyncio.Transport, received: bytes, values: Scope) -> None:
        """Serve a connection that is already open. Each request's scope also gets `values`."""
        protocol = HttpProtocol(self, values)
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
        transport.resume_reading()
        if received:
            protocol.data_received(received)

    async def stop(self, seconds: float) -> None:
        """Let the running requests finish, and cancel those that take longer than `seconds`."""
        for connection in list(self.connections):
            connection.close_when_idle()
        deadline = asyncio.get_running_loop().time() + seconds
        # A connection outlives its request while a slow client reads the end of the reply.
        while (self.tasks or self.connections) and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)
        for task in self.tasks:
            task.cancel()


class HttpProtocol(asyncio.Protocol):
    def __init__(self, service: Service, values: Mapping[str, Any]) -> None:
        self._service = service
        self._values = values
        self._loop = asyncio.get_running_loop()
        self._parser = self._new_parser()
        self._target = b""
        self._headers: list[tuple[bytes, bytes]] = []
        # Only the first is running, so that replies leave in the order of their requests.
        self._exchanges: deque[Exchange] = deque()
        self._incoming: Exchange | None = None
        # Bytes since a head or a piece of a body last ended. The parser would keep any amount.
        self._unparsed = 0
        self._head_without_upgrade = b""
        # What followed a request that asks to leave HTTP.
        self._after_upgrade: bytes | None = None
        self._failure: Response | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._is_paused = self._is_taken = False
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._service.connections.add(self)
        ends = {"client": "peername", "server": "sockname"}
        self._scope = {
            "type": "http",
            "asgi": _ASGI,
            "scheme": "http",
            "root_path": "",
            # The application may add what holds for all of its requests.
            "connection": {"transport": transport},
            **{
                end: (transport.get_extra_info(name) or ())[:2] or None
                for end, name in ends.items()
            },
            **self._values,
        }
        self._start_idle_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave_service()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def close_when_idle(self) -> None:
        if self._exchanges:
            self._exchanges[0].keep_alive = False
        else:
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._stop_idle_timer()
        if self._after_upgrade is not None:
            self._after_upgrade += data
        elif not self._failure:
            self._parse(data)
        self._pace_reading()

    def _new_parser(self) -> HttpRequestParser:
        parser = HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _parse(self, data: bytes) -> None:
        self._unparsed += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                data = b""
            except HttpParserUpgrade as upgrade:
                rest = data[upgrade.args[0] :]
                if not self._head_without_upgrade:
                    self._after_upgrade = rest
                    return
                # The parser skips the body of a request that offers an upgrade.
                data, self._head_without_upgrade = self._head_without_upgrade + rest, b""
                self._parser = self._new_parser()
            except HttpParserError:
                self._fail(error_response(400, "invalid_request", "This is no valid HTTP request."))
                return
        if self._unparsed > _HEAD_BYTES:
            message = f"A request's URL and headers are larger than {_HEAD_BYTES // 1024} KiB."
            self._fail(error_response(431, "too_large", message))

    def _fail(self, failure: Response) -> None:
        """Requests that arrived whole are answered first."""
        self._failure = failure
        if broken := self._incoming:
            if broken.has_started:
                self._transport.close()
                return
            self._exchanges.remove(broken)
            broken.disconnect()
        if not self._exchanges:
            self._transport.write(closing_reply(failure))
            self._transport.close()

    def on_message_begin(self) -> None:
        self._target, self._headers = b"", []

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        # Trailers arrive here too, and must not pass for headers.
        if self._incoming is None:
            self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        parser = self._parser
        method, version = parser.get_method().decode(), parser.get_http_version()
        upgrades = parser.should_upgrade()
        if upgrades and method != "CONNECT" and not self._leaves_http():
            self._decline_upgrade(method, version)
            return
        path, query = _path_and_query(method, self._target)
        scope = {
            **self._scope,
            "http_version": version,
            "method": method,
            # As it was sent: a path, a whole URL, or the host and port of a CONNECT.
            "target": self._target,
            "path": unquote(path.decode("ascii")),
            "raw_path": path,
            "query_string": query,
            "headers": self._headers,
            "state": {},
            "extensions": {TAKE_OVER: {"take": self._take_over}} if upgrades else {},
        }
        keep_alive = version == "1.1" and parser.should_keep_alive() and not upgrades
        self._incoming = Exchange(
            scope, self._transport, self._writable, keep_alive, self._pace_reading, self._replied
        )
        self._exchanges.append(self._incoming)
        if len(self._exchanges) == 1:
            self._start(self._incoming)

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        assert self._incoming is not None
        self._incoming.add_body(body)

    def on_message_complete(self) -> None:
        if self._incoming:
            self._incoming.end_body()
            self._incoming = None

    def _leaves_http(self) -> bool:
        wanted = (b"websocket", b"playhead-mcp")
        return any(n == b"upgrade" and v.lower() in wanted for n, v in self._headers)

    def _decline_upgrade(self, method: str, version: str) -> None:
        """A server may ignore an offer such as h2c, so the request is parsed again without it."""
        lines = [b"%b %b HTTP/%b" % (method.encode(), self._target, version.encode())]
        offer = (b"upgrade", b"http2-settings")
        lines += [b"%b: %b" % line for line in self._headers if line[0] not in offer]
        self._head_without_upgrade = b"\r\n".join([*lines, b"", b""])

    def _start(self, exchange: Exchange) -> None:
        task = self._loop.create_task(self._run(exchange))
        self._service.tasks.add(task)
        task.add_done_callback(self._service.tasks.discard)

    async def _run(self, exchange: Exchange) -> None:
        try:
            await self._service.app(exchange.scope, exchange.receive, exchange.send)
        except Exception as error:
            _log.error("A request failed.", exc_info=error)
            if self._is_taken:
                self._transport.close()
        finally:
            exchange.cut_if_unfinished()

    def _replied(self) -> None:
        if not self._exchanges.popleft().keep_alive:
            self._transport.close()
        elif self._exchanges:
            self._start(self._exchanges[0])
        elif self._failure:
            self._fail(self._failure)
        else:
            self._start_idle_timer()
        self._pace_reading()

    def _pace_reading(self) -> None:
        is_behind = (
            len(self._exchanges) > 1
            or (self._incoming is not None and self._incoming.is_full)
            or len(self._after_upgrade or b"") > _HEAD_BYTES
        )
        if is_behind != self._is_paused and not (self._is_taken or self._transport.is_closing()):
            self._is_paused = is_behind
            (self._transport.pause_reading if is_behind else self._transport.resume_reading)()

    def _take_over(self) -> tuple[asyncio.Transport, bytes]:
        if self._transport.is_closing():
            raise ConnectionResetError("The client has gone.")
        self._is_taken = True
        self._transport.pause_reading()
        self._leave_service()
        return self._transport, self._after_upgrade or b""

    def _leave_service(self) -> None:
        self._service.connections.discard(self)
        self._stop_idle_timer()
        self._incoming = None
        while self._exchanges:
            self._exchanges.pop().disconnect()

    def _start_idle_timer(self) -> None:
        if seconds := self._service.idle_seconds:
            self._idle_timer = self._loop.call_later(seconds, self._transport.close)

    def _stop_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None


def _path_and_query(method: str, target: bytes) -> tuple[bytes, bytes]:
    if target.startswith(b"/") or method == "CONNECT":
        path, _, query = target.partition(b"#")[0].partition(b"?")
        return path, query
    parts = urlsplit(target)
    return parts.path or b"/", parts.query
