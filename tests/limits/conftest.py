"""Every process that takes input here has 1 GiB of memory.

In `make test` each input is just past its limit. In `make faults` it is as large as a body may be,
goes to every route, and is timed.
"""

import re
import resource
from contextlib import contextmanager
from typing import NamedTuple

import psutil
import pytest

from tests.server.caller import Caller
from tests.support.provider import Provider
from tests.support.team_server import TeamServer

CAP = 1024**3

needs_linux = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="The cap needs Linux.")


def cap(pid):
    resource.prlimit(pid, resource.RLIMIT_DATA, (CAP, CAP))


class Scale(NamedTuple):
    full: bool

    @property
    def mib(self):
        return 63 if self.full else 6.5

    @contextmanager
    def within_a_second(self, pid, what):
        """Of that process's CPU time, which a busy machine changes little."""
        process = psutil.Process(pid)
        before = sum(process.cpu_times()[:2])
        yield
        if self.full:
            spent = sum(process.cpu_times()[:2]) - before
            print(f"{spent:5.2f} s  {what}")
            assert spent < 1, what


@pytest.fixture(params=["quick", pytest.param("full", marks=pytest.mark.whole)])
def scale(request):
    return Scale(request.param == "full")


def only_whole(cases, pattern):
    """The cases as parameters. Those that match are slow to make, or try nothing new."""
    return [
        pytest.param(case, marks=[pytest.mark.whole] if re.search(pattern, case) else [])
        for case in cases
    ]


@pytest.fixture(scope="package")
def capped(tmp_path_factory):
    """A full key of a server that has the run `weather`, and an open one, `open`."""
    store = tmp_path_factory.mktemp("capped")
    with Provider() as provider, TeamServer(store, provider.env) as server:
        cap(server.process.pid)
        caller = Caller(server, "default", server.key())
        caller.record()
        caller.recording("open")
        yield caller
        assert [each for each in server.events if each.get("event") == "failure"] == []
