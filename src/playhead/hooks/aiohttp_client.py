"""aiohttp, where it connects: below redirects and cookies. A Unix connector is another class."""

from __future__ import annotations

import sys
from functools import wraps
from typing import Any

from playhead.hooks.routing import (
    connect_error,
    lower_case,
    own_way,
    proxy_url,
    route,
    routed,
    should_go_alone,
)


def wrap(aiohttp: Any) -> None:
    connect = aiohttp.TCPConnector.connect

    @wraps(connect)
    async def connect_routed(self: Any, req: Any, *arguments: Any, **options: Any) -> Any:
        is_alone = vars(req).pop("playhead_alone", False)
        if not is_alone and _move(req, self) and _has_own_proxy(self):
            # It would ask its proxy for the session, which is on this machine.
            self = aiohttp.TCPConnector(force_close=True)
        with routed():
            return await connect(self, req, *arguments, **options)

    aiohttp.TCPConnector.connect = connect_routed
    if hasattr(aiohttp, "ClientMiddlewareType"):
        _add_middleware(aiohttp.ClientSession)


def _has_own_proxy(connector: Any) -> bool:
    return any(kind.__module__.startswith("aiohttp_socks") for kind in type(connector).__mro__)


def _move(request: Any, connector: Any) -> bool:
    """True if it now goes to this machine. The response takes its URL from `original_url`."""
    proxy = "socks5://aiohttp-socks.invalid" if _has_own_proxy(connector) else ""
    if request.proxy:
        headers = lower_case((request.proxy_headers or {}).items())
        if request.proxy_auth:
            headers["proxy-authorization"] = request.proxy_auth.encode()
        proxy = proxy_url(str(request.proxy), headers)
    url = str(request.url)
    url = f"http{url[2:]}" if url.startswith("ws") else url
    proxy = own_way(url, proxy, request.ssl, connector._ssl)
    if found := route(request.method, url, request.headers, proxy):
        before, request.url = request.url, type(request.url)(found.url, encoded=True)
        request.headers.update(found.headers)
        if (before.host, before.port) != (request.url.host, request.url.port):
            request.headers["Host"] = request.url.raw_authority
        if found.is_local:
            request.proxy = request.proxy_auth = None
    return bool(found and found.is_local)


def _add_middleware(session: Any) -> None:
    send = session._request

    @wraps(send)
    def request(self: Any, *arguments: Any, **options: Any) -> Any:
        given = options.get("middlewares")
        options["middlewares"] = (*((self._middlewares or ()) if given is None else given), _again)
        return send(self, *arguments, **options)

    session._request = request


async def _again(request: Any, send: Any) -> Any:
    """Puts the request back as it was, and sends it once more if the session would not."""
    before = request.url, request.proxy, request.proxy_auth, request.headers.copy()
    try:
        with routed():
            response = await send(request)
    finally:
        request.url, request.proxy, request.proxy_auth, request.headers = before
    if should_go_alone(str(request.url), response.status, response.headers):
        response.close()
        request.playhead_alone = True
        with routed():
            return await send(request)
    if error := connect_error(str(request.url), response.status, response.headers):
        response.close()
        raise sys.modules["aiohttp"].ClientConnectorError(request.connection_key, error)
    return response
