"""Forwards a live call, passes its answer on as it arrives, and commits it before its end."""

import asyncio
from typing import Literal, Protocol

from playhead.model.records import Envelope, Response
from playhead.providers.headers import UPLOAD_URL
from playhead.providers.rendering import dialect_of, translate_back
from playhead.session.refusals import error_response
from playhead.session.routing import Headers
from playhead.session.session import Live, Session
from playhead.session.upstreams import Upstream
from playhead.transport.addresses import path_below
from playhead.transport.asgi import Receive, Send, chunk, start, until_hang_up
from playhead.transport.no_connection import failure_headers
from playhead.transport.playback import send_whole
from playhead.transport.provider_client import (
    FAILURES,
    HOP_BY_HOP,
    Overlong,
    ProviderAnswer,
    Unreachable,
    vendor_of,
)

_LONGEST_END_EVENT = 64
_WORTH_SENDING_AHEAD = 4096
# A stream may go on for ever after its last event, and each commit writes all of it again.
_MOST_EARLY_COMMITS = 8
# A chunk's timing can take more memory than the chunk, so later chunks share one timing.
_MOST_TIMED_CHUNKS = 200_000


class Client(Protocol):
    async def open(
        self, upstream: Upstream, method: str, path: str, headers: Headers, body: bytes
    ) -> ProviderAnswer: ...

    async def fetch(
        self, upstream: Upstream, method: str, path: str, headers: Headers, body: bytes
    ) -> Response: ...


async def relay(
    client: Client, session: Session, live: Live, base: str, receive: Receive, send: Send
) -> None:
    call = _Relay(client, session, live, base, send)
    sent = False
    try:
        with until_hang_up(receive):
            if refusal := await session.admit(live):
                await send_whole(refusal, send)
                return
            sent = True
            await call.run()
    except asyncio.CancelledError:
        if sent:
            await call.commit(cut="agent")
    finally:
        if session.meter:
            session.meter.end(live.key)


def outage(session: Session, error: Unreachable) -> Response:
    message = session.masker.mask_text(str(error))
    session.seen.outages[message] = isinstance(error.__cause__, ConnectionRefusedError)
    response = error_response(502, "provider_unreachable", message, retry=True)
    return Response(502, response.headers | failure_headers(error.__cause__), response.body)


class _Relay:
    def __init__(self, client: Client, session: Session, live: Live, base: str, send: Send) -> None:
        self._client = client
        self._session = session
        self._live = live
        self._base = base
        self._send = send
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._chunks: list[tuple[int, int]] = []
        self._committed = -1
        self._whole = False
        self._is_streaming = False

    async def run(self) -> None:
        try:
            await self._pass_on()
        except Overlong as error:
            await self._give_up(self._session.turn_away(413, "too_large", str(error)))

    async def _pass_on(self) -> None:
        client, live = self._client, self._live
        upstream, outgoing = live.incoming.upstream, live.outgoing
        call = upstream, live.incoming.method, outgoing.path, live.incoming.headers, outgoing.body
        began = asyncio.get_running_loop().time()
        # An answer that is to be changed must be whole first.
        is_translated = outgoing.provider is not None
        is_changed = is_translated or self._session.moved_root
        try:
            answer = await (client.fetch(*call) if is_changed else client.open(*call))
        except Unreachable as error:
            self._headers = failure_headers(error.__cause__)
            await self.commit(cut="provider")
            await send_whole(outage(self._session, error), self._send)
            return
        live.vendor = vendor_of(upstream)
        if isinstance(answer, Response):
            await (self._pass_translated(answer) if is_translated else self._answer(answer))
            return
        with answer.raw:
            lines = self._take_headers(answer)
            content_type = self._headers.get("content-type", "")
            if "json" in content_type and self._live.request.envelope.delivery == "whole":
                await self._pass_whole(answer, lines)
            else:
                await self._pass_stream(answer, lines, began)

    async def commit(self, cut: Literal["agent", "provider"] | None = None) -> None:
        if self._committed == len(self._body):
            return
        self._committed, body = len(self._body), bytes(self._body)
        cut = None if self._whole else cut
        await self._session.commit(
            self._live, Response(self._status, self._headers, body, tuple(self._chunks), cut)
        )

    async def _pass_whole(self, answer: ProviderAnswer, lines: list[tuple[bytes, bytes]]) -> None:
        try:
            while await answer.read_into(self._body):
                pass
            self._whole = True
        except FAILURES:
            pass
        await self.commit(cut="provider")
        body = bytes(self._body)
        if self._whole and answer.status not in (204, 304):
            lines.append((b"content-length", b"%d" % len(body)))
        await self._send(start(answer.status, lines))
        await self._send(chunk(body, more=not self._whole))

    async def _pass_stream(
        self, answer: ProviderAnswer, lines: list[tuple[bytes, bytes]], began: float
    ) -> None:
        await self._send(start(answer.status, lines))
        self._is_streaming = True
        loop, commits = asyncio.get_running_loop(), 0
        envelope = self._live.request.envelope
        end = (
            _StreamEnd(envelope) if dialect_of(envelope).framing.is_used_by(self._headers) else None
        )
        try:
            while piece := await answer.read_into(self._body):
                earlier = self._chunks.pop()[1] if len(self._chunks) == _MOST_TIMED_CHUNKS else 0
                self._chunks.append((round((loop.time() - began) * 1000), earlier + len(piece)))
                # Clients stop at the last event, without waiting for the body to end.
                if end and not self._whole and (before_end := end.start_in(piece)) is not None:
                    self._whole = True
                    if before_end > _WORTH_SENDING_AHEAD:
                        # The agent reads these events while the call is stored.
                        await self._send(chunk(piece[:before_end], more=True))
                        piece = piece[before_end:]
                if self._whole and commits < _MOST_EARLY_COMMITS:
                    commits += 1
                    await self.commit()
                await self._send(chunk(piece, more=True))
            self._whole = True
        except FAILURES:
            pass
        await self.commit(cut="provider")
        if self._whole:
            await self._send(chunk(b""))

    async def _pass_translated(self, answer: Response) -> None:
        live = self._live
        live.provider_response = answer
        await self._answer(translate_back(live.outgoing.path, answer, live.request.envelope))

    async def _give_up(self, error: Response) -> None:
        if self._is_streaming:
            await self.commit(cut="provider")
        else:
            await self._answer(error)

    async def _answer(self, response: Response) -> None:
        self._status, self._headers, self._whole = response.status, response.headers, True
        self._body = bytearray(response.body)
        await self.commit()
        await send_whole(self._session.as_seen(response, self._live.request), self._send)

    def _take_headers(self, answer: ProviderAnswer) -> list[tuple[bytes, bytes]]:
        self._status, self._headers = answer.status, answer.kept_headers
        lines = [(name.lower(), value) for name, value in answer.raw.headers]
        lines = [line for line in lines if line[0] not in HOP_BY_HOP]
        if url := self._headers.get(UPLOAD_URL):
            path = self._headers[UPLOAD_URL] = path_below(self._live.incoming.upstream.url, url)
            lines = [line for line in lines if line[0] != UPLOAD_URL.encode()]
            lines.append((UPLOAD_URL.encode(), (self._base + path).encode("latin-1")))
        return lines


class _StreamEnd:
    """Watches a stream's pieces for the end of its last event."""

    def __init__(self, envelope: Envelope) -> None:
        dialect = dialect_of(envelope)
        self._event = dialect.answers.STREAM_END
        self._completes_event = dialect.framing.completes_event
        self._awaited = dialect.end_events(envelope)
        self._carried = b""

    def start_in(self, piece: bytes) -> int | None:
        """If `piece` completes the last event, how much of it comes before that event's mark."""
        recent, at, start = self._carried + piece, 0, 0
        while self._awaited and (found := self._event.search(recent, at)):
            self._awaited -= 1
            start, at = found.start() - len(self._carried), found.end()
        self._carried = recent[max(at, len(recent) - _LONGEST_END_EVENT) :]
        is_complete = not self._awaited and self._completes_event(recent[at:])
        return max(start, 0) if is_complete else None
