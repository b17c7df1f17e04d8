"""The ASGI application for one session. No framework sits on this path."""

from __future__ import annotations

import asyncio
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from playhead.hooks import ASK_IN_DOUBT, ASK_UNHOOKED
from playhead.model.errors import ApiError, TooLarge
from playhead.model.limits import MIB, Limits, check_values
from playhead.model.records import JSON_HEADERS, Response
from playhead.model.values import encode
from playhead.session.environment import TOKEN_PATH
from playhead.session.holding import RunsAhead, once_decided
from playhead.session.outside import OutsideRoutes
from playhead.session.refusals import error_response
from playhead.session.routing import Incoming
from playhead.session.session import Live, Reply, Session
from playhead.session.tool_marks import without_tool_mark
from playhead.session.tool_routes import ToolRoutes
from playhead.session.upstreams import PLACEHOLDER, Upstream
from playhead.transport.asgi import Receive, Received, Scope, Send, header, read_request
from playhead.transport.playback import play
from playhead.transport.turning_away import turned_away

if TYPE_CHECKING:
    from playhead.session.mcp import McpRoutes
    from playhead.transport.provider_client import ProviderClient
    from playhead.transport.proxy import Proxy

IN_MEMORY = "in-memory"
"""The type of a scope that has no connection and no event loop behind it."""
# Replayed steps are safe in the parent run, so a fork's copies of them are written in batches.
_COPY_DELAY_S = 0.25
# For a client that Playhead has hooked: what it would send through the proxy, without the TLS.
_VIA = re.compile(r"/via/(https?)/(.+)")


class SessionApp:
    def __init__(self, session: Session, base_url: str, limits: Limits) -> None:
        self.session = session
        self.tools = ToolRoutes(session, is_local=True)
        self.outside = OutsideRoutes(session, limits)
        self.limits = limits
        self.metered: Callable[[dict[str, str]], dict[str, str]] | None = None
        """Under a cap: changes an MCP server's variables, so that its own model calls count."""
        self.has_process: Callable[[int], bool] = lambda pid: False
        """Whether it is known as the agent's, for one whose variables do not tell."""
        self._base_url = base_url
        self._limit = limits.max_body_mib * MIB
        self._most_values = limits.max_body_values
        self._client: ProviderClient | None = None
        self._proxy: Proxy | None = None
        self._mcp: McpRoutes | None = None
        self._in_flight: set[asyncio.Task[object]] = set()
        self._copy_timer: asyncio.TimerHandle | None = None
        # A call in memory is decided on its caller's thread.
        self.deciding = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self._in_flight)

    @property
    def is_idle(self) -> bool:
        """There is nothing to close."""
        return not (self.is_busy or self.session.journal or self._proxy)

    async def handle(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        """`path` is what follows the session's base URL, still percent-encoded."""
        session = self.session
        if "/via/" in path and (via := _VIA.fullmatch(without_tool_mark(path)[0])):
            query = scope["query_string"].decode("latin-1")
            url = f"{via[1]}://{via[2]}" + (f"?{query}" if query else "")
            await self.handle_proxied(url, without_tool_mark(path)[1], scope, receive, send)
            return
        if path.endswith("/mcp") and header(scope, b"upgrade") == b"playhead-mcp":
            from playhead.transport.mcp_stdio import serve_wrapper

            with self.in_flight():
                await serve_wrapper(self, scope)
            return
        try:
            received = await read_request(scope, receive, self._limit)
            if received is None:
                return
            if received.websocket and session.agent and not session.agent.profile.websockets:
                await play(Reply(error_response(426, "use_http", "Use HTTP.")), receive, send)
                return
            plain = received._replace(websocket=False) if received.websocket else received
            incoming = provider_call(session.routing.upstreams, path, scope, plain)
            if incoming is None:
                with self.deciding:
                    response = self._other_route(without_tool_mark(path)[0], received.body)
                await play(Reply(response), receive, send)
                return
            if received.websocket:
                from playhead.transport.responses_socket import serve_model_socket

                with self.in_flight():
                    await serve_model_socket(self, self.proxy.relay, incoming, scope, receive, send)
                return
            outcome: Reply | Live | None
            try:
                outcome = await self._decide_now(incoming)
            except RunsAhead:
                with self.in_flight():
                    outcome = await self.decide(incoming)
                if outcome is None:
                    return
        except (ApiError, TooLarge) as error:
            await play(Reply(turned_away(session, error)), receive, send)
            return
        base = upstream_base(self._base_url, path, incoming)
        if scope["type"] == IN_MEMORY and isinstance(outcome, Reply):
            await play(outcome, receive, send, base=base)
            return
        with self.in_flight():
            if isinstance(outcome, Reply):
                self.commit_soon()
                await play(outcome, receive, send, session.spec.paced, base)
            else:
                from playhead.transport.relay import relay

                await relay(self.provider_client, session, outcome, base, receive, send)

    async def decide(self, incoming: Incoming) -> Reply | Live:
        return await once_decided(lambda: self._decide_now(incoming))

    async def _decide_now(self, incoming: Incoming) -> Reply | Live:
        with self.deciding:
            return self.session.receive(incoming, self.session.read(incoming), may_hold=True)

    async def handle_proxied(
        self, url: str, inside: int | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """For a request that the agent meant for `url`."""
        with self.in_flight():
            await self.proxy.handle(url, inside, scope, receive, send)

    @property
    def proxy(self) -> Proxy:
        if self._proxy is None:
            from playhead.transport.proxy import Proxy

            self._proxy = Proxy(self)
        return self._proxy

    @property
    def mcp(self) -> McpRoutes:
        if self._mcp is None:
            from playhead.session.mcp import McpRoutes

            self._mcp = McpRoutes(self.session, self.outside, self.limits)
        return self._mcp

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """The end of the session cancels the current task while it is in here."""
        task = asyncio.current_task()
        assert task is not None
        self._in_flight.add(task)
        try:
            yield
        except asyncio.CancelledError:
            pass  # The session has ended, and the connection ends with it.
        finally:
            self._in_flight.discard(task)

    def let_go(self) -> None:
        """The current task serves a connection that outlasts the session."""
        self._in_flight.discard(asyncio.current_task())

    async def close(self) -> None:
        """Cut what is still open, so that it is recorded as cut and reaches no later session."""
        for task in self._in_flight:
            task.cancel()
        if self._in_flight:
            await asyncio.wait(self._in_flight)
        if self._mcp:
            self._mcp.close()
        if self._copy_timer:
            self._copy_timer.cancel()
        if self.session.journal:
            self.tools.close()
            self.session.journal.close()
        if self._client:
            await self._client.close()
        if self._proxy:
            await self._proxy.close()

    @property
    def provider_client(self) -> ProviderClient:
        if self._client is None:
            from playhead.transport.provider_client import ProviderClient

            self._client = ProviderClient(self.session.environment, self.session.own_proxies)
        return self._client

    def commit_soon(self) -> None:
        if self.session.journal and self._copy_timer is None:
            self._copy_timer = asyncio.get_running_loop().call_later(_COPY_DELAY_S, self._commit)

    def _commit(self) -> None:
        self._copy_timer = None
        if self.session.journal:
            self.session.journal.writer.commit()

    def _other_route(self, path: str, body: bytes) -> Response:
        if path.startswith("/tools/"):
            check_values(body, self._most_values)
            self.commit_soon()
            return self.tools.answer(path.removeprefix("/tools"), body)
        if path == "/unwrapped-mcp":
            from playhead.transport.mcp_unwrapped import admit_unwrapped

            return admit_unwrapped(self, body)
        if path in (ASK_UNHOOKED, ASK_IN_DOUBT):
            from playhead.transport.unhooked import admit_unhooked

            return admit_unhooked(self, body, is_http=path == ASK_UNHOOKED)
        if path == TOKEN_PATH:
            token = {"access_token": PLACEHOLDER + "a-login", "expires_in": 3600}
            return Response(200, JSON_HEADERS, encode(token))
        return error_response(404, "not_found", "No provider is behind this path.")


def provider_call(
    upstreams: Mapping[str, Upstream], path: str, scope: Scope, received: Received
) -> Incoming | None:
    """None if `path` leads to no upstream."""
    path, inside = without_tool_mark(path)
    segment, slash, below = path[1:].partition("/")
    upstream, below = upstreams.get(segment), slash + below
    if upstream is None:
        return None
    if received.websocket:
        message = "A server cannot record or replay a WebSocket. Use the SDK's HTTP transport."
        raise ApiError(400, "not_recorded", message)
    if upstream.suffix and below.startswith(f"{upstream.suffix}/"):
        below = below[len(upstream.suffix) :]
    if query := scope["query_string"]:
        below = f"{below}?{query.decode('latin-1')}"
    return Incoming(upstream, scope["method"], below, scope["headers"], *received[:3], inside)


def upstream_base(base_url: str, path: str, incoming: Incoming) -> str:
    """The base URL by which the agent reached this call's upstream."""
    segment = without_tool_mark(path)[0][1:].partition("/")[0]
    return f"{base_url}/{segment}{incoming.upstream.suffix}"
