"""Sorts what an agent sends through the proxy: model calls, telemetry, outside calls, the rest."""

from collections import Counter
from contextlib import suppress
from functools import cached_property
from urllib.parse import SplitResult, urlsplit

from playhead.hooks.routing import OWN_PROXY
from playhead.model.encodings import decompress
from playhead.model.errors import ApiError, TooLarge
from playhead.model.limits import MIB, check_values
from playhead.model.records import JSON_HEADERS, Response
from playhead.session.http_requests import outside_request
from playhead.session.outside import OutsideReply
from playhead.session.refusals import error_response
from playhead.session.session import Reply
from playhead.session.tool_marks import with_tool_mark
from playhead.session.upstreams import is_loopback
from playhead.transport.addresses import gateway_path, is_provider_host
from playhead.transport.asgi import Receive, Scope, Send, read_request
from playhead.transport.gateway import Gateway
from playhead.transport.mcp_http import McpOverHttp, may_be_mcp
from playhead.transport.outside_relay import OutsideRelay
from playhead.transport.playback import play, send_whole
from playhead.transport.protocol import TAKE_OVER
from playhead.transport.telemetry import is_telemetry
from playhead.transport.websocket import pass_or_refuse

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Proxy:
    def __init__(self, app: Gateway) -> None:
        self._app, self._session = app, app.session
        self.relay = OutsideRelay(app.session, app.outside, app.limits)
        self.verified: set[str] = set()
        """The hosts whose certificates Playhead has accepted."""
        self.unreadable: dict[str, str] = {}
        """The hosts that are tunnelled, each with the cause."""
        self.hang_ups: Counter[str] = Counter()
        """By host, the handshakes in a row that its client has broken off."""

    @cached_property
    def _mcp(self) -> McpOverHttp:
        return McpOverHttp(self._app, self._app.mcp, self.relay)

    async def close(self) -> None:
        await self.relay.close()

    async def handle(
        self, url: str, inside: int | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            await self._sort(_split(url), inside, scope, receive, send)
        except (ApiError, TooLarge) as error:
            kind = (error.status, error.type) if isinstance(error, ApiError) else (413, "too_large")
            await send_whole(self._session.turn_away(*kind, f"{error} It was not sent."), send)

    async def _sort(
        self, url: SplitResult, inside: int | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        app, session, method = self._app, self._session, scope["method"]
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        if own_proxy := headers.pop(OWN_PROXY, None):
            scope["headers"] = [line for line in scope["headers"] if line[0] != OWN_PROXY.encode()]
            session.own_proxies[url.netloc] = own_proxy
        agent = session.agent
        if agent and agent.is_background(url, headers):
            await self._background(url, scope, receive, send)
            return
        if may_be_mcp(method, url, headers):
            unread = await self._mcp.handle(url, inside, headers, scope, receive, send)
            if unread is None:
                return
            receive = unread
        is_websocket = TAKE_OVER in scope.get("extensions", ())
        is_agents = agent is not None and agent.is_sender(headers)
        if is_telemetry(method, url) and not is_websocket:
            if session.spec.is_live:
                await self.relay.pass_on(url, scope, receive, send)
            elif await read_request(scope, receive, app.limits.max_body_mib * MIB, unpack=False):
                await send_whole(_acknowledgement(headers.get("content-type", "")), send)
        elif path := gateway_path(
            session.routing.upstreams, method, url._replace(query=""), headers, is_agents
        ):
            path = path if inside is None else with_tool_mark(path, inside)
            await app.handle(path, scope, receive, send)
        elif is_websocket:
            is_model = is_provider_host(session.routing.upstreams, url.netloc)
            await pass_or_refuse(app, self.relay, url, is_model, scope, send)
        elif is_loopback(url.hostname or "") or app.outside.passes(url.netloc):
            await self.relay.pass_on(url, scope, receive, send)
        else:
            await self._outside(url, inside, headers, scope, receive, send)

    async def _background(
        self, url: SplitResult, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """A coding agent's own look-ups. Given an error, it keeps what it has cached."""
        limit = self._app.limits.max_body_mib * MIB
        if self._session.spec.is_live:
            await self.relay.pass_on(url, scope, receive, send)
        elif await read_request(scope, receive, limit, unpack=False):
            await send_whole(error_response(404, "offline", "This is a replay."), send)

    async def _outside(
        self,
        url: SplitResult,
        inside: int | None,
        headers: dict[str, str],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        app, session, limit = self._app, self._session, self._app.limits.max_body_mib * MIB
        # It leaves as it came: a signature may cover its bytes.
        received = await read_request(scope, receive, limit, unpack=False)
        if received is None:
            return
        plain = received.body
        if encoding := headers.get("content-encoding"):
            with suppress(ValueError):
                plain = decompress(plain, encoding.lower(), limit)
        if plain.lstrip()[:1] in b"{[":
            check_values(plain, app.limits.max_body_values)
        with app.deciding:
            session.learn_credentials(scope["headers"])
            asked = outside_request(
                scope["method"], url, received.content_type, plain, session.masker
            )
            outcome = app.outside.receive(asked, inside)
        if isinstance(outcome, OutsideReply):
            app.commit_soon()
            await play(Reply(outcome.response, outcome.recorded), receive, send, session.spec.paced)
        else:
            await self.relay.record(outcome, url, received.body, scope, receive, send)


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in _DEFAULT_PORTS and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ApiError(400, "invalid_request", "The proxy was given no http or https URL.")
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS[parts.scheme])
    return parts._replace(netloc=host)


def _acknowledgement(content_type: str) -> Response:
    if "protobuf" in content_type:
        return Response(200, {"content-type": content_type})
    return Response(200, JSON_HEADERS, b"{}")
