"""Where a hooked client's request goes. `preload.cjs` has the same rules for Node."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol
from urllib.parse import SplitResult, urlsplit

from playhead.hooks import BYPASSED, INHERITED, SESSION, STANDBY, TOOL, WATCHED

OWN_PROXY = "x-playhead-proxy"
"""Tells the session of the proxy that the client was going to use."""
UNTRUSTED = "x-playhead-untrusted"
"""On the session's answer for a host whose certificate it rejects. The client may trust it."""
ONCE = "once"
"""Its value where the client may last into a later block, which must be asked again."""
CERTIFICATE = "certificate:"
"""In place of a proxy: the client shows a certificate, which the session cannot."""
HOOKED = "x-playhead-hooked"
"""Tells the session that the client understands NO_CONNECTION."""
NO_CONNECTION = "x-playhead-no-connection"
"""On the session's answer for a host that could not be connected to, with one of these causes."""
REFUSED, UNRESOLVED = "refused", "unresolved"
EVERY_HOST = "*"
ASKED = "playhead_asked"
"""Among the extensions of a moved httpx request: the request that the client made."""
STAND_IN = "http://playhead.invalid"
"""Stands for whichever session is open, in a variable that a tape needs and that has no value."""

THIS_MACHINE = r"localhost|127(\.\d+){3}|::1|0\.0\.0\.0"


class Route(NamedTuple):
    url: str
    headers: Mapping[str, str] = {}
    """To set."""
    is_local: bool = True
    """It is plain HTTP to this machine, and no proxy may come between."""
    answer: Callable[..., Any] | None = None
    """Takes the method, URL, header lines and body, and may answer with no connection."""

    def may_come_back(self, asked: str) -> bool:
        """The session may tell the client to send this request by itself."""
        return asked.startswith("https:") or OWN_PROXY in self.headers

    def keeps_connection(self, asked: str) -> bool:
        """Only the path differs, so the client's own proxy and trust still hold."""
        return not (self.is_local or self.headers) and urlsplit(self.url)[:2] == urlsplit(asked)[:2]


class Routing(Protocol):
    @property
    def session_url(self) -> str | None: ...

    def route(self, method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
        """None leaves the request alone. `headers` are looked up by their lower-case names."""


class SessionRouting:
    """Sends a session all that it may want. It makes the exact choice, and passes on the rest."""

    def __init__(self, variables: Mapping[str, str | None]) -> None:
        self.session_url = url = variables.get(SESSION) or ""
        self._address = urlsplit(url).netloc
        in_tool = variables.get(TOOL) or ""
        self._base = in_tool if in_tool.startswith(f"{url}/") else url
        self._watched = variables.get(WATCHED) or ""
        self._bypassed = set((variables.get(BYPASSED) or "").split())

    def route(self, method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
        if not self.session_url:
            return None
        if url.startswith(f"{STAND_IN}/"):
            return Route(self._base + url[len(STAND_IN) :])
        parts = urlsplit(url)
        host, address = parts.hostname or "", _address(parts)
        if address == self._address:
            return Route(url) if proxy else None
        is_our_proxy = _address(urlsplit(proxy)) == self._address
        is_local = re.fullmatch(THIS_MACHINE, host) is not None
        is_free = is_local or not self._bypassed.isdisjoint((host, address, EVERY_HOST))
        if (self.session_url, address) in _untrusted:
            return None
        if is_free and not re.search(self._watched, _summary(parts, headers), re.MULTILINE):
            return Route(url) if is_local and is_our_proxy and parts.scheme == "http" else None
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        own_proxy = {OWN_PROXY: proxy} if proxy and not is_our_proxy else {}
        return Route(
            f"{self._base}/via/{parts.scheme}/{address}{target}", {HOOKED: "1", **own_proxy}
        )


class StandbyRouting:
    """Leaves every call alone unless a block is open."""

    def __init__(self, setting: str, in_tool: str | None) -> None:
        self._sign, url, watched, bypassed = setting.split("\t")
        variables = {SESSION: url, WATCHED: watched, BYPASSED: bypassed, TOOL: in_tool}
        self._in_block = SessionRouting(variables)

    @property
    def session_url(self) -> str | None:
        return self._in_block.session_url if os.path.exists(self._sign) else None

    def route(self, method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
        # A later block could not take over a model's WebSocket.
        is_socket = method == "GET" and url.partition("?")[0].endswith("/responses")
        is_wanted = self.session_url or (is_socket and os.path.isdir(os.path.dirname(self._sign)))
        return self._in_block.route(method, url, headers, proxy) if is_wanted else None


def routing_for(variables: Mapping[str, str | None]) -> Routing:
    setting = variables.get(STANDBY)
    if setting and not variables.get(SESSION):
        return StandbyRouting(setting, variables.get(TOOL))
    return SessionRouting(variables)


_untrusted: set[tuple[str | None, str]] = set()
_routing: Routing = routing_for(INHERITED)
is_routed = ContextVar("playhead_is_routed", default=False)
"""A hook is sending a request, so `unhooked.py` leaves the connection for it alone."""


@contextmanager
def routed() -> Iterator[None]:
    before = is_routed.get()
    is_routed.set(True)
    try:
        yield
    finally:
        # An abandoned coroutine is closed in another context, where a token would not do.
        is_routed.set(before)


def use(routing: Routing) -> None:
    global _routing
    _routing = routing


def session_url() -> str | None:
    return _routing.session_url or None


def route(method: str, url: str, headers: Mapping[str, str], proxy: str = "") -> Route | None:
    # A fragment is never sent. Mistral's SDK marks its streams with one.
    return _routing.route(method, url.partition("#")[0], headers, proxy)


def should_go_alone(url: str, status: int, headers: Any) -> bool:
    """The session did not send this request. Those to its host may be left alone from now on."""
    if status != 502 or UNTRUSTED not in headers:
        return False
    if (key := (session_url(), _address(urlsplit(url)))) in _untrusted:
        return False
    if headers[UNTRUSTED] != ONCE:
        _untrusted.add(key)
    return True


def connect_error(url: str, status: int, headers: Any) -> OSError | None:
    """What the client would have met. One that asked for the session's own URL keeps the 502."""
    if status != 502 or NO_CONNECTION not in headers or url.startswith(session_url() or url):
        return None
    import errno
    import socket

    if headers[NO_CONNECTION] == UNRESOLVED:
        return socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")


def own_way(url: str, proxy: str, *contexts: object) -> str:
    """What to give `route` as the proxy, for a client with these TLS contexts."""
    has_one = any(getattr(each, "playhead_has_certificate", False) for each in contexts)
    return CERTIFICATE if has_one and url.startswith("https:") else proxy


def lower_case(lines: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    return {_text(name).lower(): _text(value) for name, value in lines}


def origin(scheme: str, host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host and "[" not in host else host
    is_usual = port in (None, 443 if scheme == "https" else 80)
    return f"{scheme}://{host}" if is_usual else f"{scheme}://{host}:{port}"


def proxy_url(address: str, headers: Mapping[str, str]) -> str:
    """With the credentials that a client keeps among the proxy's headers."""
    from base64 import b64decode
    from urllib.parse import quote

    kind, _, encoded = headers.get("proxy-authorization", "").partition(" ")
    if kind.lower() != "basic" or "@" in address:
        return address
    return address.replace("://", f"://{quote(b64decode(encoded), safe=':')}@", 1)


def target_of(url: str) -> str:
    """The path and the query."""
    rest = url.partition("://")[2][len(urlsplit(url).netloc) :]
    return rest if rest.startswith("/") else f"/{rest}"


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _address(parts: SplitResult) -> str:
    return parts.netloc.rpartition("@")[2].lower()


def _summary(parts: SplitResult, headers: Mapping[str, str]) -> str:
    """The lines in which the session's pattern is looked for."""
    lines = [f"{name.lower()}: {value}" for name, value in headers.items()]
    return "\n".join([f"//{_address(parts)}{parts.path}", parts.path, *lines])
