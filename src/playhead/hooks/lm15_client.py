"""lm15, DSPy's client, at its transports, which speak HTTP on bare sockets."""

from __future__ import annotations

from copy import copy
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from playhead.hooks.routing import (
    Route,
    connect_error,
    lower_case,
    origin,
    proxy_url,
    route,
    routed,
    should_go_alone,
)


def wrap(transports: Any) -> None:
    try:
        send, send_async = (
            transports.StdlibTransport.stream,
            transports.StdlibAsyncTransport._do_stream,
        )
        parse_url, proxy_for = transports._url.parse_url, transports._proxy.proxy_route_for
    except AttributeError:
        return  # Another version must still import. `unhooked.py` then meets its calls.

    def route_of(transport: Any, request: Any) -> Route | None:
        url, proxy = request.url, ""
        if at := proxy_for(parse_url(url), proxy=transport._proxy, trust_env=transport._trust_env):
            login = {"proxy-authorization": at.basic_auth or ""}
            proxy = proxy_url(origin("http", at.host, at.port), login)
        return route(request.method, url, lower_case(request.headers), proxy)

    def failure(request: Any, response: Any) -> Any:
        error = connect_error(request.url, response.status, lower_case(response.headers))
        return error and transports.ConnectError(str(error))

    @wraps(send)
    def stream(self: Any, request: Any) -> Any:
        with routed():
            if (found := route_of(self, request)) is None:
                return send(self, request)
            response = send(*_moved(self, request, found))
            if should_go_alone(request.url, response.status, lower_case(response.headers)):
                response.close()
                return send(self, request)
        if error := failure(request, response):
            response.close()
            raise error
        return response

    @wraps(send_async)
    async def stream_async(self: Any, request: Any) -> Any:
        with routed():
            if (found := route_of(self, request)) is None:
                return await send_async(self, request)
            response = await send_async(*_moved(self, request, found))
            if should_go_alone(request.url, response.status, lower_case(response.headers)):
                await response.aclose()
                return await send_async(self, request)
        if error := failure(request, response):
            await response.aclose()
            raise error
        return response

    transports.StdlibTransport.stream = stream
    transports.StdlibAsyncTransport._do_stream = stream_async


def _moved(transport: Any, request: Any, found: Route) -> tuple[Any, Any]:
    if found.is_local:
        # The copy shares the pool, and so its limit and its end.
        transport = copy(transport)
        transport._proxy, transport._trust_env = None, False
    changes = dict(found.headers)
    if (host := urlsplit(found.url).netloc) != urlsplit(request.url).netloc:
        changes["host"] = host
    kept = [line for line in request.headers if line[0].lower() not in changes]
    request = copy(request)
    request.url, request.headers = found.url, [*kept, *changes.items()]
    return transport, request
