"""One end of a WebSocket, which sends and receives whole messages."""

from collections import deque
from collections.abc import Callable

from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import Protocol, State

from playhead.transport.streams import Streams


class MessageSocket:
    def __init__(self, protocol: Protocol, streams: Streams) -> None:
        self.protocol, self._streams = protocol, streams
        self.on_ping: Callable[[], None] = lambda: None
        self._events: deque[Request | Response | Frame] = deque()
        self._has_ended = False

    async def next_event(self) -> Request | Response | Frame | None:
        """None once the connection has ended."""
        while not (self._events or self._has_ended):
            if data := await self._streams.read():
                self.protocol.receive_data(data)
            else:
                self.protocol.receive_eof()
            self._events += self.protocol.events_received()
            self._has_ended = not data or self.protocol.parser_exc is not None
            self.flush()
        return self._events.popleft() if self._events else None

    async def receive(self) -> bytes | None:
        """None once the other end has closed."""
        pieces = []
        while isinstance(frame := await self.next_event(), Frame):
            if frame.opcode is Opcode.CLOSE:
                break
            if frame.opcode is Opcode.PING:
                self.on_ping()
            elif frame.opcode is not Opcode.PONG:
                pieces.append(frame.data)
                if frame.fin:
                    return b"".join(pieces)
        return None

    async def send(self, *messages: bytes) -> None:
        if self.protocol.state is State.OPEN:
            for message in messages:
                self.protocol.send_text(message)
            self.flush()
            await self._streams.drain()

    def ping(self) -> None:
        if self.protocol.state is State.OPEN:
            self.protocol.send_ping(b"")
            self.flush()

    def begin_closing(self, code: int = CloseCode.NORMAL_CLOSURE, reason: str = "") -> None:
        if self.protocol.state is State.OPEN:
            self.protocol.send_close(code, reason)
            self.flush()

    def close(self) -> None:
        self.begin_closing()
        self._streams.close()

    def flush(self) -> None:
        if data := b"".join(self.protocol.data_to_send()):
            self._streams.write(data)
