"""Pointing this whole process at one agent run, and back again."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial

from playhead import hooks
from playhead.hooks.routing import STAND_IN
from playhead.model.errors import UsageError
from playhead.model.records import Call
from playhead.model.runs import Outcome
from playhead.providers.registry import PROVIDERS
from playhead.runner.agent_run import AgentRun
from playhead.runner.catalog import RunCatalog
from playhead.runner.report import Report
from playhead.sdk import redirect
from playhead.sdk.between import Gap, between
from playhead.sdk.native_connections import native_connections
from playhead.sdk.older_connections import guard_older_connections
from playhead.sdk.older_processes import Watch
from playhead.sdk.processes import Variables, follow_processes, set_variables, update_native_clients
from playhead.sdk.socket_guards import let_through, real_sockets

_FIRST_VARIABLES = {name for provider in PROVIDERS for name in provider.variables[:1]}
# The environment is shared by all threads and tasks.
_only_one = threading.Lock()


def _base_url_variables(run: AgentRun) -> list[str]:
    return [each.variable for each in run.upstreams.values() if each.variable in run.variables]


def _own_variables(run: AgentRun, environment: Mapping[str, str]) -> Variables:
    """The hooks need no base URL, so one is set only if it was given, or the tape needs one."""
    variables = dict(run.variables)
    recorded = {each.provider for each in run.tape.records if isinstance(each, Call)}
    for name in _base_url_variables(run):
        del variables[name]
        is_needed = name in run.tape.info.upstreams or f"${name}" in recorded
        if is_needed and name not in _FIRST_VARIABLES and not environment.get(name):
            variables[name] = f"{STAND_IN}/{name}{run.upstreams[name].suffix}"
    return variables | dict(run.given_upstreams)


def _install() -> None:
    redirect.install()
    follow_processes()
    guard_older_connections()


def expect_blocks(is_own_run: bool) -> bool:
    """Put the hooks in place. False under `playhead record` or `replay`, which has all calls.

    With `is_own_run`, the command that started this process has left the tapes to it.
    """
    _install()
    return is_own_run or not hooks.INHERITED[hooks.SESSION]


def set_gap(gap: Gap) -> None:
    if gap != between.gap:
        between.set_gap(gap)
        update_native_clients()


class Takeover:
    _current: "Takeover | None" = None

    def __init__(self, prepare: Callable[[RunCatalog], AgentRun], *, is_test: bool = False) -> None:
        if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
            raise UsageError(
                "A block or a tape test needs a real thread, and gevent has patched them. Use"
                " `playhead record` and `playhead replay`, or `patch_all(thread=False)`."
            )
        if not _only_one.acquire(blocking=False):
            raise UsageError(
                "Another Playhead block is open in this process, or this is a test marked `tape`."
                " End it first: a block redirects every thread and task, so two cannot overlap."
            )
        try:
            _install()
            catalog = RunCatalog(os.environ)
            with real_sockets():
                self.agent_run = prepare(catalog)
                self.agent_run.start()
                native_connections.begin(self.agent_run)
        except BaseException:
            _only_one.release()
            raise
        self._ours = _own_variables(self.agent_run, catalog.environment)
        self._saved = {name: catalog.environment.get(name) for name in self._ours}
        set_variables(self._ours)
        run = self.agent_run
        capture = self._capture = redirect.Capture(
            run.base_url, run.upstreams, run.spec.is_live, run.hook_variables, run
        )
        capture.base_urls = {n: os.getenv(n) for n in _base_url_variables(run)}
        self._watch = capture.watch = Watch(run, between.gap.in_suite)
        redirect.switch_to(capture)
        # What a recording block starts was live all along, and may go on after it.
        is_recording = run.spec.is_live and not run.spec.fork
        redirect.owner.set(capture if is_test or not is_recording else None)
        try:
            between.enter(run, is_recording and not is_test)
            update_native_clients()
            self.pass_socket_guards()
        except BaseException:
            self.end("unknown")
            raise
        Takeover._current = self

    def end(self, outcome: Outcome) -> Report:
        try:
            try:
                self._let_go()
            finally:
                report = self.agent_run.finish(outcome)
            return report
        finally:
            Takeover._current = None
            _only_one.release()

    def _let_go(self) -> None:
        """Before the run is stored, so that a thread that goes on calls no closed session."""
        try:
            between.leave()
            native_connections.end()
            self._watch.end()
        finally:
            redirect.switch_to(None)
            redirect.owner.set(None)
            # What the code itself has set meanwhile stays.
            set_variables(
                {n: self._saved[n] for n, ours in self._ours.items() if os.getenv(n) == ours}
            )
            between.resume()
            update_native_clients()

    def pass_socket_guards(self) -> None:
        """A hook does this with each call, but the calls of a child process meet no hook here."""
        let_through(self._capture.url, self._capture.is_live)

    def read_base_urls(self) -> None:
        """A tape knows a provider by its variable, also where a fixture has set that."""
        known = self._capture.base_urls
        if moved := {n: url for n in known if (url := os.getenv(n)) != known[n]}:
            known |= moved
            self.agent_run.reroute(moved)
            update_native_clients()

    def keep_changes(self) -> Callable[[], None]:
        """Let what code has just changed outlast this run. Returns what to call once it is undone.

        Code that undoes its changes puts back what it found, and those were this run's values.
        """
        changed = {name for name, ours in self._ours.items() if os.getenv(name) != ours}
        before = dict(self._saved)
        return partial(self._clear_away, changed, before)

    def _clear_away(self, changed: set[str], before: Variables) -> None:
        current = Takeover._current
        now = current._ours if current else {}
        for name, ours in self._ours.items():
            if os.getenv(name) == ours and (
                name in changed or name not in now or now[name] != ours
            ):
                set_variables({name: now.get(name, before[name])})
                if current and name in now:
                    current._saved[name] = before[name]
