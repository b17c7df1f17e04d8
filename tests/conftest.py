import gc
import os
import shutil
import sys
import tempfile
from hashlib import scrypt
from pathlib import Path

import pytest

from tests.support.far_host import start_host
from tests.support.needs import UNSAMPLED, WHOLE
from tests.support.provider import Provider
from tests.support.warm import COMMANDS, PLAYHEAD, quick_starts

MEMORY = "/dev/shm"
# `make faults` runs the `whole` cases of these folders.
FAULT_SUITES = [Path(__file__).parent / name for name in ("faults", "world", "limits")]
# These test how a store is made, among other things.
MAKE_OWN_STORES = [Path(__file__).parent / name for name in ("faults", "limits", "store")]
PROVIDER_PREFIXES = (
    "OPENAI_",
    "AZURE_OPENAI_",
    "ANTHROPIC_",
    "GEMINI_",
    "GOOGLE_",
    "AWS_",
    "CLOUD_ML_",
    "CLOUDSDK_",
    "OLLAMA_",
)
# With these set, commands would use a server's runs and LangChain would upload traces.
SERVICE_PREFIXES = ("PLAYHEAD_URL", "PLAYHEAD_API_KEY", "LANGCHAIN_", "LANGSMITH_")


def pytest_configure():
    # Looking for garbage among the SDKs' classes, again and again, is slow.
    gc.set_threshold(50_000)
    # Else each worker compiles every test again, and every library that has a pytest plugin.
    sys.dont_write_bytecode = False
    # These tests download a model, or packages.
    if not os.environ.keys() & {"PLAYHEAD_TEST_MODEL_SERVER", "PLAYHEAD_TEST_RELEASE"}:
        os.environ.update(quick_starts())


def is_wanted(item):
    if WHOLE or not item.get_closest_marker("whole"):
        return True
    return UNSAMPLED and not any(map(item.path.is_relative_to, FAULT_SUITES))


def pytest_collection_modifyitems(items):
    items[:] = filter(is_wanted, items)


def pytest_collection_finish(session):
    # Only now, since a process that merely hands out tests has no use for the product.
    from tests.support.preload import share_results, share_templates

    share_results()
    share_templates()
    # Chromium drops its requests when the machine gains an address, as from another worker's host.
    if any(item.path.name.startswith("test_browser") for item in session.items):
        start_host()
    gc.freeze()


@pytest.fixture(scope="session")
def folder_of_stores():
    """In memory where there is room: each test makes a database, and syncs it many times."""
    roomy = os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > 2**30
    with tempfile.TemporaryDirectory(
        prefix="playhead-stores-", dir=MEMORY if roomy else None, ignore_cleanup_errors=True
    ) as folder:
        yield folder


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, folder_of_stores):
    """Keep every test away from the developer's store, keys, providers and proxies."""
    for name in list(os.environ):
        if name.startswith(PROVIDER_PREFIXES + SERVICE_PREFIXES) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    # Each run would learn its password, and search for that.
    monkeypatch.delenv("PLAYHEAD_TEST_POSTGRES", raising=False)
    store = tempfile.mkdtemp(dir=folder_of_stores)
    monkeypatch.setenv("PLAYHEAD_STORE", store)
    yield
    shutil.rmtree(store, ignore_errors=True)


@pytest.fixture(autouse=True)
def copied_stores(request, monkeypatch):
    if not any(map(request.path.is_relative_to, MAKE_OWN_STORES)):
        from tests.support.empty_store import Database, install_from_copy

        monkeypatch.setattr(Database, "_install", install_from_copy)


@pytest.fixture
def quick_hashes(monkeypatch):
    """For tests of many different passwords, whose markers no other process makes or reads."""
    from playhead.secrets import markers

    monkeypatch.setattr(markers, "scrypt", lambda data, **how: scrypt(data, **how | {"n": 2}))
    markers.slow_digest.cache_clear()
    yield
    markers.slow_digest.cache_clear()


@pytest.fixture
def provider():
    with Provider(sampling=True) as provider:
        yield provider


@pytest.fixture
def steady(monkeypatch):
    """A provider that always gives a question the same answer, with the environment set for it."""
    with Provider() as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        yield provider


@pytest.fixture
def cli(tmp_path):
    """Run the installed `playhead` command in `tmp_path`, with `env` added to the environment."""

    def run(*arguments, env=None, input=None):
        variables = {**os.environ, **(env or {})}
        return COMMANDS.run([PLAYHEAD, *map(str, arguments)], variables, tmp_path, input or "")

    return run


@pytest.fixture
def upstream(provider, monkeypatch):
    """The provider, with this process's base URLs and keys pointed at it."""
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    return provider
