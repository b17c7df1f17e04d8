"""Requests with small bodies that each read a large run."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import pytest

from tests.limits.conftest import needs_linux
from tests.limits.test_memory import serving, tape
from tests.server.caller import with_header
from tests.server.console.visitor import Visitor

pytestmark = [needs_linux, pytest.mark.whole]

_RUN_MIB = 8


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("filled"), 64) as caller:
        for number in range(10):
            caller.post(
                "/v1/runs", with_header(tape(f"r{number}", _RUN_MIB), trace_id=str(uuid4()))
            )
        yield caller


def memory_mib(caller, kind):
    status = Path(f"/proc/{caller.server.process.pid}/status").read_text()
    return int(re.search(rf"{kind}:\s+(\d+)", status)[1]) // 1024


@pytest.mark.parametrize("kind", ["fork", "try", "form"])
def test_ten_at_once_take_the_memory_of_a_few(kind, filled):
    visitor = Visitor.of(filled)

    def ask(run):
        if kind == "form":
            return visitor.post(f"/runs/{run['run']}/fork", live="at")
        if kind == "try":
            asked = {"traceId": run["trace_id"], "overrides": {"model": "gpt-4o"}}
            return filled.call("POST", "/api/v1/playground/replay", asked)
        return filled.call("POST", "/v1/replays", {"run": run["run"], "live_after": 0})

    runs = [each for each in filled.get("/v1/runs")["runs"] if not each["parent"]]
    ask(runs[-1])
    # From here on, the peak is that of the ten.
    Path(f"/proc/{filled.server.process.pid}/clear_refs").write_text("5")
    before = memory_mib(filled, "VmRSS")
    with ThreadPoolExecutor(10) as pool:
        got = list(pool.map(ask, runs))
    # A project has no room for ten such forks.
    assert {each.status for each in got} == ({201, 429} if kind == "fork" else {200})
    assert memory_mib(filled, "VmHWM") - before < 12 * _RUN_MIB
