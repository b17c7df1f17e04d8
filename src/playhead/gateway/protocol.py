"""uvicorn's HTTP protocol, with fewer copies of a body, and a limit on a head."""

from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from playhead.gateway.refusals import error_response

_HEAD_BYTES = 64 * 1024
# uvicorn stops reading at 64 KiB, which most of an agent's requests are past.
_BODY_BYTES_BUFFERED = 1024 * 1024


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

    def on_body(self, body: bytes) -> None:
        self._held = 0
        cycle: Any = self.cycle
        if cycle.body or cycle.response_complete or len(body) > _BODY_BYTES_BUFFERED:
            super().on_body(body)
        else:
            # uvicorn would copy it into a buffer, and out again.
            cycle.body = body
            cycle.message_event.set()
