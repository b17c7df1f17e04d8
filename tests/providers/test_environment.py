"""Every way to point an agent at a server sets the same variables."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from playhead.console.snippets import replay_snippets
from playhead.session.environment import server_environment

ORIGIN, KEY = "http://127.0.0.1:1", "ph_made_up"
BASE = f"{ORIGIN}/v1/replays/one"
# The TypeScript client's tests read the same file.
LISTED = (Path(__file__).parent / "server_variables.json").read_text()
EXPECTED = json.loads(LISTED.replace("{base}", BASE).replace("{key}", KEY))
PRINT = "import json, os; print(json.dumps(dict(os.environ)))"


def test_the_builder_sets_the_listed_variables():
    assert server_environment(BASE, KEY)._asdict() == EXPECTED


@pytest.mark.parametrize("is_inherited", [False, True])
@pytest.mark.parametrize("label", ["Shell", "Python"])
def test_pasted_lines_set_them_too(label, is_inherited):
    lines = dict(replay_snippets(ORIGIN, "one", KEY))[label]
    command = [sys.executable, "-c", f"{lines}\n{PRINT}"]
    if label != "Python":
        command = ["/bin/sh", "-euc", f'{lines}\n"$0" -c "$1"', sys.executable, PRINT]
    inherited = dict.fromkeys(EXPECTED["if_set"], "the user's own") if is_inherited else {}
    got = json.loads(subprocess.check_output(command, env=inherited))
    listed = EXPECTED["always"] | EXPECTED["if_set"]
    expected = listed if is_inherited else EXPECTED["always"]
    assert {name: value for name, value in got.items() if name in listed} == expected
