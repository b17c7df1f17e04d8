"""Keeps the clients that no hook reaches away from the providers, and from the user's proxy.

A recording names their calls. Any other block refuses them, and fails.
"""

import _socket
import errno
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache, wraps
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

import uvloop

from playhead import hooks
from playhead.hooks.routing import is_routed
from playhead.providers.registry import PROVIDERS
from playhead.sdk import redirect
from playhead.sdk.redirect import Capture
from playhead.session.upstreams import is_loopback
from playhead.transport.addresses import is_provider_host
from playhead.transport.endpoint import endpoint

Address = tuple[str, int]

_CAUSE = (
    "no hook covers its client, which may be calling a model. Use httpx, aiohttp, requests or"
    " urllib, or run it under `playhead record`"
)
_ENDED = "This call was not sent: its recording or replay has ended."
_PROXY_VARIABLES = (
    *(
        name
        for kind in ("http", "https", "all")
        for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
    ),
    *(each.proxy_variable for each in PROVIDERS if each.proxy_variable),
)
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1", "0.0.0.0", "::", "")
_MOST_NAMES = 4096

_names: dict[str, str] = {}
"""By IP address, the host that was last looked up for it."""
_unhooked: dict[int, tuple[int, Address]] = {}
"""By file descriptor, which outlasts a socket that TLS wraps: the inode, and where it leads."""


@cache
def guard_providers() -> None:
    # Test tools replace and restore the function in `socket`, which calls this one.
    look_up = _socket.getaddrinfo

    @wraps(look_up)
    def getaddrinfo(host: Any, port: Any, *arguments: Any, **options: Any) -> Any:
        name = _name(host or "")
        _before_look_up(name, port)
        found = look_up(host, port, *arguments, **options)
        if len(_names) > _MOST_NAMES:
            _names.clear()
        _names.update({str(ip): name for *_, (ip, *_) in found if name and ip != name})
        return found

    _socket.getaddrinfo = getaddrinfo
    # Nothing else sees every socket's `connect`, or outlasts what test tools do to that.
    sys.addaudithook(_audit)
    _guard_uvloop(uvloop.Loop)
    os.register_at_fork(after_in_child=_unhooked.clear)


def cut_kept_connections(capture: Capture) -> None:
    """A client that has kept one open must connect again, and so meet the guard."""
    for descriptor, (inode, address) in [*_unhooked.items()]:
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                if not _guarded_name(capture, address):
                    continue
                with closing(_socket.socket(fileno=os.dup(descriptor))) as duplicate:
                    duplicate.shutdown(_socket.SHUT_RDWR)
        _unhooked.pop(descriptor, None)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.connect":
        link, address = arguments
        is_tcp = link.type == _socket.SOCK_STREAM
        if is_tcp and link.family in (_socket.AF_INET, _socket.AF_INET6) and not _is_hooked():
            address = _name(address[0]), address[1]
            _admit(address)
            with suppress(OSError):
                _unhooked[link.fileno()] = os.fstat(link.fileno()).st_ino, address
    elif event == "socket.gethostbyname" and not _is_hooked():
        # Its answer is not seen, so the connection would have no name.
        _admit((_name(arguments[0]), 443))


def _guard_uvloop(loop: Any) -> None:
    """It looks up and connects in native code."""
    connect = loop.create_connection

    @wraps(connect)
    async def create_connection(
        self: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        if not host or _is_hooked():
            return await connect(self, protocol_factory, host, port, **options)
        _admit(address := (_name(host), _number(port)))
        transport, protocol = await connect(self, protocol_factory, host, port, **options)
        with suppress(OSError, AttributeError):
            descriptor = transport.get_extra_info("socket").fileno()
            _unhooked[descriptor] = os.fstat(descriptor).st_ino, address
        return transport, protocol

    loop.create_connection = create_connection


def _before_look_up(host: str, port: object) -> None:
    """A replay with no network fails for the same reason as one that has it."""
    capture = redirect.active
    if capture is None or capture.is_live or host in capture.passed or is_loopback(host):
        return
    # A hooked client may be the one that looks up the proxy, in another thread.
    if _guarded_name(capture, address := (host, _number(port)), with_proxies=False):
        _admit(address)


def _is_hooked() -> bool:
    if is_routed.get() or threading.current_thread().name == "playhead":
        return True
    # Such a connection may be opened ahead of its request, which is routed all the same.
    client = sys.modules.get("http.client")
    frame: FrameType | None = sys._getframe(1)
    while client and frame:
        if frame.f_code.co_name == "connect":
            kinds = type(frame.f_locals.get("self")).__mro__
            if any(kind.__module__ == client.__name__ for kind in kinds):
                return True
        frame = frame.f_back
    return False


def _admit(address: Address) -> None:
    capture = redirect.current()
    name = _guarded_name(capture, address) if capture else None
    if capture and name and (refusal := _refusal(capture, name)):
        raise ConnectionRefusedError(errno.ECONNREFUSED, refusal)


def _refusal(capture: Capture, name: str) -> str | None:
    from playhead.transport.unreadable import admit_older

    if run := capture.run:
        return admit_older(run.app, name, name, True, _CAUSE)
    if not capture.has_ended:
        return None if capture.is_live else f"A call to {name} was not sent: {_CAUSE}."
    if tell := endpoint().on_late_call.get(capture.url):
        tell()
    return _ENDED


def _guarded_name(capture: Capture, address: Address, with_proxies: bool = True) -> str | None:
    """What the user calls this address, if it is a provider's or a proxy's and not bypassed."""
    host, port = address
    hosts = [host, _names.get(host, host)]
    if host in _THIS_MACHINE:
        if port == urlsplit(capture.url).port:
            return None
        hosts += _THIS_MACHINE
    urls = [each.url for each in [*capture.upstreams.values()]]
    urls += [os.getenv(name, "") for name in capture.base_urls]
    urls += _proxies(capture) if with_proxies else ()
    known = [_shown(*each) for each in _addresses(urls) if each[0] in hosts and each[1] == port]
    known += [name for each in hosts if is_provider_host({}, name := _shown(each, port))]
    bypassed = (capture.variables.get(hooks.BYPASSED) or "").split()
    is_bypassed = capture.run.app.outside.is_bypassed if capture.run else bypassed.__contains__
    return known[0] if known and not any(map(is_bypassed, known)) else None


def _proxies(capture: Capture) -> list[str]:
    urls = [os.getenv(name, "") for name in _PROXY_VARIABLES]
    if run := capture.run:
        urls += [run.session.environment.get(name, "") for name in _PROXY_VARIABLES]
        urls += [*run.session.own_proxies.values()]
    return urls


def _addresses(urls: list[str]) -> Iterator[Address]:
    for url in filter(None, urls):
        with suppress(ValueError):
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.hostname:
                usual = {"http": 80, "https": 443}.get(parts.scheme, 1080)
                yield _name(parts.hostname), parts.port or usual


def _shown(host: str, port: int) -> str:
    host = f"[{host}]" if ":" in host else host
    return host if port in (80, 443) else f"{host}:{port}"


def _name(host: str | bytes) -> str:
    name = host if isinstance(host, str) else host.decode("latin-1")
    return name.lower().removeprefix("::ffff:").removesuffix(".")


def _number(port: object) -> int:
    text = port.decode("latin-1") if isinstance(port, bytes) else str(port)
    return (int(text) if text.isdecimal() else 80 * (text == "http")) or 443
