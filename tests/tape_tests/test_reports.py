"""What `accept` refuses, blocks inside tests, and what a report counts."""

import re
from pathlib import Path

from tests.support.warm import COMMANDS, PYTEST
from tests.support.wire import chat, command, steps

CHECKED = """
@pytest.mark.tape
@pytest.mark.parametrize("name", ["dropped", "silent", "added", "wrong"])
def test(name):
    if not os.getenv("EDITED"):
        ask("One."), ask("Two.")
    elif name == "dropped":
        assert "Two." in ask("Two, please.")
    elif name == "added":
        ask("Zero."), ask("One."), ask("Two.")
    elif name == "wrong":
        assert "Three." in ask("Three.")
"""


def test_all_drops_unasked_steps_but_keeps_a_tape_whose_test_still_fails(
    project, steady, monkeypatch
):
    project.write("test_a.py", CHECKED)
    project.pytest("--tape=new")
    before = project.tapes()
    steady.requests.clear()
    monkeypatch.setenv("EDITED", "1")
    project.pytest("--junitxml=failed.xml")
    failed = Path("failed.xml").read_text()

    accepted = command("accept", "--all")

    assert (accepted.status, steady.requests, Path("failed.xml").read_text()) == (1, [], failed)
    assert "rewrote 1 step in 1 tape" in accepted.err
    assert "dropped 1 step in 1 tape" in accepted.err
    assert re.findall(r"test\[(\w+)\] still fails", accepted.err) == ["added", "wrong"]
    assert [name for name, text in project.tapes().items() if text != before[name]] == [
        "test_a/test[dropped].jsonl"
    ]
    ran = project.pytest("--junitxml=report.xml")
    assert [name for name, how in ran.outcomes.items() if how == "passed"] == ["test[dropped]"]
    marked = r'name="test\[(\w+)\]"[^>]*><properties><property name="stale_steps" value="1"'
    assert re.findall(marked, Path("report.xml").read_text()) == ["dropped"]


def test_a_shared_tape_counts_once_and_takes_only_what_all_its_tests_send(project):
    def write(*questions):
        test = "@pytest.mark.tape('tapes/shared.jsonl')\ndef test_{}(): ask({!r})\n"
        project.write("test_a.py", "".join(test.format(*each) for each in enumerate(questions)))

    write("One.", "One.")
    assert project.pytest("--tape=all").section.startswith("1 tape recorded: 2 live calls")
    before = project.tapes()

    write("One.", "Two.")
    refused = project.pytest("--tape=accept")
    assert (refused.status, project.tapes()) == (1, before)
    assert "Its tests send different requests" in refused.section

    write("Two.", "Two.")
    assert list(project.pytest().causes) == ["1 a user message changed"]
    assert "\n1 step in 1 tape: answered before" in project.pytest("--tape=accept").section


BLOCKS = """
import playhead

def test_block():
    with playhead.replay("tapes/block.jsonl"):
        answer = ask(os.environ["QUESTION"])
    assert os.environ["EXPECTED"] in answer

def test_that_expects_a_mismatch():
    with pytest.raises(playhead.TapeMismatch), playhead.replay("tapes/block.jsonl"):
        ask("Something else.")
"""


def test_a_block_in_a_test_is_reported_accepted_and_updated(project, steady, monkeypatch):
    def run(question, expected, *arguments):
        monkeypatch.setenv("QUESTION", question)
        monkeypatch.setenv("EXPECTED", expected)
        return project.pytest(*arguments)

    project.write("test_a.py", BLOCKS)
    assert "1 tape recorded" in run("One.", "One.", "--tape=new").section
    steady.requests.clear()

    assert list(run("Two.", "One.", "-x").causes) == ["1 a user message changed"]
    monkeypatch.delenv("QUESTION")
    assert (command("accept").status, steady.requests) == (0, [])
    assert run("Two.", "One.").status == 0

    before = project.tapes()
    assert run("Three.", "One.", "--tape=update").status == 1
    assert project.tapes() == before
    assert "1 tape updated" in run("Three.", "Three.", "--tape=update", "-k", "block").section
    assert [step.get("stale", False) for step in steps("tapes/block.jsonl")] == [False]


def test_loose_mismatches_and_dropped_steps_are_told_as_such(project):
    project.sends({"a": [chat("One."), chat("Two.")]})
    project.pytest("--tape=new")
    loose = "@pytest.mark.tape('tapes/test_a/test[a].jsonl', loose=True)\ndef test(): ask('Uno.')"
    project.write("test_loose.py", loose)
    ran = project.pytest("test_loose.py")
    assert ran.status == 0
    assert "in loose mode, step 0 answered another request" in ran.section
    assert "never asked for step 1" in ran.section

    project.sends({"a": [chat("One.")]})
    assert "`playhead accept --all` drops" in project.pytest("test_a.py").section
    section = project.pytest("--tape=update", "test_a.py").section
    assert "no longer asked for: 1 step" in section
    assert "answers changed" not in section


def test_doctor_counts_the_tests_that_fail_in_set_up(project):
    code = """
        @pytest.fixture
        def broken(): raise OSError

        @pytest.mark.tape
        def test_good(): ask("One.")

        @pytest.mark.tape
        def test_fixture(broken): pass

        @pytest.mark.tape(no_such_option=1)
        def test_marker(): pass
    """
    project.write("test_a.py", code)
    project.pytest("--tape=new")

    doctor = command("doctor", "--", *COMMANDS.command(PYTEST))

    assert doctor.status == 1
    assert {*re.findall(r"::(\w+)", doctor.out)} == {"test_fixture", "test_marker"}
