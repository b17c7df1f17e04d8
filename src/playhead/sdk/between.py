"""Keeps the standing address led to the open block, or else to a session that passes calls on."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from playhead import hooks
from playhead.hooks.routing import Route, SessionRouting
from playhead.providers.registry import PROVIDERS
from playhead.sdk.socket_guards import let_through, real_sockets
from playhead.transport.endpoint import endpoint
from playhead.transport.standing import standing
from playhead.transport.trust_variables import TRUST_VARIABLES

if TYPE_CHECKING:
    from playhead.runner.agent_run import AgentRun

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_DECIDE_THE_WAY = (
    *TRUST_VARIABLES,
    *_PROXY_VARIABLES,
    *map(str.lower, _PROXY_VARIABLES),
    *(name for provider in PROVIDERS for name in provider.variables),
)


class _Between:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.leads_all = False
        """Whatever starts outside a block gets the standing address, since blocks are to come."""
        self._block: AgentRun | None = None
        self._idle: AgentRun | None = None
        self._way: list[str | None] = []

    @property
    def url(self) -> str:
        self._idle_run()
        return f"{endpoint().url}/{standing.token}"

    @property
    def is_leading(self) -> bool:
        """What starts now gets the standing address."""
        return bool(standing.fixture) if self._block else self.leads_all

    def enter(self, block: AgentRun, is_recording: bool) -> None:
        self._block = block
        standing.is_recording, standing.is_needed = is_recording, False
        self._lead()
        standing.cut_unread()

    def leave(self) -> None:
        block = self._block
        if block and standing.is_recording and standing.is_needed:
            standing.tokens.add(_token(block))
            self._idle_run().upstreams.update(block.upstreams)
        self._block, standing.is_recording = None, False
        self._lead()

    def resume(self) -> None:
        """Once the block has ended, and has put the environment back."""
        if self._idle:
            self._idle_run()
            self._lead()

    @contextmanager
    def sharing(self, fixture: str) -> Iterator[None]:
        """What this fixture starts or connects to serves later tests too."""
        self._idle_run()
        outer, standing.fixture = standing.fixture, fixture
        try:
            yield
        finally:
            standing.fixture = outer

    def share_with(self, fixtures: Collection[str]) -> None:
        """The open test needs the MCP handshakes of its fixtures, even if it calls no server."""
        if (block := self._block) and block.spec.is_live:
            for connection, fixture in tuple(standing.connections.items()):
                if fixture in fixtures:
                    block.app.mcp.guests[connection] = None

    def forget(self, fixture: str) -> None:
        for connection, opener in tuple(standing.connections.items()):
            if opener == fixture:
                standing.connections.pop(connection, None)

    def variables_for(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        """What to change for a process that is to last."""
        idle = self._idle_run()
        self.pass_socket_guards()
        variables = {
            name: value and value.replace(_token(idle), standing.token)
            for name, value in idle.capture_variables_for(environment).items()
        }
        if standing.fixture:
            # Its marked tools must ask each test's tape, whichever test came first.
            variables["PLAYHEAD_REPLAY_URL"] = self.url
        if block := self._block:
            variables[hooks.WATCHED] = block.hook_variables[hooks.WATCHED]
            token = _token(block)
            named = {name: value for name, value in environment.items() if token in value}
            return {n: v.replace(token, standing.token) for n, v in named.items()} | variables
        return variables

    def route(self, method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
        """For the connections that a later block will have to take over, or has taken over."""
        if "/messages?session_id=playhead-" in url and self._idle:
            return self._by_standing_address(method, url, headers, proxy)
        if not (self.leads_all or standing.links):
            return None
        session_id = headers.get("mcp-session-id")
        is_shared = session_id and any(key[2] == session_id for key in tuple(standing.links))
        if not (is_shared or (self.leads_all and self._block is None)):
            return None
        accepted = headers.get("accept", "")
        is_mcp = "mcp-session-id" in headers or "mcp-protocol-version" in headers
        is_mcp = is_mcp or ("text/event-stream" in accepted and "application/json" in accepted)
        if is_mcp or (method == "GET" and url.partition("?")[0].endswith(("/responses", "/sse"))):
            return self._by_standing_address(method, url, headers, proxy)
        return None

    def _by_standing_address(
        self, method: str, url: str, headers: Mapping[str, str], proxy: str
    ) -> Route | None:
        self.pass_socket_guards()
        return SessionRouting({hooks.SESSION: self.url}).route(method, url, headers, proxy)

    def pass_socket_guards(self) -> None:
        let_through(endpoint().url, is_live=self._block is None or self._block.spec.is_live)

    def _idle_run(self) -> AgentRun:
        from playhead.runner.agent_run import AgentRun, LocalSetup
        from playhead.runner.catalog import RunCatalog

        before, block = self._idle, self._block
        environment = block.session.environment if block else os.environ
        way = [environment.get(name) for name in _DECIDE_THE_WAY]
        if before and (block or way == self._way):
            return before
        # The project's settings are for its runs, and this is none.
        setup = LocalSetup(shell="python", folder=Path(os.sep), stored=False)
        with real_sockets():
            idle = AgentRun.record(RunCatalog(environment), None, setup)
            idle.start()
        idle.app.outside.is_between_blocks = True
        for segment, upstream in before.upstreams.items() if before else ():
            idle.upstreams.setdefault(segment, upstream)
        self._idle, self._way = idle, way
        self._lead()
        return idle

    def _lead(self) -> None:
        run = self._block or self._idle
        standing.app = run.app if run else None
        if run and self._idle:
            for token in tuple(standing.tokens):
                endpoint().serve(token, run.app)


def _token(run: AgentRun) -> str:
    return run.base_url.rpartition("/")[2]


between = _Between()
os.register_at_fork(after_in_child=between.reset)
