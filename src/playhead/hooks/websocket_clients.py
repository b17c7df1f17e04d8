"""Sends the connections of the `websockets` library to the session. Standard library only."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from functools import wraps
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from playhead.hooks.in_place import copy_of, divert
from playhead.hooks.routing import UNTRUSTED, lower_case, route, routed

# With one of these, the URI does not say where the connection leads.
_OWN_ROUTE = ("sock", "unix", "host", "port")
_OF_THE_ROUTE = ("ssl", "ssl_context", "server_hostname", "proxy_ssl", "proxy_server_hostname")

_Options = dict[str, Any]
_Reroute = Callable[[str, _Options], "tuple[str, _Options] | None"]


def wrap(module: ModuleType) -> None:
    # The synchronous client has had a class since version 17.1.
    opener = getattr(module, "reconnect", module.connect)
    known = inspect.signature(opener).parameters
    header_option = "extra_headers" if "extra_headers" in known else "additional_headers"

    def reroute(uri: str, options: _Options) -> tuple[str, _Options] | None:
        if not uri.startswith(("ws://", "wss://")) or any(map(options.get, _OWN_ROUTE)):
            return None
        lines, proxy = _lines(options.get(header_option) or ()), options.get("proxy")
        headers = {"user-agent": options.get("user_agent_header") or ""} | lower_case(lines)
        found = route("GET", f"http{uri[2:]}", headers, proxy if isinstance(proxy, str) else "")
        if found is None:
            return None
        lines = [line for line in lines if line[0].lower() not in found.headers]
        options = options | {header_option: [*lines, *found.headers.items()]}
        if found.is_local:
            options = {name: v for name, v in options.items() if name not in _OF_THE_ROUTE}
            options |= {"proxy": None} if "proxy" in known else {}
        login, at, _ = urlsplit(uri).netloc.rpartition("@")
        url = urlsplit(f"ws{found.url[4:]}")
        return url._replace(netloc=login + at + url.netloc.rpartition("@")[2]).geturl(), options

    if inspect.isclass(opener):
        _wrap_class(opener, reroute)
    else:
        _wrap_function(opener, reroute)


def _wrap_function(function: Any, reroute: _Reroute) -> None:
    """In place, because other modules may have imported it by name already."""
    connect = copy_of(function)

    @routed()
    def connect_routed(uri: str, **options: Any) -> Any:
        if via := reroute(uri, options):
            try:
                return connect(via[0], **via[1])
            except Exception as error:
                if not _is_untrusted(error):
                    raise
        return connect(uri, **options)

    divert(function, connect_routed)


def _wrap_class(opener: Any, reroute: _Reroute) -> None:
    is_async = hasattr(opener, "__await__")
    name = "__await__" if is_async else "connect"
    init, connect = opener.__init__, getattr(opener, name)

    @wraps(init)
    def routed_init(self: Any, uri: str, **options: Any) -> None:
        self._playhead_asked = uri, options
        uri, options = reroute(uri, options) or (uri, options)
        init(self, uri, **options)

    def go_direct(self: Any, error: Exception) -> None:
        if not _is_untrusted(error):
            raise error
        uri, options = self._playhead_asked
        init(self, uri, **options)

    @routed()
    def connect_sync(self: Any) -> Any:
        try:
            return connect(self)
        except Exception as error:
            go_direct(self, error)
        return connect(self)

    def connect_async(self: Any) -> Generator[Any, None, Any]:
        with routed():
            try:
                return (yield from connect(self))
            except Exception as error:
                go_direct(self, error)
            return (yield from connect(self))

    opener.__init__ = routed_init
    setattr(opener, name, connect_async if is_async else connect_sync)


def _lines(headers: Any) -> list[tuple[str, str]]:
    if hasattr(headers, "raw_items"):
        return list(headers.raw_items())
    return list(headers.items() if hasattr(headers, "items") else headers)


def _is_untrusted(error: Exception) -> bool:
    """Playhead rejects the host's certificate, and lets the client judge it for itself."""
    return UNTRUSTED in getattr(getattr(error, "response", error), "headers", ())
