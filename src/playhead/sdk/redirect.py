"""Sends to the gateway the calls of clients that did not read the block's variables.

A client built before a block holds the provider's URL, and one built in an earlier block holds
that block's. So the HTTP libraries' transports are wrapped, once, and stay wrapped. Outside a
block they change nothing but the URLs of ended blocks, which lead to the provider again.
"""

from __future__ import annotations

import importlib
import os
import ssl
import sys
import threading
from collections.abc import Callable, Mapping, MutableMapping
from copy import copy
from functools import cache, wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from playhead.providers.headers import KEY_HEADERS
from playhead.sdk.current_tool import marked_url
from playhead.session.upstreams import PLACEHOLDER, Upstream
from playhead.transport.addresses import TRACES, gateway_path

if TYPE_CHECKING:
    from playhead.runner.agent_run import AgentRun

_KEY_HEADERS = ("authorization", *KEY_HEADERS)

_active: AgentRun | None = None
_ended: dict[str, Mapping[str, Upstream]] = {}


def begin(agent_run: AgentRun) -> None:
    global _active
    _active = agent_run


def end() -> None:
    global _active
    if _active:
        _ended[_active.base_url] = _active.upstreams
    _active = None


def _destination(method: str, url: str, headers: MutableMapping[str, str]) -> str | None:
    """Where the call should go instead; None to leave it alone."""
    other = _redirected(method, url, headers)
    return marked_url(other or url) or other


def _redirected(method: str, url: str, headers: MutableMapping[str, str]) -> str | None:
    active = _active
    if threading.current_thread().name == "playhead" or (
        active and url.startswith(active.base_url)
    ):
        return None
    provider_url = _behind_ended_block(url)
    if provider_url:
        _restore_keys(headers)
    return (active and _through(active, method, provider_url or url, headers)) or provider_url


def _behind_ended_block(url: str) -> str | None:
    pieces = url.split("/", 5)
    upstreams = _ended.get("/".join(pieces[:4])) if _ended and len(pieces) == 6 else None
    upstream = upstreams.get(pieces[4]) if upstreams else None
    if upstream is None or not upstream.url:
        return None
    return upstream.target(f"/{pieces[5]}".removeprefix(upstream.suffix))


def _restore_keys(headers: MutableMapping[str, str]) -> None:
    """A client built during a replay holds a placeholder, which no provider takes."""
    for name in _KEY_HEADERS:
        scheme, found, variable = headers.get(name, "").partition(PLACEHOLDER)
        if found and variable in os.environ:
            headers[name] = scheme + os.environ[variable]


def _through(active: AgentRun, method: str, url: str, headers: Mapping[str, str]) -> str | None:
    parts = urlsplit(url)
    if parts.path.endswith(TRACES):
        return None if active.spec.is_live else f"{active.base_url}/discard"
    path = gateway_path(active.upstreams, method, parts, headers)
    return path and active.base_url + path


def install() -> None:
    # Importing the libraries that the process does not use would take longer than most suites.
    if _WrapOnImport not in sys.meta_path:
        sys.meta_path.insert(0, _WrapOnImport)
    for name, wrap in _WRAPPERS.items():
        if sys.modules.get(name):
            wrap(importlib.import_module(name))


class _WrapOnImport:
    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _WRAPPERS:
            return None
        finders = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec and spec.loader:
            loader: Any = copy(spec.loader)
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _WRAPPERS[name](module)

            loader.exec_module, spec.loader = exec_module, loader
        return spec


@cache
def _wrap_httpx(httpx: Any) -> None:
    send, send_async = (
        httpx.HTTPTransport.handle_request,
        httpx.AsyncHTTPTransport.handle_async_request,
    )
    # The client's own transport may lead to a proxy. The gateway speaks no TLS.
    no_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # An async connection belongs to one event loop, which nothing here sees the end of.
    one_off = httpx.Limits(max_keepalive_connections=0)

    @cache
    def direct(pid: int) -> Any:
        """A forked process must not share its parent's connections."""
        return httpx.HTTPTransport(verify=no_tls, limits=httpx.Limits(keepalive_expiry=None))

    def destined(request: Any) -> tuple[str, bool]:
        """The URL to call, and whether it is another than the client asked for."""
        url = str(request.url)
        other = _destination(request.method, url, request.headers)
        return other or url, other is not None

    def answered(run: AgentRun, request: Any, url: str) -> Any:
        answer = run.answer(request.method, url, request.headers.raw, request.content)
        if answer is None:
            return None
        stream = httpx.ByteStream(answer.body)
        return httpx.Response(answer.status, headers=answer.headers, stream=stream)

    def moved(request: Any, url: str) -> Any:
        options = {"stream": request.stream, "extensions": request.extensions}
        redirected = httpx.Request(request.method, url, headers=request.headers, **options)
        redirected.headers["host"] = redirected.url.netloc.decode()
        return redirected

    @wraps(send)
    def handle_request(self: Any, request: Any) -> Any:
        url, is_moved = destined(request)
        if run := _answering_at_once(url):
            request.read()
            if response := answered(run, request, url):
                return response
        if not is_moved:
            return send(self, request)
        return send(direct(os.getpid()) if is_gateway(url) else self, moved(request, url))

    @wraps(send_async)
    async def handle_async_request(self: Any, request: Any) -> Any:
        url, is_moved = destined(request)
        if run := _answering_at_once(url):
            from anyio.lowlevel import checkpoint

            # Other tasks, and a timeout, get their turn as they would while a call is under way.
            await checkpoint()
            await request.aread()
            if response := answered(run, request, url):
                return response
        if not is_moved:
            return await send_async(self, request)
        if is_gateway(url):
            self = httpx.AsyncHTTPTransport(verify=no_tls, limits=one_off)
        return await send_async(self, moved(request, url))

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request


@cache
def _wrap_aiohttp(aiohttp: Any) -> None:
    from multidict import CIMultiDict

    send = aiohttp.ClientSession._request

    @wraps(send)
    async def request(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        headers: CIMultiDict[str] = CIMultiDict(self.headers)
        headers.update(options.get("headers") or {})
        if url := _destination(method.upper(), str(self._build_url(str_or_url)), headers):
            str_or_url, options["headers"] = url, headers
            if is_gateway(url):
                options["proxy"] = None
        return await send(self, method, str_or_url, **options)

    aiohttp.ClientSession._request = request


@cache
def _wrap_requests(requests: Any) -> None:
    send = requests.adapters.HTTPAdapter.send

    @wraps(send)
    def adapter_send(self: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        if url := _destination(request.method, request.url, request.headers):
            request = request.copy()
            request.url = url
            if is_gateway(url):
                options["proxies"] = {}
        return send(self, request, *arguments, **options)

    requests.adapters.HTTPAdapter.send = adapter_send


def _answering_at_once(url: str) -> AgentRun | None:
    active = _active
    return active if active and url.startswith(active.base_url) and active.answers_at_once else None


def is_gateway(url: str) -> bool:
    active = _active
    return active is not None and url.startswith(active.base_url)


_WRAPPERS: Mapping[str, Callable[[Any], None]] = {
    "httpx": _wrap_httpx,
    "httpx2": _wrap_httpx,
    "aiohttp": _wrap_aiohttp,
    "requests": _wrap_requests,
}
