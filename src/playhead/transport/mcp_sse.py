"""MCP by the HTTP+SSE transport of 2024: a stream from the server, and a POST per message."""

import asyncio
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import SplitResult, urljoin, urlsplit

from playhead.model.records import Response
from playhead.model.values import encode
from playhead.secrets.sent_markers import Outgoing
from playhead.session import mcp_calls as calls
from playhead.session.mcp import Connection, McpRoutes
from playhead.session.mcp_servers import http_server
from playhead.transport.asgi import Receive, Scope, Send, chunk, send_nowhere, start, until_hang_up
from playhead.transport.client_connection import HttpAnswer
from playhead.transport.gateway import Gateway
from playhead.transport.mcp_pipe import McpPipe
from playhead.transport.outside_relay import OutsideRelay
from playhead.transport.provider_client import FAILURES
from playhead.transport.responses_events import EventSplitter
from playhead.transport.standing import standing

STREAM = "text/event-stream"
STREAM_LINES = [(b"content-type", STREAM.encode()), (b"cache-control", b"no-cache")]

_ENDPOINT_EVENT = re.compile(rb"^event: ?endpoint\r?$", re.MULTILINE)

pipes: dict[str, "SsePipe"] = {}
"""By the query of the URL that the client posts to."""


class IsMcpStream(Exception):
    """Nothing in a request says that it opens such a stream. Its first event does."""


def watching(send: Send) -> Send:
    """Raises IsMcpStream in place of sending that event."""
    is_decided = False

    async def watch(message: dict[str, Any]) -> None:
        nonlocal is_decided
        if not is_decided:
            if _ENDPOINT_EVENT.search(body := message.get("body", b"")):
                raise IsMcpStream
            is_decided = b"data:" in body or message.get("status", 200) != 200
        await send(message)

    return watch


def message_event(line: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % line


def is_stream_request(method: str, headers: Mapping[str, str]) -> bool:
    return method == "GET" and STREAM in headers.get("accept", "")


class SsePipe(McpPipe):
    """The client's stream is Playhead's own. The real one opens with the first live message."""

    def __init__(self, app: Gateway, relay: OutsideRelay, url: SplitResult, scope: Scope) -> None:
        super().__init__(app, standing.keeps(scope))
        self._relay, self._url, self._scope = relay, url, scope
        self._events: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._unsent: list[bytes] = []
        self._sending = asyncio.Lock()
        self._endpoint: SplitResult | None = None
        self._reading: asyncio.Task[None] | None = None
        self._post_scope = scope

    async def serve(self, receive: Receive, send: Send, has_begun: bool) -> None:
        if self.is_kept:
            self.app.let_go()
        routes, key = self.app.mcp, f"session_id=playhead-{secrets.token_hex(16)}"
        with self.app.deciding:
            self.app.session.learn_credentials(self._scope["headers"])
            query = http_server(self._url, self.app.session.masker)[1]
            connection = Connection(routes, routes.name_at(self._url), query, self.send)
            self.connect(connection, partial(McpRoutes.name_at, url=self._url))
            connection.note_stream()
        pipes[key] = self
        try:
            with until_hang_up(receive):
                if not has_begun:
                    await send(start(200, STREAM_LINES))
                await send(chunk(f"event: endpoint\ndata: /messages?{key}\n\n".encode(), more=True))
                while (line := await self._events.get()) is not None:
                    await send(chunk(message_event(line), more=True))
                await send(chunk(b""))
        finally:
            del pipes[key]
            self.disconnect()
            if self._reading:
                self._reading.cancel()

    async def post(self, body: bytes, scope: Scope) -> Response:
        self._post_scope = scope
        with self.deciding():
            self.app.session.learn_credentials(scope["headers"])
            self.from_client(body)
        await self.flush()
        return Response(202)

    def outgoing(self, line: bytes) -> Outgoing:
        headers = [*self._scope["headers"], *self._post_scope["headers"]]
        return Outgoing(line, self._url.geturl(), headers)

    def write_client(self, line: bytes) -> None:
        self._events.put_nowait(b" ".join(line.splitlines()))

    def write_server(self, line: bytes) -> None:
        self._unsent.append(line)

    def end(self, status: str) -> None:
        self._events.put_nowait(None)

    async def flush(self) -> None:
        async with self._sending:
            while self._unsent:
                line, problem = self._unsent.pop(0), "could not be reached"
                with suppress(*FAILURES):
                    self._endpoint = self._endpoint or await self._open_stream()
                    with await self._request(self._endpoint, self._post_scope, line) as answer:
                        problem = f"answered with HTTP status {answer.status}"
                        if answer.status < 300:
                            continue
                if (message := calls.read_message(line)) and calls.is_request(message):
                    failure = calls.failure(message, f"The server {problem}.")
                    with self.deciding():
                        self.from_server(encode(calls.answer_to(message, failure)))

    async def _request(self, url: SplitResult, scope: Scope, body: bytes) -> HttpAnswer:
        lines = [line for line in scope["headers"] if line[0] != b"accept-encoding"]
        url, scope, body = self._relay.filled(url, scope | {"headers": lines}, body)
        if answer := await self._relay.open(url, scope, body, send_nowhere):
            return answer
        raise ConnectionError

    async def _open_stream(self) -> SplitResult:
        answer = await self._request(self._url, self._scope, b"")
        found: asyncio.Future[bytes] = asyncio.Future()
        self._reading = asyncio.create_task(self._read(answer, found))
        endpoint = urlsplit(urljoin(self._url.geturl(), (await found).decode()))
        # The client's credentials go there.
        if endpoint[:2] != self._url[:2]:
            raise ConnectionError
        return endpoint

    async def _read(self, answer: HttpAnswer, endpoint: asyncio.Future[bytes]) -> None:
        events = EventSplitter()
        with answer, suppress(*FAILURES):
            while answer.status == 200 and (piece := await answer.read()):
                for data in events.feed(piece):
                    if not endpoint.done():
                        endpoint.set_result(data)
                        continue
                    with self.deciding():
                        self.from_server(data)
                if self._unsent and endpoint.done():
                    await self.flush()
        if endpoint.done():
            with self.deciding():
                self.server_ended("1")
        else:
            endpoint.set_exception(ConnectionError())
