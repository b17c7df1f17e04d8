"""The HTTP/1.1 client for all that Playhead sends on an agent's behalf."""

import asyncio
import os
import re
import socket
import ssl
from base64 import b64encode
from collections.abc import AsyncIterable, Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from playhead.session.upstreams import is_loopback
from playhead.transport.client_connection import ClientConnection, HttpAnswer, connect
from playhead.transport.framing import head_of
from playhead.transport.streams import Streams
from playhead.transport.trust_variables import TRUST_VARIABLES

_CONNECT_TIMEOUT_S = 30
_IDLE_S = 15
_MOST_REDIRECTS = 10
_PORTS = {"http": 80, "https": 443}
_UNSAFE_IN_TARGET = re.compile(r"[^!-~]+")
_FOR_ONE_ORIGIN = (b"authorization", b"cookie")

Lines: TypeAlias = list[tuple[bytes, bytes]]


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def authority(self, with_port: bool = False) -> bytes:
        host = f"[{self.host}]" if ":" in self.host else self.host
        is_default = self.port == _PORTS[self.scheme] and not with_port
        return (host if is_default else f"{host}:{self.port}").encode()


class Url(NamedTuple):
    origin: Origin
    target: bytes
    basic_auth: bytes


class HttpClient:
    """It sets no limit on an answer's time or on calls at once: the agent's own client does.

    A bad URL or header raises ValueError, a rejected certificate ssl.SSLCertVerificationError, and
    any other failure another OSError, whose text holds no URL.
    """

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        """It trusts the system's authorities, and whichever the agent's clients are told to."""
        self._trusted = tuple(filter(None, map(environment.get, TRUST_VARIABLES)))
        self._idle: dict[tuple[Origin, Url | None], dict[ClientConnection, asyncio.Handle]] = {}
        self._bridges: set[asyncio.Future[tuple[None, None]]] = set()
        self._is_closed = False
        self.loopback_socket: Callable[[int], socket.socket] = socket.socket
        """A sealed agent has a loopback of its own."""

    async def close(self) -> None:
        self._is_closed = True
        for route, connections in list(self._idle.items()):
            for connection in list(connections):
                self._expire(route, connection)
        # A transport closes its socket in the loop's next turn.
        await asyncio.sleep(0)

    async def send(
        self,
        method: str,
        url: str,
        headers: Lines,
        body: bytes | AsyncIterable[bytes] = b"",
        proxy: str | None = None,
        length: int | None = None,
    ) -> HttpAnswer:
        """One request, until its answer's headers have arrived. `headers` have lower-case names,
        and neither the host nor the framing. A streamed body with no `length` is sent in chunks."""
        origin, target, basic_auth = parse_url(url)
        via = parse_url(proxy) if proxy else None
        lines = [(b"host", origin.authority()), *headers]
        if basic_auth:
            lines = [line for line in lines if line[0] != b"authorization"]
            lines.append((b"authorization", basic_auth))
        if via and origin.scheme == "http":
            target = b"http://" + origin.authority() + target
            lines += _proxy_headers(via)
        is_bodiless_read = body == b"" and method in ("GET", "HEAD", "OPTIONS")
        length = len(body) if isinstance(body, bytes) else length
        if length is None:
            lines.append((b"transfer-encoding", b"chunked"))
        elif not is_bodiless_read:
            lines.append((b"content-length", b"%d" % length))
        head = head_of(b"%b %b HTTP/1.1" % (method.encode(), target), lines)
        if connection := self._take_idle((origin, via)):
            try:
                return await _with_head(connection.send(method, head, body, length is None))
            except ConnectionError:
                # The server may have closed it just then. Only a read is safe to send twice.
                if not is_bodiless_read:
                    raise
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            connection = await self._open(origin, via)
        return await _with_head(connection.send(method, head, body, length is None))

    async def follow(
        self, method: str, url: str, headers: Lines, body: bytes, proxy: str | None
    ) -> HttpAnswer:
        """As `send`, but through any redirects."""
        for _ in range(_MOST_REDIRECTS):
            answer = await self.send(method, url, headers, body, proxy)
            status = answer.status
            if status not in (301, 302, 303, 307, 308) or not answer.header(b"location"):
                return answer
            answer.close()
            if (status == 303 and method != "HEAD") or (status < 303 and method == "POST"):
                method, body = "GET", b""
            before = parse_url(url)
            url = urljoin(url, answer.header(b"location").decode())
            if parse_url(url).origin != before.origin:
                headers = [line for line in headers if line[0] not in _FOR_ONE_ORIGIN]
            elif before.basic_auth:
                headers = [line for line in headers if line[0] != b"authorization"]
                headers.append((b"authorization", before.basic_auth))
        raise ConnectionError("it redirects too many times")

    async def prepare(self, origin: Origin, proxy: str | None) -> None:
        """Connect now, for the next request."""
        via = parse_url(proxy) if proxy else None
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            self._keep((origin, via), await self._open(origin, via))

    async def tunnel(self, origin: Origin, proxy: str | None) -> socket.socket:
        """A bare connection."""
        loop, via = asyncio.get_running_loop(), parse_url(proxy) if proxy else None
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            if via is None:
                return await self._connect(origin)
            opened, answer = await connect(via.origin.host, via.origin.port), b""
            if via.origin.scheme == "https":
                opened = await self._in_tls(opened, via.origin.host)
            try:
                await loop.sock_sendall(opened, _connect_head(origin, via))
                # Byte by byte, because what follows the head is the host's.
                while not answer.endswith(b"\r\n\r\n") and (
                    byte := await loop.sock_recv(opened, 1)
                ):
                    answer += byte
                if answer[9:10] != b"2":
                    raise ConnectionError("the proxy refused the tunnel")
            except BaseException:
                opened.close()
                raise
            return opened

    async def _in_tls(self, opened: socket.socket, host: str) -> socket.socket:
        """A plain socket whose bytes travel on `opened` in TLS."""
        far = Streams(
            *await asyncio.open_connection(sock=opened, ssl=self._tls(), server_hostname=host)
        )
        plain, inner = socket.socketpair()
        plain.setblocking(False)
        near = Streams(*await asyncio.open_connection(sock=inner))
        self._bridges.add(bridge := asyncio.gather(near.copy_to(far), far.copy_to(near)))
        bridge.add_done_callback(self._bridges.discard)
        return plain

    async def open_streams(self, origin: Origin, proxy: str | None) -> Streams:
        """A connection of the caller's own, with TLS if the origin has it."""
        if origin.scheme == "http":
            return Streams(*await asyncio.open_connection(sock=await self.tunnel(origin, proxy)))
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            connection = await self._open(origin, parse_url(proxy) if proxy else None)
        return Streams.over(connection.transport)

    async def _connect(self, origin: Origin) -> socket.socket:
        make = self.loopback_socket if is_loopback(origin.host) else socket.socket
        return await connect(origin.host, origin.port, make)

    def _tls(self) -> ssl.SSLContext:
        return _tls_trusting(self._trusted, os.environ.get("SSL_CERT_DIR"))

    async def _open(self, origin: Origin, via: Url | None) -> ClientConnection:
        loop, first = asyncio.get_running_loop(), via.origin if via else origin
        is_secure = first.scheme == "https"
        transport, connection = await loop.create_connection(
            lambda: ClientConnection(partial(self._keep, (origin, via))),
            ssl=self._tls() if is_secure else None,
            server_hostname=first.host.rstrip(".") if is_secure else None,
            sock=await (connect(first.host, first.port) if via else self._connect(origin)),
        )
        if via is None or origin.scheme == "http":
            return connection
        try:
            answer = await _with_head(connection.send("CONNECT", _connect_head(origin, via), b""))
            if not 200 <= answer.status < 300:
                raise ConnectionError(f"the proxy answered {answer.status}")
            name = origin.host.rstrip(".")
            secure = await loop.start_tls(transport, connection, self._tls(), server_hostname=name)
            assert secure is not None
        except BaseException:
            transport.abort()
            raise
        connection.transport = secure
        return connection

    def _keep(self, route: tuple[Origin, Url | None], connection: ClientConnection) -> None:
        if self._is_closed:
            connection.transport.abort()
            return
        timer = asyncio.get_running_loop().call_later(_IDLE_S, self._expire, route, connection)
        self._idle.setdefault(route, {})[connection] = timer

    def _take_idle(self, route: tuple[Origin, Url | None]) -> ClientConnection | None:
        while route in self._idle:
            connection = next(reversed(self._idle[route]))
            self._forget(route, connection)
            if not connection.transport.is_closing():
                return connection
        return None

    def _expire(self, route: tuple[Origin, Url | None], connection: ClientConnection) -> None:
        self._forget(route, connection)
        connection.transport.abort()

    def _forget(self, route: tuple[Origin, Url | None], connection: ClientConnection) -> None:
        self._idle[route].pop(connection).cancel()
        if not self._idle[route]:
            del self._idle[route]


@lru_cache(maxsize=64)
def parse_url(url: str) -> Url:
    parts = urlsplit(url)
    if parts.scheme not in _PORTS or not parts.hostname:
        raise ValueError("The URL has no host, or is neither http nor https.")
    host = parts.hostname if parts.hostname.isascii() else parts.hostname.encode("idna").decode()
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    target = _UNSAFE_IN_TARGET.sub(lambda found: quote(found[0]), target)
    basic_auth = b""
    if parts.username or parts.password:
        pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        basic_auth = b"Basic " + b64encode(pair)
    origin = Origin(parts.scheme, host, _PORTS[parts.scheme] if parts.port is None else parts.port)
    return Url(origin, target.encode(), basic_auth)


async def _with_head(answer: HttpAnswer) -> HttpAnswer:
    try:
        await answer.wait_for_head()
    except BaseException:
        answer.close()
        raise
    return answer


def _proxy_headers(proxy: Url) -> Lines:
    return [(b"proxy-authorization", proxy.basic_auth)] if proxy.basic_auth else []


def _connect_head(origin: Origin, via: Url) -> bytes:
    place = origin.authority(with_port=True)
    return head_of(b"CONNECT %b HTTP/1.1" % place, [(b"host", place), *_proxy_headers(via)])


@lru_cache(maxsize=4)
def _tls_trusting(files: tuple[str, ...], _folder: str | None) -> ssl.SSLContext:
    """OpenSSL reads SSL_CERT_DIR itself. It is an argument so that a change is noticed."""
    context = ssl.create_default_context()
    for file in dict.fromkeys(files):
        # A variable that some other client would stumble over need not stop this one.
        with suppress(OSError):
            context.load_verify_locations(file)
    context.set_alpn_protocols(["http/1.1"])
    return context
