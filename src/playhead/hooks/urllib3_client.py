"""urllib3, and so requests and boto3.

A request is made by a copy of its pool whose connections lead elsewhere. So retries, redirects and
the text of errors are the pool's own, and name the host that the caller named.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache, wraps
from inspect import signature
from typing import Any
from urllib.parse import urlsplit

from playhead.hooks.routing import (
    CERTIFICATE,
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

_KEPT_CONNECTIONS = 64


def wrap(urllib3: Any) -> None:
    unrouted = urllib3.HTTPConnectionPool.urlopen
    urlopen = routed()(unrouted)
    names = list(signature(urlopen).parameters)[3:]
    usual = urllib3.connection.HTTPConnection

    @cache
    def pool_at(url: str, pid: int) -> Any:
        """A forked process must not share its parent's connections."""
        pool = urllib3.connection_from_url(url, maxsize=_KEPT_CONNECTIONS)
        pool.ConnectionCls = type(pool.ConnectionCls.__name__, (_Routed, pool.ConnectionCls), {})
        return pool

    def stand_in(pool: Any, url: str, found: Route) -> Any:
        asked, parts = urlsplit(url), urlsplit(found.url)
        real = pool_at(f"{parts.scheme}://{parts.netloc}", os.getpid())

        def get_connection(timeout: float | None = None) -> Any:
            connection = real._get_conn(timeout)
            connection.playhead_route, connection.playhead_asked = found, url
            return connection

        copy = object.__new__(type(pool))
        vars(copy).update(vars(pool), proxy=None, proxy_config=None, playhead_original=pool)
        if pool.proxy:
            copy.host, copy.port = (
                asked.hostname,
                asked.port or urllib3.connection.port_by_scheme[asked.scheme],
            )
        copy._get_conn, copy._put_conn = get_connection, real._put_conn
        copy._validate_conn = real._validate_conn
        return copy

    @wraps(urlopen)
    def open_routed(self: Any, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        options.update({names[at]: value for at, value in enumerate(arguments)})
        # A retry or a redirect comes back here, with the copy.
        pool = getattr(self, "playhead_original", self)
        whole = origin(self.scheme, self.host, self.port) + url if url.startswith("/") else url
        if pool.proxy and pool.scheme == "http":
            url = whole
        headers = pool.headers if options.get("headers") is None else options["headers"]
        # A pool for a Unix socket, such as Docker's, makes connections in a way of its own.
        is_tcp = type(pool)._new_conn.__module__.startswith("urllib3.")
        # vcrpy's connection sees the request first. What it lets through is routed below it.
        is_mocked = "cassette" in vars(pool.ConnectionCls)
        if is_mocked or not (is_tcp and issubclass(pool.ConnectionCls, usual)):
            return unrouted(pool, method, url, **options)
        found = route(method, whole, lower_case(headers.items()), _way_of(pool, whole))
        if found is None:
            return urlopen(pool, method, url, **options)
        if found.keeps_connection(whole):
            target = target_of(found.url) if url.startswith("/") else found.url
            return urlopen(pool, method, target, **options)
        if found.may_come_back(whole):
            _make_repeatable(urllib3, options)
        response = urlopen(
            stand_in(pool, whole, found), method, target_of(whole) if pool.proxy else url, **options
        )
        if should_go_alone(whole, response.status, response.headers):
            response.drain_conn()
            return urlopen(pool, method, url, **options)
        return response

    urllib3.HTTPConnectionPool.urlopen = open_routed


class _Routed:
    playhead_route: Route

    def putrequest(self: Any, method: str, url: str, *arguments: Any, **options: Any) -> None:
        super().putrequest(method, target_of(self.playhead_route.url), *arguments, **options)  # type: ignore[misc]
        for name, value in self.playhead_route.headers.items():
            super().putheader(name, value)  # type: ignore[misc]

    def putheader(self, name: Any, *values: Any) -> None:
        if lower_case([(name, "")]).keys().isdisjoint(self.playhead_route.headers):
            super().putheader(name, *values)  # type: ignore[misc]

    def getresponse(self: Any, *arguments: Any, **options: Any) -> Any:
        response = super().getresponse(*arguments, **options)  # type: ignore[misc]
        if error := connect_error(self.playhead_asked, response.status, response.headers):
            response.close()
            kind = sys.modules["urllib3"].exceptions.NewConnectionError
            # The connection itself would name the session's port, which differs in a replay.
            host = urlsplit(self.playhead_asked).netloc
            raise kind(host, f"Failed to establish a new connection: {error}") from error
        return response


def _way_of(pool: Any, url: str) -> str:
    if "_socks_options" in pool.conn_kw:
        return "socks:"
    if getattr(pool, "cert_file", None):
        return CERTIFICATE
    proxy = proxy_url(pool.proxy.url, lower_case(pool.proxy_headers.items())) if pool.proxy else ""
    return own_way(url, proxy, pool.conn_kw.get("ssl_context"))


def _make_repeatable(urllib3: Any, options: dict[str, Any]) -> None:
    body = options.get("body")
    if hasattr(body, "seekable") and options["body"].seekable():
        options["body_pos"] = urllib3.util.request.set_file_position(body, options.get("body_pos"))
    elif hasattr(body, "read"):
        options["body"] = options["body"].read()
    elif isinstance(body, Iterator):
        options["body"] = list(body)
