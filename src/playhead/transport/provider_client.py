"""The pooled connection to providers."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from playhead.model.errors import PlayheadError
from playhead.model.limits import MIB, Limits
from playhead.model.records import Response
from playhead.providers.headers import kept_headers
from playhead.providers.pricing import vendor_at
from playhead.session.upstreams import Upstream, is_loopback, proxy_for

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
_CONNECT_TIMEOUT_S = 30
_WATCH_EVERY_S = 0.25
FAILURES = (aiohttp.ClientError, OSError, ValueError)


class Unreachable(PlayheadError):
    """The provider gave no answer."""

    def __init__(self, upstream: Upstream, error: Exception) -> None:
        # Other errors may quote the URL or the proxy, either of which can hold a password.
        plain = isinstance(error, aiohttp.ClientOSError | aiohttp.ServerDisconnectedError)
        cause = str(error) if plain else type(error).__name__
        advice = f"Check that it is up, and that {upstream.variable} is right."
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


class ProviderClient:
    def __init__(self, environment: Mapping[str, str]) -> None:
        """`environment` has the proxy settings and the limits."""
        self._environment = environment
        self._limit = Limits.read(environment).max_body_mib * MIB
        self._proxies: dict[Upstream, str | None] = {}
        # The agent's own client decides how long an answer may take and how many run at once.
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        )

    async def close(self) -> None:
        await self._http.close()

    async def open(
        self,
        upstream: Upstream,
        method: str,
        path: str,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
    ) -> aiohttp.ClientResponse:
        """Returns once the answer's headers have arrived."""
        try:
            url = _address(upstream, path)
            if upstream not in self._proxies:
                self._proxies[upstream] = proxy_for(upstream, self._environment)
            sent = [
                (name.decode("latin-1"), _header_text(value))
                for name, value in headers
                if name not in HOP_BY_HOP and not (url.user and name == b"authorization")
            ]
            # Redirects are followed here: an agent that followed one would leave the gateway.
            answer = await self._http.request(
                method, url, headers=sent, data=body or None, proxy=self._proxies[upstream]
            )
        except FAILURES as error:
            raise Unreachable(upstream, error) from error
        answer.status = answer.status if 200 <= answer.status < 600 else 502
        _watch_framing(answer)
        return answer

    async def fetch(
        self,
        upstream: Upstream,
        method: str,
        path: str,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
    ) -> Response:
        async with await self.open(upstream, method, path, headers, body) as answer:
            content = bytearray()
            try:
                while await self.read_more(upstream, answer, content):
                    pass
            except FAILURES as error:
                raise Unreachable(upstream, error) from error
            return Response(answer.status, kept_headers(answer.headers.items()), bytes(content))

    async def read_more(
        self, upstream: Upstream, answer: aiohttp.ClientResponse, body: bytearray
    ) -> bytes:
        """The next piece, decompressed, which is also added to `body`. Empty at the end."""
        piece = await answer.content.readany()
        if len(body) + len(piece) > self._limit:
            raise Overlong(upstream, self._limit)
        body += piece
        return piece


def _watch_framing(answer: aiohttp.ClientResponse) -> None:
    """At a malformed chunk aiohttp closes the connection, but leaves the body's reader waiting."""
    protocol = answer.connection and answer.connection.protocol
    if protocol is None or answer.content.is_eof():
        return
    if isinstance(protocol.exception(), HttpProcessingError):
        answer.content.set_exception(aiohttp.ClientPayloadError())
    else:
        asyncio.get_running_loop().call_later(_WATCH_EVERY_S, _watch_framing, answer)


@lru_cache(maxsize=64)
def vendor_of(upstream: Upstream) -> str:
    """For an upstream that has answered, and so has a valid URL."""
    url = _address(upstream, "/")
    return (
        ""
        if is_loopback(url.host or "")
        else vendor_at(f"{url.scheme}://{upstream.host}{url.path}")
    )


@lru_cache(maxsize=64)
def _address(upstream: Upstream, path: str) -> URL:
    return URL(upstream.target(path), encoded=True)


def _header_text(value: bytes) -> str:
    # aiohttp writes headers as UTF-8.
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")
