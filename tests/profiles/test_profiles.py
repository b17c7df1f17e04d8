"""What profiles do, with an imitation. tests/agents has the real agents."""

import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from playhead.profiles.commands import recognise
from tests.support.needs import slow
from tests.support.provider import Reply
from tests.support.warm import PLAYHEAD

MEMORY = (
    "<system-reminder>\nCodebase and user instructions are shown below. Adhere.\n\nContents of"
    " /home/ada/.claude/projects/-p/memory/MEMORY.md (auto-memory):\n\n- Tabs\n</system-reminder>"
)


@pytest.mark.parametrize(
    ("command", "profile"),
    [
        ("claude -p hi", "claude-code"),
        ("/opt/bin/claude", "claude-code"),
        ("env -u A X=1 timeout 5m codex exec hi", "codex"),
        ("npx -y @google/gemini-cli@0.72.0 -p hi", "gemini-cli"),
        ("npm exec -- @openai/codex", "codex"),
        ("pnpm dlx opencode-ai@latest run", "opencode"),
        ("node node_modules/@openai/codex/bin/codex.js", "codex"),
        ("node gemini.js", None),
        ("python agent.py claude", None),
        ("env MODEL=claude ./agent", None),
        ("env", None),
    ],
)
def test_a_command_is_recognised(command, profile):
    found = recognise(shlex.split(command))
    assert (found and found.profile.name) == profile


@pytest.fixture
def claude(tmp_path, monkeypatch, steady, cli):
    """Runs `playhead ARGUMENTS -- claude WORDS`, which makes one call for each list in `says`."""
    home = tmp_path.with_name(f"{tmp_path.name}-home")
    home.mkdir()
    program = f"#!{sys.executable} -S\n{Path(__file__).with_name('claude.py').read_text()}"
    (home / "claude").write_text(program)
    (home / "claude").chmod(0o755)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, says=(["Fix it"],), words=("-p",), **env):
        return cli(*arguments, "--", "claude", *words, env={"SAYS": json.dumps(says), **env})

    return run


def reminder(text):
    return f"<system-reminder>{text}</system-reminder>"


def test_only_what_the_profile_declares_may_vary(claude):
    today = reminder("Today's date is 2027-01-02.")
    claude("record", "--name", "fix", says=[[today, "Due 2027-01-02, with ID: b12345678"]])
    tomorrow = today.replace("-02", "-03")
    task = "Due 2027-01-02, with ID: babcdefgh"
    replayed = claude("replay", "fix", says=[[tomorrow, task]], VERSION="2.2.0")
    assert replayed.returncode == 0, replayed.stderr
    # The id is this run's, and the date is as the model wrote it.
    assert replayed.stdout == f"You said: {today}{task}\n"
    refused = claude("replay", "fix", says=[[tomorrow, task.replace("-02", "-03")]])
    assert refused.returncode == 3
    assert "(?#" not in refused.stderr
    assert "recorded with" not in refused.stderr


@pytest.mark.whole
def test_another_memory_is_another_question(claude):
    claude("record", "--name", "fix", says=[[MEMORY, "Go"]])
    assert claude("replay", "fix", says=[[MEMORY.replace("Tabs", "Spaces"), "Go"]]).returncode == 3


def test_a_refusal_names_a_changed_version(claude):
    claude("record", "--name", "fix")
    refused = claude("replay", "fix", says=[[reminder("New"), "Fix it"]], VERSION="2.2.0")
    assert "recorded with Claude Code 2.1.1, and this is 2.2.0" in refused.stderr


def test_the_task_is_found_and_a_compaction_is_marked(claude, cli, tmp_path):
    compact = "Your task is to create a detailed summary of the conversation so far"
    claude("record", "--name", "fix", says=[["quota"], [reminder("Hi"), "Fix it"], [compact]])
    assert cli("runs").stdout.rstrip().endswith(" Fix it")
    rows = cli("show", "fix", env={"COLUMNS": "200"}).stdout.splitlines()[-3:]
    assert ["(compaction)" in row for row in rows] == [False, False, True]


def test_two_runs_of_one_task_differ_in_no_noise(claude, cli, steady):
    answer = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Ok"}]}
    steady.standing_reply = Reply(json.dumps(answer).encode())
    for name, day in (("a", "02"), ("b", "03")):
        claude("record", "--name", name, says=[[reminder(f"Today's date is 2027-01-{day}."), "Go"]])
    assert json.loads(cli("diff", "a", "b", "--json").stdout)["first_divergence"] is None


def test_an_interactive_session_is_recorded_but_not_replayed(claude, cli, tmp_path):
    controller, terminal = pty.openpty()
    said = subprocess.run(
        [PLAYHEAD, "record", "--name", "chat", "--", "claude"],
        cwd=tmp_path,
        env=os.environ | {"SAYS": '[["Hi"]]'},
        stdin=terminal,
        stdout=terminal,
        stderr=subprocess.PIPE,
        text=True,
        check=True,
    ).stderr
    os.close(controller)
    os.close(terminal)
    assert said.index("it is interactive") < said.index("started")
    assert "Hi" in cli("show", "chat").stdout
    refused = claude("replay", "chat")
    assert refused.returncode == 2
    assert "it is interactive" in refused.stderr
    assert "started" not in refused.stderr


def test_a_replay_does_not_resume_a_stored_session(claude):
    claude("record", "--name", "fix")
    refused = claude("replay", "fix", words=["-p", "--continue"])
    assert refused.returncode == 2
    assert "`--continue` goes on from a stored session" in refused.stderr


@pytest.mark.parametrize("edited", ["hook.sh", slow("settings.json")])
def test_an_order_is_compared_once_the_user_has_changed_what_decides_it(
    claude, cli, tmp_path, edited
):
    def set_up(folder, command):
        (folder / ".claude").mkdir()
        hooks = {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}
        (folder / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
        (folder / ".claude/hook.sh").write_text("echo one two")

    def edit(folder):
        file = folder / ".claude" / edited
        file.write_text(file.read_text().replace("one two", "two one"))

    set_up(Path.home(), "sh ~/.claude/hook.sh one two")
    set_up(tmp_path, '"$CLAUDE_PROJECT_DIR"/.claude/hook.sh one two')
    said, swapped = ([[f"Stop hook additional context: {it}"]] for it in ("a\nb", "b\na"))
    claude("record", "--name", "fix", says=said)
    # The replay has the project's files as they were.
    edit(tmp_path)
    assert claude("replay", "fix", says=swapped).returncode == 0
    claude("record", "--name", "again", says=swapped)
    assert json.loads(cli("diff", "fix", "again", "--json").stdout)["aligned"][0]["why"] == "input"
    edit(Path.home())
    assert claude("replay", "fix", says=swapped).returncode == 3
