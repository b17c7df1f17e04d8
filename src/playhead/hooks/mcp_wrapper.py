"""Stands in for a stdio MCP server: `python -I -S mcp_wrapper.py NAME COMMAND...`.

It carries lines between the client, the session at PLAYHEAD_CAPTURE_URL, and the real server, which
it starts with the first line that the session has for it. The session decides everything. A
line's first byte says what it is:

    h  a greeting: what the server is, and in answer how to run it
    c  from or for the client        s  from or for the server
    e  the end of the client's input   x  an exit status

It runs on the agent's own Python, 3.9 or later, with the standard library alone.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import threading
from typing import IO, Any, NoReturn

_CANNOT_RUN = 127
_EXIT_GRACE_S = 2


def _leave(status: int, problem: str = "") -> NoReturn:
    if problem:
        print(f"playhead: {problem}", file=sys.stderr, flush=True)
    # A thread may still be reading the client's input.
    os._exit(status if status >= 0 else 128 - status)


class Wrapper:
    def __init__(self, url: str, command: list[str]) -> None:
        address, _, path = url.partition("://")[2].partition("/")
        host, _, port = address.rpartition(":")
        self._command = command
        self._socket = socket.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A host that is text would load the codec for international names.
        self._socket.connect((host.encode(), int(port)))
        head = f"GET /{path}/mcp HTTP/1.1\r\nhost: {address}\r\n"
        self._socket.sendall(f"{head}connection: upgrade\r\nupgrade: playhead-mcp\r\n\r\n".encode())
        self._lines = self._socket.makefile("rb")
        self._sending = threading.Lock()
        self._server: Any = None

    def run(self, name: str) -> NoReturn:
        hello = {"command": self._command, "variables": dict(os.environ), "folder": os.getcwd()}
        self._send(b"h" + json.dumps({"name": name, **hello}).encode() + b"\n")
        greeting = self._lines.readline()
        if not greeting.startswith(b"h"):
            raise ConnectionError
        plan = json.loads(greeting[1:])
        if plan["passes"]:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            try:
                os.execvpe(self._command[0], self._command, plan["variables"])
            except OSError as error:
                _leave(_CANNOT_RUN, self._cannot_run(error))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._pass_signal)
        threading.Thread(target=self._read_client, daemon=True).start()
        status = 1
        try:
            for line in self._lines:
                if line.startswith(b"c"):
                    _write(sys.stdout.buffer, line[1:])
                elif line.startswith(b"x"):
                    status = int(line[1:])
                    break
                else:
                    self._to_server(line, plan["variables"])
        finally:
            self._stop_server()
        _leave(status)

    def _send(self, line: bytes) -> None:
        with self._sending:
            try:
                self._socket.sendall(line)
            except OSError:
                return  # The main thread finds the connection closed too.

    def _carry(self, kind: bytes, source: IO[bytes]) -> None:
        for line in source:
            self._send(kind + line + (b"" if line.endswith(b"\n") else b"\n"))

    def _read_client(self) -> None:
        self._carry(b"c", sys.stdin.buffer)
        self._send(b"e\n")

    def _read_server(self) -> None:
        self._carry(b"s", self._server.stdout)
        self._send(b"x%d\n" % self._server.wait())

    def _to_server(self, line: bytes, variables: dict[str, str]) -> None:
        if self._server is None:
            from subprocess import PIPE, Popen

            try:
                self._server = Popen(self._command, stdin=PIPE, stdout=PIPE, env=variables)
            except OSError as error:
                print(f"playhead: {self._cannot_run(error)}", file=sys.stderr, flush=True)
                self._send(b"x%d\n" % _CANNOT_RUN)
                return
            threading.Thread(target=self._read_server, daemon=True).start()
        _write(self._server.stdin, None if line.startswith(b"e") else line[1:])

    def _stop_server(self) -> None:
        if self._server is not None:
            from subprocess import TimeoutExpired

            _write(self._server.stdin, None)
            try:
                self._server.wait(_EXIT_GRACE_S)
            except TimeoutExpired:
                self._server.terminate()

    def _pass_signal(self, number: int, _frame: object) -> None:
        if self._server is not None:
            self._server.send_signal(number)
        _leave(-number)

    def _cannot_run(self, error: OSError) -> str:
        return f"Cannot run the MCP server {self._command[0]!r}: {error.strerror}."


def _write(pipe: IO[bytes], line: bytes | None) -> None:
    """None closes the pipe."""
    try:
        if line is None:
            pipe.close()
        else:
            pipe.write(line)
            pipe.flush()
    except (OSError, ValueError):
        return  # Its reader has gone, which the end of that one's output tells.


if __name__ == "__main__":
    try:
        Wrapper(os.environ["PLAYHEAD_CAPTURE_URL"], sys.argv[2:]).run(sys.argv[1])
    except (OSError, ValueError):
        _leave(1, "The MCP server has no recording or replay to belong to. That may have ended.")
