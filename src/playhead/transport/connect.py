"""A CONNECT: Playhead speaks for the host where it can read the traffic, and else tunnels it."""

import asyncio
import re
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from playhead.session.refusals import error_response, option_text
from playhead.session.upstreams import stays_here
from playhead.transport.addresses import is_provider_host
from playhead.transport.app import SessionApp
from playhead.transport.asgi import Scope, Send
from playhead.transport.authority import Authority
from playhead.transport.browsers import BROWSER, SHARED_HOSTS, is_browsers_own_host
from playhead.transport.http_client import Origin
from playhead.transport.playback import send_whole
from playhead.transport.protocol import TAKE_OVER, Service
from playhead.transport.standing import standing
from playhead.transport.unreadable import admit_unreadable

_TLS_HANDSHAKE = b"\x16\x03"
_HTTP = re.compile(rb"[A-Z]{3,10} (/|https?:|\*)")
# A TLS greeting whose list of protocols has HTTP/2 alone, as gRPC's does.
_ONLY_HTTP2 = re.compile(rb"\x00\x10\x00(\x05\x00\x03|\x0e\x00\x0c\x08grpc-exp)\x02h2")
_PLAIN_HTTP2 = b"PRI * HTTP/2"
_SPEAKS_HTTP2 = "its client speaks only HTTP/2"
_MORE_TRUST = ". Make it trust the file that SSL_CERT_FILE names"
_OWN_TRUST = ". Give it no file of authorities, so that it reads SSL_CERT_FILE itself"
_DISTRUSTING_BROWSER = "a browser made them, and it does not trust Playhead's certificate"
# In some protocols that are not HTTP, the server speaks first.
_CLIENT_SILENT_S = 2
_VERIFYING_S = 0.2


async def open_tunnel(
    app: SessionApp,
    scope: Scope,
    send: Send,
    service: Service,
    authority: Callable[[], Authority],
    token: bytes,
) -> None:
    try:
        parts = urlsplit(f"//{scope['target'].decode('ascii')}")
        origin = Origin("https", parts.hostname or "", parts.port or 443)
    except ValueError:
        await send_whole(error_response(400, "invalid_request", "CONNECT takes HOST:PORT."), send)
        return
    transport, early = scope["extensions"][TAKE_OVER]["take"]()
    tunnel = _Tunnel(app, origin, transport, early, scope.get(BROWSER))
    adopted = False
    with app.in_flight(), suppress(OSError, ValueError):
        transport.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        if readable := await tunnel.open(authority):
            scheme, inner, received = readable
            base = f"{scheme}://{origin._replace(scheme=scheme).authority().decode()}"
            browser = {BROWSER: scope[BROWSER]} if BROWSER in scope else {}
            service.adopt(inner, received, {"origin": base, "token": token, **browser})
            adopted = True
    if not adopted:
        transport.close()


class _Early(asyncio.Protocol):
    """Holds what arrives before the connection has its real protocol."""

    def __init__(self) -> None:
        self.received = b""
        self._is_heard = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.received += data
        self._is_heard.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_heard.set()

    async def is_hung_up(self) -> bool:
        """libcurl may finish the handshake, and only then look at the certificate."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_VERIFYING_S):
                await self._is_heard.wait()
        return self._is_heard.is_set() and not self.received


class _Tunnel:
    def __init__(
        self,
        app: SessionApp,
        origin: Origin,
        transport: asyncio.Transport,
        early: bytes,
        browser_trusts: bool | None,
    ) -> None:
        """`browser_trusts` is None for any other client."""
        self._browser_trusts = browser_trusts
        self._app, self._origin, self._transport, self._early = app, origin, transport, early
        self._session, self._host = app.session, origin.authority().decode()
        self._is_model = is_provider_host(self._session.routing.upstreams, self._host)
        self._loop = asyncio.get_running_loop()

    async def open(
        self, authority: Callable[[], Authority]
    ) -> tuple[str, asyncio.Transport, bytes] | None:
        """The scheme, the connection and its first bytes, if there is HTTP to read on it."""
        greeting = self._early or await self._peek()
        is_unread = greeting.startswith((_TLS_HANDSHAKE, _PLAIN_HTTP2))
        is_wanted = self._is_model or not self._is_left_alone
        if self._app.outside.is_idle and is_unread and is_wanted:
            with standing.until_next_block(self._app, self._transport):
                await self._pass_bytes()
        elif self._browser_trusts is not None and is_browsers_own_host(self._origin.host):
            if self._session.spec.is_live or self._is_left_alone:
                await self._pass_bytes()
        elif greeting.startswith(_PLAIN_HTTP2):
            await self._give_up(_SPEAKS_HTTP2)
        elif _HTTP.match(greeting):
            return "http", self._transport, self._early
        elif not greeting.startswith(_TLS_HANDSHAKE):
            await self._pass_bytes(may_be_http=not greeting)
        elif not self._is_model and self._is_left_alone:
            await self._pass_bytes()
        elif self._browser_trusts is False:
            await self._give_up_on_browser()
        elif _ONLY_HTTP2.search(greeting):
            await self._give_up(_SPEAKS_HTTP2)
        elif cause := self._app.proxy.unreadable.get(self._host) or await self._distrust():
            await self._give_up(cause)
        else:
            return await self._speak_for_host(authority())
        return None

    @property
    def _is_left_alone(self) -> bool:
        # A coding agent's own config may name a provider on this machine.
        is_local = stays_here(self._origin.host) and self._session.agent is None
        return is_local or self._app.outside.is_bypassed(self._host)

    async def _peek(self) -> bytes:
        """The client's first bytes, which stay on the socket. Empty if it sends none."""
        patience = None if self._origin.port in (80, 443) else _CLIENT_SILENT_S
        with self._socket() as client:
            ready = asyncio.Event()
            self._loop.add_reader(client, ready.set)
            try:
                await asyncio.wait_for(ready.wait(), patience)
            except TimeoutError:
                return b""
            finally:
                self._loop.remove_reader(client)
            if greeting := client.recv(4096, socket.MSG_PEEK):
                return greeting
            raise ConnectionResetError

    async def _speak_for_host(
        self, authority: Authority
    ) -> tuple[str, asyncio.Transport, bytes] | None:
        context, early = authority.context_for(self._origin.host), _Early()
        try:
            secure = await self._loop.start_tls(self._transport, early, context, server_side=True)
        except (ssl.SSLError, ConnectionError) as error:
            self._note_hang_up(is_alert=isinstance(error, ssl.SSLError))
            return None
        if self._is_in_doubt and await early.is_hung_up():
            # A pool may only have dropped a spare connection.
            if self._is_in_doubt:
                self._note_hang_up(is_alert=False)
            return None
        assert secure is not None
        proxy, tunnelled = self._app.proxy, self._session.seen.tunnelled
        proxy.trusted.add(self._host)
        if proxy.hang_ups.pop(self._host, None) and tunnelled.get(self._host) == self._hung_up:
            del tunnelled[self._host]
        return "https", secure, early.received

    @property
    def _is_in_doubt(self) -> bool:
        return self._browser_trusts is None and self._host not in self._app.proxy.trusted

    def _note_hang_up(self, is_alert: bool) -> None:
        """One with no alert may only be a call that was cancelled."""
        proxy, cause = self._app.proxy, "its client does not trust Playhead's certificate"
        # In a block, only native code can read that variable.
        cause += _OWN_TRUST if self._session.shell == "python" else _MORE_TRUST
        cause += ", or have it read its base URL from the environment" if self._is_model else ""
        proxy.hang_ups[self._host] += 1
        if is_alert or proxy.hang_ups[self._host] > 1:
            if self._admits(cause):
                proxy.unreadable[self._host] = cause
        elif self._is_in_doubt:
            self._session.seen.tunnelled.setdefault(self._host, self._hung_up)

    @property
    def _hung_up(self) -> str:
        bypass = option_text(self._session.shell, "bypass", self._host)
        return (
            "its client hung up on Playhead's certificate. Make it trust the file that"
            f" SSL_CERT_FILE names, or use {bypass}"
        )

    async def _distrust(self) -> str | None:
        """In a recording, a host that only the client trusts must keep working."""
        proxy = self._app.proxy
        is_free = self._app.outside.passes(self._host) and not self._is_model
        if self._host in proxy.verified or not (is_free or self._session.replay.is_recording):
            return None
        try:
            await proxy.relay.client.prepare(self._origin, self._users_proxy)
        except ssl.SSLCertVerificationError as error:
            proxy.unreadable[self._host] = proxy.relay.distrust_cause(error)
            return proxy.unreadable[self._host]
        except (OSError, ValueError):
            return None  # The request will meet this too, and be recorded with it.
        proxy.verified.add(self._host)
        return None

    async def _give_up(self, cause: str) -> None:
        if self._admits(cause):
            await self._pass_bytes()

    async def _give_up_on_browser(self) -> None:
        """It would fail its first page on Playhead's certificate, and not try again."""
        session = self._session
        if session.replay.is_recording or self._origin.host not in SHARED_HOSTS:
            await self._give_up(_DISTRUSTING_BROWSER)
            return
        bypass = option_text(session.shell, "bypass", self._host)
        cause = f"they may be a browser's own. If a page needs them, use {bypass}"
        session.seen.tunnelled[self._host] = cause

    def _admits(self, cause: str) -> bool:
        return not admit_unreadable(self._app, self._origin, self._host, cause, self._is_model)

    async def _pass_bytes(self, may_be_http: bool = False) -> None:
        """With `may_be_http`, the client has not spoken yet, and its first bytes are judged."""

        def rejects(greeting: bytes) -> bool:
            return _is_http(greeting) and not self._admits("its client was slow to begin")

        host = await self._app.proxy.relay.client.tunnel(self._origin, self._users_proxy)
        with host, self._socket() as client:
            await self._loop.sock_sendall(host, self._early)
            await pump_both(client, host, rejects if may_be_http else None)

    @property
    def _users_proxy(self) -> str | None:
        return self._app.proxy.relay.proxy_for("https", self._host)

    def _socket(self) -> socket.socket:
        ours = self._transport.get_extra_info("socket")
        duplicate = socket.fromfd(ours.fileno(), ours.family, ours.type)
        duplicate.setblocking(False)
        return duplicate


def _is_http(greeting: bytes) -> bool:
    return greeting.startswith(_TLS_HANDSHAKE) or _HTTP.match(greeting) is not None


async def pump_both(
    client: socket.socket, host: socket.socket, rejects: Callable[[bytes], bool] | None
) -> None:
    """Until the host has finished. `rejects` judges the client's first bytes."""
    upward = asyncio.ensure_future(_pump(client, host, rejects))
    try:
        await _pump(host, client, None)
    finally:
        upward.cancel()
        await asyncio.wait([upward])


async def _pump(
    source: socket.socket, sink: socket.socket, rejects: Callable[[bytes], bool] | None
) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while (data := await loop.sock_recv(source, 256 * 1024)) and not (
            rejects and rejects(data)
        ):
            rejects = None
            await loop.sock_sendall(sink, data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
