"""Where the hooks send the calls of a process that has blocks.

Clients keep their own URLs. Outside a block, nothing changes but placeholder keys, which become
the real ones, and the calls of threads and tasks that have outlived their block, which are refused.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

from playhead import hooks
from playhead.hooks import children, routing
from playhead.hooks.routing import STAND_IN, Route, SessionRouting, routing_for
from playhead.providers.headers import KEY_HEADERS
from playhead.sdk.attached import applied
from playhead.sdk.between import between
from playhead.sdk.current_tool import marked_url
from playhead.sdk.mocks import follow_mocks, is_respx_open, without_vcr
from playhead.sdk.socket_guards import let_through
from playhead.sdk.threads import follow_threads, inherited_variable
from playhead.session.upstreams import PLACEHOLDER, Upstream, real_key, stays_here
from playhead.transport.addresses import gateway_path
from playhead.transport.endpoint import endpoint
from playhead.transport.standing import standing
from playhead.transport.telemetry import is_telemetry

if TYPE_CHECKING:
    from playhead.runner.agent_run import AgentRun
    from playhead.sdk.older_processes import Watch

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
    has_ended: bool = False
    """Known only in the block's own process."""
    base_urls: dict[str, str | None] = field(default_factory=dict)
    """The values of the base-URL variables that `upstreams` stands for."""
    watch: Watch | None = None
    """Only in the block's own process."""

    @cached_property
    def routing(self) -> SessionRouting:
        return SessionRouting(self.variables)

    def variables_for(self, environment: Mapping[str, str]) -> Mapping[str, str | None]:
        """What to change for a new process that would have this environment."""
        if self.has_ended:
            from playhead.transport.trust import proxy_variables, startup_variables

            # Whichever way its calls take, they are refused.
            proxy = proxy_variables(endpoint(), self.url.rpartition("/")[2], environment)
            tools = {"PLAYHEAD_REPLAY_URL": self.url}
            return {**proxy, **startup_variables(environment), **self.variables, **tools}
        return self.run.capture_variables_for(environment) if self.run else self.variables

    def gateway_urls(self, environment: Mapping[str, str]) -> dict[str, str]:
        """For a program that may have no hooks. A URL that it was given on purpose stays."""
        return {
            name: f"{self.url}/{segment}{each.suffix}"
            for segment, each in [*self.upstreams.items()]
            if (name := each.variable) in self.base_urls
            and environment.get(name) == self.base_urls[name]
        }


active: Capture | None = None
owner: ContextVar[Capture | None] = inherited_variable("playhead_owner")
"""The block that started this thread or task, if its work may not go on without that block."""
_outer = routing_for(hooks.INHERITED)


@cache
def install() -> None:
    routing.use(_ROUTING)
    with without_vcr():
        hooks.install()
    follow_mocks(_is_for_tape)
    follow_threads()


def switch_to(capture: Capture | None) -> None:
    global active
    before, active = active, capture
    if before and before.run:
        before.run, before.has_ended = None, True


def set_outer_session(variables: Mapping[str, str | None]) -> None:
    """For a forked process, and for a pool's worker, whose tasks say which block they belong to."""
    global _outer
    _outer = routing_for(variables)


class _BlockRouting:
    @property
    def session_url(self) -> str | None:
        if between.is_leading and not outlived():
            return between.url
        capture = current()
        return capture.url if capture else (applied() or _outer).session_url

    def route(self, method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
        if threading.current_thread().name == "playhead":
            return None
        found = _route(method, url, headers, proxy)
        if found and (capture := current()):
            let_through(capture.url, capture is active and capture.is_live)
        if marked := marked_url(found.url if found else url):
            return found._replace(url=marked) if found else Route(marked, is_local=False)
        return found


_ROUTING = _BlockRouting()


def outlived() -> Capture | None:
    """While a replay is open it answers every thread, since a worker may serve many tests."""
    capture, now = owner.get(), active
    return capture if capture is not now and (now is None or now.is_live) else None


def current() -> Capture | None:
    """The block that this thread's or task's calls belong to."""
    return outlived() or active


def is_lasting() -> bool:
    """The process that is starting may serve a later block."""
    may_end_first = children.is_awaited.get() and not standing.fixture
    return between.is_leading and not (may_end_first or outlived())


def _route(method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
    if ended := outlived():
        # Its session is gone, so the server refuses the call.
        return ended.routing.route(method, url, headers, proxy)
    capture = active
    found = between.route(method, url, headers, proxy)
    if found or capture is None:
        found = found or (applied() or _outer).route(method, url, headers, proxy)
    elif url.startswith(capture.url):
        found = _to_gateway(capture, url)
    elif (found := _through(capture, method, url, headers, proxy)) is None:
        _let_pass(capture, urlsplit(url))
    if keys := _real_keys(headers):
        found = found or Route(url, is_local=False)
        return found._replace(headers={**found.headers, **keys})
    return found


def _let_pass(capture: Capture, url: SplitResult) -> None:
    host = url.hostname or ""
    if capture.watch and capture.run and url.port and stays_here(host):
        capture.watch.before_call(url.netloc.rpartition("@")[2], url.port)


def _is_for_tape(method: str, url: str, headers: Mapping[str, str]) -> bool:
    """It is a model call, or a call to the session itself."""
    if (capture := current()) is None:
        return False
    if url.startswith((capture.url, STAND_IN)):
        return True
    return (
        gateway_path(capture.upstreams, method, urlsplit(url)._replace(query=""), headers)
        is not None
    )


def _through(
    capture: Capture, method: str, url: str, headers: Mapping[str, str], proxy: str
) -> Route | None:
    parts = urlsplit(url)
    if is_telemetry(method, parts):
        if capture.is_live and capture.run:
            return None
    # Only a live call has a use for the client's proxy, and it takes the longer way for that.
    elif capture.run and not (proxy and capture.is_live) and not url.startswith(STAND_IN):
        path = gateway_path(capture.upstreams, method, parts._replace(query=""), headers)
        if path:
            return _to_gateway(capture, capture.url + path + (parts.query and f"?{parts.query}"))
    return capture.routing.route(method, url, headers, proxy)


def _to_gateway(capture: Capture, url: str) -> Route:
    run = capture.run
    is_in_memory = run is not None and run.answers_at_once and "/via/" not in url
    is_in_memory = is_in_memory and not is_respx_open()
    return Route(url, answer=run.answer if run and is_in_memory else None)


def _real_keys(headers: Mapping[str, str]) -> dict[str, str]:
    """A client built during a replay holds a placeholder, which no provider takes."""
    held = {name: value for name in _KEY_HEADERS if PLACEHOLDER in (value := headers.get(name, ""))}
    return {name: key for name, value in held.items() if (key := real_key(value, os.environ))}
