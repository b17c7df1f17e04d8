"""Where the hooks send the calls of a process that has blocks.

A client built before a block holds the provider's URL, and one built in an earlier block holds
that block's. Outside a block, nothing changes but the URLs of ended blocks, which lead to the
provider again, and the calls of threads and tasks that have outlived theirs, which are refused.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from playhead import hooks
from playhead.hooks import routing
from playhead.hooks.routing import Route, SessionRouting
from playhead.providers.headers import KEY_HEADERS
from playhead.sdk.current_tool import marked_url
from playhead.sdk.threads import follow_threads, inherited_variable
from playhead.session.upstreams import PLACEHOLDER, Upstream
from playhead.transport.addresses import gateway_path
from playhead.transport.telemetry import is_telemetry

if TYPE_CHECKING:
    from playhead.runner.agent_run import AgentRun

_KEY_HEADERS = ("authorization", *KEY_HEADERS)


@dataclass(eq=False)
class Capture:
    """A block, as one process knows it."""

    url: str
    upstreams: dict[str, Upstream]
    is_live: bool
    variables: Mapping[str, str | None]
    """The hooks' settings. In another process than the block's, all that its children need."""
    run: AgentRun | None = None
    """Only in the block's own process, and only while it lasts."""

    @cached_property
    def routing(self) -> SessionRouting:
        return SessionRouting(self.variables)

    def variables_for(self, environment: Mapping[str, str]) -> Mapping[str, str | None]:
        """What to change for a new process that would have this environment."""
        return self.run.capture_variables_for(environment) if self.run else self.variables


active: Capture | None = None
owner: ContextVar[Capture | None] = inherited_variable("playhead_owner")
"""The block that started this thread or task, if its work may not go on without that block."""
_ended: dict[str, Mapping[str, Upstream]] = {}
_outer = SessionRouting(hooks.INHERITED)


def install() -> None:
    routing.use(_ROUTING)
    hooks.install()
    follow_threads()


def switch_to(capture: Capture | None) -> None:
    global active
    before, active = active, capture
    if before:
        _ended[before.url] = before.upstreams
        before.run = None


def leave_outer_session() -> None:
    """For a pool's worker, whose tasks say which block they belong to."""
    global _outer
    _outer = SessionRouting({})


class _BlockRouting:
    @property
    def session_url(self) -> str | None:
        capture = outlived() or active
        return capture.url if capture else _outer.session_url

    def route(self, method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
        if threading.current_thread().name == "playhead":
            return None
        found = _route(method, url, headers, proxy)
        if marked := marked_url(found.url if found else url):
            return found._replace(url=marked) if found else Route(marked, is_local=False)
        return found


_ROUTING = _BlockRouting()


def outlived() -> Capture | None:
    """While a replay is open it answers every thread, since a worker may serve many tests."""
    capture, now = owner.get(), active
    return capture if capture is not now and (now is None or now.is_live) else None


def _route(method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
    if ended := outlived():
        # Its session is gone, so the server refuses the call.
        return ended.routing.route(method, url, headers, proxy)
    capture = active
    if capture and url.startswith(capture.url):
        return _to_gateway(capture, url)
    provider_url = _behind_ended_block(url)
    url = provider_url or url
    if capture:
        found = _through(capture, method, url, headers, proxy)
    else:
        found = _outer.route(method, url, headers, proxy)
    if provider_url:
        found = found or Route(url, is_local=False)
        return found._replace(headers={**found.headers, **_real_keys(headers)})
    return found


def _through(
    capture: Capture, method: str, url: str, headers: Mapping[str, str], proxy: str
) -> Route | None:
    parts = urlsplit(url)
    if is_telemetry(method, parts):
        if capture.is_live and capture.run:
            return None
    # Only a live call has a use for the client's proxy, and it takes the longer way for that.
    elif capture.run and not (proxy and capture.is_live):
        path = gateway_path(capture.upstreams, method, parts._replace(query=""), headers)
        if path:
            return _to_gateway(capture, capture.url + path + (parts.query and f"?{parts.query}"))
    return capture.routing.route(method, url, headers, proxy)


def _to_gateway(capture: Capture, url: str) -> Route:
    run = capture.run
    is_in_memory = run is not None and run.answers_at_once and "/via/" not in url
    return Route(url, answer=run.answer if run and is_in_memory else None)


def _behind_ended_block(url: str) -> str | None:
    pieces = url.split("/", 5)
    upstreams = _ended.get("/".join(pieces[:4])) if _ended and len(pieces) == 6 else None
    upstream = upstreams.get(pieces[4]) if upstreams else None
    if upstream is None or not upstream.url:
        return None
    return upstream.target(f"/{pieces[5]}".removeprefix(upstream.suffix))


def _real_keys(headers: Mapping[str, str]) -> dict[str, str]:
    """A client built during a replay holds a placeholder, which no provider takes."""
    keys = {}
    for name in _KEY_HEADERS:
        scheme, found, variable = headers.get(name, "").partition(PLACEHOLDER)
        if found and variable in os.environ:
            keys[name] = scheme + os.environ[variable]
    return keys


def is_gateway(url: str) -> bool:
    capture = active
    return capture is not None and url.startswith(capture.url)
