import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from playhead.workspace import listing, watch
from playhead.workspace.namespaces import may_mount, may_seal
from tests.support.needs import need
from tests.support.provider import Reply
from tests.support.warm import COMMANDS, PLAYHEAD

CODER = [sys.executable, "-S", str(Path(__file__).with_name("coder.py"))]


def sh(command, folder):
    return subprocess.run(
        command, shell=True, cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def contents(folder, skip=()):
    """Each file's bytes and mode, and each link's target."""
    found = {}
    for here, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(here, name) for name in folders + files if name not in skip):
            if path.is_symlink():
                found[path.relative_to(folder)] = os.readlink(path)
            elif path.is_file():
                found[path.relative_to(folder)] = path.read_bytes(), path.stat().st_mode
    return found


def answer(*commands):
    calls = [
        {
            "id": f"call_{os.urandom(6).hex()}",
            "type": "function",
            "function": {"name": "shell", "arguments": json.dumps({"command": each})},
        }
        for each in commands
    ]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    message = message if calls else {"role": "assistant", "content": "Done."}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return Reply(
        json.dumps({"model": "gpt-4o", "choices": [{"message": message}], "usage": usage}).encode()
    )


@pytest.fixture(params=["namespaces", "plain"])
def system(request, monkeypatch, tmp_path):
    if request.param == "plain":
        monkeypatch.setenv("PLAYHEAD_NAMESPACES", "0")
    else:
        need(may_mount({}, tmp_path) and may_seal({}), "this system allows no namespaces")
    return request.param


@pytest.fixture(params=["events", "scan"])
def noticing(request, monkeypatch):
    # Else a scan reads all that is less than a second old, and so could miss nothing.
    monkeypatch.setattr(listing, "_CLOCK_SLACK_NS", 10**7)
    if request.param == "scan":
        monkeypatch.setattr(watch.Watch, "works", False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A repository with changes that are staged, unstaged, untracked and ignored."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (folder := tmp_path / "project").mkdir()
    sh(
        """
        git init -qb trunk; git config user.name Tester; git config user.email tester@example.com
        mkdir src empty packages; echo 'broken' > src/app.py; echo old > notes.txt; echo a > a.txt
        printf 'packages/\\n*.log\\n' > .gitignore; git add -A; git commit -qm First
        echo staged > a.txt; git add a.txt; echo unstaged >> a.txt; echo draft > draft.txt
        for n in $(seq 210); do echo $n > packages/$n; done; echo one > run.log
        """,
        folder,
    )
    return folder


@pytest.fixture
def run(project, upstream):
    """`playhead ARGUMENTS -- coder.py`. The model asks for each of `steps`, and then stops."""

    def run(*arguments, steps=None, folder=project, agent=CODER):
        if steps is not None:
            listed = [(each,) if isinstance(each, str) else each for each in steps]
            upstream.script(*(answer(*each) for each in listed), answer())
        command = [PLAYHEAD, *map(str, arguments), *(["--", *agent] if agent else [])]
        return COMMANDS.run(command, dict(os.environ), folder, "")

    return run
