"""httpx and httpx2, at their transports: below redirects, cookies and authentication."""

from __future__ import annotations

import os
from functools import cache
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
)


def wrap(httpx: Any) -> None:
    import ssl

    from playhead.hooks.in_place import copy_of, divert, own_method
    from playhead.hooks.routing import ASKED

    method = own_method(httpx.HTTPTransport, "handle_request")
    method_async = own_method(httpx.AsyncHTTPTransport, "handle_async_request")
    own, own_async = copy_of(method), copy_of(method_async)
    # The client's own transport may lead to a proxy. The session speaks no TLS.
    no_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # An async connection belongs to one event loop, which nothing here sees the end of.
    one_off = httpx.Limits(max_keepalive_connections=0)

    @cache
    def local(pid: int) -> Any:
        """A forked process must not share its parent's connections."""
        return httpx.HTTPTransport(verify=no_tls, limits=httpx.Limits(keepalive_expiry=None))

    def send(transport: Any, request: Any) -> Any:
        with routed():
            return own(transport, request)

    async def send_async(transport: Any, request: Any) -> Any:
        with routed():
            return await own_async(transport, request)

    def answered(request: Any, found: Route) -> Any:
        assert found.answer is not None
        answer = found.answer(request.method, found.url, request.headers.raw, request.content)
        if answer is None:
            return None
        stream = httpx.ByteStream(answer.body)
        response = httpx.Response(answer.status, headers=answer.headers, stream=stream)
        if error := failure(request, response):
            raise error
        return response

    def failure(request: Any, response: Any) -> Any:
        error = connect_error(str(request.url), response.status_code, response.headers)
        return error and httpx.ConnectError(str(error), request=request)

    def moved(request: Any, found: Route) -> Any:
        options = {"stream": request.stream, "extensions": request.extensions}
        other = httpx.Request(request.method, found.url, headers=request.headers, **options)
        other.extensions = {**other.extensions, ASKED: request}
        other.headers.update(found.headers)
        if other.url.netloc != request.url.netloc:
            other.headers["host"] = urlsplit(found.url).netloc
        return other

    def handle_request(self: Any, request: Any) -> Any:
        if (found := _route(self, request)) is None:
            return send(self, request)
        if found.answer or found.may_come_back(str(request.url)):
            request.read()
        if found.answer and (response := answered(request, found)):
            return response
        response = send(local(os.getpid()) if found.is_local else self, moved(request, found))
        if should_go_alone(str(request.url), response.status_code, response.headers):
            response.close()
            return send(self, request)
        if error := failure(request, response):
            response.close()
            raise error
        return response

    async def handle_async_request(self: Any, request: Any) -> Any:
        if (found := _route(self, request)) is None:
            return await send_async(self, request)
        if found.answer or found.may_come_back(str(request.url)):
            await request.aread()
        if found.answer:
            from anyio.lowlevel import checkpoint

            # Other tasks, and a timeout, get their turn as they would while a call is under way.
            await checkpoint()
            if response := answered(request, found):
                return response
        way = httpx.AsyncHTTPTransport(verify=no_tls, limits=one_off) if found.is_local else self
        response = await send_async(way, moved(request, found))
        if should_go_alone(str(request.url), response.status_code, response.headers):
            await response.aclose()
            return await send_async(self, request)
        if error := failure(request, response):
            await response.aclose()
            raise error
        return response

    divert(method, handle_request)
    divert(method_async, handle_async_request)


def _route(transport: Any, request: Any) -> Route | None:
    # A transport has no public way to tell where it connects.
    pool, proxy = getattr(transport, "_pool", None), ""
    if getattr(pool, "_uds", None) or request.url.scheme not in ("http", "https"):
        return None
    if at := getattr(pool, "_proxy_url", None):
        headers = lower_case(getattr(pool, "_proxy_headers", ()))
        proxy = proxy_url(origin(at.scheme.decode(), at.host.decode(), at.port), headers)
    url = str(request.url)
    proxy = own_way(url, proxy, getattr(pool, "_ssl_context", None))
    return route(request.method, url, request.headers, proxy)
