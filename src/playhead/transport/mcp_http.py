"""MCP over streamable HTTP, as it arrives through the proxy."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import SplitResult

from msgspec import structs

from playhead.model.errors import ApiError
from playhead.model.limits import MIB, check_values
from playhead.model.records import JSON_HEADERS, Response
from playhead.model.values import JsonObject, encode
from playhead.secrets.sent_markers import Outgoing
from playhead.session import mcp_calls as calls
from playhead.session.mcp import EXITED, Connection, McpRoutes, Playback
from playhead.session.mcp_calls import Message, Recording
from playhead.session.mcp_servers import http_server
from playhead.session.refusals import error_response
from playhead.session.upstreams import is_loopback
from playhead.transport.asgi import (
    HANG_UP,
    Receive,
    Scope,
    Send,
    chunk,
    read_request,
    send_nowhere,
    start,
    until_hang_up,
)
from playhead.transport.client_connection import HttpAnswer
from playhead.transport.gateway import Gateway
from playhead.transport.mcp_sse import (
    STREAM,
    STREAM_LINES,
    SsePipe,
    is_stream_request,
    message_event,
    pipes,
)
from playhead.transport.outside_relay import OutsideRelay
from playhead.transport.playback import send_whole
from playhead.transport.provider_client import FAILURES, HOP_BY_HOP
from playhead.transport.responses_events import EventSplitter
from playhead.transport.standing import standing
from playhead.transport.unreadable import admit_older

SESSION = "mcp-session-id"
_KEPT_HEADERS = ("content-type", "location", "www-authenticate", "retry-after")
METHOD = re.compile(
    r"initialize|ping|server/discover"
    r"|(tools|resources|prompts|notifications|logging|completion|subscriptions)/.+"
)
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")

_Key = tuple[str, str, str]
"""The server's address, the URL's query, and the session's id."""


def has_mcp_header(headers: Mapping[str, str]) -> bool:
    return SESSION in headers or "mcp-protocol-version" in headers


def may_be_mcp(method: str, url: SplitResult, headers: Mapping[str, str]) -> bool:
    if SESSION in headers or STREAM in headers.get("accept", ""):
        return True
    return method == "POST" and ("mcp-protocol-version" in headers or "session" in url.query)


class _Messages:
    """What the client is still to be sent on one stream. None breaks it off."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[Message | None] = asyncio.Queue()

    def send(self, message: Message) -> None:
        if message.get("method") != EXITED:
            self.queue.put_nowait(message)

    def hang_up(self, recorded: Response) -> None:
        self.queue.put_nowait(None)


class _Link:
    """A client's MCP session. Its id is Playhead's own if the tape answered the handshake."""

    def __init__(self, routes: McpRoutes, name: str, query: JsonObject, key: _Key) -> None:
        self.stream = _Messages()
        self.connection = Connection(routes, name, query, lambda event: self.stream.send(event))
        self.key, self.real_id = key, key[2]
        self.has_own_id = False
        self.connecting = asyncio.Lock()


class McpOverHttp:
    def __init__(self, app: Gateway, routes: McpRoutes, relay: OutsideRelay) -> None:
        self.app, self.routes, self.relay = app, routes, relay
        self.links: dict[_Key, _Link] = {}

    async def handle(
        self,
        url: SplitResult,
        inside: int | None,
        headers: Mapping[str, str],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> Receive | None:
        """If the request is no MCP after all, the result gives it again from its start."""
        app, method = self.app, scope["method"]
        is_marked = has_mcp_header(headers)
        message: Message | None = None
        body = b""
        if method == "POST" and "json" in headers.get("content-type", ""):
            received = await read_request(scope, receive, app.limits.max_body_mib * MIB, False)
            if received is None:
                return None
            body, again = received.body, _with_body(received.body, receive)
            if b'"jsonrpc"' in body:
                check_values(body, app.limits.max_body_values)
                message = calls.read_message(body)
            if pipe := pipes.get(url.query):
                await send_whole(await pipe.post(body, scope), send)
                return None
            if message is None and body.lstrip()[:1] == b"[" and b'"tools/call"' in body:
                self._refuse_batch(url)
            if message is None or not (
                is_marked or METHOD.fullmatch(message.get("method", "ping"))
            ):
                return again
        elif method in ("GET", "DELETE") and is_marked:
            again = receive
        elif is_stream_request(method, headers) and self.routes.has_stream(url):
            if app.outside.passes(self.routes.name_at(url)):
                return receive
            await SsePipe(app, self.relay, url, scope).serve(receive, send, has_begun=False)
            return None
        else:
            return receive
        with app.deciding:
            app.session.learn_credentials(scope["headers"])
            address, query = http_server(url, app.session.masker)
        name = self.routes.name_at(url)
        if app.outside.passes(name):
            await self.relay.pass_on(url, scope, again, send)
        elif message and STREAM not in headers.get("accept", ""):
            await self._older_stream(url, scope, again, send)
        else:
            key = (address, url.query, headers.get(SESSION, ""))
            link = self.links.get(key) or standing.links.get(key)
            if link is None or (message and message.get("method") in calls.HANDSHAKES):
                link = _Link(self.routes, name, query, key)
                if standing.is_shared(scope):
                    link.connection.name_in = partial(McpRoutes.name_at, url=url)
                    standing.connections[link.connection] = standing.fixture
                self.register(link, key[2])
            with app.deciding:
                link.connection.follow(self.routes)
            if method == "DELETE":
                standing.connections.pop(link.connection, None)
            await _Exchange(self, link, url, scope, body, send).run(message, inside, receive)
        return None

    def register(self, link: _Link, session_id: str) -> None:
        links = standing.links if link.connection.name_in else self.links
        if links.get(link.key) is link:
            del links[link.key]
        link.key = (*link.key[:2], session_id)
        links[link.key] = link

    def _refuse_batch(self, url: SplitResult) -> None:
        """Only one revision of MCP had batches. On this machine, one would pass untouched."""
        session, host = self.app.session, url.hostname or ""
        if is_loopback(host) and not (
            session.replay.is_recording or self.app.outside.passes(url.netloc)
        ):
            raise ApiError(403, "not_recorded", f"{url.netloc} was sent a batch of MCP calls.")

    async def _older_stream(
        self, url: SplitResult, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Its answers come on an HTTP+SSE stream that Playhead never saw."""
        name = f"the MCP server {url.netloc}"
        if refusal := admit_older(self.app, url.netloc, name, is_model=False):
            await send_whole(error_response(403, "not_recorded", refusal), send)
        else:
            await self.relay.pass_on(url, scope, receive, send)


class _Exchange:
    """One HTTP request of an MCP client."""

    def __init__(
        self,
        http: McpOverHttp,
        link: _Link,
        url: SplitResult,
        scope: Scope,
        body: bytes,
        send: Send,
    ) -> None:
        self._http, self._link, self._connection = http, link, link.connection
        self._url, self._scope, self._body, self._send = url, scope, body, send
        self._can_resume = False

    async def run(self, message: Message | None, inside: int | None, receive: Receive) -> None:
        app, connection = self._http.app, self._connection
        with until_hang_up(receive):
            if message and calls.is_request(message):
                messages = _Messages()
                if message["method"] == calls.LISTEN:
                    self._link.stream = messages
                outgoing = Outgoing(self._body, self._url.geturl(), self._scope["headers"])
                with app.deciding:
                    call = connection.request(message, messages, outgoing, self._send_again, inside)
                if isinstance(call, Playback):
                    app.commit_soon()
                    await self._play(message, call, messages)
                else:
                    await self._record(call)
            elif connection.from_client(message) if message else connection.is_live:
                await self._forward(None)
            elif self._scope["method"] == "GET":
                await self._hold_stream()
            else:
                await send_whole(Response(202 if message else 200), self._send)

    async def _play(self, request: Message, playback: Playback, messages: _Messages) -> None:
        send, response = self._send, playback.reply.response
        if response.status != 200 and not playback.reply.denial:
            if (error := calls.read_message(response.body)) and error.get("id") is not None:
                response = structs.replace(response, body=encode(error | {"id": request["id"]}))
            await (send(HANG_UP) if response.status is None else send_whole(response, send))
            return
        session = {}
        if SESSION in response.headers and request["method"] == calls.INITIALIZE:
            session[SESSION] = f"playhead-{secrets.token_hex(8)}"
            self._link.has_own_id = True
            self._http.register(self._link, session[SESSION])
        try:
            playback.start()
            message = await messages.queue.get()
            if message and "method" not in message:
                await send_whole(Response(200, JSON_HEADERS | session, encode(message)), send)
                return
            lines = [(name.encode(), value.encode()) for name, value in session.items()]
            await send(start(200, STREAM_LINES + lines))
            while message and "method" in message:
                await send(chunk(_event(message), more=True))
                message = await messages.queue.get()
            await send(chunk(_event(message)) if message else HANG_UP)
        finally:
            playback.stop()

    async def _hold_stream(self) -> None:
        """The stream for what belongs to no request: the tape's, and later the real server's."""
        await self._send(start(200, STREAM_LINES))
        await self._send(chunk(b":\n\n", more=True))
        while message := await self._link.stream.queue.get():
            await self._send(chunk(_event(message), more=True))
        with suppress(*FAILURES):
            if answer := await self._open(b"", send_nowhere):
                with answer:
                    if STREAM.encode() in answer.header(b"content-type"):
                        await self._pass_events(answer, None)
        await self._send(chunk(b""))

    async def _record(self, recording: Recording) -> None:
        try:
            if recording.clear and (denial := await recording.clear()):
                await send_whole(Response(200, JSON_HEADERS, encode(denial)), self._send)
                return
            await self._forward(recording)
        except asyncio.CancelledError:
            recording.finish({}, "agent")
            raise
        # A server may close a stream and let the client fetch the rest by its last event's id.
        if not self._can_resume:
            recording.finish({}, "provider")

    async def _forward(self, recording: Recording | None) -> None:
        send, answer = self._send, None
        try:
            await self._connect()
            if answer := await self._open(self._body, send):
                with answer:
                    await self._pass_answer(answer, recording)
        except FAILURES:
            if recording and answer is None:
                recording.save(Response(None, cut="provider"))
            await send(HANG_UP)

    async def _send_again(self, outgoing: Outgoing) -> Response:
        request, scope = calls.as_own(outgoing.body), self._scope | {"headers": outgoing.headers}
        own = _Exchange(self._http, self._link, self._url, scope, b"", send_nowhere)
        await own._connect()
        if (answer := await own._open(encode(request), send_nowhere)) is None:
            raise ConnectionError
        with answer:
            body = b"".join([piece async for piece in _pieces(answer)])
        for data in EventSplitter().feed(body + b"\n\n") or [body]:
            if (message := calls.read_message(data)) and message.get("id") == request["id"]:
                return Response(answer.status, body=encode(calls.outcome_of(message)))
        return Response(answer.status)

    async def _connect(self) -> None:
        """Tell the real server what the client has so far told the tape."""
        link, connection = self._link, self._connection
        async with link.connecting:
            if connection.is_live:
                return
            for message in list(connection.setup) if link.has_own_id else ():
                if (answer := await self._open(encode(message), send_nowhere, "POST")) is None:
                    return
                with answer:
                    link.real_id = answer.header(SESSION.encode()).decode() or link.real_id
                    while await answer.read():
                        pass
                if answer.status >= 300:
                    # The request itself will meet this too, and the next one tries again.
                    return
            connection.is_live = True
            if link.has_own_id:
                link.stream.queue.put_nowait(None)

    async def _open(self, body: bytes, send: Send, method: str = "") -> HttpAnswer | None:
        """With `method`, it is a request of Playhead's own, with the client's credentials."""
        left_out = {SESSION.encode(), b"accept-encoding"}
        if method:
            left_out |= {b"mcp-method", b"mcp-name"}
        lines = [line for line in self._scope["headers"] if line[0] not in left_out]
        lines.append((b"accept-encoding", b"identity"))
        if self._link.real_id:
            lines.append((SESSION.encode(), self._link.real_id.encode("latin-1")))
        scope = self._scope | {"headers": lines, "method": method or self._scope["method"]}
        relay = self._http.relay
        return await relay.open(*relay.filled(self._url, scope, body), send)

    async def _pass_answer(self, answer: HttpAnswer, recording: Recording | None) -> None:
        link, given = self._link, answer.header(SESSION.encode()).decode("latin-1")
        lines = [(name.lower(), value) for name, value in answer.headers]
        lines = [line for line in lines if line[0] not in HOP_BY_HOP]
        if link.has_own_id:
            lines = [line for line in lines if line[0] != SESSION.encode()]
        elif given and recording and recording.request["method"] == calls.INITIALIZE:
            link.real_id, recording.headers[SESSION] = given, "playhead-masked"
            self._http.register(link, given)
        if answer.status == 200 and STREAM.encode() in answer.header(b"content-type"):
            await self._send(start(200, lines))
            await self._send(chunk(b"", more=True))
            await self._pass_events(answer, recording)
            await self._send(chunk(b""))
            return
        body = b"".join([piece async for piece in _pieces(answer)])
        if recording and answer.status == 200 and (message := calls.read_message(body)):
            recording.finish(calls.outcome_of(message))
        elif recording:
            kept = {name: answer.header(name.encode()).decode("latin-1") for name in _KEPT_HEADERS}
            # 200 is for an answer in the stored form, and this is no answer at all.
            status = 502 if answer.status == 200 else answer.status
            recording.save(Response(status, {n: each for n, each in kept.items() if each}, body))
        body = self._http.app.outside.as_seen(body)
        await self._send(start(answer.status, [*lines, (b"content-length", b"%d" % len(body))]))
        await self._send(chunk(body))

    async def _pass_events(self, answer: HttpAnswer, recording: Recording | None) -> None:
        unfinished, moved = bytearray(), self._http.app.session.moved_root
        async for piece in _pieces(answer):
            searched = max(len(unfinished) - 3, 0)
            unfinished += piece
            whole = b""
            if _EVENT_END.search(unfinished, searched):
                *events, rest = _EVENT_END.split(bytes(unfinished))
                whole = bytes(unfinished).removesuffix(rest)
                unfinished = bytearray(rest)
                for event in events:
                    self._take_event(event.splitlines(), recording)
            # A path that is to be renamed may span two pieces, so it waits for its event's end.
            if ready := moved.as_seen(whole) if moved else piece:
                await self._send(chunk(ready, more=True))

    def _take_event(self, lines: list[bytes], recording: Recording | None) -> None:
        self._can_resume |= any(line.startswith(b"id:") for line in lines)
        data = b"\n".join(line[5:] for line in lines if line.startswith(b"data:"))
        if message := calls.read_message(data):
            with self._http.app.deciding:
                self._connection.from_server(message, recording)


def _event(message: Message) -> bytes:
    return message_event(encode(message))


async def _pieces(answer: HttpAnswer) -> AsyncIterator[bytes]:
    while piece := await answer.read():
        yield piece


def _with_body(body: bytes, receive: Receive) -> Receive:
    first = [{"type": "http.request", "body": body}]

    async def again() -> dict[str, Any]:
        return first.pop() if first else await receive()

    return again
