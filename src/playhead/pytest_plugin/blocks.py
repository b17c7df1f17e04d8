"""The `playhead.replay(path)` blocks of one test. Each is a case, as a marked test is."""

import os
from dataclasses import replace
from functools import partial

import pytest

from playhead.providers.parse_cache import ParseCache
from playhead.pytest_plugin.early import names_used_by
from playhead.pytest_plugin.running import FAILED_BY_ITSELF, attach, listed_tools
from playhead.runner.catalog import RunCatalog
from playhead.runner.local_setup import LocalSetup
from playhead.runner.report import Report
from playhead.sdk.hosting import Prepared
from playhead.session.spec import RunSpec
from playhead.tape_tests.cases import Case, Mode, TapeLocation
from playhead.tape_tests.probes import Probe
from playhead.tape_tests.results import CaseResult, CaseVerdict
from playhead.tape_tests.wording import verdict_text


def skip_unless_probed(item: pytest.Item) -> None:
    """`doctor` runs a suite several times, so only the tests that replay a block may run."""
    probe = Probe.asked_in(os.environ)
    if probe and probe.mode == "probe" and "replay" not in names_used_by(item):
        pytest.skip("playhead doctor runs only the tests that have a tape")


class BlockCases:
    def __init__(self, item: pytest.Item) -> None:
        probe = self._probe = Probe.asked_in(os.environ)
        self._name = item.nodeid
        self._mode: Mode = probe.mode if probe else item.config.getoption("tape")
        self._ended: list[tuple[Case, Report, CaseVerdict]] = []
        self._results: list[CaseResult] = []

    def prepare(self, catalog: RunCatalog, path: str, spec: RunSpec) -> Prepared | None:
        spec = self._probe.applied_to(spec) if self._probe else spec
        setup = LocalSetup(shell="python", is_block=True)
        case = Case(self._name, TapeLocation(path), self._mode, spec, setup, ParseCache())
        if self._probe and self._probe.lists_tools:
            self._results.append(listed_tools(case))
            pytest.skip("playhead doctor is listing the tools")
        agent_run = case.prepare(catalog)
        # The block raises for a missing tape or a bad setting, as it does outside a test.
        return None if case.obstacle else Prepared(agent_run, partial(self._end, case))

    def _end(self, case: Case, report: Report, failed: bool) -> Report:
        # An error that leaves the block may be one that the test expects.
        left = None if failed and not report.spec.is_live else case.shortfall(report)
        self._ended.append((case, report, case.refusal() or left or CaseVerdict()))
        if self._mode == "accept" and not left:
            return replace(report, status=replace(report.status, owed=[]))
        return report

    def conclude(self, passed: bool) -> None:
        """A tape is written only now, because the test may check its results after the block."""
        for case, report, verdict in self._ended:
            if not passed and verdict.status == "passed":
                verdict = FAILED_BY_ITSELF
            # A test may expect a mismatch.
            if not passed or verdict.status == "passed" or report.spec.is_live:
                self._results.append(case.conclude(report, verdict))
        for result in self._results if passed else ():
            if result.status != "passed":
                pytest.fail(verdict_text(result), pytrace=False)

    def attach_to(self, report: pytest.TestReport) -> None:
        attach(report, self._results)
