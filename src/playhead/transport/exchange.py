"""One request and its reply, as an ASGI application receives and sends them."""

import asyncio
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any

from playhead.model.records import Response
from playhead.session.refusals import error_response
from playhead.transport.asgi import HANG_UP, Scope
from playhead.transport.framing import LAST_CHUNK, as_chunk, head_of

_BODY_BYTES_BUFFERED = 1024 * 1024
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


class Exchange:
    def __init__(
        self,
        scope: Scope,
        transport: asyncio.Transport,
        writable: asyncio.Event,
        keep_alive: bool,
        on_read: Callable[[], None],
        on_replied: Callable[[], None],
    ) -> None:
        self.scope = scope
        self.keep_alive = keep_alive
        self.has_started = False
        self._transport = transport
        self._writable = writable
        self._on_read = on_read
        self._on_replied = on_replied
        self._pieces: list[bytes] = []
        self._buffered = 0
        self._changed = asyncio.Event()
        self._body_ended = self._body_read = self._is_over = self._is_chunked = False
        self._awaits_continue = any(
            name == b"expect" and value.lower() == b"100-continue"
            for name, value in scope["headers"]
        )
        self._unsent_head = b""
        self._has_body = scope["method"] != "HEAD"
        self._bytes_owed: int | None = None

    @property
    def is_full(self) -> bool:
        return self._buffered > _BODY_BYTES_BUFFERED

    def add_body(self, piece: bytes) -> None:
        self._awaits_continue = False
        if not self._is_over:
            self._pieces.append(piece)
            self._buffered += len(piece)
            self._changed.set()

    def end_body(self) -> None:
        self._awaits_continue, self._body_ended = False, True
        self._changed.set()

    def disconnect(self) -> None:
        self._is_over, self._pieces, self._buffered = True, [], 0
        self._changed.set()

    def cut_if_unfinished(self) -> None:
        """Closing is the only way to tell a client that a reply is not whole."""
        if self._is_over or self._transport.is_closing():
            return
        if self.has_started:
            self._transport.write(self._unsent_head)
        else:
            failure = error_response(500, "internal", "Playhead gave this request no answer.")
            self._transport.write(closing_reply(failure))
        self._transport.close()

    async def receive(self) -> dict[str, Any]:
        if self._awaits_continue and not (self.has_started or self._transport.is_closing()):
            self._awaits_continue = False
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not self._is_over:
            if self._pieces or (self._body_ended and not self._body_read):
                body, self._pieces, self._buffered = b"".join(self._pieces), [], 0
                self._body_read = self._body_ended
                self._on_read()
                return {"type": "http.request", "body": body, "more_body": not self._body_ended}
            self._changed.clear()
            await self._changed.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: dict[str, Any]) -> None:
        if not self._writable.is_set():
            await self._writable.wait()
        if self._is_over or self._transport.is_closing():
            return
        if message == HANG_UP:
            self._transport.write(self._unsent_head)
            self._transport.close()
        elif self.has_started:
            self._send_body(message.get("body", b""), message.get("more_body", False))
        else:
            self._start(message["status"], message.get("headers", ()))

    def _start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        lines = list(headers)
        for name, value in lines:
            if name.lower() == b"content-length":
                self._bytes_owed = int(value)
        # A client that was never told to continue may or may not send its body.
        self.keep_alive = self.keep_alive and not self._awaits_continue
        self._has_body = self._has_body and status not in (204, 304)
        is_stream = self._has_body and self._bytes_owed is None
        if is_stream and self.scope["http_version"] == "1.1":
            self._is_chunked = True
            lines.append((b"transfer-encoding", b"chunked"))
        if not self.keep_alive:
            lines.append((b"connection", b"close"))
        head = head_of(_status_line(status), lines)
        self.has_started = True
        if is_stream:
            # Its first piece may be long in coming.
            self._transport.write(head)
        else:
            self._unsent_head = head

    def _send_body(self, body: bytes, more: bool) -> None:
        pieces = [self._unsent_head]
        if self._is_chunked:
            pieces += [*as_chunk(body), b"" if more else LAST_CHUNK]
        elif self._has_body:
            pieces.append(body)
            if self._bytes_owed is not None:
                self._bytes_owed -= len(body)
                if self._bytes_owed < 0 or (self._bytes_owed and not more):
                    raise ValueError("A reply's body does not have its stated length.")
        self._unsent_head = b""
        self._transport.writelines([piece for piece in pieces if piece])
        if not more:
            self.disconnect()
            self._on_replied()


def closing_reply(error: Response) -> bytes:
    lines = [
        (b"connection", b"close"),
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(error.body)),
    ]
    return head_of(_status_line(error.status or 500), lines) + error.body


def _status_line(status: int) -> bytes:
    return b"HTTP/1.1 %d %b" % (status, _PHRASES.get(status, b""))
