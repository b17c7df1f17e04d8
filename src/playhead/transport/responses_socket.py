"""The Responses API over a WebSocket: each `response.create` is a streamed model call."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from websockets.exceptions import PayloadTooBig
from websockets.frames import CloseCode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from playhead.model.errors import ApiError, TooLarge
from playhead.model.records import Response
from playhead.replaying.events import Serve
from playhead.session.routing import Incoming
from playhead.session.session import Reply, Session
from playhead.session.upstreams import real_key
from playhead.transport.asgi import Receive, Scope, Send, too_large
from playhead.transport.framing import head_of
from playhead.transport.gateway import Gateway
from playhead.transport.http_client import parse_url
from playhead.transport.messages import MessageSocket
from playhead.transport.outside_relay import OutsideRelay
from playhead.transport.playback import play, send_whole
from playhead.transport.protocol import TAKE_OVER
from playhead.transport.provider_client import Unreachable, vendor_of
from playhead.transport.relay import outage, relay
from playhead.transport.responses_events import (
    LAST_EVENTS,
    Create,
    EventSplitter,
    error_event,
    head_of_message,
    with_lane,
)
from playhead.transport.responses_provider import ProviderSocket, Rejected, SocketCall
from playhead.transport.standing import standing
from playhead.transport.turning_away import turned_away
from playhead.transport.unreadable import admit_unreadable
from playhead.transport.websocket import pass_or_refuse, take_over

_OF_THE_HANDSHAKE = (b"connection", b"upgrade", b"sec-websocket-key", b"sec-websocket-version")
_OTHER_EVENT = "of a Responses WebSocket's events, Playhead records only response.create"


async def serve_model_socket(
    app: Gateway,
    other: OutsideRelay,
    handshake: Incoming,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    """For any WebSocket to a model provider."""
    upstream = handshake.upstream
    if TAKE_OVER not in scope["extensions"]:
        raise ApiError(400, "invalid_request", "A WebSocket needs `Connection: Upgrade`.")
    if handshake.path.partition("?")[0].rstrip("/").endswith("/responses"):
        if is_kept := standing.keeps(scope):
            app.let_go()
        await _ResponsesSocket(app, other, handshake, is_kept).serve(scope, receive, send)
        return
    try:
        url = urlsplit(upstream.target(handshake.path))
        parse_url(url.geturl())
    except ValueError:
        message = f"A WebSocket needs a URL in {upstream.variable}."
        raise ApiError(400, "not_recorded", message) from None
    await pass_or_refuse(app, other, url, True, scope, send)


class _ResponsesSocket:
    _agent: MessageSocket

    def __init__(
        self, app: Gateway, other: OutsideRelay, handshake: Incoming, is_kept: bool
    ) -> None:
        self._first_app, self._is_kept = app, is_kept
        headers = [line for line in handshake.headers if not line[0].startswith(b"sec-websocket-")]
        if is_kept:
            headers = [(name, _real_key(value, app.session.environment)) for name, value in headers]
        self._handshake = handshake._replace(headers=headers)
        self._provider = ProviderSocket(
            app, other, self._handshake, self._to_agent, self._provider_ended
        )
        self._lanes: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._calls: set[asyncio.Task[None]] = set()
        self._is_open = self._is_orphaned = False

    @property
    def _app(self) -> Gateway:
        return (self._is_kept and standing.app) or self._first_app

    @property
    def _session(self) -> Session:
        return self._app.session

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if refusal := await self._rejection():
                await play(refusal, receive, send)
                return
            with suppress(ConnectionError):
                self._accept(scope)
                if self._agent.protocol.handshake_exc is None:
                    await self._read()
        finally:
            for call in self._calls:
                call.cancel()
            if self._calls:
                await asyncio.wait(self._calls)
            self._provider.close()
            if self._is_open:
                self._agent.close()

    async def _rejection(self) -> Reply | None:
        """A handshake that failed is a step, since some agents go on by HTTP after one."""
        session, handshake = self._session, self._handshake
        request = session.read(handshake)
        if not session.replay.is_recording:
            with self._app.deciding:
                caller = session.routing.caller(handshake, session.replay.providers)
                decision = session.replay.decide(request, caller)
                if not (isinstance(decision, Serve) and decision.matched):
                    return None
                served = session.receive(handshake, request)
            self._app.commit_soon()
            assert isinstance(served, Reply)
            return served
        try:
            await self._provider.connect()
        except Rejected as rejected:
            stored = told = rejected.response
        except Unreachable as error:
            stored, told = Response(None, cut="provider"), outage(session, error)
        else:
            return None
        with self._app.deciding:
            live = session.receive(handshake, request)
        if isinstance(live, Reply):
            return live
        live.vendor = vendor_of(handshake.upstream) if stored.status else ""
        await session.commit(live, stored)
        return Reply(told)

    def _accept(self, scope: Scope) -> None:
        protocol = ServerProtocol(max_size=self._provider.limit)
        lines = [line for line in scope["headers"] if line[0] in _OF_THE_HANDSHAKE]
        protocol.receive_data(head_of(b"GET / HTTP/1.1", lines))
        (request,) = protocol.events_received()
        assert isinstance(request, Request)
        protocol.send_response(protocol.accept(request))
        self._agent = MessageSocket(protocol, take_over(scope))
        self._agent.flush()
        self._agent.on_ping = self._keep_alive
        self._is_open = True

    async def _read(self) -> None:
        while (message := await self._agent.receive()) is not None:
            head = head_of_message(message)
            if head.type == "response.create":
                call = asyncio.create_task(self._call(Create.of(message, head.stream_id)))
                self._calls.add(call)
                call.add_done_callback(self._call_ended)
                # It leaves before any message that follows it.
                await asyncio.sleep(0)
            else:
                await self._other(message, head.stream_id)
        if isinstance(self._agent.protocol.parser_exc, PayloadTooBig):
            turned_away(self._session, too_large(self._provider.limit))

    async def _call(self, create: Create) -> None:
        app = self._app
        with app.in_flight():
            await self._answer(app, create)
            return
        self._is_orphaned = True

    async def _answer(self, app: Gateway, create: Create) -> None:
        session = app.session
        inside = self._handshake.inside if app is self._first_app else None
        incoming = self._handshake._replace(
            method="POST", body=create.body, content_type="application/json", inside=inside
        )
        async with self._lanes[create.lane]:
            if self._is_orphaned:
                return
            answer = _AgentAnswer(self._agent, create.lane)
            try:
                outcome = await app.decide(incoming)
            except (ApiError, TooLarge) as error:
                outcome = Reply(turned_away(session, error))
            if isinstance(outcome, Reply):
                app.commit_soon()
                await play(outcome, _never, answer.send, session.spec.paced)
            else:
                http = app.provider_client if outcome.outgoing.provider else None
                client = SocketCall(self._provider, create, http)
                await relay(client, session, outcome, "", _never, answer.send)
            if not await answer.finish():
                self._is_orphaned = True

    async def _other(self, message: bytes, lane: str | None) -> None:
        """Such as steering, which changes a response in a way that no step could hold."""
        try:
            origin = parse_url(self._handshake.upstream.url).origin
            name = f"the WebSocket at {origin.authority().decode()}"
            refusal = admit_unreadable(self._app, origin, name, _OTHER_EVENT, is_model=True)
            if refusal is None:
                await (await self._provider.connect()).send(message)
                return
        except Rejected as rejected:
            refusal = rejected.response
        except Unreachable as error:
            refusal = outage(self._session, error)
        except ValueError:
            text = f"A model call was not sent: {_OTHER_EVENT}."
            refusal = self._session.turn_away(400, "not_recorded", text)
        answer = _AgentAnswer(self._agent, lane)
        await send_whole(refusal, answer.send)
        await answer.finish()

    async def _to_agent(self, message: bytes) -> None:
        await self._agent.send(self._app.outside.as_seen(message))

    def _keep_alive(self) -> None:
        if self._provider.socket:
            self._provider.socket.ping()

    def _call_ended(self, call: asyncio.Task[None]) -> None:
        self._calls.discard(call)
        self._is_orphaned |= call.cancelled() or call.exception() is not None
        self._close_if_orphaned()
        if not call.cancelled():
            call.result()

    def _provider_ended(self) -> None:
        self._is_orphaned = True
        self._close_if_orphaned()

    def _close_if_orphaned(self) -> None:
        """The provider holds state for a connection, so the agent must learn that it has ended."""
        if self._is_orphaned and self._is_open and not self._calls:
            socket = self._provider.socket
            given = socket.protocol.close_rcvd if socket else None
            if given and given.code != CloseCode.NO_STATUS_RCVD:
                self._agent.begin_closing(given.code, given.reason)
            else:
                self._agent.begin_closing(CloseCode.INTERNAL_ERROR, "The answer was cut off.")


class _AgentAnswer:
    """Takes an HTTP answer, and gives it to the agent as events."""

    def __init__(self, agent: MessageSocket, lane: str | None) -> None:
        self._agent, self._lane = agent, lane
        self._status = 0
        self._events: EventSplitter | None = None
        self._body = bytearray()
        self._last: list[bytes] = []

    async def send(self, message: dict[str, Any]) -> None:
        if "status" in message:
            self._status = message["status"]
            content_type = dict(message["headers"]).get(b"content-type", b"")
            self._events = EventSplitter() if b"event-stream" in content_type else None
        elif self._events is None:
            self._body += message["body"]
        else:
            ready: list[bytes] = []
            for event in self._events.feed(message["body"]):
                is_held = self._last or head_of_message(event).type in LAST_EVENTS
                (self._last if is_held else ready).append(with_lane(event, self._lane))
            await self._agent.send(*ready)

    async def finish(self) -> bool:
        """Sends the last event, now that the call is stored. False if the answer has none."""
        if self._status and self._events is None:
            self._last = [with_lane(error_event(self._status, bytes(self._body)), self._lane)]
        await self._agent.send(*self._last)
        return bool(self._last)


def _real_key(value: bytes, environment: Mapping[str, str]) -> bytes:
    """A connection that opens in a replay has a placeholder, and may go live in a later block."""
    key = real_key(value.decode("latin-1"), environment)
    return key.encode() if key else value


async def _never() -> dict[str, Any]:
    """The end of the connection cancels its calls, so they need not watch for it."""
    return await asyncio.Future[dict[str, Any]]()
