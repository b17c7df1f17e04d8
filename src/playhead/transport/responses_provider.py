"""The WebSocket to the provider that stands behind one of an agent's, for the Responses API."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Self

from websockets.client import ClientProtocol
from websockets.http11 import Response as Handshake
from websockets.protocol import State
from websockets.uri import WebSocketURI

from playhead.model.limits import MIB
from playhead.model.records import Response
from playhead.providers.headers import kept_headers
from playhead.session.routing import Headers, Incoming
from playhead.session.upstreams import Upstream
from playhead.transport.gateway import Gateway
from playhead.transport.http_client import parse_url
from playhead.transport.messages import MessageSocket
from playhead.transport.outside_relay import OutsideRelay
from playhead.transport.provider_client import (
    FAILURES,
    HOP_BY_HOP,
    ProviderAnswer,
    ProviderClient,
    Unreachable,
)
from playhead.transport.responses_events import (
    LAST_EVENTS,
    Create,
    Head,
    as_event,
    head_of_message,
    without_lane,
)

_MESSAGES_BUFFERED = 64


class Rejected(Exception):
    """The provider answered the handshake with an ordinary response."""

    def __init__(self, response: Response) -> None:
        self.response = response


class _Answer:
    """A call's events, read as the body of an HTTP answer."""

    def __init__(self, release: Callable[["_Answer"], None]) -> None:
        self.status = 200
        self.headers = [(b"content-type", b"text/event-stream; charset=utf-8")]
        self.events: asyncio.Queue[tuple[Head, bytes] | None] = asyncio.Queue(_MESSAGES_BUFFERED)
        self.is_whole = False
        self._release = release
        self._first: bytes | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release(self)

    def header(self, name: bytes) -> bytes:
        return dict(self.headers).get(name, b"")

    def be_error(self, status: int, body: bytes) -> None:
        self.status, self.headers = status, [(b"content-type", b"application/json")]
        self._first, self.is_whole = body, True

    async def wait_for_head(self) -> None:
        event = await self.events.get()
        if event is None:
            self.events.put_nowait(None)
        elif event[0].type == "error" and isinstance(status := event[0].status, int):
            self.be_error(status if status >= 400 else 502, event[1])
        else:
            self._first = self._piece(*event)

    async def read(self) -> bytes:
        if self._first is not None:
            piece, self._first = self._first, None
            return piece
        if self.is_whole:
            return b""
        if (event := await self.events.get()) is None:
            raise ConnectionError("it closed the connection")
        return self._piece(*event)

    def _piece(self, head: Head, message: bytes) -> bytes:
        self.is_whole = head.type in LAST_EVENTS
        return as_event(message, head.type)


class ProviderSocket:
    def __init__(
        self,
        app: Gateway,
        outside: OutsideRelay,
        handshake: Incoming,
        on_other: Callable[[bytes], Awaitable[None]],
        on_end: Callable[[], None],
    ) -> None:
        """`on_other` takes the messages that belong to no call."""
        self.limit = app.limits.max_body_mib * MIB
        self.socket: MessageSocket | None = None
        self._outside, self._handshake = outside, handshake
        self._on_other, self._on_end = on_other, on_end
        self._connecting = asyncio.Lock()
        self._reading: asyncio.Task[None] | None = None
        self._answers: dict[str | None, _Answer] = {}

    async def connect(self) -> MessageSocket:
        """Only the first time. Raises Rejected or Unreachable."""
        async with self._connecting:
            if self.socket is None:
                try:
                    self.socket = await self._open()
                except FAILURES as error:
                    raise Unreachable(self._handshake.upstream, error) from error
                self._reading = asyncio.create_task(self._read(self.socket))
            return self.socket

    def close(self) -> None:
        if self._reading and self.socket:
            self._reading.cancel()
            self.socket.close()

    async def ask(self, message: bytes, lane: str | None) -> _Answer:
        answer = _Answer(self._release)
        try:
            socket = await self.connect()
        except Rejected as rejected:
            answer.be_error(rejected.response.status or 502, rejected.response.body)
            return answer
        if socket.protocol.state is State.OPEN:
            self._answers[lane] = answer
            await socket.send(message)
        else:
            answer.events.put_nowait(None)
        await answer.wait_for_head()
        return answer

    def _release(self, answer: _Answer) -> None:
        if answer in self._answers.values():
            # The rest of its events would pass for the next call's.
            self.close()
            self._cut_answers()

    async def _open(self) -> MessageSocket:
        upstream = self._handshake.upstream
        origin, target, basic_auth = parse_url(upstream.target(self._handshake.path))
        path, _, query = target.decode().partition("?")
        uri = WebSocketURI(origin.scheme == "https", origin.host, origin.port, path, query)
        protocol = ClientProtocol(uri, max_size=self.limit)
        request = protocol.connect()
        lines = [line for line in self._handshake.headers if line[0] not in HOP_BY_HOP]
        if basic_auth:
            lines = [line for line in lines if line[0] != b"authorization"]
            lines.append((b"authorization", basic_auth))
        for name, value in lines:
            request.headers[name.decode()] = value.decode("latin-1")
        protocol.send_request(request)
        proxy = self._outside.proxy_for(origin.scheme, origin.authority().decode())
        socket = MessageSocket(protocol, await self._outside.client.open_streams(origin, proxy))
        try:
            socket.flush()
            answer = await socket.next_event()
            if isinstance(answer, Handshake) and answer.status_code >= 300:
                headers = kept_headers(answer.headers.raw_items())
                raise Rejected(Response(answer.status_code, headers, bytes(answer.body or b"")))
            if answer is None or protocol.handshake_exc:
                raise ConnectionError("it did not open a WebSocket")
        except BaseException:
            socket.close()
            raise
        return socket

    async def _read(self, socket: MessageSocket) -> None:
        while (message := await socket.receive()) is not None:
            head = head_of_message(message)
            if (answer := self._answers.get(head.stream_id)) is None:
                await self._on_other(message)
                continue
            if head.type in LAST_EVENTS:
                del self._answers[head.stream_id]
            await answer.events.put((head, without_lane(message, head)))
        socket.close()
        while self._answers:
            await self._answers.popitem()[1].events.put(None)
        self._on_end()

    def _cut_answers(self) -> None:
        while self._answers:
            events = self._answers.popitem()[1].events
            while not events.empty():
                events.get_nowait()
            events.put_nowait(None)
        self._on_end()


class SocketCall(NamedTuple):
    """What the relay needs of a client, for one `response.create`."""

    provider: ProviderSocket
    create: Create
    http: ProviderClient | None
    """For a call that is translated for another provider, and so leaves by HTTP."""

    async def open(
        self, upstream: Upstream, method: str, path: str, headers: Headers, body: bytes
    ) -> ProviderAnswer:
        answer = await self.provider.ask(self.create.message_with(body), self.create.lane)
        return ProviderAnswer(upstream, answer, self.provider.limit)

    async def fetch(
        self, upstream: Upstream, method: str, path: str, headers: Headers, body: bytes
    ) -> Response:
        if self.http:
            return await self.http.fetch(upstream, method, path, headers, body)
        return await (await self.open(upstream, method, path, headers, body)).whole()
