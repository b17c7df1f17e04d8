"""The pooled connection to providers."""

import os
import ssl
from collections.abc import Mapping
from functools import lru_cache
from typing import Protocol, Self

from playhead.model.errors import PlayheadError
from playhead.model.limits import MIB, Limits
from playhead.model.records import Response
from playhead.providers.headers import kept_headers
from playhead.providers.pricing import vendor_at
from playhead.session.upstreams import Upstream, is_loopback, proxy_for
from playhead.transport.decoding import StreamDecoder
from playhead.transport.http_client import HttpClient, parse_url

HOP_BY_HOP = frozenset(
    {
        b"accept-encoding",
        b"connection",
        b"content-encoding",
        b"content-length",
        b"expect",
        b"host",
        b"keep-alive",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
FAILURES = (OSError, ValueError)


class Unreachable(PlayheadError):
    """The provider gave no answer."""

    def __init__(self, upstream: Upstream, error: Exception) -> None:
        cause = _cause_of(error)
        advice = f"Check that it is up, and that {upstream.variable} is right."
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = "If it has a private authority, name that one's certificate in SSL_CERT_FILE."
        if not upstream.url.lower().startswith(("http://", "https://")):
            advice = f"{upstream.variable} must start with http:// or https://."
        where = f" at {upstream.host}" if upstream.host else ""
        super().__init__(f"Playhead got no answer from {upstream.name}{where}: {cause}. {advice}")


class Overlong(PlayheadError):
    """The provider's answer is past the limit, and may never end."""

    def __init__(self, upstream: Upstream, limit: int) -> None:
        super().__init__(
            f"An answer from {upstream.name} grew past {limit // MIB} MiB, so Playhead hung up. If "
            "it is meant to be that large, raise PLAYHEAD_MAX_BODY_MIB."
        )


class RawAnswer(Protocol):
    """An HTTP answer, or a WebSocket's events in the form of one."""

    status: int
    headers: list[tuple[bytes, bytes]]

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...

    def header(self, name: bytes) -> bytes: ...

    async def read(self) -> bytes: ...


class ProviderAnswer:
    """An answer whose body is decompressed as it is read, up to the limit."""

    def __init__(self, upstream: Upstream, raw: RawAnswer, limit: int) -> None:
        self.raw = raw
        self.status = raw.status if 200 <= raw.status < 600 else 502
        self.kept_headers = kept_headers(
            (name.decode("latin-1"), _header_text(value)) for name, value in raw.headers
        )
        self._upstream = upstream
        self._limit = limit
        self._decoder = StreamDecoder.of(raw.header(b"content-encoding"))

    async def read_into(self, body: bytearray) -> bytes:
        """The next piece, which is also added to `body`. Empty at the end."""
        room = self._limit - len(body)
        while piece := await self.raw.read():
            if self._decoder and not (piece := self._decoder.decode(piece, room)):
                continue
            if len(piece) > room:
                raise Overlong(self._upstream, self._limit)
            body += piece
            return piece
        if self._decoder:
            self._decoder.check_end()
        return b""

    async def whole(self) -> Response:
        content = bytearray()
        with self.raw:
            try:
                while await self.read_into(content):
                    pass
            except FAILURES as error:
                raise Unreachable(self._upstream, error) from error
        return Response(self.status, self.kept_headers, bytes(content))


class ProviderClient:
    def __init__(
        self, environment: Mapping[str, str], own_proxies: Mapping[str, str] | None = None
    ) -> None:
        """`environment` has the proxy settings and the limits."""
        self._environment = environment
        self._own_proxies = {} if own_proxies is None else own_proxies
        self._limit = Limits.read(environment).max_body_mib * MIB
        self._proxies: dict[Upstream, str | None] = {}
        self._http = HttpClient(environment)

    async def close(self) -> None:
        await self._http.close()

    async def open(
        self,
        upstream: Upstream,
        method: str,
        path: str,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
    ) -> ProviderAnswer:
        """Returns once the answer's headers have arrived."""
        try:
            if upstream not in self._proxies:
                self._proxies[upstream] = proxy_for(upstream, self._environment)
            sent = [line for line in headers if line[0] not in HOP_BY_HOP]
            given = dict(headers)
            # A signature lists the headers that it covers.
            is_signed = b"accept-encoding" in given.get(b"authorization", b"")
            own = given.get(b"accept-encoding") if is_signed else None
            sent.append((b"accept-encoding", own or b"gzip, deflate, br"))
            proxy = self._own_proxies.get(upstream.host.lower()) or self._proxies[upstream]
            # Redirects are followed here: an agent that followed one would leave the gateway.
            answer = await self._http.follow(method, upstream.target(path), sent, body, proxy)
        except FAILURES as error:
            raise Unreachable(upstream, error) from error
        return ProviderAnswer(upstream, answer, self._limit)

    async def fetch(
        self,
        upstream: Upstream,
        method: str,
        path: str,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
    ) -> Response:
        return await (await self.open(upstream, method, path, headers, body)).whole()


def _cause_of(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate was rejected ({error.verify_message})"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    # Other errors may quote the URL or the proxy, either of which can hold a password.
    if not isinstance(error, OSError):
        return "its address, its proxy or a header of the request is not valid"
    return str(error) or ("it timed out" if isinstance(error, TimeoutError) else "it hung up")


@lru_cache(maxsize=64)
def vendor_of(upstream: Upstream) -> str:
    """For an upstream that has answered, and so has a valid URL."""
    origin, target, _ = parse_url(upstream.target("/"))
    path = target.decode().partition("?")[0]
    return "" if is_loopback(origin.host) else vendor_at(f"{origin.scheme}://{upstream.host}{path}")


def _header_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")
