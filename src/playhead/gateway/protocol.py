"""uvicorn's HTTP protocol, with fewer copies and system calls, and a limit on a head."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from playhead.gateway.refusals import error_response

_HEAD_BYTES = 64 * 1024
# uvicorn stops reading at 64 KiB, which most of an agent's requests are past.
_BODY_BYTES_BUFFERED = 1024 * 1024
# A copy of a large answer would be held for each client that is slow to read it.
_JOINED_BYTES = 64 * 1024


class Protocol(HttpToolsProtocol):
    _held = 0
    """Received since a head or a piece of a body last ended. httptools would keep any amount."""

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > _HEAD_BYTES and not self.transport.is_closing():
            message = f"A request's URL and headers are larger than {_HEAD_BYTES // 1024} KiB."
            body = error_response(431, "too_large", message).body
            self.transport.write(
                b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
                b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
                % (len(body), body)
            )
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._held = 0
        super().on_headers_complete()
        joining: Any = _Joining(self.transport, self.loop)
        self.cycle.transport = joining

    def on_body(self, body: bytes) -> None:
        self._held = 0
        cycle: Any = self.cycle
        if cycle.body or cycle.response_complete or len(body) > _BODY_BYTES_BUFFERED:
            super().on_body(body)
        else:
            # uvicorn would copy it into a buffer, and out again.
            cycle.body = body
            cycle.message_event.set()


class _Joining:
    """Sends a reply's head together with its body, so that the client wakes once."""

    __slots__ = ("_head", "_is_first", "_loop", "_transport")

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._is_first = True
        self._head = b""

    def write(self, data: bytes) -> None:
        if self._is_first:
            self._is_first, self._head = False, data
            self._loop.call_soon(self._flush)
        else:
            head, self._head = self._head, b""
            if len(data) < _JOINED_BYTES:
                self._transport.write(head + data)
            else:
                self._transport.writelines((head, data))

    def _flush(self) -> None:
        if self._head and not self._transport.is_closing():
            self.write(b"")

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._flush()
        self._transport.close()
