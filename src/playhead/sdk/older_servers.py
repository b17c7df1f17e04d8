"""Does the wrapper's job for a stdio MCP server that the Python SDK started before any hook."""

import asyncio
import json
import os
from typing import Any
from urllib.parse import urlsplit


class AdoptedServer(asyncio.Protocol):
    """Comes between the client and the server's pipes. `hooks/mcp_wrapper.py` has the protocol."""

    _session: asyncio.Transport

    def __init__(self, stdin: asyncio.StreamWriter, stdout: asyncio.StreamReader) -> None:
        self._stdin, self._to_client, self._end = stdin, stdout.feed_data, stdout.feed_eof
        self._of_server = self._of_session = b""

    @classmethod
    async def adopt(cls, process: Any, server: Any, session_url: str) -> "AdoptedServer":
        stdout, url = process.stdout._stream, urlsplit(session_url)
        self = cls(process.stdin._stream, stdout)
        # From now on the session decides what the server is sent.
        vars(self._stdin.transport).pop("write", None)
        self._session, _ = await asyncio.get_running_loop().create_connection(
            lambda: self, url.hostname or "", url.port or 0
        )
        hello = {
            "name": "",
            "command": [server.command, *server.args],
            "variables": server.env or {},
            "folder": os.path.abspath(server.cwd or ""),
            "is_started": True,
        }
        head = f"GET {url.path}/mcp HTTP/1.1\r\nhost: {url.netloc}\r\n"
        head += "connection: upgrade\r\nupgrade: playhead-mcp\r\n\r\n"
        self._session.write(f"{head}h{json.dumps(hello)}\n".encode())
        stdout.feed_data, stdout.feed_eof = self._from_server, self._server_ended
        return self

    def from_client(self, line: bytes) -> None:
        if self._session.is_closing():
            raise BrokenPipeError
        self._session.write(b"c" + line)

    def _from_server(self, data: bytes) -> None:
        *lines, self._of_server = (self._of_server + data).split(b"\n")
        if not self._session.is_closing():
            self._session.write(b"".join(b"s%b\n" % line for line in lines))

    def _server_ended(self) -> None:
        if self._stdin.is_closing():
            self._session.close()
        elif not self._session.is_closing():
            self._session.write(b"x1\n")

    def data_received(self, data: bytes) -> None:
        *lines, self._of_session = (self._of_session + data).split(b"\n")
        for line in lines:
            if line.startswith(b"c"):
                self._to_client(line[1:] + b"\n")
            elif line.startswith(b"s"):
                self._stdin.write(line[1:] + b"\n")

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
