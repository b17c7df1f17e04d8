"""What an agent lists in an order that is by chance. The texts are shaped as the real agents'."""

import pytest

import playhead
from playhead.model.records import OutsideCall, OutsideRequest, Response
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.profiles.diffing import compare_runs
from playhead.profiles.loading import profiles
from playhead.session.mcp import EXITED
from tests.support.needs import slow
from tests.support.wire import chat, record, send, user

SECRET = "0-made-up-Zr8TkW17Hq2LmX9a"


def each(template, between, names):
    return between.join(template.replace("NAME", name) for name in names)


def listing(before, template, between, after):
    return lambda names: chat(user(before + each(template, between, names) + after))


def activate_skill(description="", choices=None):
    name = {"type": "string", "enum": choices, "description": "The name of the skill to activate."}
    parameters = {"type": "object", "properties": {"name": name}}
    function = {"name": "activate_skill", "description": description, "parameters": parameters}
    return chat(user("Go"), tools=[{"type": "function", "function": function}])


def hook_parts(names):
    said = "<system-reminder>\nSessionStart:startup hook success: {}\n</system-reminder>"
    return chat(user([{"type": "text", "text": t} for t in (*map(said.format, names), "Go")]))


HINT = "Activates a specialized agent skill by name (Available: {}). Returns the instructions."
LISTS = {
    "gemini-cli skills": listing(
        "<available_skills>\n",
        "  <skill>\n    <name>NAME</name>\n  </skill>",
        "\n",
        "\n</available_skills>",
    ),
    "gemini-cli hint": lambda names: activate_skill(HINT.format(each("'NAME'", ", ", names))),
    "gemini-cli enum": lambda names: activate_skill(choices=names),
    "gemini-cli agents": listing(
        "The following sub-agents are available:\n\n",
        "- NAME -> Helps.",
        "\n",
        "\n\nRemember that the closest one is used.",
    ),
    "gemini-cli servers": listing(
        "Be brief.\n\n",
        "The following are instructions provided by the tool server 'NAME':\n"
        "---[start of server instructions]---\nOne.\n\nTwo.\n---[end of server instructions]---",
        "\n\n",
        "\n</project_context>",
    ),
    "claude-code rules": listing(
        "<system-reminder>\nAdhere.\n\n",
        "Contents of /p/.claude/rules/NAME.md (project instructions):\n\n# Rule\n\nNAME",
        "\n\n",
        "\n</system-reminder>",
    ),
    "claude-code hooks": listing("", "Stop hook success: NAME\n\nmore", "\n\n", "\n\nIt is noon."),
    "claude-code context": listing("Stop hook additional context: ", "NAME\nmore", "\n", ""),
    "claude-code parts": hook_parts,
    "opencode rules": listing(
        "</env>\n", "Instructions from: /p/NAME.md\nNAME\n", "\n", "\n<mcp_instructions>\n"
    ),
}


def is_served(body, kinds):
    try:
        with playhead.replay("run", volatile=kinds):
            send(body)
    except playhead.TapeMismatch:
        return False
    return True


QUICK = "gemini-cli skills", "gemini-cli enum", "claude-code hooks", "claude-code parts"


@pytest.mark.parametrize("case", [case if case in QUICK else slow(case) for case in LISTS])
def test_the_order_may_differ_but_no_entry(case, steady):
    body, kinds = LISTS[case], profiles()[case.split()[0]].kinds(True)
    record(body(["b", "a", "c"]))
    assert is_served(body(["c", "b", "a"]), kinds)
    for names in ["c", "x", "a"], ["c", "b"], ["c", "b", "a", "a"]:
        assert not is_served(body(names), kinds)

    for names, differs in (["c", "b", "a"], False), (["c", "x", "a"], True):
        record(body(names), name=names[1])
        first = playhead.diff("run", names[1], volatile=kinds).aligned[0]
        assert (first.why in ("input", "config")) == differs


def test_other_lists_keep_their_order(steady):
    def body(names):
        return chat(user(each("'NAME'", ", ", names)))

    record(body("ab"))
    assert not is_served(body("ba"), profiles()["gemini-cli"].kinds(True))


def test_an_entry_may_begin_with_a_secret(steady, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    body = LISTS["claude-code context"]
    record(body([SECRET, "A"]))
    assert is_served(body(["A", SECRET]), profiles()["claude-code"].kinds(True))


def test_it_is_no_difference_that_a_server_ended_before_its_agent():
    ended = OutsideRequest("mcp", "notes", EXITED)
    call = OutsideCall(order=0, start_us=0, duration_us=0, request=ended, response=Response(200))
    info = RunInfo("run", "", 0, captures_outside=True)
    assert compare_runs(Tape(info, [call]), Tape(info)).outside_of_runs() is None


def test_the_lines_of_a_lone_hook_keep_their_order(steady):
    body = listing("Stop hook success: Do:\n", "NAME", "\n", "\n\n# Environment\n")
    record(body("ab"))
    assert not is_served(body("ba"), profiles()["claude-code"].kinds(True))


def test_changed_hooks_may_still_end_in_any_order(steady):
    body = listing("", "Stop hook success: NAME\n\nmore", "\n\n", "\n\n# Environment\n")
    record(body("ab"))
    assert is_served(body("ba"), profiles()["claude-code"].kinds(False))
