"""Sorts what an agent sends through the proxy: model calls, telemetry, outside calls, the rest."""

from collections import Counter
from contextlib import suppress
from functools import cached_property, partial
from urllib.parse import SplitResult

from playhead.hooks.routing import CERTIFICATE, HOOKED, NO_CONNECTION, OWN_PROXY
from playhead.model.encodings import decompress
from playhead.model.errors import ApiError, TooLarge
from playhead.model.limits import MIB, check_values
from playhead.model.records import JSON_HEADERS, Response
from playhead.secrets.sent_markers import Outgoing
from playhead.session.http_requests import outside_request
from playhead.session.logins import Made
from playhead.session.mcp_servers import http_server
from playhead.session.outside import OutsideReply
from playhead.session.refusals import error_response
from playhead.session.session import Reply
from playhead.session.tool_marks import with_tool_mark
from playhead.session.upstreams import stays_here
from playhead.transport.addresses import (
    fetches_credentials,
    gateway_path,
    is_provider_host,
    was_model_call,
)
from playhead.transport.asgi import Receive, Scope, Send, read_request
from playhead.transport.browsers import BROWSER, is_browsers_own
from playhead.transport.gateway import Gateway
from playhead.transport.mcp_http import McpOverHttp, may_be_mcp
from playhead.transport.mcp_sse import IsMcpStream, SsePipe, is_stream_request, watching
from playhead.transport.no_connection import send_failure
from playhead.transport.outside_forms import plain_url
from playhead.transport.outside_relay import WANTS_CERTIFICATE, OutsideRelay
from playhead.transport.playback import play, send_whole
from playhead.transport.protocol import TAKE_OVER
from playhead.transport.telemetry import is_telemetry
from playhead.transport.turning_away import turned_away
from playhead.transport.websocket import pass_or_refuse

_OF_THE_HOOKS = (OWN_PROXY.encode(), HOOKED.encode())
_SOCKS = "its client uses a SOCKS proxy"


class Proxy:
    def __init__(self, app: Gateway) -> None:
        self._app, self._session = app, app.session
        self.relay = OutsideRelay(app.session, app.outside, app.limits)
        self.verified: set[str] = set()
        """The hosts whose certificates Playhead has accepted."""
        self.unreadable = self.relay.unreadable
        """The hosts that are tunnelled, each with the cause."""
        self.trusted: set[str] = set()
        """The hosts for which a client has accepted Playhead's certificate."""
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
            await send_whole(turned_away(self._session, error), send)

    async def _sort(
        self, url: SplitResult, inside: int | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        app, session, method = self._app, self._session, scope["method"]
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        scope["is_hooked"] = headers.pop(HOOKED, None) is not None
        scope["headers"] = [line for line in scope["headers"] if line[0] not in _OF_THE_HOOKS]
        if way := headers.pop(OWN_PROXY, None):
            if way != CERTIFICATE:
                session.own_proxies[url.netloc] = way
            is_alone = way == CERTIFICATE or way.startswith("socks")
            if is_alone and self._may_go_alone(url, method, headers):
                cause = WANTS_CERTIFICATE if way == CERTIFICATE else _SOCKS
                await send_whole(self.relay.send_alone(url.netloc, cause), send)
                return
        agent = session.agent
        if (agent and agent.is_background(url, headers)) or (
            BROWSER in scope and is_browsers_own(url, headers) and not self._is_untouched(url)
        ):
            # A program's own look-ups. Given an error, it keeps what it has cached.
            offline = error_response(404, "offline", "This is a replay.")
            await self._only_live(url, offline, scope, receive, send)
            return
        if may_be_mcp(method, url, headers):
            unread = await self._mcp.handle(url, inside, headers, scope, receive, send)
            if unread is None:
                return
            receive = unread
        if not is_stream_request(method, headers) or self._is_bypassed(url):
            await self._sort_others(url, inside, headers, scope, receive, send)
            return
        try:
            await self._sort_others(url, inside, headers, scope, receive, watching(send))
        except IsMcpStream:
            await SsePipe(app, self.relay, url, scope).serve(receive, send, has_begun=True)

    def _is_bypassed(self, url: SplitResult) -> bool:
        return self._app.outside.passes(http_server(url, self._session.masker)[0])

    def _is_untouched(self, url: SplitResult) -> bool:
        return stays_here(url.hostname or "") or self._app.outside.passes(url.netloc)

    async def _sort_others(
        self,
        url: SplitResult,
        inside: int | None,
        headers: dict[str, str],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        app, session, method = self._app, self._session, scope["method"]
        agent = session.agent
        is_websocket = TAKE_OVER in scope.get("extensions", ())
        is_expected = agent is not None and agent.is_sender(headers)
        is_expected = is_expected or was_model_call(session.replay.tape, url)
        # Between blocks, an MCP client must be able to connect.
        may_connect = app.outside.is_between_blocks and is_stream_request(method, headers)
        if (app.outside.is_idle or may_connect) and not is_websocket:
            await self.relay.pass_on(url, scope, receive, send)
        elif is_telemetry(method, url) and not is_websocket:
            received = _acknowledgement(headers.get("content-type", ""))
            await self._only_live(url, received, scope, receive, send)
        elif path := gateway_path(
            session.routing.upstreams, method, url._replace(query=""), headers, is_expected
        ):
            path = path if inside is None else with_tool_mark(path, inside)
            await app.handle(path, scope, receive, send)
        elif is_websocket:
            is_model = is_provider_host(session.routing.upstreams, url.netloc)
            await pass_or_refuse(app, self.relay, url, is_model, scope, send)
        elif self._is_untouched(url):
            await self.relay.pass_on(url, scope, receive, send)
        elif session.spec.is_live and fetches_credentials(session.replay.tape, url):
            # The recorded ones are masked, and a fork's live calls need real ones.
            await self.relay.pass_on(url, scope, receive, send)
        else:
            await self._outside(url, inside, headers, scope, receive, send)

    async def _only_live(
        self, url: SplitResult, in_replay: Response, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """For a call that is never stored."""
        limit = self._app.limits.max_body_mib * MIB
        if self._session.spec.is_live:
            await self.relay.pass_on(url, scope, receive, send)
        elif await read_request(scope, receive, limit, unpack=False):
            await send_whole(in_replay, send)

    def _may_go_alone(self, url: SplitResult, method: str, headers: dict[str, str]) -> bool:
        session, outside = self._session, self._app.outside
        if session.replay.is_recording or outside.is_bypassed(url.netloc):
            return True
        return outside.passes(url.netloc) and not gateway_path(
            session.routing.upstreams, method, url._replace(query=""), headers
        )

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
        body = plain = received.body
        lines = scope["headers"]
        if encoding := headers.get("content-encoding"):
            with suppress(ValueError):
                plain = decompress(plain, encoding.lower(), limit)
                lines = [line for line in lines if line[0] != b"content-encoding"]
        if plain.lstrip()[:1] in b"{[":
            check_values(plain, app.limits.max_body_values)
        with app.deciding:
            session.learn_credentials(scope["headers"])
            asked = outside_request(
                scope["method"], url, received.content_type, plain, session.masker
            )
            outcome = app.outside.receive(asked, inside)
        outgoing = Outgoing(plain, url.geturl(), lines)
        made = Made(asked, outgoing, partial(self.relay.fetch, scope["method"]))
        if isinstance(outcome, OutsideReply):
            outcome = app.outside.noted(made, outcome)
        elif app.outside.logins.are_needed_by(outgoing):
            if not (denial := await app.outside.clear(made, outcome)):
                url, scope, body = self.relay.filled(url, scope | {"headers": lines}, plain)
            outcome = denial or outcome
        elif not session.replay.is_recording:
            # A load balancer's cookie may still have to go.
            scope = self.relay.filled(url, scope, b"")[1]
        if isinstance(outcome, OutsideReply):
            app.commit_soon()
            if outcome.response.status is None and NO_CONNECTION in outcome.response.headers:
                await send_failure(outcome.response.headers, scope, send)
                return
            await play(Reply(outcome.response, outcome.recorded), receive, send, session.spec.paced)
        else:
            await self.relay.record(outcome, url, body, scope, receive, send)


def _split(url: str) -> SplitResult:
    try:
        return plain_url(url)
    except ValueError:
        raise ApiError(
            400, "invalid_request", "The proxy was given no http or https URL."
        ) from None


def _acknowledgement(content_type: str) -> Response:
    if "protobuf" in content_type:
        return Response(200, {"content-type": content_type})
    return Response(200, JSON_HEADERS, b"{}")
