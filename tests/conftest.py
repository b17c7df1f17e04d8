import gc
import os
import tempfile

import pytest

from tests.support.needs import WHOLE
from tests.support.provider import Provider
from tests.support.warm import COMMANDS, PLAYHEAD, quick_starts

PROVIDER_PREFIXES = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")
# With these set, commands would use a server's runs and LangChain would upload traces.
SERVICE_PREFIXES = ("PLAYHEAD_URL", "PLAYHEAD_API_KEY", "LANGCHAIN_", "LANGSMITH_")


def pytest_configure():
    # Looking for garbage among the SDKs' classes, again and again, is slow.
    gc.set_threshold(50_000)
    # These tests download a model, or packages.
    if not os.environ.keys() & {"PLAYHEAD_TEST_MODEL_SERVER", "PLAYHEAD_TEST_RELEASE"}:
        os.environ.update(quick_starts())


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if WHOLE or not item.get_closest_marker("whole")]


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def folder_of_stores(tmp_path_factory):
    # pytest would list all the folders so far to number each new one.
    return tmp_path_factory.mktemp("stores")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, folder_of_stores):
    """Keep every test away from the developer's store, keys, providers and proxies."""
    for name in list(os.environ):
        if name.startswith(PROVIDER_PREFIXES + SERVICE_PREFIXES) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PLAYHEAD_STORE", tempfile.mkdtemp(dir=folder_of_stores))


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
