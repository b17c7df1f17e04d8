"""Forwards a request that is no model call, and passes its answer on as it arrives."""

import asyncio
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

from msgspec import structs

from playhead.hooks.routing import ONCE, UNTRUSTED
from playhead.model.encodings import decompress
from playhead.model.limits import MIB, Limits
from playhead.model.records import Fate, Response
from playhead.secrets.outside import stand_in
from playhead.secrets.sent_markers import Outgoing
from playhead.session.moved_root import RenamedStream
from playhead.session.outside import LiveOutside, OutsideRoutes
from playhead.session.refusals import error_response
from playhead.session.session import Session
from playhead.session.upstreams import Upstream, proxy_for, stays_here
from playhead.transport.asgi import (
    Receive,
    Scope,
    Send,
    chunk,
    header,
    send_nowhere,
    start,
    until_hang_up,
)
from playhead.transport.client_connection import HttpAnswer
from playhead.transport.decoding import StreamDecoder
from playhead.transport.http_client import HttpClient, Lines, Origin, parse_url
from playhead.transport.no_connection import failure_headers, send_failure
from playhead.transport.outside_forms import stored_headers, valid_status
from playhead.transport.playback import send_whole
from playhead.transport.provider_client import FAILURES, HOP_BY_HOP
from playhead.transport.standing import standing

WANTS_CERTIFICATE = "it is called with a client certificate, which Playhead cannot show"

_NOT_FORWARDED = HOP_BY_HOP - {b"accept-encoding", b"content-encoding"}
# How a host asks for one, in TLS 1.3 and before. It has then read no request.
_CERTIFICATE_ALERTS = ("TLSV13_ALERT_CERTIFICATE_REQUIRED", "SSLV3_ALERT_HANDSHAKE_FAILURE")


class OutsideRelay:
    def __init__(self, session: Session, outside: OutsideRoutes, limits: Limits) -> None:
        self._session, self._outside = session, outside
        self._limit = limits.max_download_mib * MIB
        self.client = HttpClient(session.environment)
        self.unreadable: dict[str, str] = {}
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
        except FAILURES as error:
            await send_failure(failure_headers(error), scope, send)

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
                        if (moved := self._session.moved_root) and _is_text(answer, scope):
                            await self._send_renamed(answer, capture, send, moved.stream())
                        else:
                            await _send_answer(answer, scope, send, capture.add)
        except FAILURES as error:
            capture.headers |= (headers := failure_headers(error))
            capture.save("provider")
            await send_failure(headers, scope, send)
        except asyncio.CancelledError:
            capture.save("agent")

    async def _send_renamed(
        self, answer: HttpAnswer, capture: "_Capture", send: Send, renamed: RenamedStream
    ) -> None:
        decoder = StreamDecoder.of(answer.header(b"content-encoding"))
        lines = _answer_lines(answer, keeps_length=False)
        lines = [line for line in lines if not (decoder and line[0] == b"content-encoding")]
        await send(start(valid_status(answer.status), lines))
        while piece := await answer.read():
            capture.add(piece, False)
            if ready := renamed.add(decoder.decode(piece, sys.maxsize - 1) if decoder else piece):
                await send(chunk(ready, more=True))
        capture.save()
        await send(chunk(renamed.add(b"", is_last=True)))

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
        except ssl.SSLError as error:
            is_asked = getattr(error, "reason", None) in _CERTIFICATE_ALERTS
            if not (is_asked and self._session.replay.is_recording):
                raise
            await send_whole(self.send_alone(url.netloc, WANTS_CERTIFICATE), send)
            return None

    def filled(
        self, url: SplitResult, scope: Scope, body: bytes
    ) -> tuple[SplitResult, Scope, bytes]:
        """With fresh credentials for its markers. Raises ConnectionError if one has none."""
        logins = self._outside.logins
        outgoing = logins.filled(Outgoing(body, url.geturl(), scope["headers"]))
        if logins.are_needed_by(outgoing):
            raise ConnectionError
        return urlsplit(outgoing.url), scope | {"headers": outgoing.headers}, outgoing.body

    async def fetch(self, method: str, outgoing: Outgoing) -> Response:
        """For Playhead itself. The answer is unpacked, and keeps its credentials."""
        scope, body = {"method": method, "headers": outgoing.headers}, bytearray()
        if not (
            answer := await self.open(urlsplit(outgoing.url), scope, outgoing.body, send_nowhere)
        ):
            raise ConnectionError
        with answer:
            while len(body) <= self._limit and (piece := await answer.read()):
                body += piece
        plain = bytes(body)
        if plain and (encoding := answer.header(b"content-encoding").decode("latin-1")):
            plain = decompress(plain, encoding.lower(), self._limit)
        lines = _answer_lines(answer, keeps_length=False)
        lines = [line for line in lines if line[0] != b"content-encoding"]
        headers = stored_headers(lines, lambda _, value: value.strip().decode("latin-1"))
        return Response(answer.status, headers, plain)

    def send_alone(self, host: str, cause: str) -> Response:
        """Tells a hooked client to call this host by itself from now on."""
        self.unreadable[host] = cause
        if not self._outside.passes(host):
            self._session.seen.tunnelled[host] = cause
        response = error_response(502, "not_recorded", f"{host} was not called: {cause}.")
        return _go_alone(response)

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
        if not (stays_here(origin.host) or self._outside.passes(host)):
            if not session.replay.is_recording:
                session.seen.outages[f"{host} was not called. {cause}."] = False
                return response
            session.seen.tunnelled[host] = cause
        return _go_alone(response)


def _go_alone(response: Response) -> Response:
    how_long = ONCE if standing.app else "1"
    return structs.replace(response, headers=response.headers | {UNTRUSTED: how_long})


class _Capture:
    """An answer as it is stored: unpacked, and up to the limit."""

    def __init__(
        self, session: Session, outside: OutsideRoutes, live: LiveOutside, limit: int
    ) -> None:
        self._session, self._outside, self._live, self._limit = session, outside, live, limit
        self._status: int | None = None
        self.headers: dict[str, str] = {}
        self.body = bytearray()
        self._decoder: StreamDecoder | None = None
        self._fate: Fate = "answered"
        self._is_saved = False

    def begin(self, answer: HttpAnswer, scope: Scope) -> None:
        self._status = valid_status(answer.status)
        lines = _answer_lines(answer, keeps_length=scope["method"] == "HEAD")
        encoding = answer.header(b"content-encoding").lower()
        # A client that did not ask for the encoding takes the bytes as they are.
        if encoding and encoding in header(scope, b"accept-encoding").lower():
            self._decoder = StreamDecoder.of(encoding)
        if self._decoder:
            lines = [line for line in lines if line[0] != b"content-encoding"]
        self.headers = stored_headers(lines, self._hide)

    def _hide(self, name: bytes, value: bytes) -> str:
        self._session.learn_credentials([(name, value)])
        return stand_in(value.strip().decode("latin-1"), self._session.masker)

    def add(self, piece: bytes, is_last: bool) -> None:
        if self._fate == "answered":
            room = self._limit - len(self.body)
            self.body += self._decoder.decode(piece, room) if self._decoder else piece
            if len(self.body) > self._limit:
                self._fate, self.body = "too_large", bytearray()
        if is_last:
            self.save()

    def save(self, cut: Literal["agent", "provider"] | None = None) -> None:
        if not self._is_saved:
            self._is_saved = True
            body = bytes(self.body)
            if self._unpacks_past_limit(body):
                self._fate, body = "too_large", b""
            response = Response(self._status, self.headers, body, cut=cut)
            self._outside.save(self._live, response, self._fate)
            if self._fate == "too_large":
                address = self._session.masker.mask_text(self._live.request.address)
                self._session.seen.tunnelled[address] = (
                    f"the answer is larger than {self._limit // MIB} MiB."
                    " PLAYHEAD_MAX_DOWNLOAD_MIB raises the limit"
                )

    def _unpacks_past_limit(self, body: bytes) -> bool:
        """A body that stays packed must still be searched for credentials."""
        if encoding := self.headers.get("content-encoding"):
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
    await send(start(valid_status(answer.status), _answer_lines(answer, keeps_length=True)))
    while not is_empty and (piece := await answer.read()):
        left -= len(piece)
        take(piece, left == 0)
        await send(chunk(piece, more=left != 0))
        if left == 0:
            return
    take(b"", True)
    await send(chunk(b""))


def _is_text(answer: HttpAnswer, scope: Scope) -> bool:
    kind = answer.header(b"content-type").partition(b";")[0].strip()
    is_text = kind.startswith(b"text/") or any(each in kind for each in (b"json", b"+xml", b"/xml"))
    return is_text and answer.status not in (204, 206, 304) and scope["method"] != "HEAD"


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
