"""Outside marked tests: which processes and connections are kept for them, and who may call out."""

import os
import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

import pytest

import playhead
from playhead.model.errors import UsageError
from playhead.pytest_plugin.early import names_used_by
from playhead.pytest_plugin.late_calls import LateCalls
from playhead.pytest_plugin.names import MARKER
from playhead.runner.local_setup import listed
from playhead.runner.project_settings import read_settings
from playhead.sdk import redirect
from playhead.sdk.between import Gap, between
from playhead.sdk.processes import left_alone
from playhead.sdk.takeover import expect_blocks, set_gap
from playhead.tape_tests.probes import Probe

_LEFT_RUNNING = (
    "Process {} has outlived a test that has no tape, so its calls are live. If marked tests use"
    " it, start it in a fixture that they ask for."
)


class Gaps:
    def __init__(self, config: pytest.Config) -> None:
        probe = Probe.asked_in(os.environ)
        # The options are only partly parsed before conftest.py has loaded.
        given = {getattr(each, "tape", "") for each in (config.known_args_namespace, config.option)}
        self.late = LateCalls()
        self._shared: set[str] = set()
        """The fixtures that marked tests ask for."""
        self._may_share_all = False
        self._teardowns: dict[object, ExitStack] = {}
        self._is_marked = self._has_marked = False
        self._bypass = {*(probe.bypass if probe else ())}
        # A marked test reports bad settings.
        with suppress(UsageError):
            self._bypass.update(read_settings(config.rootpath).bypass)
        self._outer = between.gap
        left_alone.clear()
        self._is_leading = expect_blocks(is_own_run=probe is not None)
        self._is_replaying = probe is not None or given.isdisjoint(("new", "update", "all"))
        self._set(leads=True, is_shut=True)
        config.add_cleanup(self._end)

    def _set(self, *, leads: bool, is_shut: bool) -> None:
        if self._is_leading:
            set_gap(Gap(True, leads, is_shut and self._is_replaying, tuple(sorted(self._bypass))))

    def _end(self) -> None:
        """It stays shut for the handlers that run when Python exits."""
        set_gap(self._outer if self._outer.in_suite else Gap(is_shut=between.gap.is_shut))

    def plan(self, items: list[pytest.Item]) -> None:
        marked = [item for item in items if item.get_closest_marker(MARKER)]
        for item in marked:
            self._shared.update(getattr(item, "fixturenames", ()))
            for marker in item.iter_markers(MARKER):
                with suppress(TypeError):
                    self._bypass.update(map(str, listed(marker.kwargs.get("bypass"))))
        self._has_marked = bool(marked)
        self._is_replaying &= self._has_marked
        if len(marked) < len(items):
            # Nothing tells which fixtures a block needs, or which a test will ask for as it runs.
            is_open_ended = any("getfixturevalue" in names_used_by(item) for item in marked)
            self._may_share_all = is_open_ended or _may_open_blocks()
        self._set(leads=self._has_marked, is_shut=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        self._is_marked = item.get_closest_marker(MARKER) is not None
        if self._is_marked:
            return (yield)
        self._set(leads=self._may_share_all and "replay" in names_used_by(item), is_shut=False)
        try:
            return (yield)
        finally:
            if nextitem is None or nextitem.get_closest_marker(MARKER):
                self._set(leads=self._has_marked, is_shut=True)

    def pytest_runtest_setup(self) -> None:
        while self._is_marked and left_alone:
            if (process := left_alone.pop()).poll() is None:
                # The process may be harmless, so a suite's filters must not make this an error.
                with warnings.catch_warnings(action="always"):
                    warnings.warn(_LEFT_RUNNING.format(process.pid), stacklevel=1)
                if process.stdin:
                    _refuse_in_replays(process.stdin, process.pid)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        if not (self._is_marked or fixturedef.argname in self._shared):
            with self._meanwhile(leads=self._may_share_all, is_shut=False):
                before = set(left_alone)
                value = yield
            # They are meant to last, and no marked test asks for them.
            left_alone.intersection_update(before)
            return value
        with self._meanwhile(leads=True, is_shut=True), between.sharing(fixturedef.argname):
            value = yield
        teardown = self._teardowns[fixturedef] = ExitStack()
        # The last to be added is the first to run.
        shut = self._meanwhile(leads=False, is_shut=True)
        fixturedef.addfinalizer(lambda: teardown.enter_context(shut))
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if teardown := self._teardowns.pop(fixturedef, None):
            teardown.close()
        if fixturedef.scope != "function":
            between.forget(fixturedef.argname)

    @contextmanager
    def _meanwhile(self, *, leads: bool, is_shut: bool) -> Iterator[None]:
        before = between.gap
        self._set(leads=leads or before.leads, is_shut=is_shut)
        try:
            yield
        finally:
            set_gap(before)


def _refuse_in_replays(pipe: Any, pid: int) -> None:
    """No tape can answer that process's calls, so a replay must not give it work."""
    write = pipe.write

    def guarded(data: Any) -> Any:
        capture = redirect.active
        if capture and not capture.is_live and redirect.owner.get() is capture:
            pytest.fail(f"{_LEFT_RUNNING.format(pid)} Nothing was sent to it.")
        return write(data)

    pipe.write = guarded


def _may_open_blocks() -> bool:
    """A suite that has only markers has no need to import Playhead."""
    others = (each for name, each in [*sys.modules.items()] if not name.startswith("playhead"))
    # Some modules load themselves when any attribute is read.
    names = (
        object.__getattribute__(each, "__dict__")
        for each in others
        if issubclass(type(each), ModuleType)
    )
    return "playhead.sdk.blocks" in sys.modules or any(n.get("playhead") is playhead for n in names)
