"""uvicorn's HTTP protocol, with fewer copies of a body, a limit on a head, and no upgrades."""

import asyncio
from typing import Any

from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from playhead.session.refusals import error_response

_HEAD_BYTES = 64 * 1024
# uvicorn stops reading at 64 KiB, which most of an agent's requests are past.
_BODY_BYTES_BUFFERED = 1024 * 1024


class _Parser(HttpRequestParser):
    unread = b""
    """What followed a head that offered an upgrade. httptools stops there, and skips the body."""

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except HttpParserUpgrade as upgrade:
            self.unread = data[upgrade.args[0] :]


class Protocol(HttpToolsProtocol):
    _held = 0
    """Received since a head or a piece of a body last ended. httptools would keep any amount."""
    _plain_head = b""
    """The head that just offered an upgrade, without the offer."""
    _wants_websocket = False
    parser: _Parser

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_parser()

    def _start_parser(self) -> None:
        self.parser = _Parser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        while self._plain_head:
            again, self._plain_head = self._plain_head + self.parser.unread, b""
            self._start_parser()
            super().data_received(again)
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
        if self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT":
            self._decline_upgrade()
            return
        if self._wants_websocket:
            # The application refuses it, with the reason.
            self.headers.append((b"upgrade", b"websocket"))
            self._wants_websocket = False
        super().on_headers_complete()

    def _decline_upgrade(self) -> None:
        """The request is parsed again without its offer, which a server may ignore."""
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        for name, value in self.headers:
            if name == b"upgrade":
                self._wants_websocket |= value.lower() == b"websocket"
            elif name != b"http2-settings":
                lines.append(b"%b: %b" % (name, value))
        self._plain_head = b"\r\n".join([*lines, b"", b""])

    def on_message_complete(self) -> None:
        if not self._plain_head:
            super().on_message_complete()

    def on_body(self, body: bytes) -> None:
        self._held = 0
        cycle: Any = self.cycle
        if cycle.body or cycle.response_complete or len(body) > _BODY_BYTES_BUFFERED:
            super().on_body(body)
        else:
            # uvicorn would copy it into a buffer, and out again.
            cycle.body = body
            cycle.message_event.set()
