"""Offers each test's `playhead.replay(path)` blocks to `BlockCases`, which is loaded on demand."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from playhead.pytest_plugin.names import MARKER
from playhead.sdk import hosting

if TYPE_CHECKING:
    from playhead.pytest_plugin.blocks import BlockCases


class BlockHooks:
    def __init__(self, before_import: Callable[[], None]) -> None:
        self._before_import = before_import
        self._cases: BlockCases | None = None
        self._outcome = "passed"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from _hosted_by(partial(self._prepare, item)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if "PLAYHEAD_PROBE" in os.environ and not item.get_closest_marker(MARKER):
            self._before_import()
            from playhead.pytest_plugin.blocks import skip_unless_probed

            skip_unless_probed(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        # A block that spans tests would lose the steps of those that this run leaves out.
        return (yield from _hosted_by(None))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        try:
            yield
        except (Exception, pytest.fail.Exception):
            self._outcome = "failed"
            raise
        finally:
            if self._cases and self._outcome != "skipped":
                self._cases.conclude(self._outcome == "passed")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown":
            if self._cases:
                self._cases.attach_to(report)
            self._cases, self._outcome = None, "passed"
        elif not report.passed:
            self._outcome = report.outcome
        return report

    def _prepare(self, item: pytest.Item, *block: Any) -> hosting.Prepared | None:
        self._before_import()
        from playhead.pytest_plugin.blocks import BlockCases

        self._cases = self._cases or BlockCases(item)
        return self._cases.prepare(*block)


def _hosted_by(prepare: Any) -> Generator[None, object, object]:
    outer, hosting.prepare = hosting.prepare, prepare
    try:
        return (yield)
    finally:
        hosting.prepare = outer
