"""The client's side of an HTTP/1.1 connection, and the answer that arrives on it."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any, Self, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from playhead.transport.framing import LAST_CHUNK, as_chunk

_HEAD_BYTES = 1024 * 1024
_BODY_BYTES_BUFFERED = 256 * 1024
_NEXT_ADDRESS_AFTER_S = 0.25


class HttpAnswer:
    """Leaving its `with` block before the end of the body hangs up."""

    def __init__(self, connection: "ClientConnection", method: str) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        """In the order and the case in which they were sent."""
        self._connection = connection
        self._method = method
        self._pieces: list[bytes] = []
        self._buffered = self._unparsed = 0
        self._changed = asyncio.Event()
        self._is_whole = self._ends_at_close = self._is_reusable = self._is_closed = False
        self._error: OSError | None = None
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed, self._parser = True, None
            self._connection.release(self._is_whole and self._is_reusable)

    def header(self, name: bytes) -> bytes:
        return b", ".join([value.strip() for each, value in self.headers if each.lower() == name])

    async def wait_for_head(self) -> None:
        while not self.status:
            await self._wait()

    async def read(self) -> bytes:
        """What has arrived of the body, not decompressed. Empty at its end; OSError if cut."""
        while not (self._pieces or self._is_whole):
            await self._wait()
        data, self._pieces = b"".join(self._pieces), []
        if self._buffered > _BODY_BYTES_BUFFERED and not self._connection.transport.is_closing():
            self._connection.transport.resume_reading()
        self._buffered = 0
        return data

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._changed.clear()
        await self._changed.wait()

    def feed(self, data: bytes) -> None:
        assert self._parser is not None
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._hang_up("its answer is not valid HTTP")
        if self._unparsed > _HEAD_BYTES:
            self._hang_up("its answer's headers are too large")
        elif self._buffered > _BODY_BYTES_BUFFERED and not self._connection.transport.is_closing():
            self._connection.transport.pause_reading()
        self._changed.set()

    def feed_end(self, error: Exception | None) -> None:
        if self._ends_at_close and not (error or self._error):
            self._is_whole = True
        if isinstance(error, ssl.SSLError):
            self._error = self._error or error
        self._error = self._error or ConnectionError("it closed the connection")
        self._changed.set()

    def _hang_up(self, cause: str) -> None:
        self._error, self._is_reusable = ConnectionError(cause), False
        self._connection.transport.abort()

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("A second answer to one request.")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        status = self._parser.get_status_code()
        if 100 <= status < 200 and status != 101:
            self.headers = []
            return
        self.status, self._unparsed = status or 502, 0
        # The parser does not know the request's method, and would wait for a body.
        self._is_whole = self._method in ("HEAD", "CONNECT")
        self._is_reusable = self._parser.should_keep_alive() and not self._is_whole
        if not self._is_reusable:
            is_chunked = self.header(b"transfer-encoding").lower().endswith(b"chunked")
            self._ends_at_close = not (is_chunked or self.header(b"content-length"))

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._buffered += len(piece)
        self._unparsed = 0

    def on_message_complete(self) -> None:
        self._is_whole = bool(self.status)


class ClientConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, on_idle: Callable[["ClientConnection"], None]) -> None:
        self._on_idle = on_idle
        self._answer: HttpAnswer | None = None
        self._upload: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._answer:
            self._answer.feed(data)
        else:
            # Left open, the next request would take this for its answer.
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answer:
            self._answer.feed_end(exc)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def send(
        self, method: str, head: bytes, body: bytes | AsyncIterable[bytes], chunked: bool = False
    ) -> HttpAnswer:
        if self.transport.is_closing():
            raise ConnectionError("it closed the connection")
        self._answer = HttpAnswer(self, method)
        if isinstance(body, bytes):
            self.transport.writelines([head, body] if body else [head])
        else:
            self.transport.write(head)
            # A task, because a server may answer before it has read the whole body.
            self._upload = asyncio.create_task(self._stream(body, chunked))
        return self._answer

    def release(self, reusable: bool) -> None:
        upload, self._upload, self._answer = self._upload, None, None
        was_uploading = upload is not None and upload.cancel()
        if (
            was_uploading
            or not reusable
            or self.transport.is_closing()
            or self.transport.get_write_buffer_size()
        ):
            self.transport.abort()
        else:
            self.transport.resume_reading()
            self._on_idle(self)

    async def _stream(self, body: AsyncIterable[bytes], chunked: bool) -> None:
        try:
            async for piece in body:
                self.transport.writelines(as_chunk(piece) if chunked else [piece])
                await self._writable.wait()
            if chunked:
                self.transport.write(LAST_CHUNK)
        except Exception:
            # The server must not take a part of the body for all of it.
            self.transport.abort()


async def connect(
    host: str, port: int, make: Callable[[int], socket.socket] = socket.socket
) -> socket.socket:
    """Races the host's addresses, as RFC 8305 advises: a dead IPv6 route must not stall a call."""
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    preferred = [each for each in found if each[0] == found[0][0]]
    others = [each for each in found if each[0] != found[0][0]]
    waiting = [each for each in chain(*zip_longest(preferred, others)) if each]
    attempts: set[asyncio.Task[socket.socket]] = set()
    failure: OSError = ConnectionError("it has no address")
    try:
        while waiting or attempts:
            if waiting:
                family, *_, address = waiting.pop(0)
                attempts.add(asyncio.create_task(_connect_to(make, family, address)))
            delay = _NEXT_ADDRESS_AFTER_S if waiting else None
            done, _pending = await asyncio.wait(
                attempts, timeout=delay, return_when=asyncio.FIRST_COMPLETED
            )
            for attempt in done:
                attempts.remove(attempt)
                try:
                    return attempt.result()
                except OSError as error:
                    failure = error
        raise failure
    finally:
        for attempt in attempts:
            if not attempt.cancel():
                with suppress(OSError):
                    attempt.result().close()


async def _connect_to(
    make: Callable[[int], socket.socket], family: int, address: Any
) -> socket.socket:
    link = make(family)
    try:
        link.setblocking(False)
        await asyncio.get_running_loop().sock_connect(link, address)
    except BaseException:
        link.close()
        raise
    return link
