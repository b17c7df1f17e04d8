"""Pointing this whole process at one agent run, and back again."""

import os
import threading
from collections.abc import Callable, Mapping
from functools import partial

from playhead.model.errors import UsageError
from playhead.model.runs import Outcome
from playhead.runner.agent_run import AgentRun
from playhead.runner.catalog import RunCatalog
from playhead.runner.report import Report
from playhead.sdk import redirect

Variables = Mapping[str, str | None]

# The environment is shared by all threads and tasks.
_only_one = threading.Lock()


class Takeover:
    _current: "Takeover | None" = None

    def __init__(self, prepare: Callable[[RunCatalog], AgentRun]) -> None:
        if not _only_one.acquire(blocking=False):
            raise UsageError(
                "Another Playhead block is open in this process, or this is a test marked `tape`."
                " End it first: a block redirects every thread and task, so two cannot overlap."
            )
        try:
            redirect.install()
            catalog = RunCatalog(os.environ)
            self.agent_run = prepare(catalog)
            self.agent_run.start()
        except BaseException:
            _only_one.release()
            raise
        self._ours = self.agent_run.variables
        self._saved = {name: catalog.environment.get(name) for name in self._ours}
        _set(self._ours)
        redirect.begin(self.agent_run)
        Takeover._current = self

    def end(self, outcome: Outcome) -> Report:
        try:
            return self.agent_run.finish(outcome)
        finally:
            redirect.end()
            # What the code itself has set meanwhile stays.
            _set({n: self._saved[n] for n, ours in self._ours.items() if os.getenv(n) == ours})
            Takeover._current = None
            _only_one.release()

    @property
    def moved(self) -> Variables:
        """The base-URL variables that code has pointed elsewhere."""
        names = [each.variable for each in self.agent_run.upstreams.values()]
        return {n: url for n in names if n in self._ours and (url := os.getenv(n)) != self._ours[n]}

    def follow_base_urls(self) -> Variables:
        """Forward to where the moved variables point, and take them back."""
        if not (moved := self.moved):
            return {}
        _set({name: self._ours[name] for name in moved})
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
                _set({name: now.get(name, before[name])})
                if current and name in now:
                    current._saved[name] = before[name]


def _set(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
