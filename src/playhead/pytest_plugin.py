"""The pytest plugin. Every suite loads it, so it imports the rest only for a marked test."""

import sys
from collections.abc import Generator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import pytest

MARKER = "tape"
RESULT = "playhead_result"
UNUSED = "playhead_unused"


class _AsInstalled:
    """pytest compiles each module of a plugin's package anew, to rewrite its assertions."""

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("playhead.") else None


sys.meta_path.insert(0, _AsInstalled)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("playhead").addoption(
        "--tape",
        choices=("replay", "new", "update", "all"),
        default="replay",
        help="For tests marked `tape`. replay (default): no model call. new: record the missing"
        " tapes. update: also go live where a tape no longer matches. all: record each anew.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(path=None, *, ignore=(), volatile=(), loose=False, upstreams=None): answer the"
        " test's model calls from a Playhead tape, by default tapes/<module>/<test>.jsonl.",
    )
    config.pluginmanager.register(_Watch(config), "playhead-watch")


class _Watch:
    """Under xdist, workers collect and run the tests, and the controller gets their reports."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._children: dict[pytest.Collector, list[pytest.Item | pytest.Collector] | None] = {}
        self._results: dict[str, str] = {}
        self._unused: list[str] = []
        self._lines: list[tuple[str, str]] = []

    # Innermost, to see all that a module holds, before any of it is filtered out.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._children[collector] = list(report.result) if report.passed else None
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._config.option.collectonly:
            return
        if any(item.get_closest_marker(MARKER) for item in session.items):
            from playhead.library.pytest_tapes.paths import Tapes
            from playhead.library.pytest_tapes.running import Runner

            tapes = Tapes(self._children)
            self._unused = tapes.unused(session)
            getattr(self._config, "workeroutput", {})[UNUSED] = self._unused
            self._config.pluginmanager.register(Runner(session, tapes), "playhead-runner")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, RESULT, None):
            self._results[report.nodeid] = result

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._unused = getattr(node, "workeroutput", {}).get(UNUSED, self._unused)

    def pytest_sessionfinish(self) -> None:
        if (self._results or self._unused) and not hasattr(self._config, "workerinput"):
            from playhead.library.pytest_tapes.summary import conclude

            self._lines = [*conclude(self._results, self._unused)]

    # Outermost, so that the causes come after the list of failed tests, which may be long.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        if self._lines:
            terminalreporter.section("playhead")
        for text, style in self._lines:
            terminalreporter.line(text, **({style: True} if style else {}))
