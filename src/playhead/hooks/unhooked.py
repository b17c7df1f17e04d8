"""Asks the session before a client that has no hook sends a request. `unhooked.cjs` is for Node.

No such request can be recorded. What a hook would leave alone needs no question.
"""

from __future__ import annotations

import _socket
import errno
import os
import re
import sys
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from playhead.hooks import ASK_IN_DOUBT, ASK_UNHOOKED, WEB_PORTS
from playhead.hooks.routing import THIS_MACHINE, is_routed, lower_case, origin, route, session_url

REFUSED = 409

_ENDED = "This call was not sent: its recording or replay has ended."
_REQUEST = re.compile(rb"([A-Z]{3,10}) (\S+) HTTP/[12]\.")
_BEGUN = re.compile(rb"(GET|HEAD|POST|PUT|PATCH|DELETE)(?: (/\S*)? ?)?")
_PART_OF_METHOD = re.compile(rb"[A-Z]{1,7}")
_TUNNEL = re.compile(rb"CONNECT \S+ HTTP/|\x04\x01|\x05[\x01-\x09][\x00-\x09]+\Z")
_TUNNEL_WRITES = 8
"""At most, before a client speaks to the host behind a proxy."""
_TLS_GREETING = re.compile(rb"\x16\x03...\x01", re.DOTALL)
_TLS_NAME = re.compile(rb"\x00\x00\x00.\x00.\x00\x00(.)([\w.-]+)", re.DOTALL)
_WEBSOCKET_CONTROL = b"\x88\x89\x8a"

_proxies: set[tuple[str, int]] = set()
"""The addresses that a client has asked for a tunnel."""


class _Request(NamedTuple):
    method: str
    """Empty where it cannot be read."""
    url: str
    headers: dict[str, str]
    is_http: bool = True


class Connection:
    def __init__(self, link: Any, tls_name: str | None) -> None:
        host, port = link.getpeername()[:2]
        self._peer = _name(host), port
        self._is_local = host == link.getsockname()[0] or _is_local(_name(host))
        self._tls_name = tls_name
        self._descriptor = link.fileno()
        self._inode = os.fstat(self._descriptor).st_ino
        self._patience = 0
        self._begun = b""
        self._is_http = False
        self._lasting: _Request | None = None
        """What every further write goes on with. The connection may outlast its block."""
        self._refusal = ""

    def begin_tls(self, greeting: bytes) -> None:
        found = _TLS_NAME.search(greeting)
        self._tls_name = _name(found[2][: found[1][0]]) if found else ""

    def admit(self, head: bytes) -> bool:
        """Raises if this may not be written. False if nothing more needs to be shown."""
        head, self._begun = self._begun + head, b""
        if not self._refusal and (request := self._request_in(head)):
            self._is_http, self._refusal = request.is_http, _refusal(request, self._peer)
        if self._refusal:
            # A client that swallows the error must not wait for an answer.
            _cut(self._descriptor, self._inode)
            raise ConnectionRefusedError(errno.ECONNREFUSED, self._refusal)
        if not self._lasting and _PART_OF_METHOD.fullmatch(head):
            self._begun = head
            return True
        self._patience -= 1
        return self._is_http or self._patience > 0

    def _request_in(self, head: bytes) -> _Request | None:
        if self._lasting:
            is_idle = self._lasting.method and head[0] in _WEBSOCKET_CONTROL
            return None if is_idle else self._lasting
        if not self._is_http and _TUNNEL.match(head):
            _proxies.add(self._peer)
            self._patience = _TUNNEL_WRITES
        elif head.startswith(b"PRI * HTTP/2"):
            self._lasting = _Request("", self._origin("") + "/", {})
        elif not self._is_http and _TLS_GREETING.match(head):
            # Of a library that `socket_writes.py` does not know, so this is all that is seen.
            self.begin_tls(head)
            is_http = self._peer[1] in WEB_PORTS or self._peer in _proxies or b"http/1.1" in head
            request = _Request("", self._origin("") + "/", {}, is_http)
            self._lasting = request if is_http else None
            return request
        elif line := _REQUEST.match(head) or _BEGUN.fullmatch(head):
            lines = head.partition(b"\r\n\r\n")[0].splitlines()[1:]
            headers = lower_case(each.partition(b":")[::2] for each in lines)
            headers = {name: value.strip() for name, value in headers.items()}
            url = (line[2] or b"/").decode("latin-1")
            if not url.startswith(("http://", "https://")):
                url = f"{self._origin(headers.get('host', ''))}/{url.removeprefix('/')}"
            request = _Request(line[1].decode(), url, headers)
            self._lasting = request if headers.get("upgrade", "").lower() == "websocket" else None
            return request
        return self._lasting

    def _origin(self, host_header: str) -> str:
        scheme = "http" if self._tls_name is None else "https"
        address, port = self._peer
        named = re.fullmatch(r"(?:([\w.-]+)|\[([\w:]+)\])(?::(\d{1,5}))?", host_header)
        name = _name(named[1] or named[2]) if named else self._tls_name or ""
        if self._peer in _proxies and name:
            return origin(scheme, name, int(named[3]) if named and named[3] else None)
        # A header may name any host. It cannot move the connection to or from this machine.
        if not name or _is_local(name) != self._is_local:
            name = "127.0.0.1" if self._is_local and not _is_local(address) else address
        return origin(scheme, name, port)


def connection_of(link: Any, tls_name: str | bytes | None) -> Connection | None:
    """None for one that is no business of the guard's."""
    if link is None or is_ours():
        return None
    try:
        is_tcp = link.family in (_socket.AF_INET, _socket.AF_INET6)
        if not (is_tcp and link.type == _socket.SOCK_STREAM) or _is_session(link.getpeername()):
            return None
        return Connection(link, None if tls_name is None else _name(tls_name))
    except (OSError, AttributeError):
        return None  # It has no peer, so nothing leaves.


def _is_session(peer: Any) -> bool:
    return (session_url() or "").startswith(f"{origin('http', _name(peer[0]), peer[1])}/")


def _cut(descriptor: int, inode: int) -> None:
    with suppress(OSError):
        if os.fstat(descriptor).st_ino == inode:
            with closing(_socket.socket(fileno=os.dup(descriptor))) as duplicate:
                duplicate.shutdown(_socket.SHUT_RDWR)


def is_ours() -> bool:
    """A hook is sending, or the session."""
    threading = sys.modules.get("threading")
    return is_routed.get() or bool(threading and threading.current_thread().name == "playhead")


def _refusal(request: _Request, peer: tuple[str, int]) -> str:
    method, url, headers, is_http = request
    reached, session = origin("http", *peer), session_url() or ""
    try:
        found = route(method or "GET", url, headers)
    except ValueError:
        found = route(method or "GET", url := f"{reached}/", headers)
    if found and found.is_local:
        session = "/".join(found.url.split("/")[:4])
    elif method:
        return ""
    if not session or session.startswith(f"{reached}/"):
        return ""
    is_http = is_http and found is not None and found.is_local
    question = {"method": method, "url": url, "headers": headers, "peer": urlsplit(reached).netloc}
    status, answer = _ask(session + (ASK_UNHOOKED if is_http else ASK_IN_DOUBT), question)
    return answer if status == REFUSED else _ENDED if is_http and status != 200 else ""


def _ask(url: str, question: object) -> tuple[int, str]:
    """On a socket that neither this guard nor a test tool's mock sees."""
    import json

    parts, body = urlsplit(url), json.dumps(question)
    head = f"POST {parts.path} HTTP/1.1\r\nhost: {parts.netloc}\r\nconnection: close\r\n"
    try:
        with closing(_socket.socket()) as link:
            link.settimeout(None)
            link.connect((parts.hostname, parts.port))
            link.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
            answer = b"".join(iter(lambda: link.recv(65536), b""))
        return int(answer[9:12]), answer.partition(b"\r\n\r\n")[2].decode()
    except (OSError, ValueError):
        return 0, ""


def _is_local(host: str) -> bool:
    return re.fullmatch(THIS_MACHINE, host) is not None


def _name(host: str | bytes) -> str:
    name = host if isinstance(host, str) else host.decode("latin-1")
    return name.lower().removeprefix("::ffff:").removesuffix(".")
