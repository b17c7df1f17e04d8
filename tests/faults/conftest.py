"""`make test` runs a few rounds of each fault, and `make faults` all of them."""

import os
import random

import pytest

from tests.faults.support import SEED, WHOLE
from tests.support.postgres import empty_store


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if WHOLE or not item.get_closest_marker("whole")]


@pytest.fixture
def dice(request):
    print(f"PLAYHEAD_TEST_SEED={SEED}")
    return random.Random(f"{SEED} {request.node.name}")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.whole)])
def store(request, tmp_path, monkeypatch):
    with empty_store(request.param, tmp_path) as location:
        monkeypatch.setenv("PLAYHEAD_STORE", location)
        yield location


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The warm process does not see a change to TMPDIR, and reads this one only when asked.
    monkeypatch.setenv("TEMP", os.fspath(tmp_path))
