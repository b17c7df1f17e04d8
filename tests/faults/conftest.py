"""`make test` runs a few rounds of each fault, and `make faults` all of them."""

import random

import pytest

from tests.faults.support import SEED, slow
from tests.support.postgres import empty_store
from tests.world.conftest import shop  # noqa: F401


@pytest.fixture
def dice(request):
    print(f"PLAYHEAD_TEST_SEED={SEED}")
    return random.Random(f"{SEED} {request.node.name}")


@pytest.fixture(params=["sqlite", slow("postgresql")])
def store(request, tmp_path, monkeypatch):
    with empty_store(request.param, tmp_path) as location:
        monkeypatch.setenv("PLAYHEAD_STORE", location)
        yield location


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
