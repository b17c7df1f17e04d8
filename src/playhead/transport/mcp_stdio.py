"""The session's end of a stdio MCP server's wrapper. `hooks/mcp_wrapper.py` has the protocol."""

import asyncio
import json
import os
import re
from collections.abc import Mapping

from playhead import hooks
from playhead.session.mcp import Connection
from playhead.session.mcp_calls import Message
from playhead.session.mcp_servers import COMMAND_HINT, program_name
from playhead.session.session import Session
from playhead.session.upstreams import PLACEHOLDER
from playhead.transport.asgi import Scope, header
from playhead.transport.gateway import Gateway
from playhead.transport.mcp_pipe import McpPipe
from playhead.transport.protocol import TAKE_OVER
from playhead.transport.standing import standing
from playhead.transport.trust_variables import TRUST_VARIABLES

_HOOKS = os.path.dirname(hooks.__file__)
_LOADS_HOOKS = re.compile(rf'{re.escape(_HOOKS)}/startup:?|--require "{re.escape(_HOOKS)}/[^"]*"')


async def serve_wrapper(app: Gateway, scope: Scope) -> None:
    transport, early = scope["extensions"][TAKE_OVER]["take"]()
    if is_kept := standing.keeps(scope):
        app.let_go()
    wrapper = _Wrapper(app, transport, header(scope, b"host").decode(), is_kept)
    transport.set_protocol(wrapper)
    transport.resume_reading()
    try:
        wrapper.data_received(early)
        await wrapper.ended.wait()
    finally:
        transport.close()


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


class _Wrapper(McpPipe, asyncio.Protocol):
    def __init__(
        self, app: Gateway, transport: asyncio.Transport, address: str, is_kept: bool
    ) -> None:
        super().__init__(app, is_kept)
        self._transport, self._address = transport, address
        self.ended = asyncio.Event()
        self._unfinished = bytearray()

    def data_received(self, data: bytes) -> None:
        self._unfinished += data
        if b"\n" not in data:
            return
        *lines, rest = bytes(self._unfinished).split(b"\n")
        self._unfinished = bytearray(rest)
        with self.deciding():
            for line in lines:
                if not self._transport.is_closing():
                    self._take(line[:1], line[1:])

    def connection_lost(self, exc: Exception | None) -> None:
        self.disconnect()
        self.ended.set()

    def write_client(self, line: bytes) -> None:
        self._write(b"c", line)

    def write_server(self, line: bytes) -> None:
        self._write(b"s", line)

    def end(self, status: str) -> None:
        self._write(b"x", b"%d" % int(status))
        self._transport.close()

    def _write(self, kind: bytes, line: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(kind + line + b"\n")

    def _take(self, kind: bytes, line: bytes) -> None:
        if kind == b"c":
            self.from_client(line)
        elif kind == b"s":
            self.from_server(line)
        elif kind == b"h":
            self._greet(json.loads(line))
        elif kind == b"e":
            self.has_client_ended = True
            if not self.is_started:
                self.end("0")
        elif kind == b"x":
            self.server_ended(line.decode())
        if self.has_client_ended and not self.is_setting_up:
            self._write(b"e")

    def _greet(self, hello: Message) -> None:
        session, outside, routes = self.app.session, self.app.outside, self.app.mcp
        command, given, folder = hello["command"], hello["variables"], hello["folder"]
        variables = _own_variables(session, given, self._address, keeps_models=False)
        # Bytes that are no text can be passed on, but not hashed or searched for.
        words = [_text(word) for word in command]
        texts = {_text(name): _text(value) for name, value in variables.items()}
        program = self.program = _text(hello["name"] or program_name(words, folder))
        known_by = program, words, texts, _text(folder)
        name, self.stored_headers[COMMAND_HINT] = routes.stdio_servers.identify(*known_by)
        # One that is kept may have to be captured in a later block.
        passes = not self.is_kept and (outside.passes(name) or outside.passes(program))
        if outside.is_bypassed(name) or outside.is_bypassed(program):
            variables = _own_variables(session, given, self._address, keeps_models=True)
        elif passes:
            variables = given
        if self.app.metered and self._address not in variables.get("HTTPS_PROXY", ""):
            variables = self.app.metered(variables)
        self._write(b"h", json.dumps({"passes": passes, "variables": variables}).encode())
        connection = Connection(routes, name, {}, self.send)
        self.connect(connection, lambda routes: routes.stdio_servers.identify(*known_by)[0])
        if hello.get("is_started"):
            self.is_started = connection.is_live = True


def _text(value: str) -> str:
    return value.encode(errors="replace").decode()
