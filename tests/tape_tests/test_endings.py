"""What `playhead test` says and stores of how an agent ended."""

import sys

import playhead
from tests.support.talk import Chat
from tests.support.wire import command, exported


def agent(code):
    return "--", sys.executable, "-c", f"from tests.support.talk import Chat; {code}"


def test_a_tool_that_was_only_asked_for_is_not_said_to_have_run(project):
    with playhead.record("a"):
        Chat().ask()

    ran = command("test", "a", *agent("Chat().ask()"))

    assert (ran.status, "ran for real" in ran.out) == (0, False)
    assert "Tools that may have run: get_weather (1 tape)." in ran.out


def test_a_repaired_run_has_the_ending_of_its_repair(project, cli):
    cli("record", "--name", "a", *agent("Chat().ask(); raise SystemExit('broken')"))
    assert "broken" in exported("a")

    assert command("test", "a", "--update", *agent("Chat().run()")).status == 0

    header = exported("a").splitlines()[0]
    assert ('"exit_code":0' in header, "broken" in header) == (True, False)
