"""The plugin's hooks. Every suite loads them, so they import the rest only for a marked test."""

import os
import re
import sys
from collections.abc import Generator
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

import pytest

from playhead.pytest_plugin.block_hooks import BlockHooks
from playhead.pytest_plugin.early import runs_tests_here, uses_tapes
from playhead.pytest_plugin.names import LATE, MARKER, RESULTS, TAPED, UNUSED

if TYPE_CHECKING:
    from playhead.pytest_plugin.gaps import Gaps

_GAPS = "playhead-gaps"


class _PlainImports:
    """Spares Playhead's modules the slow assertion rewriting that pytest gives a plugin's."""

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("playhead.") else None


def _import_plainly(config: pytest.Config) -> None:
    if _PlainImports not in sys.meta_path:
        sys.meta_path.insert(0, _PlainImports)
        config.add_cleanup(lambda: sys.meta_path.remove(_PlainImports))


def _expect_blocks(config: pytest.Config) -> "Gaps":
    """What the suite starts before a tape test must be within that test's reach."""
    _import_plainly(config)
    from playhead.pytest_plugin.gaps import Gaps

    if (gaps := config.pluginmanager.get_plugin(_GAPS)) is None:
        config.pluginmanager.register(gaps := Gaps(config), _GAPS)
    return gaps


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("playhead").addoption(
        "--tape",
        choices=("replay", "new", "update", "all", "accept"),
        default="replay",
        help="For tests marked `tape`. replay (default): no model call. new: record the missing"
        " tapes. update: also go live where a tape no longer matches. all: record each anew."
        " accept: no model call; keep the answers, and store the requests that are sent now.",
    )


def _key_advice(error: str) -> str:
    """For an SDK's client that was built at import time, and found no key."""
    if not re.search(r"^(E +)?[\w.]+Error: .*api[ _]key", error, re.IGNORECASE | re.MULTILINE):
        return ""
    # Google's SDK is the one that names no variable.
    variable = ["GEMINI_API_KEY", *re.findall(r"\b[A-Z_]+_API_KEY\b", error)][-1]
    return (
        "Tape tests need no real key, but a client that is built at import time needs some key,"
        f" because no test is running yet. Set {variable}=unused,"
        " or build the client in a fixture."
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if runs_tests_here(early_config) and uses_tapes(early_config):
        _expect_blocks(early_config)
    try:
        return (yield)
    except Exception as error:
        path, cause = getattr(error, "path", None), error.__cause__
        advice = _key_advice(f"{type(cause).__name__}: {cause}")
        if path and cause and advice and any(path.parent.rglob("tapes/*/*.jsonl")):
            cause.add_note(advice)
        if cause and early_config.pluginmanager.get_plugin(_GAPS):
            from playhead.pytest_plugin.gaps import take_rights_advice

            if advice := take_rights_advice():
                cause.add_note(advice)
        raise


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(path=None, *, ignore=(), volatile=(), loose=False, upstreams=None,"
        " results=None, bypass=()): answer the test's model, HTTP and MCP calls from a Playhead"
        " tape, by default tapes/<module>/<test>.jsonl.",
    )
    config.pluginmanager.register(_SuiteHooks(config), "playhead-suite")
    config.pluginmanager.register(BlockHooks(partial(_import_plainly, config)), "playhead-blocks")


class _SuiteHooks:
    """Under xdist, workers collect and run the tests, and the controller gets their reports."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._children: dict[pytest.Collector, list[pytest.Item | pytest.Collector] | None] = {}
        self._results: dict[str, str] = {}
        self._unused: list[str] = []
        self._late: list[str] = []
        self._lines: list[tuple[str, str]] = []

    # Innermost, to see all that a module holds, before any of it is filtered out.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._children[collector] = list(report.result) if report.passed else None
        has_tapes = report.failed and (collector.path.parent / "tapes").is_dir()
        if has_tapes and (advice := _key_advice(report.longreprtext)):
            report.sections.append(("playhead", advice))
        return report

    # Last, because xdist adds to the node ids.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if "PLAYHEAD_PROBE" in os.environ:
            _import_plainly(self._config)
            from playhead.tape_tests.probes import Probe

            probe = Probe.asked_in(os.environ)
            if probe and (tests := probe.tests()) is not None:
                items[:] = [item for item in items if item.nodeid in tests]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._config.option.collectonly:
            return
        if any(item.get_closest_marker(MARKER) for item in session.items):
            gaps = _expect_blocks(self._config)
            gaps.plan(session.items)
            from playhead.pytest_plugin.paths import TapePaths
            from playhead.pytest_plugin.running import Runner

            tapes = TapePaths(self._children)
            self._unused = tapes.unused(session)
            getattr(self._config, "workeroutput", {})[UNUSED] = self._unused
            self._config.pluginmanager.register(
                Runner(session, tapes, gaps.late), "playhead-runner"
            )
        elif idle := self._config.pluginmanager.get_plugin(_GAPS):
            idle.plan(session.items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if TAPED not in item.stash and item.get_closest_marker(MARKER):
            pytest.fail(
                f"The marker `{MARKER}` was added after this test's set-up had begun, so its calls"
                " would be live. Put it on the test, or add it in pytest_collection_modifyitems.",
                pytrace=False,
            )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, RESULTS, None):
            self._results[report.nodeid] = result

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._unused = getattr(node, "workeroutput", {}).get(UNUSED, self._unused)
        self._late += getattr(node, "workeroutput", {}).get(LATE, [])

    # Last, to see what other plugins and conftest.py do at the end.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if gaps := self._config.pluginmanager.get_plugin(_GAPS):
            self._late += gaps.late.take()
            getattr(self._config, "workeroutput", {})[LATE] = self._late
        if (self._results or self._unused) and not hasattr(self._config, "workerinput"):
            _import_plainly(self._config)
            from playhead.pytest_plugin.summary import conclude

            self._lines = [*conclude(session, self._results, self._unused)]
        self._lines += [(line, "red") for line in self._late]
        if self._late and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    # Outermost, so that the causes come after the list of failed tests, which may be long.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        if self._lines:
            terminalreporter.section("playhead")
        for text, style in self._lines:
            terminalreporter.line(text, **({style: True} if style else {}))
