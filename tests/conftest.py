import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.provider import Provider

PROVIDER_PREFIXES = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")
# With these set, commands would use a server's runs and LangChain would upload traces.
SERVICE_PREFIXES = ("PLAYHEAD_URL", "PLAYHEAD_API_KEY", "LANGCHAIN_", "LANGSMITH_")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    """Keep every test away from the developer's store, keys, providers and proxies."""
    for name in list(os.environ):
        if name.startswith(PROVIDER_PREFIXES + SERVICE_PREFIXES) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PLAYHEAD_STORE", str(tmp_path_factory.mktemp("store")))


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
        return subprocess.run(
            [Path(sys.executable).with_name("playhead"), *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            input=input or "",
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def upstream(provider, monkeypatch):
    """The provider, with this process's base URLs and keys pointed at it."""
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    return provider
