"""Outside marked tests: which processes and connections are kept for them, and who may call out."""

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

import pytest

import playhead
from playhead.model.errors import UsageError
from playhead.model.figures import some_of
from playhead.pytest_plugin.early import names_used_by, tapes_nearby
from playhead.pytest_plugin.late_calls import LateCalls
from playhead.pytest_plugin.names import MARKER
from playhead.runner.local_setup import listed
from playhead.runner.project_settings import read_settings
from playhead.sdk.between import Gap, between
from playhead.sdk.filtered_children import without_rights
from playhead.sdk.takeover import expect_blocks, set_gap
from playhead.tape_tests.probes import Probe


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
        self._tapes_need_rights = cache(partial(_tapes_need_rights, config))
        self._outer = between.gap
        self._is_leading = expect_blocks(is_own_run=probe is not None)
        self._is_replaying = probe is not None or given.isdisjoint(("new", "update", "all"))
        self._set(leads=True, is_shut=True)
        config.add_cleanup(self._end)

    def _set(self, *, leads: bool, is_shut: bool) -> None:
        if self._is_leading:
            bypass, expects = tuple(sorted(self._bypass)), self._has_marked or self._may_share_all
            replays, need_rights = self._is_replaying, self._tapes_need_rights
            set_gap(Gap(True, leads, is_shut and replays, bypass, expects, replays, need_rights))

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

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        if not (self._is_marked or fixturedef.argname in self._shared):
            with self._meanwhile(leads=self._may_share_all, is_shut=False):
                return (yield)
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

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        if report.failed and (advice := take_rights_advice()):
            report.sections.append(("playhead", advice))
        return report

    pytest_make_collect_report = pytest_runtest_makereport

    @contextmanager
    def _meanwhile(self, *, leads: bool, is_shut: bool) -> Iterator[None]:
        before = between.gap
        self._set(leads=leads or before.leads, is_shut=is_shut)
        try:
            yield
        finally:
            set_gap(before)


def take_rights_advice() -> str:
    """For the first failure after such a program has started, which may be its cause."""
    names = [*without_rights]
    without_rights.clear()
    advice = (
        f"What the tests share ({some_of(names)}) runs under Playhead's connect filter, where"
        " `sudo` and snaps fail. If it needs them, set PLAYHEAD_CONNECT_FILTER=0."
    )
    return advice if names else ""


def _tapes_need_rights(config: pytest.Config) -> bool:
    """A process may start before any test is known, so this goes by all of the headers."""
    for tape in tapes_nearby(config):
        with suppress(OSError), tape.open("rb") as lines:
            if b'"privileged":' in lines.readline():
                return True
    return False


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
