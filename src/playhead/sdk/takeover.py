"""Pointing this whole process at one agent run, and back again."""

import os
import threading
from collections.abc import Callable
from functools import partial

from playhead.model.errors import UsageError
from playhead.model.runs import Outcome
from playhead.runner.agent_run import AgentRun
from playhead.runner.catalog import RunCatalog
from playhead.runner.report import Report
from playhead.sdk import redirect
from playhead.sdk.older_connections import guard_older_connections
from playhead.sdk.processes import Variables, follow_processes, set_variables, update_native_clients

# The environment is shared by all threads and tasks.
_only_one = threading.Lock()


class Takeover:
    _current: "Takeover | None" = None

    def __init__(self, prepare: Callable[[RunCatalog], AgentRun], *, is_test: bool = False) -> None:
        if not _only_one.acquire(blocking=False):
            raise UsageError(
                "Another Playhead block is open in this process, or this is a test marked `tape`."
                " End it first: a block redirects every thread and task, so two cannot overlap."
            )
        try:
            redirect.install()
            follow_processes()
            guard_older_connections()
            catalog = RunCatalog(os.environ)
            self.agent_run = prepare(catalog)
            self.agent_run.start()
        except BaseException:
            _only_one.release()
            raise
        self._ours = self.agent_run.variables
        self._saved = {name: catalog.environment.get(name) for name in self._ours}
        set_variables(self._ours)
        run = self.agent_run
        capture = redirect.Capture(
            run.base_url, run.upstreams, run.spec.is_live, run.hook_variables, run
        )
        redirect.switch_to(capture)
        # What a recording block starts was live all along, and may go on after it.
        is_recording = run.spec.is_live and not run.spec.fork
        redirect.owner.set(capture if is_test or not is_recording else None)
        update_native_clients()
        Takeover._current = self

    def end(self, outcome: Outcome) -> Report:
        try:
            return self.agent_run.finish(outcome)
        finally:
            redirect.switch_to(None)
            redirect.owner.set(None)
            # What the code itself has set meanwhile stays.
            set_variables(
                {n: self._saved[n] for n, ours in self._ours.items() if os.getenv(n) == ours}
            )
            update_native_clients()
            Takeover._current = None
            _only_one.release()

    def follow_base_urls(self) -> Variables:
        """Forward to where code has pointed the base-URL variables, and take them back."""
        names = [each.variable for each in self.agent_run.upstreams.values()]
        moved = {
            n: url for n in names if n in self._ours and (url := os.getenv(n)) != self._ours[n]
        }
        if not moved:
            return {}
        set_variables({name: self._ours[name] for name in moved})
        elsewhere = {n: url for n, url in moved.items() if not redirect.is_gateway(url or "")}
        self.agent_run.reroute(elsewhere)
        return elsewhere

    def keep_changes(self) -> Callable[[], None]:
        """Let what code has just changed outlast this run. Returns what to call once it is undone.

        Code that undoes its changes puts back what it found, and those were this run's values.
        """
        changed = {name for name, ours in self._ours.items() if os.getenv(name) != ours}
        before = dict(self._saved)
        self._saved |= self.follow_base_urls()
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
