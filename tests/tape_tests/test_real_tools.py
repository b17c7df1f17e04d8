"""A command that runs the agent several times says first which tools will run for real."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import playhead
from tests.support import warm
from tests.support.talk import Chat
from tests.support.warm import PLAYHEAD
from tests.support.wire import command

RUN = "Chat().run(lambda city: open('refunds', 'a').write('x') and 'rain')"
AGENT = ["--", sys.executable, "-c", f"from tests.support.talk import Chat; {RUN}"]
COMMANDS = {
    "test": ["test", "a", "b"],
    "doctor": ["doctor", "a"],
    "blame": ["blame", "a", "--max-calls", "1"],
    "samples": ["fork", "a", "--at", "2", "--model", "m", "--samples", "1", "--max-calls", "4"],
}


@pytest.fixture
def runs(project):
    for name in "ab":
        with playhead.record(name):
            Chat().run()


def on_a_terminal(arguments, typed):
    ours, theirs = pty.openpty()
    words = warm.COMMANDS.command(PLAYHEAD, *arguments)
    with subprocess.Popen(words, stdin=theirs, stderr=theirs) as process:
        os.write(ours, typed)
        process.wait()
    shown = os.read(ours, 65536).decode()
    os.close(ours), os.close(theirs)
    return process.returncode, shown


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize("arguments", COMMANDS.values(), ids=COMMANDS)
def test_no_tool_runs_if_the_user_declines(arguments):
    status, shown = on_a_terminal([*arguments, *AGENT], b"n\n")

    assert (status, Path("refunds").exists()) == (1, False)
    assert "get_weather" in shown.partition("Go on?")[0]


@pytest.mark.usefixtures("runs")
def test_without_a_terminal_they_are_named_before_and_after():
    ran = command("test", "a", "b", *AGENT)

    assert ran.err.startswith("playhead: tools that will run for real in the replays: get_weather.")
    assert "Tools that ran for real: get_weather (2 tapes)." in ran.out
    assert (ran.status, Path("refunds").read_text()) == (0, "xx")


def test_doctor_lists_the_tools_of_a_pytest_suite_without_running_them(project):
    test = f"from tests.support.talk import Chat\n@pytest.mark.tape\ndef test(): {RUN}"
    project.write("test_a.py", test)
    project.pytest("--tape=new")

    status, shown = on_a_terminal(["doctor", "--", sys.executable, "-m", "pytest"], b"n\n")

    assert (status, Path("refunds").read_text()) == (1, "x")
    assert "get_weather" in shown.partition("Go on?")[0]
