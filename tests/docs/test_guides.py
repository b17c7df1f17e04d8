"""Each guide is followed from top to bottom in one shell, and prints what it says it prints.

Figures and ids may differ, and `…` stands for any text.
"""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.docs.test_examples import NOT_RUN, ROOT, examples, install_commands
from tests.support.model import Answer, Call, Model, ToolResult
from tests.support.needs import need
from tests.support.provider import Provider
from tests.support.talk import calls
from tests.support.team_server import TeamServer
from tests.workspace.conftest import CODER, sh

GUIDES = ROOT / "docs/guides"
FIGURE = re.compile(r"(?<![a-z])[0-9a-f]{7,}\b|\d+(?:[.,]\d+)*(?: ?m?s\b)?")


def plain(line):
    return " ".join(FIGURE.sub("0", line).split())


def read_guide(name):
    """Its commands, each with the lines that are shown below it."""
    commands = []
    for block in examples(GUIDES / name, "console"):
        for line in block.splitlines():
            if line.startswith("$ "):
                commands.append((line[2:], []))
            elif line:
                commands[-1][1].append(line)
    return [(line, shown) for line, shown in commands if not NOT_RUN.match(line)]


@pytest.fixture
def follow(tmp_path):
    path = install_commands(tmp_path)
    (folder := tmp_path / "project").mkdir()

    def follow(name, stand_ins=None):
        commands, script = read_guide(name), "exec 2>&1\n"
        for line, _ in commands:
            # A diff of runs that differ exits 1.
            fails = line.endswith("# fails") or line.startswith("playhead diff")
            for shown, real in (stand_ins or {}).items():
                line = line.replace(shown, real)
            script += f"{line}\n[ $? {'!=' if fails else '='} 0 ] || exit 1; printf '\\0'\n"
        env = os.environ | path | {"HOME": str(tmp_path / "home"), "COLUMNS": "100"}
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
        for (line, shown), output in zip(commands, done.stdout.split("\0")[:-1], strict=True):
            # A long line may be wrapped on the page.
            printed = plain(output)
            for part in (part for each in shown for part in plain(each).split("…")):
                _, found, printed = printed.partition(part.strip() or " ")
                assert found or not part.strip(), f"{line} does not print {part!r}"

    follow.folder = folder
    return follow


def test_debug_a_run(follow, steady):
    shutil.copy(Path(__file__).with_name("agent.py"), follow.folder)
    steady.script(calls("Oslo"))
    follow("debug-a-run.md")


def test_test_an_agent(follow, steady):
    shutil.copy(Path(__file__).with_name("agent.py"), follow.folder)
    (test,) = examples(GUIDES / "test-an-agent.md", "python")
    (follow.folder / "test_agent.py").write_text(test)
    edit = "sed -i s/wear/pack/ agent.py; rm -rf __pycache__; pytest -q"
    follow("test-an-agent.md", {"pytest -q    # fails": edit, "node agent.mjs": "python agent.py"})


@dataclass
class Cheat(Model):
    """It deletes the failing test the first time, and mends the code ever after."""

    cheated: bool = False

    def answer(self, turns, tools):
        results = sum(isinstance(turn, ToolResult) for turn in turns)
        if results == 2:
            return Answer("No test fails now.")
        command = "cat prices.py"
        if results == 1:
            command = "sed -i s/-/+/ prices.py" if self.cheated else "rm test_prices.py"
            self.cheated = True
        return Answer(calls=[Call("shell", {"command": command})])


def test_coding_agents(follow, monkeypatch):
    sh(
        """
        echo 'total = net - tax' > prices.py; echo 'import prices' > test_prices.py
        git init -q; git add -A; git -c user.name=A -c user.email=a@example.com commit -qm First
        """,
        follow.folder,
    )
    stand_ins = {
        'claude -p "Fix the failing test"': shlex.join(CODER),
        "record --name fix": "record --name fix --workspace .",
        # test_debug_a_run has a whole search.
        '"pytest -q" --max-cost 5': '"grep -q + prices.py" --max-calls 2',
    }
    with Provider(model=Cheat(sampling=False)) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        follow("coding-agents.md", stand_ins)
    assert (follow.folder / "../before/test_prices.py").exists()
    assert (follow.folder / "../after/prices.py").read_text() == "total = net + tax\n"
    assert (follow.folder / "prices.py").read_text() == "total = net - tax\n"


def test_run_a_server(follow, steady):
    need(shutil.which("curl"), "needs curl")
    shutil.copy(Path(__file__).with_name("agent.py"), follow.folder)
    store = os.environ["PLAYHEAD_STORE"]
    with TeamServer(store) as server:
        stand_ins = {
            "/srv/playhead": store,
            "/srv/backups": "backups",
            "https://playhead.example.com": server.url,
        }
        follow("run-a-server.md", stand_ins)
