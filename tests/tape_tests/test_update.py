"""Repairing tapes, and how little of their files that changes."""

import json
import os

import pytest

from tests.support.exchange import Reply
from tests.support.needs import slow
from tests.support.tapes import as_version_1
from tests.support.wire import chat, says, steps

AGENT = """
from tests.support import talk

@pytest.mark.tape
def test():
    agent = talk.{}
    agent.run(lambda city: os.environ.get("SKY", "rain"))
    assert not os.environ.get("FAIL")
"""


def changed_lines(before, after):
    ((old,), (new,)) = before.values(), after.values()
    kept = old.splitlines()
    return [name for line in new.splitlines() if line not in kept for name in json.loads(line)]


def test_an_update_pays_only_for_what_changed_and_says_what_the_model_did(
    project, steady, monkeypatch
):
    project.write("test_a.py", AGENT.format("Chat()"))
    project.pytest("--tape=new")
    before = project.tapes()
    steady.requests.clear()
    monkeypatch.setenv("SKY", "sun")
    steady.script(says("Go out."), says("Go out."))

    with monkeypatch.context() as failing:
        failing.setenv("FAIL", "1")
        assert (project.pytest("--tape=update").status, project.tapes()) == (1, before)
    updated = project.pytest("--tape=update")

    assert updated.section.splitlines() == [
        "test_a.py::test: step 2 has another answer",
        "    - The weather: rain",
        "    + Go out.",
        "1 tape updated: 1 live call, $0.0035. The model's answers changed in 1 tape.",
    ]
    assert changed_lines(before, project.tapes()) == ["message", "response", "check"]
    assert (project.pytest().status, len(steady.requests)) == (0, 2)


def test_an_update_adds_and_drops_steps(project, steady):
    project.sends({"a": [chat("one"), chat("two")], "b": [chat("one")]})
    project.pytest("--tape=new")
    project.sends({"a": [chat("two")], "b": [chat("zero"), chat("one")]})

    section = project.pytest("--tape=update").section

    assert "test[a]: step 0 is gone" in section
    assert "test[b]: step 0 is new" in section
    assert (project.pytest().status, len(steady.requests)) == (0, 4)


@pytest.mark.parametrize(
    "agent",
    ["Chat()", "Anthropic()", "Gemini()", slow("Responses()"), "Responses(state='previous')"],
)
def test_recording_again_changes_only_the_lines_that_say_something_else(
    project, steady, monkeypatch, agent
):
    project.write("test_a.py", AGENT.format(agent))
    project.pytest("--tape=new")
    before, file = project.tapes(), project.folder / "tapes/test_a/test.jsonl"
    written = file.stat().st_ino, file.stat().st_mtime_ns

    assert "1 tape came out the same: 2 live calls" in project.pytest("--tape=all").section
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == written

    monkeypatch.setenv("SKY", "sun")
    project.pytest("--tape=all")
    assert changed_lines(before, project.tapes()) in (
        ["message", "response", "check"],
        ["message", "answer", "response", "check"],
    )
    assert project.pytest().status == 0


def test_a_version_1_tape_is_rewritten_only_when_its_test_changes(project, steady):
    project.sends({"a": [chat("one")]})
    project.pytest("--tape=new")
    ((name, tape),) = project.tapes().items()
    project.write(f"tapes/{name}", as_version_1(tape))
    before = project.tapes()

    for mode in ("replay", "update", "all"):
        assert (project.pytest(f"--tape={mode}").status, project.tapes()) == (0, before)
    project.sends({"a": [chat("two")]})
    project.pytest("--tape=update")
    assert project.tapes()[name].startswith('{"playhead":2,')


def test_the_same_traffic_gives_the_same_file_from_scratch(project, steady):
    project.sends({"a": [chat("one"), chat("two", stream=True)]})
    files = []
    for number in range(2):
        whole, streamed = says("1"), says("2")
        whole.headers["x-request-id"] = f"req_{number}"
        streamed.body = [streamed.body[: 9 + number], 0.01 * number, streamed.body[9 + number :]]
        steady.script(whole, streamed)
        project.pytest("--tape=new")
        files.append(project.tapes())
        (project.folder / "tapes/test_a/test[a].jsonl").unlink()

    assert files[0] == files[1]
    assert json.loads(files[0]["test_a/test[a].jsonl"].splitlines()[0])["outcome"] == "success"


def test_a_marked_tool_and_the_calls_inside_it_survive_the_tapes_own_clock(project, steady):
    project.write(
        "test_a.py",
        """
        import playhead

        @playhead.tool
        def research(topic: str) -> str:
            os.environ["RAN"] += "x"
            return ask(topic)

        @pytest.mark.tape
        def test(monkeypatch):
            monkeypatch.setenv("RAN", "")
            ask(research("owls"))
            print("ran", len(os.environ["RAN"]))
        """,
    )
    assert "ran 1" in project.pytest("--tape=new", "-rP").out
    for mode in ("replay", "update"):
        ran = project.pytest(f"--tape={mode}", "-rP")
        assert (ran.status, "ran 0" in ran.out, ran.section) == (0, True, ""), ran.out
    assert len(steady.requests) == 2


@pytest.mark.parametrize(("mode", "status"), [("update", 401), ("all", 429)])
def test_a_swallowed_error_of_the_provider_replaces_no_answer(project, steady, mode, status):
    project.sends({"a": [chat("a")]})
    project.pytest("--tape=new")
    before = project.tapes()
    project.sends({"a": [chat("b")], "new": [chat("c")]})
    steady.standing_reply = Reply(b'{"error": {"message": "Not now."}}', status=status)

    for _ in range(2):
        ran = project.pytest(f"--tape={mode}")
        assert ran.outcomes == {"test[a]": "passed error", "test[new]": "passed"}
        assert f"(HTTP {status}), so the tape was kept: Not now" in ran.section
        assert before.items() <= project.tapes().items()
    os.remove("tapes/test_a/test[a].jsonl")
    assert "error was recorded in test_a.py::test[a]" in project.pytest("--tape=new").section


WITH_TOOL = """
import time, playhead

@playhead.tool
def refund(order):
    time.sleep(0.05)

@pytest.mark.tape
def test():
    {}
"""


def test_deleted_call_of_a_marked_tool_fails_until_the_tape_is_updated(project):
    project.write("test_a.py", WITH_TOOL.format("ask('a'); refund(1)"))
    project.pytest("--tape=new")
    project.write("test_a.py", WITH_TOOL.format("ask('a')"))

    failed = project.pytest()

    assert failed.outcomes == {"test": "failed"}
    assert "never asked for step 1 (marked tools: refund)" in failed.out
    assert [project.pytest(*flags).status for flags in (["--tape=update"], [])] == [0, 0]


def test_served_calls_do_not_end_up_inside_a_tool_that_ran_live(project):
    project.write("test_a.py", WITH_TOOL.format("refund(1); ask('a'); ask('b')"))
    project.pytest("--tape=new")
    project.write("test_a.py", WITH_TOOL.format("refund(2); ask('a'); ask('b')"))
    project.pytest("--tape=update")
    tool, first, _ = steps("tapes/test_a/test.jsonl")
    project.write("test_a.py", WITH_TOOL.format("refund(2)"))

    assert project.pytest().outcomes == {"test": "failed"}
    assert tool["start_ns"] + tool["duration_ns"] <= first["start_ns"]


def test_a_step_with_no_price_leaves_the_rest_as_the_least(project, steady):
    body = "from tests.support.wire import chat, send\n@pytest.mark.tape\ndef test():\n"
    project.write("test_a.py", body + "    send(chat('a'))\n    send(chat('b', model='mine'))\n")
    assert "2 live calls, at least $" in project.pytest("--tape=new").section
