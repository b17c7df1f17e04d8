"""Forwards a request that is no model call, and passes its answer on as it arrives."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import SplitResult, quote

from msgspec import structs

from playhead.model.encodings import decompress
from playhead.model.limits import MIB, Limits
from playhead.model.records import Fate, Response
from playhead.providers.credentials import is_credential_header
from playhead.secrets.outside import COOKIE_SEPARATOR, stand_in
from playhead.session.outside import LiveOutside, OutsideRoutes
from playhead.session.refusals import error_response
from playhead.session.session import Session
from playhead.session.upstreams import Upstream, is_loopback, proxy_for
from playhead.transport.asgi import (
    HANG_UP,
    Receive,
    Scope,
    Send,
    chunk,
    header,
    start,
    until_hang_up,
)
from playhead.transport.client_connection import HttpAnswer
from playhead.transport.decoding import StreamDecoder
from playhead.transport.http_client import HttpClient, Lines, Origin, parse_url
from playhead.transport.playback import send_whole
from playhead.transport.provider_client import FAILURES, HOP_BY_HOP

UNTRUSTED = "x-playhead-untrusted"
"""Marks the error for a host whose certificate Playhead rejects. A hooked client that is being
recorded then calls the host by itself, since it may have its own reasons to trust it."""

_NOT_FORWARDED = HOP_BY_HOP - {b"accept-encoding", b"content-encoding"}
_HEADER_NAME = re.compile(rb"[a-z0-9-]+")
_PRINTABLE = bytes(range(32, 127))


class OutsideRelay:
    def __init__(self, session: Session, outside: OutsideRoutes, limits: Limits) -> None:
        self._session, self._outside = session, outside
        self._limit = limits.max_download_mib * MIB
        self.client = HttpClient(session.environment)
        self._proxies: dict[tuple[str, str], str | None] = {}

    async def close(self) -> None:
        await self.client.close()

    def proxy_for(self, scheme: str, host: str) -> str | None:
        """The user's own."""
        if (scheme, host) not in self._proxies:
            upstream = Upstream("", "", f"{scheme}://{host}")
            self._proxies[scheme, host] = proxy_for(upstream, self._session.environment)
        return self._session.own_proxies.get(host) or self._proxies[scheme, host]

    async def pass_on(self, url: SplitResult, scope: Scope, receive: Receive, send: Send) -> None:
        """Nothing is kept, so neither body has a limit."""
        length = header(scope, b"content-length")
        upload = _Upload(receive, length not in (b"", b"0") or header(scope, b"transfer-encoding"))
        size = int(length) if length else None
        try:
            with until_hang_up(upload.receive_after_body):
                if answer := await self.open(url, scope, upload.body, send, size):
                    with answer:
                        await _send_answer(answer, scope, send, lambda piece, is_last: None)
        except FAILURES:
            await send(HANG_UP)

    async def record(
        self,
        live: LiveOutside,
        url: SplitResult,
        body: bytes,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        capture = _Capture(self._session, self._outside, live, self._limit)
        try:
            with until_hang_up(receive):
                if answer := await self.open(url, scope, body, send):
                    with answer:
                        capture.begin(answer, scope)
                        await _send_answer(answer, scope, send, capture.add)
        except FAILURES:
            # The agent's connection ends as Playhead's did.
            capture.save("provider")
            await send(HANG_UP)
        except asyncio.CancelledError:
            capture.save("agent")

    async def open(
        self,
        url: SplitResult,
        scope: Scope,
        body: bytes | AsyncIterator[bytes],
        send: Send,
        length: int | None = None,
    ) -> HttpAnswer | None:
        """None if the host is not trusted, which the agent has then been told."""
        lines = [line for line in scope["headers"] if line[0] not in _NOT_FORWARDED]
        proxy = self.proxy_for(url.scheme, url.netloc)
        try:
            return await self.client.send(scope["method"], url.geturl(), lines, body, proxy, length)
        except ssl.SSLCertVerificationError as error:
            await send_whole(self.distrust(parse_url(url.geturl()).origin, error), send)
            return None

    @staticmethod
    def distrust_cause(error: ssl.SSLCertVerificationError) -> str:
        return (
            f"Playhead does not trust its certificate ({error.verify_message}). If it has a private"
            " authority, name that one's certificate in SSL_CERT_FILE"
        )

    def distrust(self, origin: Origin, error: ssl.SSLCertVerificationError) -> Response:
        session, host, cause = (
            self._session,
            origin.authority().decode(),
            self.distrust_cause(error),
        )
        response = error_response(502, "untrusted_host", f"{host} was not called. {cause}.")
        if not (is_loopback(origin.host) or self._outside.passes(host)):
            if not session.replay.is_recording:
                session.seen.outages[f"{host} was not called. {cause}."] = None
                return response
            session.seen.tunnelled[host] = cause
        return structs.replace(response, headers=response.headers | {UNTRUSTED: "1"})


class _Capture:
    """An answer as it is stored: unpacked, and up to the limit."""

    def __init__(
        self, session: Session, outside: OutsideRoutes, live: LiveOutside, limit: int
    ) -> None:
        self._session, self._outside, self._live, self._limit = session, outside, live, limit
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._decoder: StreamDecoder | None = None
        self._fate: Fate = "answered"
        self._is_saved = False

    def begin(self, answer: HttpAnswer, scope: Scope) -> None:
        self._status = _status_of(answer)
        lines = _answer_lines(answer, keeps_length=scope["method"] == "HEAD")
        encoding = answer.header(b"content-encoding").lower()
        # A client that did not ask for the encoding takes the bytes as they are.
        if encoding and encoding in header(scope, b"accept-encoding").lower():
            self._decoder = StreamDecoder.of(encoding)
        for name, value in lines:
            if (self._decoder and name == b"content-encoding") or not _HEADER_NAME.fullmatch(name):
                continue
            key, text = name.decode(), quote(value.strip(), _PRINTABLE)
            if key != "set-cookie" and is_credential_header(key):
                self._session.learn_credentials([(name, value)])
                text = stand_in(text, self._session.masker)
            separator = COOKIE_SEPARATOR if key == "set-cookie" else ", "
            self._headers[key] = separator.join(filter(None, [self._headers.get(key), text]))

    def add(self, piece: bytes, is_last: bool) -> None:
        if self._fate == "answered":
            room = self._limit - len(self._body)
            self._body += self._decoder.decode(piece, room) if self._decoder else piece
            if len(self._body) > self._limit:
                self._fate, self._body = "too_large", bytearray()
        if is_last:
            self.save()

    def save(self, cut: Literal["agent", "provider"] | None = None) -> None:
        if not self._is_saved:
            self._is_saved = True
            body = bytes(self._body)
            if self._unpacks_past_limit(body):
                self._fate, body = "too_large", b""
            response = Response(self._status, self._headers, body, cut=cut)
            self._outside.save(self._live, response, self._fate)
            if self._fate == "too_large":
                address = self._session.masker.mask_text(self._live.request.address)
                self._session.seen.tunnelled[address] = (
                    f"the answer is larger than {self._limit // MIB} MiB."
                    " PLAYHEAD_MAX_DOWNLOAD_MIB raises the limit"
                )

    def _unpacks_past_limit(self, body: bytes) -> bool:
        """A body that stays packed must still be searched for credentials."""
        if encoding := self._headers.get("content-encoding"):
            with suppress(ValueError):
                return len(decompress(body, encoding, self._limit)) > self._limit
        return False


async def _send_answer(
    answer: HttpAnswer, scope: Scope, send: Send, take: Callable[[bytes, bool], None]
) -> None:
    """`take` has each piece before the agent does."""
    length = answer.header(b"content-length")
    is_empty = scope["method"] == "HEAD" or answer.status in (204, 304) or length == b"0"
    left = int(length) if length.isdigit() else -1
    if is_empty:
        take(b"", True)
    await send(start(_status_of(answer), _answer_lines(answer, keeps_length=True)))
    while not is_empty and (piece := await answer.read()):
        left -= len(piece)
        take(piece, left == 0)
        await send(chunk(piece, more=left != 0))
        if left == 0:
            return
    take(b"", True)
    await send(chunk(b""))


def _status_of(answer: HttpAnswer) -> int:
    return answer.status if 200 <= answer.status < 600 else 502


def _answer_lines(answer: HttpAnswer, keeps_length: bool) -> Lines:
    lines = [(name.lower(), value) for name, value in answer.headers]
    return [
        line
        for line in lines
        if line[0] not in _NOT_FORWARDED or (keeps_length and line[0] == b"content-length")
    ]


class _Upload:
    """A request's body, which may still be on its way when the answer begins."""

    def __init__(self, receive: Receive, has_body: object) -> None:
        self._receive, self._has_ended = receive, asyncio.Event()
        self.body = self._pieces() if has_body else b""
        if not has_body:
            self._has_ended.set()

    async def receive_after_body(self) -> dict[str, Any]:
        await self._has_ended.wait()
        return await self._receive()

    async def _pieces(self) -> AsyncIterator[bytes]:
        while not self._has_ended.is_set():
            message = await self._receive()
            if not message.get("more_body"):
                self._has_ended.set()
            if "body" not in message:
                raise ConnectionResetError("The client has gone.")
            if message["body"]:
                yield message["body"]
