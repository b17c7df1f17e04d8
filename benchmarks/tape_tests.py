"""The pytest plugin beside cassetter and pytest-recording, and what it adds to a suite."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import install
from benchmarks.processes import ROOT, free_port, run, serving
from benchmarks.report import Row
from benchmarks.settings import BENCHMARK_RUN, Settings, medians
from benchmarks.workloads import Workload

OURS, PEER, FLOOR = "Playhead", "pytest-recording", "in memory"
CASSETTER = "cassetter"
VERSIONS = {PEER: install.PYTEST_RECORDING_VERSION, CASSETTER: install.CASSETTER_VERSION}
PLUGINS = {OURS: ["-p", "playhead"], PEER: ["-p", "pytest_recording.plugin"], FLOOR: []}
PLUGINS[CASSETTER] = ["-p", "cassetter.pytest_plugin"]
RECORD = {OURS: "--tape=new", PEER: "--record-mode=once", CASSETTER: "--record-mode=once"}
# On the long run the peer needs minutes, and the target needs only a lower bound.
PEER_PATIENCE_SECONDS = 25
EMPTY_TESTS = 1000
PATIENT_CONFTEST = f"""
import os, signal
signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
signal.alarm({PEER_PATIENCE_SECONDS})
"""


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "pytest.ini").write_text("[pytest]\nmarkers =\n    tape\n    vcr\n")
        self.variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)}
        self.variables |= {"PLAYHEAD_STORE": str(folder / "store"), "OPENAI_API_KEY": "none"}

    def pytest(self, recorder: str, *flags: str, **variables: str) -> float:
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", self.folder]
        variables |= self.variables | {"RECORDER": recorder}
        return run([*command, *PLUGINS[recorder], *flags], variables).seconds


@contextmanager
def new_project() -> Iterator[Project]:
    with tempfile.TemporaryDirectory(prefix="playhead-bench-") as folder:
        yield Project(Path(folder))


def record(project: Project, workload: Workload, peer: str, settings: Settings) -> list[str]:
    """Returns the recorders that are at hand."""
    port, recorders = free_port(), [OURS]
    shutil.copy(ROOT / "benchmarks" / "pytest_suite.py", project.folder / "test_suite.py")
    project.variables["WORKLOAD"] = workload.to_argument()
    project.variables["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
    try:
        if settings.peers:
            project.variables["PYTHONPATH"] += f":{install.install_plugin(peer, VERSIONS[peer])}"
            print(f"Peer: {peer} {VERSIONS[peer]}.\n")
            recorders.append(peer)
    except install.PeerUnavailable as error:
        print(f"{peer} could not be installed, so it is not measured: {error}\n")
    provider = [sys.executable, "-m", "benchmarks.provider", workload.to_argument(), port, 0]
    for recorder in recorders:
        with serving(provider, port):
            project.pytest(recorder, RECORD[recorder])
    project.variables["MATCH_ON"] = "method uri body"
    return recorders


def short_tests(settings: Settings) -> Iterator[Row]:
    with new_project() as project:
        recorders = [FLOOR, *record(project, Workload(600, loop_calls=2), CASSETTER, settings)]
        took = medians({r: project.pytest(r) for r in recorders} for _ in range(settings.rounds))
    peer = (CASSETTER, took[CASSETTER] - took[FLOOR]) if CASSETTER in took else None
    yield Row("The whole suite", "s", took[OURS], (FLOOR, took[FLOOR]))
    yield Row("Outside the SDK", "s", took[OURS] - took[FLOOR], peer, 1 / 3)


def long_test(settings: Settings) -> Iterator[Row]:
    with new_project() as project:
        recorders, peer = record(project, BENCHMARK_RUN, PEER, settings), None
        rounds = range(settings.rounds)
        took = medians({each: project.pytest(each) for each in (FLOOR, OURS)} for _ in rounds)
        if PEER in recorders:
            (project.folder / "conftest.py").write_text(PATIENT_CONFTEST)
            seconds = project.pytest(PEER)
            stopped = ", stopped unfinished" * (seconds >= PEER_PATIENCE_SECONDS)
            peer = PEER + stopped, seconds - took[FLOOR]
    yield Row("The whole suite", "s", took[OURS], (FLOOR, took[FLOOR]))
    yield Row("Outside the SDK", "s", took[OURS] - took[FLOOR], peer, 1 / 20)


def overhead(settings: Settings) -> Iterator[Row]:
    def added(project: Project, rounds: int) -> float:
        return median(project.pytest(OURS) - project.pytest(FLOOR) for _ in range(rounds))

    with new_project() as project:
        test = project.folder / "test_plain.py"
        test.write_text("def test_plain():\n    pass\n")
        yield Row("Added to a suite with no marked test", "ms", added(project, 15), under=0.02)
        test.write_text(
            "import pytest\n\n@pytest.mark.tape\n"
            f"@pytest.mark.parametrize('n', range({EMPTY_TESTS}))\ndef test_marked(n):\n    pass\n"
        )
        project.pytest(OURS, RECORD[OURS])
        each = added(project, settings.rounds) / EMPTY_TESTS
        yield Row(f"Added to each of {EMPTY_TESTS:,} marked tests", "ms", each, under=0.003)
