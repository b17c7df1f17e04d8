import json
import sys
from pathlib import Path

import pytest

import playhead
from tests.support.exchange import json_reply
from tests.support.talk import Anthropic, Chat, says
from tests.support.wire import command, exported, steps

ROOT = Path(__file__).parents[2]
THINKING = {"type": "enabled", "budget_tokens": 1024}


def python(code):
    prelude = f"import sys; sys.path.append({str(ROOT)!r}); from tests.support.talk import *"
    return "--", sys.executable, "-c", f"{prelude}\n{code}"


AGENT = python("print(Chat().run())")
MARKED = python(
    "import playhead\n"
    "@playhead.tool\n"
    "def get_weather(city):\n"
    "    print('ran')\n"
    "    return Chat(city, tools=False).ask().text\n"
    "Chat().run(get_weather)"
)


@pytest.fixture
def parent(steady):
    with playhead.record("weather-7"):
        Chat().run()
    steady.requests.clear()


@pytest.mark.usefixtures("parent")
def test_weather_example(cli, steady, tmp_path):
    before = exported("weather-7")
    (tmp_path / "sun.json").write_text('{"forecast": "sun"}')

    edit = "--at", 1, "--tool-result", "@sun.json", "--name", "sunny"
    forked = cli("fork", "weather-7", *edit, *AGENT)

    assert (forked.returncode, forked.stdout) == (0, 'The weather: {"forecast":"sun"}\n')
    assert "forked weather-7 at step 1 as sunny: 3 steps, 1 live call" in forked.stderr
    assert "Tools that ran for real: get_weather." in forked.stderr
    assert (len(steady.requests), exported("weather-7")) == (1, before)
    asked, tool, answered = steps("sunny")
    assert [each["source"] for each in (asked, tool, answered)] == ["recorded", "edited", "live"]
    assert answered["request"]["messages"][2]["content"] == '{"forecast":"sun"}'
    assert answered["agent_request"]["messages"][2]["content"] == "rain"

    [listed] = command("forks", "weather-7", "--json").json["forks"]
    assert (listed["run"], listed["fork_step"], listed["outcome"]) == ("sunny", 1, "success")
    assert listed["cost_usd"] == pytest.approx(answered["cost_usd"])
    assert listed["saved_usd"] == pytest.approx(asked["cost_usd"])
    assert (listed["first_divergence"]["kind"], listed["diverged_before_cut"]) == (
        "decision",
        False,
    )
    assert "sunny" in command("forks", "weather-7").out


@pytest.mark.usefixtures("parent")
@pytest.mark.parametrize(
    ("response", "printed"),
    [('{"celsius": 24}', '{"celsius": 24}'), ('{"role": "assistant", "content": "Hi"}', "Hi")],
)
def test_response_is_text_unless_it_is_a_message(response, printed, cli, steady):
    forked = cli("fork", "--at", 0, "--response", response, "--no-live", *AGENT)

    assert (forked.returncode, forked.stdout, steady.requests) == (0, f"{printed}\n", [])


@pytest.mark.usefixtures("parent")
@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--at", 1, "--response", "x"], "--tool-result"),
        (["--at", 1, "--tool-result", "@absent.json"], "absent.json"),
        (["--at", 1, "--tool-result", '{"a": '], "JSON"),
    ],
)
def test_bad_edit_is_a_wrong_call(arguments, fix, cli):
    refused = cli("fork", "weather-7", *arguments, *python("print('started')"))

    assert (refused.returncode, refused.stdout) == (2, "")
    assert fix in refused.stderr
    assert len(command("runs", "--json").json["runs"]) == 1


def test_overrides_reach_the_provider_and_what_they_cost_is_said(cli, steady):
    with playhead.record():
        Anthropic(thinking=THINKING).run()

    agent = python(f"Anthropic(thinking={json.dumps(THINKING)}).run()")
    forked = cli("fork", "--at", 2, "--model", "m", "--system", "Hi.", *agent)

    assert forked.returncode == 0
    assert "dropped from the live requests: thinking blocks" in forked.stderr
    assert [steady.requests[-1].json[name] for name in ("model", "system")] == ["m", "Hi."]


def test_marked_tool_under_the_command_line(cli, steady):
    recorded = cli("record", "--name", "run", *MARKED)
    replayed = cli("replay", "run", *MARKED)
    forked = cli("fork", "run", "--at", 2, "--response", "sun", *MARKED)

    assert [each.stdout for each in (recorded, replayed, forked)] == ["ran\n", "", ""]
    assert [each.returncode for each in (recorded, replayed, forked)] == [0, 0, 3]
    assert "4 steps" in replayed.stderr
    assert replayed.stderr.endswith("no model call. Tools answered from the tape: get_weather.\n")
    assert "inside the tool get_weather" in forked.stderr
    assert "fork at step 1" in forked.stderr


def test_failed_live_call_is_named_with_what_the_provider_was_to_hold(cli, steady):
    question = [{"type": "file", "file": {"file_id": "file-abc"}}]
    steady.script(says("A report."), json_reply({"error": {"message": "No such file."}}, 400))
    with playhead.record():
        Chat(question, tools=False).ask()

    forked = cli("fork", "--at", 0, *python(f"Chat({question}, tools=False).ask()"))

    assert "the live call at step 0 failed with HTTP 400: No such file." in forked.stderr
    assert "what the provider holds: file_id file-abc." in forked.stderr
    assert "1 live call (1 failed)" in forked.stderr


@pytest.mark.usefixtures("parent")
def test_tool_at_which_a_replay_diverges_is_said_to_have_run(cli):
    replayed = cli("replay", *python("Chat().run(lambda city: 'sun')"))

    assert replayed.returncode == 3
    assert "Tools that ran for real: get_weather." in replayed.stderr


def test_summary_names_the_answers_that_had_values_renamed(cli, steady):
    with playhead.record():
        Chat("Hi", tools=False).ask()
        Chat("2027-01-02", tools=False).ask()

    agent = python("Chat('Hi', tools=False).ask(); Chat('2027-03-10', tools=False).ask()")
    replayed = cli("replay", "--volatile", "date", *agent)

    assert "Volatile values were renamed in the answers of step 1." in replayed.stderr
