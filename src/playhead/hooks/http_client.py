"""http.client, and so urllib. A request is routed once its headers are known, and its connection
then gets another socket."""

from __future__ import annotations

import sys
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from playhead.hooks.routing import (
    Route,
    connect_error,
    lower_case,
    origin,
    own_way,
    proxy_url,
    route,
    routed,
    should_go_alone,
    target_of,
)


class _Request:
    def __init__(self, method: str, target: str) -> None:
        self.method, self.target = method, target
        self.url = ""
        self.head: list[bytes] = []
        self.sent: list[Any] | None = None
        """Kept where the request may have to be sent again."""


def wrap(client: Any) -> None:
    base = client.HTTPConnection
    put, end, send, get = base.putrequest, base.endheaders, base.send, base.getresponse

    def lead(connection: Any, found: Route | None) -> None:
        """Give the connection a socket to the route's address, or with None its own again."""
        parts = urlsplit(found.url if found else "")
        address = parts.scheme, parts.netloc
        if address != getattr(connection, "playhead_address", ("", "")) and connection.sock:
            connection.sock.close()
            connection.sock = None
        connection.playhead_address = address
        if found and connection.sock is None:
            kind = client.HTTPSConnection if parts.scheme == "https" else base
            other = kind(parts.netloc, timeout=connection.timeout)
            other.connect()
            connection.sock, other.sock = other.sock, None

    @wraps(put)
    def putrequest(self: Any, method: str, url: str, *arguments: Any, **options: Any) -> None:
        put(self, method, url, *arguments, **options)
        # urllib3's requests have been routed already.
        is_routed = hasattr(self, "_new_conn") and not hasattr(self, "playhead_is_unrouted")
        is_left = is_routed or _is_for_unix_socket(self) or method == "CONNECT"
        self.playhead_request = None if is_left else _Request(method, url or "/")

    @wraps(end)
    def endheaders(self: Any, *arguments: Any, **options: Any) -> None:
        if (request := getattr(self, "playhead_request", None)) and self._buffer:
            # The class has no public way to read or change a head that it has not sent yet.
            request.head = list(self._buffer)
            headers = lower_case(line.partition(b": ")[::2] for line in request.head[1:])
            request.url, proxy = _url_and_proxy(self, request.target, headers)
            proxy = own_way(request.url, proxy, getattr(self, "_context", None))
            found = route(request.method, request.url, headers, proxy)
            if found and found.keeps_connection(request.url):
                target = target_of(found.url) if request.target.startswith("/") else found.url
                self._buffer[0] = f"{request.method} {target} HTTP/1.1".encode()
                found = None
            lead(self, found)
            if found:
                self._buffer[:] = _moved_head(request, found)
                request.sent = [] if found.may_come_back(request.url) else None
        end(self, *arguments, **options)

    @wraps(send)
    def send_kept(self: Any, data: Any) -> None:
        if (request := getattr(self, "playhead_request", None)) is None:
            send(self, data)
            return
        if request.sent is not None:
            data = data.read() if hasattr(data, "read") else data
            request.sent.append(data)
        with routed():
            send(self, data)

    @wraps(get)
    def getresponse(self: Any) -> Any:
        request, self.playhead_request = getattr(self, "playhead_request", None), None
        response = get(self)
        if (
            request
            and request.sent
            and should_go_alone(request.url, response.status, response.headers)
        ):
            response.close()
            self.close()
            lead(self, None)
            put(self, request.method, request.target)
            self._buffer[:] = request.head
            end(self)
            for data in request.sent[1:]:
                send(self, data)
            return get(self)
        if request and (error := connect_error(request.url, response.status, response.headers)):
            response.close()
            self.close()
            # urllib expects this error while it sends, and wraps it only then.
            caller = sys._getframe(1).f_globals
            raise caller["URLError"](error) if caller.get("__name__") == "urllib.request" else error
        return response

    base.putrequest, base.endheaders = putrequest, endheaders
    base.send, base.getresponse = send_kept, getresponse


def _is_for_unix_socket(connection: Any) -> bool:
    """Its class connects in a way of its own, which names that kind of socket."""
    code = getattr(type(connection).connect, "__code__", None)
    return code is not None and "AF_UNIX" in code.co_names


def _url_and_proxy(connection: Any, target: str, headers: dict[str, str]) -> tuple[str, str]:
    scheme = "https" if connection.default_port == 443 else "http"
    if connection._tunnel_host:
        proxy = origin("http", connection.host, connection.port)
        url = origin(scheme, connection._tunnel_host, connection._tunnel_port) + target
        return url, proxy_url(proxy, lower_case(connection._tunnel_headers.items()))
    reached = origin(scheme, connection.host, connection.port)
    if target.startswith(("http://", "https://")):
        return target, proxy_url(reached, headers)
    return reached + target, ""


def _moved_head(request: _Request, found: Route) -> list[bytes]:
    changes = dict(found.headers)
    if (host := urlsplit(found.url).netloc) != urlsplit(request.url).netloc:
        changes["host"] = host
    dropped = {name.encode() for name in (*changes, "proxy-authorization")}
    kept = [line for line in request.head[1:] if line.partition(b":")[0].lower() not in dropped]
    added = [f"{name}: {value}".encode("latin-1") for name, value in changes.items()]
    return [f"{request.method} {target_of(found.url)} HTTP/1.1".encode(), *added, *kept]
