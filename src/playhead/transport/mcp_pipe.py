"""An MCP connection that is one stream of messages each way, to a server that may start late."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import cast

from playhead.model.records import Response
from playhead.model.values import encode, parse
from playhead.secrets.sent_markers import Outgoing
from playhead.session import mcp_calls as calls
from playhead.session.mcp import EXITED, Connection, McpRoutes, Playback
from playhead.session.mcp_calls import Message, Recording
from playhead.transport.gateway import Gateway
from playhead.transport.standing import standing

_EXIT_STATUS = "playhead-exit-status"
_SETUP_ID = "playhead-setup"


class McpPipe(ABC):
    def __init__(self, app: Gateway, is_kept: bool) -> None:
        """With `is_kept`, it goes on from block to block."""
        self.app, self.is_kept = app, is_kept
        self.is_connected = self.is_started = self.has_client_ended = self._has_ended = False
        self.stored_headers: dict[str, str] = {}
        self.program = ""
        """Another name by which a run may bypass the server."""
        self.is_setting_up = self._skips_acknowledgement = False
        self._held: list[bytes] = []
        self._own: dict[object, asyncio.Future[Message]] = {}
        """By id, the answers that Playhead itself waits for."""
        self._clearing: set[asyncio.Task[None]] = set()

    @abstractmethod
    def write_client(self, line: bytes) -> None: ...

    @abstractmethod
    def write_server(self, line: bytes) -> None:
        """The first line starts the server."""

    @abstractmethod
    def end(self, status: str) -> None:
        """Tell the client that the server has gone."""

    def outgoing(self, line: bytes) -> Outgoing:
        """All that goes to the server with this message."""
        return Outgoing(line)

    async def flush(self) -> None:  # noqa: B027
        """Send what `write_server` has only queued."""

    def connect(self, connection: Connection, name_in: Callable[[McpRoutes], str]) -> None:
        self._connection, self.is_connected = connection, True
        if self.is_kept:
            connection.name_in = name_in
            standing.connections[connection] = standing.fixture

    def disconnect(self) -> None:
        if self.is_connected:
            standing.connections.pop(self._connection, None)
            for playback in list(self._connection.playing.values()):
                playback.stop()
            for recording in list(self._connection.live.values()):
                recording.finish({}, "agent")
        self._end_own()

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """To be held for each message."""
        if self.is_kept:
            self.app = standing.app or self.app
        with self.app.deciding:
            if self.is_connected:
                self._connection.follow(self.app.mcp)
            yield
        self.app.commit_soon()

    def send(self, message: Message) -> None:
        if message.get("method") == EXITED:
            self.end(str(message["params"]["status"]))
        else:
            self.write_client(encode(message))

    def hang_up(self, recorded: Response) -> None:
        self.end(recorded.headers.get(_EXIT_STATUS, "1"))

    @property
    def _is_left_alone(self) -> bool:
        names = filter(None, [self._connection.name, self.program])
        return self.is_kept and any(map(self.app.outside.passes, names))

    def from_client(self, line: bytes) -> None:
        connection = self._connection
        if self._is_left_alone:
            self._to_server(line)
        elif (message := calls.read_message(line)) is None:
            if batch := _batch(line):
                for each in batch:
                    self.from_client(encode(each))
            elif self.app.session.replay.is_recording:
                self._to_server(line)
        elif not calls.is_request(message):
            if connection.from_client(message):
                self._to_server(line)
        else:
            call = connection.request(message, self, self.outgoing(line), self._send_again)
            if isinstance(call, Playback):
                call.start()
                return
            call.headers |= self.stored_headers
            if call.clear is None:
                self._to_server(line)
                return
            self._clearing.add(
                task := asyncio.create_task(self._when_clear(call, call.clear(), line))
            )
            task.add_done_callback(self._clearing.discard)

    async def _when_clear(
        self, call: Recording, clearing: Awaitable[Message | None], line: bytes
    ) -> None:
        denial = await clearing
        with self.deciding():
            if denial:
                self.send(denial)
            elif not call.is_saved:
                self._to_server(self.app.outside.logins.filled(Outgoing(line)).body)
        await self.flush()

    async def _send_again(self, outgoing: Outgoing) -> Response:
        if self._has_ended:
            raise ConnectionError
        request = calls.as_own(outgoing.body)
        answer = self._own[request["id"]] = asyncio.Future[Message]()
        with self.deciding():
            self._to_server(encode(request))
        await self.flush()
        return Response(200, body=encode(calls.outcome_of(await answer)))

    def _end_own(self) -> None:
        self._has_ended = True
        for answer in self._own.values():
            if not answer.done():
                answer.set_exception(ConnectionError())

    def _to_server(self, line: bytes) -> None:
        if not self.is_started:
            self.is_started = self._connection.is_live = True
            self._continue_setup()
        if self.is_setting_up:
            self._held.append(line)
        else:
            self.write_server(line)

    def _continue_setup(self) -> None:
        """Tell the server what the client has so far told the tape, one request at a time."""
        setup, self.is_setting_up = self._connection.setup, False
        while setup and not self.is_setting_up:
            message = setup.pop(0)
            if message["method"] == calls.LISTEN:
                self._skips_acknowledgement = True
                self._connection.playing.pop(message["id"], None)
            elif calls.is_request(message):
                message, self.is_setting_up = message | {"id": _SETUP_ID}, True
            self.write_server(encode(message))
        while self._held and not self.is_setting_up:
            self.write_server(self._held.pop(0))

    def from_server(self, line: bytes) -> None:
        if message := calls.read_message(line):
            if "method" not in message and message.get("id") == _SETUP_ID:
                self._continue_setup()
                return
            if "method" not in message and (own := self._own.pop(message.get("id"), None)):
                if not own.done():
                    own.set_result(message)
                return
            if self._skips_acknowledgement and message.get("method") == calls.ACKNOWLEDGED:
                self._skips_acknowledgement = False
                return
            if not self._is_left_alone:
                self._connection.from_server(message)
        self.write_client(self.app.outside.as_seen(line))

    def server_ended(self, status: str) -> None:
        connection = self._connection
        self._end_own()
        if not (connection.live or self.has_client_ended or self._is_left_alone):
            connection.from_server({"method": EXITED, "params": {"status": int(status)}})
        for recording in list(connection.live.values()):
            recording.headers[_EXIT_STATUS] = status
            recording.finish({}, "agent" if self.has_client_ended else "provider")
        self.end(status)


def _batch(line: bytes) -> list[Message]:
    with suppress(ValueError, RecursionError):
        if isinstance(batch := parse(line, exact=True), list) and all(map(calls.is_message, batch)):
            return cast(list[Message], batch)
    return []
