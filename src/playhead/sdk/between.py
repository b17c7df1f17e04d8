"""Keeps the standing address led to the open block, or else to a session that stores nothing.

That one passes calls on, or refuses them while a suite is replaying.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from playhead import hooks
from playhead.hooks.routing import Route, SessionRouting
from playhead.model.errors import UsageError
from playhead.model.values import encode
from playhead.providers.registry import PROVIDERS
from playhead.sdk.socket_guards import let_through, real_sockets
from playhead.sdk.threads import holding, inherited_variable
from playhead.transport.endpoint import endpoint
from playhead.transport.standing import standing
from playhead.transport.trust_variables import TRUST_VARIABLES

if TYPE_CHECKING:
    from playhead.runner.agent_run import AgentRun
    from playhead.runner.direct_calls import DirectCalls

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_DECIDE_THE_WAY = (
    *TRUST_VARIABLES,
    *_PROXY_VARIABLES,
    *map(str.lower, _PROXY_VARIABLES),
    *(name for provider in PROVIDERS for name in provider.variables),
)
_EXTENDED = (*TRUST_VARIABLES, "PYTHONPATH", "NODE_OPTIONS")
"""The variables whose values for a process depend on those that it would have had."""

_sharer = inherited_variable("playhead_sharer")
"""The thread that set up the shared fixture which started this one."""


class Gap(NamedTuple):
    """What holds while no block is open."""

    in_suite: bool = False
    leads: bool = False
    """What starts now may serve a later block, so it gets the standing address."""
    is_shut: bool = False
    """What comes to that address is refused."""
    bypass: tuple[str, ...] = ()
    expects_blocks: bool = False
    """What starts now and gets no address is put on standby."""
    is_replaying: bool = False
    """The suite's marked tests record nothing, so what they share may be filtered."""
    tapes_need_rights: Callable[[], bool] = bool
    """A program gained rights in one of its recordings."""


class _Between:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.gap = Gap()
        self._block: AgentRun | None = None
        self._idle: AgentRun | None = None
        self._shut: AgentRun | None = None
        """A replay of nothing."""
        self._open: list[AgentRun] = []
        """With those from before the settings changed, while they still serve a call."""
        self._refused: list[str] = []
        self._renewing = threading.RLock()
        self._sign: Path | None = None
        """Once a process is on standby: the file that exists while a block is open."""
        self._way: list[object] = []
        self._variables: dict[tuple[str | None, ...], dict[str, str | None]] = {}

    @property
    def url(self) -> str:
        self._idle_run()
        return f"{endpoint().url}/{standing.token}"

    @property
    def is_leading(self) -> bool:
        """What starts now gets the standing address."""
        return bool(standing.fixture) if self._block else self.gap.leads

    def set_gap(self, gap: Gap) -> None:
        self.gap = gap
        if self._idle:
            self._idle_run()
        self._lead()
        if gap.is_shut and not self._block:
            standing.cut_unread()

    @property
    def direct_calls(self) -> DirectCalls | None:
        """What decides for a shared process that is filtered, while it is shut."""
        if not (self.gap.is_shut and self._shut):
            return None
        direct = self._shut.restraint.direct
        direct.on_refusal = lambda call: self._refused.append(f"{call.to} (by {call.program})")
        return direct

    def take_refused(self) -> list[str]:
        """What was called while it was shut, since this was last asked."""
        with self._renewing:
            self._note_refused()
            names, self._refused = self._refused, []
        return [*dict.fromkeys(names)]

    def _note_refused(self) -> None:
        for run in (each for each in self._open if not each.spec.is_live):
            seen, refusals = run.session.seen, run.session.replay.refusals
            with run.app.deciding:
                self._refused += [denied.name for denied in seen.denied]
                is_other = seen.problems or any(e.kind != "outside_differs" for e in refusals)
                self._refused += ["a model or a tool"] * bool(is_other)
                for each in (seen.denied, seen.problems, refusals):
                    each.clear()

    def enter(self, block: AgentRun, is_recording: bool) -> None:
        self._block = block
        if not self.gap.in_suite:
            self.gap = Gap()
        standing.is_recording, standing.is_needed = is_recording, False
        self._lead()
        standing.cut_unread()
        self._show_sign(True)

    def _show_sign(self, is_shown: bool) -> None:
        with self._renewing:
            if self._sign:
                self._sign.unlink(missing_ok=True)
            if self._sign and is_shown:
                self._sign.symlink_to(self._sign.with_suffix(".json"))

    def standby(self) -> str:
        """The setting for a process that no block needs yet. Empty if none will."""
        from playhead.transport.trust import proxy_variables

        if not self.gap.expects_blocks:
            return ""
        with self._renewing:
            if self._sign is None:
                sign = endpoint().folder / "block-is-open"
                proxy = proxy_variables(endpoint(), standing.token, os.environ)
                sign.with_suffix(".json").write_bytes(encode(proxy))
                self._sign = sign
                # Another thread may have opened a block meanwhile.
                self._show_sign(self._block is not None)
            variables = (self._idle or self._renewed()).hook_variables
        url = f"{endpoint().url}/{standing.token}"
        return f"{self._sign}\t{url}\t{variables[hooks.WATCHED]}\t{variables[hooks.BYPASSED]}"

    def leave(self) -> None:
        with self._renewing:
            self._show_sign(False)
            block = self._block
            if block and standing.is_recording and standing.is_needed:
                self._idle_run().upstreams.update(block.upstreams)
                standing.keep_recordings()
            self._block, standing.is_recording = None, False
            self._lead()

    def resume(self) -> None:
        """Once the block has ended, and has put the environment back."""
        if self._idle and not self.gap.is_shut:
            self._idle_run()

    @contextmanager
    def sharing(self, fixture: str) -> Iterator[None]:
        """What this fixture starts or connects to serves later tests too."""
        self._idle_run()
        outer, standing.fixture = standing.fixture, fixture
        try:
            with holding(_sharer, threading.current_thread()):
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
        idle = self._idle or self._idle_run()
        self.pass_socket_guards()
        known = self._variables
        if (given := tuple(map(environment.get, _EXTENDED))) not in known:
            known[given] = {
                name: value and value.replace(_token(idle), standing.token)
                for name, value in idle.capture_variables_for(environment).items()
            }
        variables = dict(known[given])
        if standing.fixture:
            # Its marked tools must ask each test's tape, whichever test came first.
            variables["PLAYHEAD_REPLAY_URL"] = self.url
        if block := self._block:
            variables[hooks.WATCHED] = block.hook_variables[hooks.WATCHED]
            token = _token(block)
            named = {name: value for name, value in environment.items() if token in value}
            return {n: v.replace(token, standing.token) for n, v in named.items()} | variables
        return variables

    def native_variables(self) -> dict[str, str | None]:
        """For this process's native code. Reading the whole environment would slow each test."""
        names = (*_EXTENDED, "PLAYHEAD_REPLAY_URL")
        return self.variables_for({name: os.environ[name] for name in names if name in os.environ})

    def route(self, method: str, url: str, headers: Mapping[str, str], proxy: str) -> Route | None:
        """For the connections that a later block will have to take over, or has taken over."""
        if "/messages?session_id=playhead-" in url and self._idle:
            return self._by_standing_address(method, url, headers, proxy)
        is_shut = self.gap.is_shut and self._block is None
        if is_shut and _sharer.get() not in (None, threading.current_thread()):
            return self._by_standing_address(method, url, headers, proxy)
        if not (self.gap.leads or standing.links):
            return None
        session_id = headers.get("mcp-session-id")
        is_shared = session_id and any(key[2] == session_id for key in tuple(standing.links))
        if not (is_shared or (self.gap.leads and self._block is None)):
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
        with self._renewing:
            try:
                return self._renewed()
            except UsageError:
                # A test with no tape may set any variable. The next block reports a bad one.
                if self._idle is None:
                    raise
                return self._idle

    def _renewed(self) -> AgentRun:
        """The sessions between blocks are made anew when the way to the outside has changed."""
        from playhead.runner.agent_run import AgentRun
        from playhead.runner.catalog import RunCatalog
        from playhead.runner.local_setup import LocalSetup
        from playhead.session.session import LoadedRun
        from playhead.session.spec import RunSpec

        before, block = self._idle, self._block
        if before and block:
            return before
        environment = block.session.environment if block else os.environ
        way: list[object] = [self.gap.bypass, *map(environment.get, _DECIDE_THE_WAY)]
        if before and way == self._way:
            return before
        # The project's settings are for its runs, and this is none.
        setup = LocalSetup(shell="python", folder=Path(os.sep), stored=False)
        catalog, nothing = RunCatalog(environment), LoadedRun.empty()
        nothing.tape.info = structs.replace(nothing.tape.info, captures_outside=True)
        with real_sockets():
            idle = AgentRun.record(catalog, None, setup)
            shut = AgentRun(catalog, nothing, RunSpec(bypass=self.gap.bypass), setup)
            shut.upstreams = idle.upstreams
            for run in (idle, shut):
                run.start()
                run.app.outside.is_between_blocks = True
        assert idle.session.journal is not None
        idle.session.journal.keeps_live_steps = False
        for segment, upstream in before.upstreams.items() if before else ():
            idle.upstreams.setdefault(segment, upstream)
        self._idle, self._shut, self._way, self._variables = idle, shut, way, {}
        self._lead()
        self._note_refused()
        for run in [each for each in self._open if not each.app.is_busy]:
            self._open.remove(run)
            endpoint().close(_token(run))
        self._open += (idle, shut)
        return idle

    def _lead(self) -> None:
        run = self._block or (self._shut if self.gap.is_shut else self._idle)
        standing.app = run.app if run else None


def _token(run: AgentRun) -> str:
    return run.base_url.rpartition("/")[2]


between = _Between()
os.register_at_fork(after_in_child=between.reset)
