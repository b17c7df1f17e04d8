"""The plugin that `playhead migrate` adds to a suite, to learn which cassettes it plays."""

import inspect
import os
import re
import socket
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from playhead.migrating.observed import (
    FOLDER_VARIABLE,
    SELECTION_FILE,
    Observed,
    Place,
    Scope,
    SuiteTest,
    is_own_file,
)
from playhead.migrating.recorders import Recorders
from playhead.pytest_plugin.names import MARKER
from playhead.pytest_plugin.paths import TapePaths
from playhead.session.upstreams import stays_here

_MENTIONS = re.compile(rb"vcr|cassette", re.IGNORECASE)
_OPENS = re.compile(rb"use_cassette|vcr_cassette\b|VCRTestCase|VCRMixin")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Watcher(config, Path(os.environ[FOLDER_VARIABLE])))


def _stay_on_this_machine(patch: pytest.MonkeyPatch) -> None:
    """A test that has no cassette runs too, and must not reach a model."""

    def check(host: Any) -> None:
        name = host.decode() if isinstance(host, bytes) else host
        if name and not stays_here(name):
            raise OSError(f"`playhead migrate` lets no test reach {name}")

    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def guarded_look_up(host: Any, *arguments: Any, **named: Any) -> Any:
        check(host)
        return look_up(host, *arguments, **named)

    def guarded_connect(self: socket.socket, address: Any) -> None:
        if self.family in (socket.AF_INET, socket.AF_INET6):
            check(address[0])
        connect(self, address)

    patch.setattr(socket, "getaddrinfo", guarded_look_up)
    patch.setattr(socket.socket, "connect", guarded_connect)


class _Watcher:
    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self._folder = folder
        self._observed = Observed(str(config.rootpath))
        self._children: dict[pytest.Collector, list[pytest.Item | pytest.Collector] | None] = {}
        selection, patch = folder / SELECTION_FILE, pytest.MonkeyPatch()
        self._selected = set(selection.read_text().split("\0")) if selection.exists() else None
        config.add_cleanup(patch.undo)
        _stay_on_this_machine(patch)
        self._recorders = Recorders(patch.setattr)
        # A suite that stopped early would be moved in part.
        config.option.maxfail = 0
        if getattr(config.option, "record_mode", None):
            config.option.record_mode = "none"

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._children[collector] = list(report.result) if report.passed else None
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        tapes = TapePaths(self._children)
        for collector, children in [*self._children.items()]:
            for child in children or ():
                if isinstance(child, pytest.Item):
                    self._observed.tests[child.nodeid] = _described(child, tapes)
                # With a node id on the command line, pytest does not look into the other classes.
                elif isinstance(child, pytest.Class) and child not in self._children:
                    for item in collector.session.genitems(child):
                        self._observed.tests[item.nodeid] = _described(item, tapes)
        opens_cassettes = any(map(_OPENS.search, self._find_sources()))
        if self._selected is not None:
            items[:] = [item for item in items if item.nodeid in self._selected]
        elif not opens_cassettes:
            items[:] = [item for item in items if item.get_closest_marker("vcr")]
        for marker in (marker for item in items for marker in item.iter_markers("vcr")):
            _forbid_rewriting(marker.kwargs)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        opened_before = len(self._recorders.uses)
        value = yield
        for use in self._recorders.uses[opened_before:]:
            use.spans_tests |= fixturedef.scope != "function"
        if fixturedef.argname == "vcr_config":
            _forbid_rewriting(value)
        return value

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._recorders.test = nodeid

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if test := self._observed.tests.get(item.nodeid):
            test.teardown_turn = next(self._recorders.turns)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = self._observed.tests.get(report.nodeid)
        # Plugins that retry a test have outcomes of their own.
        if test and (report.failed or report.skipped or (report.passed and report.when == "call")):
            test.outcome = report.outcome

    def pytest_sessionfinish(self) -> None:
        self._find_sources()
        self._observed.uses = self._recorders.uses
        self._observed.save(self._folder)

    def _find_sources(self) -> list[bytes]:
        # A module of the same name may have taken another's place in `sys.modules`.
        files = {str(each.path) for each in self._children if isinstance(each, pytest.Module)}
        files |= {str(inspect.getattr_static(m, "__file__", "")) for m in [*sys.modules.values()]}
        files |= {str(each.path / "conftest.py") for each in self._children}
        texts = {
            file: Path(file).read_bytes()
            for file in files
            if file.endswith(".py") and is_own_file(file, self._observed.root)
            if os.path.isfile(file)
        }
        self._observed.sources = {file for file, text in texts.items() if _MENTIONS.search(text)}
        return [*texts.values()]


def _forbid_rewriting(settings: Any) -> None:
    """In that mode pytest-recording removes the cassette before vcrpy is asked for it."""
    if isinstance(settings, dict) and settings.get("record_mode") == "rewrite":
        settings["record_mode"] = "none"


def _described(item: pytest.Item, tapes: TapePaths) -> SuiteTest:
    scopes, place = [Scope(str(item.path), "")], Place(str(item.path), 1)
    if code := getattr(inspect.unwrap(getattr(item, "function", len)), "__code__", None):
        place = Place(os.path.abspath(code.co_filename), code.co_firstlineno)
        scopes.append(Scope(place.file, code.co_qualname))
    for node in item.listchain():
        for base in node.obj.__mro__ if isinstance(node, pytest.Class) else ():
            file = getattr(sys.modules.get(base.__module__), "__file__", None)
            scopes.append(Scope(file or str(item.path), base.__qualname__))
    return SuiteTest(
        name=item.nodeid,
        place=place,
        tape=tapes.path_of(item),
        scopes=scopes,
        has_vcr_marker=item.get_closest_marker("vcr") is not None,
        has_tape_marker=item.get_closest_marker(MARKER) is not None,
    )
