"""Runs each marked test, with its fixtures, against its tape."""

import os
import traceback
import warnings
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, NoReturn

import pytest
from msgspec import structs

from playhead.model.errors import PlayheadError, UsageError
from playhead.model.values import encode
from playhead.providers.parse_cache import ParseCache
from playhead.pytest_plugin.late_calls import LateCalls
from playhead.pytest_plugin.names import MARKER, RESULTS, TAPED
from playhead.pytest_plugin.paths import TapePaths
from playhead.runner.local_setup import LocalSetup, listed, replay_spec
from playhead.sdk import redirect
from playhead.sdk.between import between
from playhead.sdk.takeover import Takeover
from playhead.sdk.threads import holding
from playhead.session.spec import RunSpec
from playhead.tape_tests.cases import Case, Mode, TapeLocation, shown_path
from playhead.tape_tests.probes import Probe
from playhead.tape_tests.results import CaseResult, CaseVerdict
from playhead.tape_tests.wording import verdict_text

# Tapes share their prompts and tools, which a cache parses once. It only grows, so it is renewed.
_TESTS_PER_CACHE = 25
_OUTCOMES = (Exception, pytest.fail.Exception, pytest.skip.Exception)
FAILED_BY_ITSELF = CaseVerdict("exit", "the test failed by itself.")
# Skipped, or expected to fail: that is nothing to report, and nothing to record.
_NOT_COUNTED = CaseVerdict("exit", "the test did not count.")

_Options = tuple[RunSpec, LocalSetup]


@dataclass
class _Running:
    item: pytest.Item
    case: Case
    takeover: Takeover
    verdict: CaseVerdict | None = None
    """Set once the test can no longer pass."""
    raised: tuple[BaseException, CaseVerdict] | None = None
    calls_before: int = 0
    """When the tear-down of the current fixture began."""

    @property
    def calls_seen(self) -> int:
        """Apart from those that each test's tape gets."""
        run = self.case.agent_run
        seen = run.session.seen
        return seen.calls + seen.outside.total() - run.app.outside.introductions


class Runner:
    def __init__(self, session: pytest.Session, tapes: TapePaths, late: LateCalls) -> None:
        self._tapes, self._late = tapes, late
        self._probe = Probe.asked_in(os.environ)
        self._mode: Mode = self._probe.mode if self._probe else session.config.getoption("tape")
        self._running: _Running | None = None
        self._result: CaseResult | None = None
        self._parse_caches = (
            parse_cache for parse_cache in iter(ParseCache, None) for _ in range(_TESTS_PER_CACHE)
        )
        self._clear_after: dict[object, Callable[[], None]] = {}

    # Innermost, because other plugins tear down what their own wrappers must have set up.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._abandon()
        if item.get_closest_marker(MARKER) is None:
            return (yield)
        item.stash[TAPED] = True
        location = TapeLocation(self._tapes.path_of(item))
        case = Case(
            item.nodeid, location, self._mode, *self._options(item), next(self._parse_caches)
        )
        if self._probe and self._probe.lists_tools:
            self._result = listed_tools(case)
            pytest.skip("playhead doctor is listing the tools")
        try:
            running = self._running = _Running(item, case, Takeover(case.prepare, is_test=True))
        except PlayheadError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        between.share_with(getattr(item, "fixturenames", ()))
        self._late.watch(case.agent_run.base_url, item.nodeid)
        return (yield from _explained(running))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        running = self._running
        if fixturedef.scope == "function":
            value = yield
            if running:
                running.takeover.read_base_urls()
            return value
        calls = running.calls_seen if running else 0
        # The threads and tasks of a wider fixture are meant to serve later tests too.
        with holding(redirect.owner, None):
            value = yield
        if running is None:
            return value
        running.takeover.read_base_urls()
        self._clear_after[fixturedef] = running.takeover.keep_changes()
        _warn_of_calls(running, fixturedef, calls, "first test to use it")
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if clear := self._clear_after.pop(fixturedef, None):
            clear()
        if running := self._running:
            calls, running.calls_before = running.calls_before, running.calls_seen
            if fixturedef.scope != "function":
                _warn_of_calls(running, fixturedef, calls, "last test in its scope")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        if (running := self._running) is None:
            return (yield)
        running.takeover.pass_socket_guards()
        yield from _explained(running)
        case = running.case
        if verdict := case.refusal() or case.shortfall(case.agent_run.report, torn_down=False):
            _fail(running, verdict)
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        if (running := self._running) is None:
            return (yield)
        case, failed_before = running.case, running.verdict
        case.begin_teardown()
        running.calls_before = running.calls_seen
        try:
            yield
        except _OUTCOMES:
            running.verdict = running.verdict or case.refusal() or FAILED_BY_ITSELF
            self._conclude(running)
            raise
        result = self._conclude(running)
        if result.status != "passed" and not failed_before:
            pytest.fail(verdict_text(result), pytrace=False)
        return None

    # Outermost, to see each outcome as other plugins have left it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        running = self._running
        if report.failed and call.when == "setup" and not running and _is_marked(item):
            self._result = CaseResult(
                name=item.nodeid,
                tape=self._tapes.path_of(item),
                status="error" if self._probe else "exit",
                message="the test's set-up failed.",
            )
        if result := self._result:
            attach(report, [result])
            self._result = None
        if running and not report.passed and not running.verdict:
            error, verdict = running.raised or (None, None)
            if not (call.excinfo and call.excinfo.value is error):
                verdict = running.case.refusal()
            running.verdict = (verdict or FAILED_BY_ITSELF) if report.failed else _NOT_COUNTED
        return report

    # After an interruption, fixtures are torn down when the session ends, and may call a model.
    def pytest_unconfigure(self) -> None:
        self._abandon()

    def _abandon(self) -> None:
        if self._running:
            running, self._running = self._running, None
            running.takeover.end("unknown")

    def _conclude(self, running: _Running) -> CaseResult:
        self._running, case = None, running.case
        report = running.takeover.end("failure" if running.verdict else "success")
        verdict = running.verdict or case.refusal() or case.shortfall(report) or CaseVerdict()
        result = case.conclude(report, verdict)
        self._result = None if verdict is _NOT_COUNTED else result
        return result

    def _options(self, item: pytest.Item) -> _Options:
        options = RunSpec(), LocalSetup(shell="python", folder=item.path.parent)
        for marker in reversed(list(item.iter_markers(MARKER))):
            try:
                options = _with_marker(options, *marker.args, **marker.kwargs)
            except UsageError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            except TypeError:
                takes = ", ".join(list(signature(_with_marker).parameters)[1:])
                message = f"The marker `{MARKER}` takes {takes}: a path, and the rest by name."
                raise pytest.fail.Exception(message, pytrace=False) from None
        if probe := self._probe:
            options = probe.applied_to(options[0]), options[1]
        return options


def _is_marked(item: pytest.Item) -> bool:
    return item.get_closest_marker(MARKER) is not None


def listed_tools(case: Case) -> CaseResult:
    return CaseResult(
        name=case.name,
        tape=case.location.tape,
        status="passed",
        real_tools=sorted(case.tape.unmarked_tools) if case.tape else [],
        passes_outside=case.passes_outside,
    )


def attach(report: pytest.TestReport, results: Sequence[CaseResult]) -> None:
    """For the summary, which another process may write, and for pytest's JUnit file."""
    if results:
        setattr(report, RESULTS, encode(results).decode())
    if stale := sum(result.stale_steps for result in results):
        report.user_properties.append(("stale_steps", stale))


def _warn_of_calls(running: _Running, fixturedef: Any, calls_before: int, role: str) -> None:
    if running.case.agent_run.spec.is_live and running.calls_seen > calls_before:
        warnings.warn(
            f"The {fixturedef.scope} fixture {fixturedef.argname} made calls. They go into"
            f" the tape of {running.item.name}, which then replays only as the {role}. Give the"
            " fixture function scope.",
            stacklevel=1,
        )


def _with_marker(
    options: _Options,
    path: Any = "",
    *,
    ignore: Any = (),
    volatile: Any = (),
    loose: bool | None = None,
    upstreams: Any = None,
    results: str | None = None,
    bypass: Any = (),
) -> _Options:
    """A test's marker adds to those of its class and its module."""
    os.fspath(path or "")
    spec, setup = options
    if loose is not None:
        spec = structs.replace(spec, mode="loose" if loose else "strict")
    given = replay_spec(results=results, bypass=bypass)
    spec = structs.replace(
        spec, results=given.results or spec.results, bypass=(*spec.bypass, *given.bypass)
    )
    setup = replace(setup, upstreams={**setup.upstreams, **(upstreams or {})})
    return spec.adding(listed(ignore), listed(volatile)), setup


def _explained(running: _Running) -> Generator[None, None, None]:
    """If a call was refused, the test fails with that refusal, not with the error it led to."""
    try:
        return (yield)
    except _OUTCOMES as error:
        if isinstance(error, pytest.exit.Exception) or not (verdict := running.case.refusal()):
            raise
        _fail(running, verdict, _where(error, running.item))


def _fail(running: _Running, verdict: CaseVerdict, where: str = "") -> NoReturn:
    error = pytest.fail.Exception(verdict_text(verdict) + where, pytrace=False)
    running.raised = error, verdict
    raise error from None


def _where(error: BaseException, item: pytest.Item) -> str:
    root = os.path.join(item.config.rootpath, "")
    places = [
        f"\nThe test stopped at {shown_path(file)}:{line}."
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (file := frame.f_code.co_filename).startswith(root) and "site-packages" not in file
    ]
    return places[-1] if places else ""
