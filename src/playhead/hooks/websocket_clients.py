"""Sends the connections of the `websockets` library to the session. Standard library only."""

import inspect
from collections.abc import Callable, Generator
from functools import wraps
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

MODULES = ("websockets.asyncio.client", "websockets.sync.client", "websockets.legacy.client")

_SCHEMES = {"ws": "http", "wss": "https"}
# With one of these, the URI does not say where the connection leads.
_OWN_ROUTE = ("sock", "unix", "host", "port")
_OF_THE_ROUTE = ("ssl", "ssl_context", "server_hostname", "proxy_ssl", "proxy_server_hostname")
_UNTRUSTED = "x-playhead-untrusted"

_Options = dict[str, Any]
_Route = Callable[[str, _Options], "tuple[str, _Options] | None"]


def wrap(module: ModuleType, session_url: Callable[[], "str | None"]) -> None:
    """`module` is one of `MODULES`."""
    # The synchronous client has had a class since version 17.1.
    opener = getattr(module, "reconnect", module.connect)
    direct = {"proxy": None} if "proxy" in inspect.signature(opener).parameters else {}

    def route(uri: str, options: _Options) -> "tuple[str, _Options] | None":
        session = session_url()
        if session is None or any(map(options.get, _OWN_ROUTE)):
            return None
        url, ours = urlsplit(uri), urlsplit(session)
        if url.scheme not in _SCHEMES:
            return None
        login, at, host = url.netloc.rpartition("@")
        if host != ours.netloc:
            path = f"{ours.path}/via/{_SCHEMES[url.scheme]}/{host}{url.path or '/'}"
            uri = url._replace(scheme="ws", netloc=login + at + ours.netloc, path=path).geturl()
        return uri, {n: v for n, v in options.items() if n not in _OF_THE_ROUTE} | direct

    if inspect.isclass(opener):
        _wrap_class(opener, route)
    else:
        module.connect = _wrapped_function(opener, route)  # type: ignore[attr-defined]


def _wrapped_function(connect: Callable[..., Any], route: _Route) -> Callable[..., Any]:
    @wraps(connect)
    def routed(uri: str, **options: Any) -> Any:
        if via := route(uri, options):
            try:
                return connect(via[0], **via[1])
            except Exception as error:
                if not _is_untrusted(error):
                    raise
        return connect(uri, **options)

    return routed


def _wrap_class(opener: Any, route: _Route) -> None:
    is_async = hasattr(opener, "__await__")
    name = "__await__" if is_async else "connect"
    init, connect = opener.__init__, getattr(opener, name)

    @wraps(init)
    def routed_init(self: Any, uri: str, **options: Any) -> None:
        self._playhead_asked = uri, options
        uri, options = route(uri, options) or (uri, options)
        init(self, uri, **options)

    def go_direct(self: Any, error: Exception) -> None:
        if not _is_untrusted(error):
            raise error
        uri, options = self._playhead_asked
        init(self, uri, **options)

    def connect_sync(self: Any) -> Any:
        try:
            return connect(self)
        except Exception as error:
            go_direct(self, error)
        return connect(self)

    def connect_async(self: Any) -> Generator[Any, None, Any]:
        try:
            return (yield from connect(self))
        except Exception as error:
            go_direct(self, error)
        return (yield from connect(self))

    opener.__init__ = routed_init
    setattr(opener, name, connect_async if is_async else connect_sync)


def _is_untrusted(error: Exception) -> bool:
    """Playhead rejects the host's certificate, and lets the client judge it for itself."""
    return _UNTRUSTED in getattr(getattr(error, "response", error), "headers", ())
