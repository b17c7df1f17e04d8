"""Forwards a live call, passes its answer on as it arrives, and commits it before its end."""

import asyncio
from functools import lru_cache
from typing import Literal
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from playhead.core.calls import Response
from playhead.dialects.pricing import vendor_at
from playhead.dialects.rendering import dialect_of
from playhead.dialects.streams import is_event_stream
from playhead.gateway.asgi import Receive, Send, chunk, start
from playhead.gateway.playback import UPLOAD_URL, send_whole
from playhead.gateway.refusals import error_response
from playhead.gateway.session import Live, Session
from playhead.gateway.upstreams import Upstream, is_loopback, proxy_for

_HOP_BY_HOP = frozenset(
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
# Clients act on these. The rest may name an account or set a cookie, and are not stored.
_KEPT = frozenset(
    {
        "content-disposition",
        "content-type",
        "openai-poll-after-ms",
        "request-id",
        "retry-after",
        "retry-after-ms",
        "x-goog-upload-chunk-granularity",
        "x-goog-upload-status",
        "x-request-id",
        "x-should-retry",
        UPLOAD_URL,
    }
)
_CONNECT_TIMEOUT_S = 30
_LONGEST_END_EVENT = 64
_FAILURES = (aiohttp.ClientError, OSError, ValueError)


class ProviderClient:
    def __init__(self) -> None:
        # The agent's own client decides how long an answer may take and how many run at once.
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        )

    async def relay(
        self, session: Session, live: Live, base: str, receive: Receive, send: Send
    ) -> None:
        relay = _Relay(session, live, base, send)
        task = asyncio.current_task()
        assert task is not None
        hang_up = asyncio.ensure_future(receive())

        def stop(_: object) -> None:
            task.cancel()

        hang_up.add_done_callback(stop)
        try:
            await relay.run(self.http)
        except asyncio.CancelledError:
            await relay.commit(cut="agent")
        finally:
            hang_up.remove_done_callback(stop)
            hang_up.cancel()


class _Relay:
    def __init__(self, session: Session, live: Live, base: str, send: Send) -> None:
        self._session = session
        self._live = live
        self._base = base
        self._send = send
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._pieces: list[bytes] = []
        self._chunks: list[tuple[int, int]] = []
        self._committed = -1
        self._whole = False

    async def run(self, http: aiohttp.ClientSession) -> None:
        incoming, outgoing = self._live.incoming, self._live.outgoing
        upstream = incoming.upstream
        began = asyncio.get_running_loop().time()
        try:
            url, proxy, self._live.vendor = _destination(self._session, upstream, outgoing.path)
            headers = [
                (name.decode("latin-1"), _header_text(value))
                for name, value in incoming.headers
                if name not in _HOP_BY_HOP and not (url.user and name == b"authorization")
            ]
            # Redirects are followed here: an agent that followed one would leave the gateway.
            answer = await http.request(
                incoming.method, url, headers=headers, data=outgoing.body or None, proxy=proxy
            )
        except _FAILURES as error:
            await self.commit(cut="provider")
            await send_whole(self._unreachable(upstream, error), self._send)
            return
        async with answer:
            lines = self._take_headers(answer)
            content_type = self._headers.get("content-type", "")
            if "json" in content_type and self._live.request.envelope.delivery == "whole":
                await self._pass_whole(answer, lines)
            else:
                await self._pass_stream(answer, lines, began)

    async def commit(self, cut: Literal["agent", "provider"] | None = None) -> None:
        if self._committed == len(self._pieces):
            return
        self._committed = len(self._pieces)
        body = b"".join(self._pieces)
        cut = None if self._whole else cut
        await self._session.commit(
            self._live, Response(self._status, self._headers, body, tuple(self._chunks), cut)
        )

    async def _pass_whole(
        self, answer: aiohttp.ClientResponse, lines: list[tuple[bytes, bytes]]
    ) -> None:
        try:
            while piece := await answer.content.readany():
                self._pieces.append(piece)
            self._whole = True
        except _FAILURES:
            pass
        await self.commit(cut="provider")
        body = b"".join(self._pieces)
        if self._whole and answer.status not in (204, 304):
            lines.append((b"content-length", b"%d" % len(body)))
        await self._send(start(answer.status, lines))
        await self._send(chunk(body, more=not self._whole))

    async def _pass_stream(
        self, answer: aiohttp.ClientResponse, lines: list[tuple[bytes, bytes]], began: float
    ) -> None:
        await self._send(start(answer.status, lines))
        loop = asyncio.get_running_loop()
        end_event = dialect_of(self._live.request.envelope).answers.STREAM_END
        events = is_event_stream(self._headers)
        recent, ending = b"", False
        try:
            while piece := await answer.content.readany():
                self._pieces.append(piece)
                self._chunks.append((round((loop.time() - began) * 1000), len(piece)))
                recent = recent[-_LONGEST_END_EVENT:] + piece
                # Clients stop at the last event, without waiting for the body to end.
                if events and not self._whole:
                    found = None if ending else end_event.search(recent)
                    ending = ending or found is not None
                    after = recent[found.end() :] if found else piece
                    self._whole = ending and (b"\n" in after or b"\r" in after)
                if self._whole:
                    await self.commit()
                await self._send(chunk(piece, more=True))
            self._whole = True
        except _FAILURES:
            pass
        await self.commit(cut="provider")
        if self._whole:
            await self._send(chunk(b""))

    def _take_headers(self, answer: aiohttp.ClientResponse) -> list[tuple[bytes, bytes]]:
        self._status = answer.status = answer.status if 200 <= answer.status < 600 else 502
        lines = []
        for raw_name, raw_value in answer.raw_headers:
            raw_name = raw_name.lower()
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            if name == UPLOAD_URL:
                value = _below(self._live.incoming.upstream, value)
                raw_value = (self._base + value).encode("latin-1")
            if name in _KEPT and value.isascii() and value.isprintable():
                self._headers[name] = value
            if raw_name not in _HOP_BY_HOP:
                lines.append((raw_name, raw_value))
        return lines

    def _unreachable(self, upstream: Upstream, error: Exception) -> Response:
        # Some of these errors quote the URL or the proxy, either of which may hold a password.
        quotes_url = isinstance(
            error, aiohttp.ClientResponseError | aiohttp.InvalidURL | TimeoutError
        )
        cause = type(error).__name__ if quotes_url else self._session.masker.mask_text(str(error))
        message = (
            f"Playhead got no answer from {upstream.name} at {upstream.host}: {cause}. "
            f"Check that it is up, and that {upstream.variable} is right."
        )
        self._session.outages[message] = None
        return error_response(502, "provider_unreachable", message, retry=True)


@lru_cache(maxsize=64)
def _address(upstream: Upstream, path: str) -> tuple[URL, str]:
    url = URL(upstream.target(path), encoded=True)
    public = f"{url.scheme}://{upstream.host}{url.path}"
    return url, "" if is_loopback(url.host or "") else vendor_at(public)


def _destination(session: Session, upstream: Upstream, path: str) -> tuple[URL, str | None, str]:
    url, vendor = _address(upstream, path)
    if upstream not in session.proxies:
        session.proxies[upstream] = proxy_for(upstream, session.environment)
    return url, session.proxies[upstream], vendor


def _header_text(value: bytes) -> str:
    # aiohttp writes headers as UTF-8.
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


def _below(upstream: Upstream, url: str) -> str:
    parts = urlsplit(url)
    path = parts.path.removeprefix(urlsplit(upstream.url).path.rstrip("/"))
    return f"{path}?{parts.query}" if parts.query else path
