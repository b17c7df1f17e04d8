"""The session's end of a stdio MCP server's wrapper. `hooks/mcp_wrapper.py` has the protocol."""

import asyncio
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import cast

from playhead import hooks
from playhead.model.records import Response
from playhead.model.values import encode, parse
from playhead.session import mcp_calls as calls
from playhead.session.mcp import EXITED, Connection, McpRoutes, Playback
from playhead.session.mcp_calls import Message
from playhead.session.mcp_servers import COMMAND_HINT, program_name
from playhead.session.session import Session
from playhead.session.upstreams import PLACEHOLDER
from playhead.transport.asgi import Scope, header
from playhead.transport.gateway import Gateway
from playhead.transport.protocol import TAKE_OVER
from playhead.transport.standing import standing
from playhead.transport.trust_variables import TRUST_VARIABLES

_EXIT_STATUS = "playhead-exit-status"
_SETUP_ID = "playhead-setup"
_HOOKS = os.path.dirname(hooks.__file__)
_LOADS_HOOKS = re.compile(rf'{re.escape(_HOOKS)}/startup:?|--require "{re.escape(_HOOKS)}/[^"]*"')


async def serve_wrapper(app: Gateway, routes: McpRoutes, scope: Scope) -> None:
    transport, early = scope["extensions"][TAKE_OVER]["take"]()
    is_kept = standing.keeps(scope)
    wrapper = _Wrapper(app, routes, transport, header(scope, b"host").decode(), is_kept)
    transport.set_protocol(wrapper)
    transport.resume_reading()
    try:
        wrapper.data_received(early)
        await wrapper.ended.wait()
    except asyncio.CancelledError:
        if not is_kept:
            transport.close()
        raise


def _own_variables(
    session: Session, variables: Mapping[str, str], address: str, keeps_models: bool
) -> dict[str, str]:
    """`variables` without what Playhead has put there.

    What a recorded server does is part of its answer, its model calls too: a replay does not
    start it, so they could not be steps. With `keeps_models`, they are.
    """
    before, upstreams = session.environment, session.routing.upstreams
    own: dict[str, str | None] = dict(variables)
    routed = {upstream.variable for upstream in upstreams.values()}
    for name, value in variables.items():
        route = re.match(rf"http://{re.escape(address)}/[^/]+(?:/in-tool-\d+)?/([^/]+)", value)
        upstream = upstreams.get(route[1]) if route else None
        if upstream or value.startswith(PLACEHOLDER):
            if not keeps_models:
                own[name] = upstream.url if upstream and name not in routed else before.get(name)
        elif address in value or name.startswith("PLAYHEAD_CAPTURE_"):
            own[name] = before.get(name)
        elif _HOOKS in value and name in ("PYTHONPATH", "NODE_OPTIONS"):
            own[name] = _LOADS_HOOKS.sub("", value).strip() or None
    if any(address in variables.get(name, "") for name in ("HTTPS_PROXY", "https_proxy")):
        own |= {name: before.get(name) for name in (*TRUST_VARIABLES, "ALL_PROXY", "all_proxy")}
    for name in ("NO_PROXY", "no_proxy"):
        if keeps_models:
            own[name] = ",".join(filter(None, [own.get(name), "127.0.0.1"]))
        elif "PLAYHEAD_REPLAY_URL" in variables and variables.get(name, "").endswith("127.0.0.1"):
            own[name] = before.get(name)
    return {name: value for name, value in own.items() if value is not None}


class _Wrapper(asyncio.Protocol):
    _connection: Connection

    def __init__(
        self,
        app: Gateway,
        routes: McpRoutes,
        transport: asyncio.Transport,
        address: str,
        is_kept: bool,
    ) -> None:
        self._app, self._routes, self._is_kept = app, routes, is_kept
        self._transport, self._address = transport, address
        self.ended = asyncio.Event()
        self._unfinished = bytearray()
        self._hint = self._program = ""
        self._is_started = self._has_client_ended = False
        self._setup_under_way = self._skips_acknowledgement = False
        self._held: list[bytes] = []

    def data_received(self, data: bytes) -> None:
        self._unfinished += data
        if b"\n" not in data:
            return
        *lines, rest = bytes(self._unfinished).split(b"\n")
        self._unfinished = bytearray(rest)
        if self._is_kept and standing.app:
            self._app, self._routes = standing.app, standing.app.mcp
        with self._app.deciding:
            if self._hint:
                self._connection.follow(self._routes)
            for line in lines:
                if not self._transport.is_closing():
                    self._take(line[:1], line[1:])
        self._app.commit_soon()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._hint:
            standing.connections.pop(self._connection, None)
            for playback in list(self._connection.playing.values()):
                playback.stop()
            for recording in list(self._connection.live.values()):
                recording.finish({}, "agent")
        self.ended.set()

    def send(self, message: Message) -> None:
        if message.get("method") == EXITED:
            self._exit(str(message["params"]["status"]))
        else:
            self._write(b"c", encode(message))

    def hang_up(self, recorded: Response) -> None:
        self._exit(recorded.headers.get(_EXIT_STATUS, "1"))

    def _exit(self, status: str) -> None:
        self._write(b"x", b"%d" % int(status))
        self._transport.close()

    def _write(self, kind: bytes, line: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(kind + line + b"\n")

    def _take(self, kind: bytes, line: bytes) -> None:
        if kind == b"c":
            self._from_client(line)
        elif kind == b"s":
            self._from_server(line)
        elif kind == b"h":
            self._greet(json.loads(line))
        elif kind == b"e":
            self._has_client_ended = True
            if self._is_started:
                self._to_server(b"e")
            else:
                self._exit("0")
        elif kind == b"x":
            self._server_exited(line.decode())

    def _greet(self, hello: Message) -> None:
        session, outside = self._app.session, self._app.outside
        command, given, folder = hello["command"], hello["variables"], hello["folder"]
        variables = _own_variables(session, given, self._address, keeps_models=False)
        # Bytes that are no text can be passed on, but not hashed or searched for.
        words = [_text(word) for word in command]
        texts = {_text(name): _text(value) for name, value in variables.items()}
        program = _text(hello["name"] or program_name(words, folder))
        known_by = program, words, texts, _text(folder)
        name, hint = self._routes.stdio_servers.identify(*known_by)
        passes = outside.passes(name) or outside.passes(program)
        if outside.is_bypassed(name) or outside.is_bypassed(program):
            variables = _own_variables(session, given, self._address, keeps_models=True)
        elif passes and not self._is_kept:
            variables = given
        # A later block may not leave it alone.
        passes = passes and not self._is_kept
        self._write(b"h", json.dumps({"passes": passes, "variables": variables}).encode())
        self._connection, self._hint = Connection(self._routes, name, {}, self.send), hint
        self._program = program
        if hello.get("is_started"):
            self._is_started = self._connection.is_live = True
        if self._is_kept:
            self._connection.name_in = lambda routes: routes.stdio_servers.identify(*known_by)[0]
            standing.connections[self._connection] = standing.fixture

    @property
    def _is_left_alone(self) -> bool:
        passes = self._app.outside.passes
        return self._is_kept and (passes(self._connection.name) or passes(self._program))

    def _from_client(self, line: bytes) -> None:
        connection = self._connection
        if self._is_left_alone:
            self._to_server(b"s" + line)
        elif (message := calls.read_message(line)) is None:
            if batch := _batch(line):
                for each in batch:
                    self._from_client(encode(each))
            elif self._app.session.replay.is_recording:
                self._to_server(b"s" + line)
        elif not calls.is_request(message):
            if connection.from_client(message):
                self._to_server(b"s" + line)
        elif isinstance(call := connection.request(message, self), Playback):
            call.start()
        else:
            call.headers[COMMAND_HINT] = self._hint
            self._to_server(b"s" + line)

    def _to_server(self, line: bytes) -> None:
        if not self._is_started:
            self._is_started = self._connection.is_live = True
            self._continue_setup()
        if self._setup_under_way:
            self._held.append(line)
        else:
            self._write(line)

    def _continue_setup(self) -> None:
        """Tell the server what the client has so far told the tape, one request at a time."""
        setup, self._setup_under_way = self._connection.setup, False
        while setup and not self._setup_under_way:
            message = setup.pop(0)
            if message["method"] == calls.LISTEN:
                self._skips_acknowledgement = True
                self._connection.playing.pop(message["id"], None)
            elif calls.is_request(message):
                message, self._setup_under_way = message | {"id": _SETUP_ID}, True
            self._write(b"s", encode(message))
        while self._held and not self._setup_under_way:
            self._write(self._held.pop(0))

    def _from_server(self, line: bytes) -> None:
        if message := calls.read_message(line):
            if "method" not in message and message.get("id") == _SETUP_ID:
                self._continue_setup()
                return
            if self._skips_acknowledgement and message.get("method") == calls.ACKNOWLEDGED:
                self._skips_acknowledgement = False
                return
            if not self._is_left_alone:
                self._connection.from_server(message)
        self._write(b"c", self._app.outside.as_seen(line))

    def _server_exited(self, status: str) -> None:
        connection = self._connection
        if not (connection.live or self._has_client_ended or self._is_left_alone):
            connection.from_server({"method": EXITED, "params": {"status": int(status)}})
        for recording in list(connection.live.values()):
            recording.headers[_EXIT_STATUS] = status
            recording.finish({}, "agent" if self._has_client_ended else "provider")
        self._exit(status)


def _text(value: str) -> str:
    return value.encode(errors="replace").decode()


def _batch(line: bytes) -> list[Message]:
    with suppress(ValueError, RecursionError):
        if isinstance(batch := parse(line, exact=True), list) and all(map(calls.is_message, batch)):
            return cast(list[Message], batch)
    return []
