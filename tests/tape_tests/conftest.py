"""Sample projects, on which pytest is run."""

import contextlib
import importlib.metadata
import io
import json
import os
import re
import subprocess
import sys
import textwrap
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
# Looking for unraisable exceptions collects garbage five times, which takes longer than the rest.
_UNUSED = "unraisableexception cacheprovider faulthandler doctest logging pastebin"
QUICK = " ".join([*(f"-p no:{name}" for name in _UNUSED.split()), "--assert=plain"])
_FIXTURE_CHECK = "_pytest.fixtures.FixtureManager._check_for_wrapped_fixture"
PRELUDE = """
import os, pytest
from tests.support.wire import chat, send

def ask(*messages, **fields):
    return send(chat(*messages, **fields)).text
"""
SENDS_CASES = """
import json, pathlib
CASES = json.loads(pathlib.Path(__file__).with_name("cases.json").read_text())

@pytest.mark.tape
@pytest.mark.parametrize("name", CASES)
def test(name):
    for path, body in CASES[name]:
        provider = "anthropic" if "/messages" in path else "gemini" if ":" in path else "openai"
        base = f"{os.environ['PLAYHEAD_REPLAY_URL']}/{provider}"
        assert send(body, path, base=base).status != 409
"""


class _Distribution(importlib.metadata.PathDistribution):
    entry_points = cached_property(importlib.metadata.Distribution.entry_points.fget)


@cache
def _installed(**wanted):
    """For each plugin that it is given, pytest would read the files of every package."""
    return [_Distribution(it._path) for it in _Distribution.discover(**wanted)]


class Ran(NamedTuple):
    status: int
    out: str

    @property
    def outcomes(self):
        """By test, with a later phase's outcome after an earlier one's."""
        found = {}
        for outcome, name in re.findall(
            r"^(PASSED|FAILED|ERROR|XFAIL) \S+?::(\S+)", self.out, re.M
        ):
            found[name] = f"{found.get(name, '')} {outcome.lower()}".strip()
        return found

    @property
    def section(self):
        """The plugin's own."""
        found = re.search(r"^=+ playhead =+\n(.*)\n.*?\n\Z", self.out, re.M | re.S)
        return found[1] if found else ""

    @property
    def causes(self):
        return {
            f"{tapes} {title}": cause
            for cause, tapes, title in re.findall(r"^\[(\w+)\] (\d+) tapes?: (.*)", self.out, re.M)
        }


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.write("pytest.ini", f"[pytest]\naddopts = -q -rpfEx -p playhead {QUICK}")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(PRELUDE * name.endswith(".py") + textwrap.dedent(text))

    def sends(self, cases):
        """Each case is a test that sends its bodies. One for another API comes with its path."""
        pairs = {
            name: [each if isinstance(each, tuple) else ("/chat/completions", each) for each in all]
            for name, all in cases.items()
        }
        self.write("test_a.py", SENDS_CASES)
        self.write("cases.json", json.dumps(pairs))

    def tapes(self):
        files = sorted(self.folder.rglob("*.jsonl"))
        return {str(file.relative_to(self.folder / "tapes")): file.read_text() for file in files}

    def pytest(self, *arguments):
        """In this process, which spares loading the SDKs and Playhead again."""
        out, path, loaded = io.StringIO(), list(sys.path), set(sys.modules)
        try:
            with (
                contextlib.redirect_stdout(out),
                mock.patch.object(importlib.metadata, "distributions", _installed),
                # It looks for a misplaced decorator on every attribute of pytest's own plugins.
                mock.patch(_FIXTURE_CHECK, lambda *_, **__: None, create=True),  # noqa: PT008
            ):
                status = pytest.main(["--capture=sys", *arguments])
        finally:
            sys.path[:] = path
            for name in sys.modules.keys() - loaded:
                if str(vars(sys.modules[name]).get("__file__")).startswith(str(self.folder)):
                    del sys.modules[name]
        return Ran(status, out.getvalue())

    def pytest_apart(self, *arguments):
        ran = subprocess.run(
            [sys.executable, "-m", "pytest", *arguments], capture_output=True, text=True
        )
        return Ran(ran.returncode, ran.stdout + ran.stderr)


@pytest.fixture
def project(tmp_path, monkeypatch, steady):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("COLUMNS", "200")
    for name in [name for name in os.environ if name.startswith("PYTEST_XDIST")]:
        monkeypatch.delenv(name)
    return Project(tmp_path)
