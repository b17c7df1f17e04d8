import json
import os
import signal
import subprocess
import sys
import threading
from itertools import cycle
from pathlib import Path

import pytest

import playhead
from playhead.model.errors import ApiError
from tests.blame.conftest import AGENT, CALL_USD, answer
from tests.clients.agents import SDKS
from tests.support.exchange import Reply, json_reply
from tests.support.talk import Chat
from tests.support.team_server import PLAYHEAD, TeamServer
from tests.support.wire import chat, command, record, steps, streams, user

# What gpt-4o-mini can charge for its longest answer to a short question, at the priority rate.
MOST_USD = 0.017
ROOMY = "--max-calls", 200
NOT_WRONG = "--check", "sh -c '! grep -q wrong'"
SDK_AGENT = """
from openai import OpenAI

client, messages = OpenAI(), []
for task in ("Plan.", "Act."):
    messages.append({"role": "user", "content": task})
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    text = reply.choices[0].message.content
    messages.append({"role": "assistant", "content": text})
    print(text)
"""


def blame(*options, agent=AGENT):
    return command("blame", *options, *agent)


def forks(run="bad"):
    return command("forks", run, "--json").json["forks"]


def error(status, message):
    return json_reply({"error": {"message": message, "type": "error"}}, status)


@pytest.mark.real_agent
def test_a_real_sdk_from_the_recording_to_the_guilty_step(cli, player, tmp_path):
    (tmp_path / "agent.py").write_text(SDK_AGENT)
    agent = "--", *SDKS.command("agent.py")
    player.play = ["wrong plan", "done"].__getitem__
    with playhead.record("bad"):
        Chat("Plan.", tools=False).ask().say("Act.").ask()
    player.play = ["good plan", "done"].__getitem__
    player.requests.clear()

    done = cli("blame", "bad", *NOT_WRONG, "--max-cost", 2, "--json", *agent)

    found, trials = json.loads(done.stdout), forks()
    assert (done.returncode, found["step"], found["trials"]) == (0, 0, len(trials))
    assert found["confidence"] >= 0.97
    assert found["live_calls"] == len(player.requests)
    assert found["cost_usd"] == pytest.approx(len(player.requests) * CALL_USD)
    assert found["cost_usd"] == pytest.approx(sum(trial["cost_usd"] for trial in trials))
    assert (found["recorded"]["text"], found["alternative"]["text"]) == ("wrong plan", "good plan")
    assert (found["before"]["rate"], found["after"]["rate"]) == (1, 0)
    # The check's verdict is not the run's outcome, which is the agent's own.
    assert {trial["outcome"] for trial in trials} == {"success"}
    assert "success, check failed" in command("forks").out
    parts = playhead.diff("bad", found["alternative"]["run"]).first_divergence
    assert (parts.a, parts.kind) == (0, "decision")


def test_the_report_and_a_second_search_that_needs_no_trial(bad):
    bad.play = lambda turn: "right"
    first = blame("bad", *ROOMY)
    assert first.out.startswith("Step 1, the answer of gpt-4o-mini, made bad fail (9")
    assert "Recorded (bad, step 1):\n  wrong\n" in first.out
    assert "Compare: playhead diff bad trial-1-" in first.out
    assert "the failure reproduces in a replay: the agent exited with 1." in first.err
    calls = len(bad.requests)
    assert f"So far {calls} live calls and ${calls * CALL_USD:.4f}; suspect: step 1 (" in first.err

    # The newest run is a trial now, and stands for its parent.
    again = blame(*ROOMY)
    assert (again.out, len(bad.requests)) == (first.out, calls)
    assert f"resuming from {len(forks())} stored trials" in again.err

    for other in (("--fresh",), NOT_WRONG):
        found = blame("bad", "--max-calls", 0, "--json", *other).json
        assert (found["trials"], found["step"], found["range"]) == (0, None, [0, 2])


@pytest.mark.parametrize(("answers", "step"), [(["wrong"], 0), (["right", "wrong"], 1)])
def test_the_last_step_is_told_from_luck_by_free_replays(player, monkeypatch, answers, step):
    monkeypatch.setenv("TURNS", str(len(answers)))
    player.record(*answers)
    found = blame("bad", *ROOMY, "--json").json
    whole = found["points"][-1]
    assert (found["step"], whole["step"], whole["successes"]) == (step, len(answers), 0)
    assert {each["source"] for each in steps(whole["runs"][0]["run"])} == {"recorded"}


def test_a_run_that_fails_from_the_start(bad):
    bad.play = lambda turn: "wrong"
    done = blame("bad", *ROOMY)
    assert done.status == 0
    assert "No single step made bad fail" in done.out
    assert "it fails from the start" in done.out


def test_a_check_that_failed_by_chance(bad):
    found = blame("bad", *ROOMY, "--json", "--check", "sh -c '! mkdir once'").json
    assert (found["step"], found["finding"], found["range"]) == (None, "luck", None)


def test_the_check_gets_the_run_the_output_and_the_status(bad, tmp_path):
    show = f"[ $PLAYHEAD_RUN = bad ] || {PLAYHEAD} show $PLAYHEAD_RUN --json >shown"
    script = f'{show}; echo "$PLAYHEAD_RUN $PLAYHEAD_EXIT_STATUS $1 $(cat)" >>seen; exit 1'
    bad.play = lambda turn: "anew"
    (tmp_path / "my check").write_text(script)
    blame("bad", "--max-calls", 1, "--check", "sh 'my check' '$HOME;'")
    [trial] = forks()
    assert (tmp_path / "seen").read_text().splitlines() == [
        "bad 1 $HOME; right wrong right",
        f"{trial['run']} 1 $HOME; right wrong anew",
    ]
    assert len(json.loads((tmp_path / "shown").read_text())["steps"]) == 3


def test_a_marked_tool_whose_recorded_result_is_guilty(steady, monkeypatch, tmp_path):
    @playhead.tool
    def get_weather(city):
        return "wrong"

    with playhead.record("bad"):
        Chat().run(get_weather)
    # The tool's two routes, without the time that it takes to import playhead.
    agent = """
from tests.support.talk import Chat, post

def tool(city):
    asked = {"tool": "get_weather", "arguments": {"city": city}}
    call = post("PLAYHEAD_REPLAY_URL", "/tools/call", asked)
    if "ticket" in call:
        post("PLAYHEAD_REPLAY_URL", "/tools/done", {**call, "result": "sun"})
    return call.get("result", "sun")

raise SystemExit("wrong" in Chat().run(tool))
"""
    monkeypatch.setenv("PYTHONPATH", str(AGENT[-1].parents[2]))
    done = blame("bad", *ROOMY, agent=("--", sys.executable, "-Sc", agent))
    assert done.out.startswith("Step 1, the result of get_weather, made bad fail")
    assert "step 1):\n  sun\n" in done.out
    assert "tools that may run for real after the cut: get_weather." in done.err


def test_tools_that_are_not_marked_are_listed_before_the_agent_runs(steady):
    refund = {"type": "function", "function": {"name": "refund"}}
    with playhead.record("bad"):
        chat = Chat()
        chat.fields["tools"].append(refund)
        chat.run()
    said = blame("bad", *ROOMY, agent=("--", "false")).err.splitlines()
    assert said[:2] == [
        "playhead: tools that will run for real in every trial: get_weather.",
        "playhead: tools that may run for real after the cut: refund.",
    ]


@pytest.mark.parametrize(
    ("options", "variables", "status", "message"),
    [
        ((), {}, 2, "Give --max-cost USD or --max-calls N"),
        (("--max-cost", "nan"), {}, 2, "must be above 0"),
        ((*ROOMY, "--check", "true"), {}, 2, "bad does not fail when replayed"),
        ((*ROOMY, "--check", "sh -c missing"), {}, 2, "no verdict on the replay"),
        ((*ROOMY, "--check", "./missing"), {}, 2, "there is no such program"),
        ((*ROOMY, "--check", "cat | grep x"), {}, 2, "not run through a shell, so | would"),
        ((*ROOMY, "--check", "grep 'x"), {}, 2, "cannot be split"),
        ((*ROOMY, "--check", " "), {}, 2, "--check is empty"),
        (ROOMY, {"TASK": "Stop."}, 3, "bad does not replay"),
        (ROOMY, {"TURNS": "2"}, 3, "never asked for step 2"),
    ],
)
def test_refused_before_any_spending(bad, monkeypatch, options, variables, status, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    done = blame("bad", *options)
    assert (done.status, bad.requests, forks()) == (status, [], [])
    assert message in done.err


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(503, "Overloaded."), "HTTP 503, Overloaded."),
        (error(400, "No such parameter."), "HTTP 400"),
        (Reply(drop=True), "the provider failed"),
    ],
)
def test_an_outage_is_no_failure(bad, reply, message):
    bad.standing_reply = reply
    done = blame("bad", *ROOMY, "--json")
    assert (
        done.status,
        json.loads(done.out)["trials"],
        len(json.loads(done.out)["uncounted"]),
    ) == (1, 0, 3)
    assert message in json.loads(done.out)["stopped"]["message"]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("exit 125", "the check exited with 125"),
        ("kill -9 $$", "the check exited with 137"),
    ],
)
def test_a_check_that_cannot_tell_is_no_failure(bad, check, message):
    check = f"sh -c '[ $PLAYHEAD_RUN = bad ] && exit 1; {check}'"
    done = blame("bad", *ROOMY, "--json", "--check", check)
    assert (done.status, json.loads(done.out)["trials"]) == (1, 0)
    assert message in done.err


def test_a_divergence_before_the_cut_is_no_failure(bad):
    changing = "--", "sh", "-c", 'mkdir once || export TASK=Stop.; "$@"', "sh", *AGENT[1:]
    done = blame("bad", *ROOMY, "--json", agent=changing)
    assert (done.status, json.loads(done.out)["trials"], bad.requests) == (1, 0, [])
    assert "step 0 of bad differs" in done.err


def test_a_request_that_the_agent_got_wrong_is_a_failure(bad):
    bad.play = lambda turn: error(400, "Too long.") if turn == 2 else "right"
    found = samples("--system", "Be brief.", "--samples", 1, "--json").json
    assert (found["unedited"]["rate"], found["uncounted"]) == (0, [])


def test_an_agent_that_runs_out_of_time_has_failed(bad):
    bad.play = lambda turn: "hang" if turn == 2 else "right"
    found = blame("bad", "--max-calls", 1, "--timeout", 2, "--json").json
    assert [(p["successes"], p["trials"]) for p in found["points"]] == [(0, 1)]


@pytest.mark.parametrize("jobs", [1, 4])
@pytest.mark.parametrize("cap", [("--max-calls", 9), ("--max-cost", 8.5 * CALL_USD + MOST_USD)])
def test_the_cap_stops_agents_that_never_end(bad, cap, jobs):
    # A slow answer keeps the calls of the other trials in flight.
    bad.play = lambda turn: Reply([0.02, answer("more").body])
    found = blame("bad", *cap, "--jobs", jobs, "--json").json
    assert (len(bad.requests), found["live_calls"], found["trials"]) == (9, 9, 0)
    assert (found["step"], found["stopped"]["cause"]) == (None, "cap")
    assert found["cost_usd"] == pytest.approx(9 * CALL_USD)
    assert {trial["outcome"] for trial in forks()} == {"unknown"}


def test_the_cap_covers_earlier_trials_and_a_higher_one_goes_on(bad):
    short = blame("bad", "--max-calls", 4)
    spent = len(bad.requests)
    assert (short.status, 0 < spent <= 4) == (0, True)
    assert "The trials do not single out a step of bad yet." in short.out
    assert "would pass the cap of 4 live calls. Run it again with a higher cap" in short.err
    assert (blame("bad", "--max-calls", 4).out, len(bad.requests)) == (short.out, spent)
    found = blame("bad", *ROOMY, "--jobs", 3, "--json").json
    assert (found["step"], found["trials"]) == (1, len(forks()))
    assert found["live_calls"] == len(bad.requests)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_an_answer_without_usage_is_not_free(bad, usage):
    bad.play = lambda turn: answer("more", usage=usage)
    found = blame("bad", "--max-cost", 5.5 * MOST_USD, "--json").json
    assert (len(bad.requests), found["cost_usd"]) == (5, None)


def test_a_model_without_a_price_needs_a_cap_on_calls(player, monkeypatch):
    player.record("right", "wrong", "right", model="home-made")
    monkeypatch.setenv("MODEL", "home-made")
    refused = blame("bad", "--max-cost", 2)
    assert (refused.status, player.requests) == (2, [])
    assert "home-made, with no known price" in refused.err
    assert "Give --max-calls" in refused.err
    found = blame("bad", "--max-calls", 2, "--json").json
    assert (found["trials"], found["cost_usd"]) == (1, None)


@pytest.mark.parametrize("drop", [False, True])
def test_a_recorded_stream_without_token_counts_needs_a_cap_on_calls(player, drop):
    player.script(streams("wrong", drop=drop))
    record(chat(user("Go on."), stream=True), name="bad")
    refused = blame("bad", "--max-cost", 2)
    assert (refused.status, "with no token counts" in refused.err) == (2, True)


def interrupting(player, interrupt):
    """Leaves the second call of some trial unanswered, and calls `interrupt` then."""
    release = threading.Event()

    def play(turn):
        if [len(each.json["messages"]) for each in player.requests[-2:]] != [3, 5]:
            return "right"
        player.play = lambda turn: "right"
        interrupt()
        return Reply([release])

    player.play = play
    return release


def resumed_without_the_last_trial():
    *before, cut_short = [trial["run"] for trial in forks()]
    found = blame("bad", *ROOMY, "--json").json
    counted = {each["run"] for point in found["points"] for each in point["runs"]}
    assert (found["step"], found["uncounted"], counted >= {*before}) == (1, [cut_short], True)
    return found


def test_a_search_resumes_after_a_signal(bad):
    main = threading.main_thread().ident
    release = interrupting(bad, lambda: signal.pthread_kill(main, signal.SIGTERM))
    done = blame("bad", *ROOMY, "--json")
    release.set()
    assert (done.status, json.loads(done.out)["stopped"]["cause"]) == (130, "interrupted")
    assert resumed_without_the_last_trial()["live_calls"] == len(bad.requests)


def test_a_search_resumes_after_kill_9(bad):
    release = interrupting(bad, lambda: search.kill())
    with subprocess.Popen([PLAYHEAD, "blame", "bad", *map(str, (*ROOMY, *AGENT))]) as search:
        assert search.wait() == -signal.SIGKILL
    release.set()
    # The call that was in flight is in no store, and counts all the same.
    assert resumed_without_the_last_trial()["live_calls"] == len(bad.requests)


def test_on_a_server(bad, monkeypatch, tmp_path):
    with TeamServer(os.environ["PLAYHEAD_STORE"]) as server:
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", server.key(scope="read"))
        refused = blame("bad", *ROOMY)
        assert (refused.status, bad.requests) == (1, [])
        assert "ingest" in refused.err

        monkeypatch.setenv("PLAYHEAD_API_KEY", server.key())
        agent = (*AGENT, "--exit-0")
        begun = blame("bad", *NOT_WRONG, "--max-calls", 4, "--json", agent=agent).json
        found = blame(*NOT_WRONG, *ROOMY, "--json", agent=agent).json
        assert (found["step"], found["experiment"]) == (1, begun["experiment"])
        with playhead.Client() as client:
            curve = client.blame("bad")
            assert (curve.step, curve.confidence) == (1, found["confidence"])
            assert (curve.trials, curve.live_calls) == (len(forks()), len(bad.requests))
            with pytest.raises(ApiError, match="has no trials"):
                client.blame(found["alternative"]["run"])


def test_a_tape_file_that_is_in_no_store(bad):
    command("export", "bad", "-o", "bad.jsonl")
    command("rm", "bad")
    begun = blame("./bad.jsonl", "--max-calls", 2, "--json").json
    resumed = blame("./bad.jsonl", "--max-calls", 2, "--json").json
    assert begun.pop("stopped")["cause"] == resumed.pop("stopped")["cause"] == "cap"
    assert (begun["trials"], resumed) == (1, begun)


def test_a_trial_does_not_stand_for_a_run_that_only_took_its_parents_name(bad):
    command("export", "bad", "-o", "bad.jsonl")
    command("rm", "bad")
    bad.record("other")
    blame("./bad.jsonl", "--max-calls", 1)
    assert command("show", "--json").json["run"].startswith("trial-")


def samples(*options):
    return command("fork", "bad", "--at", 1, *options, *AGENT)


def test_samples_of_a_change_that_helps(bad):
    bad.play = lambda turn: "wrong" if turn == 1 else "right"
    done = samples("--response", "right", "--samples", 4, "--jobs", 2)
    assert done.out.splitlines()[:3] == [
        "AT STEP 1  SUCCEEDED  RATE  95% INTERVAL",
        "Edited        4 of 4  100%  51% to 100%",
        "Unedited      0 of 4    0%  0% to 49%",
    ]
    assert "The change helped: luck is unlikely to explain the difference." in done.out
    assert "Difference: +100 percentage points (95% interval +15 to +100)." in done.out
    assert "may spend 128 live calls in all" in done.err
    assert ([fork["fork_step"] for fork in forks()], len(bad.requests)) == ([1] * 8, 12)
    assert blame("bad", "--max-calls", 0, "--json").json["trials"] == 0


def test_samples_that_luck_explains_with_an_outage_made_up_for(bad):
    answers = cycle(["right", "wrong"])
    bad.play = lambda turn: next(answers) if turn == 1 else "right"
    bad.script(error(500, "Oops."))
    found = samples("--response", "right", "--samples", 2, *NOT_WRONG, "--json").json
    assert (found["edited"]["rate"], found["unedited"]["rate"], found["trials"]) == (1, 0.5, 4)
    assert (found["beyond_luck"], len(found["uncounted"])) == (False, 1)


def test_samples_never_send_a_model_that_the_cap_cannot_price(bad):
    done = samples("--model", "home-made", "--samples", 2, "--max-cost", 1)
    assert (done.status, bad.requests) == (1, [])
    assert "home-made has no known price" in done.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--samples", 2), "compares a change with none"),
        (("--samples", 2, "--response", "x", "--no-live"), "Leave --no-live out"),
        (("--samples", 2, "--response", "x", "--name", "y"), "Leave --name out"),
        (("--samples", 2, "--tool-result", "1"), "Step 1 is a model call"),
        (("--max-calls", 0), "go with --samples"),
    ],
)
def test_samples_refused(bad, options, message):
    done = samples(*options)
    assert (done.status, bad.requests, message in done.err) == (2, [], True)


@pytest.mark.parametrize(
    ("edited", "in_git", "resumes"),
    [("passed", False, False), ("lib/tools.py", True, False), ("notes.txt", True, True)],
)
def test_trials_of_other_code_are_not_pooled(bad, edited, in_git, resumes):
    if in_git:
        subprocess.run(["git", "init", "-q"], check=True)
    Path("lib").mkdir()
    for name in ("passed", "lib/tools.py", "notes.txt"):
        Path(name).write_text("#!/bin/sh\n! grep -q wrong\n")
    options = "bad", "--check", "sh passed", "--json", "--max-calls"
    assert blame(*options, 2).json["trials"] == 1

    Path(edited).write_text("#!/bin/sh\n! grep -q wron\n")
    again = blame(*options, 0)

    assert (again.json["trials"], "starts afresh" in again.err) == (int(resumes), not resumes)


@pytest.mark.parametrize(
    ("change", "resumes"),
    [
        ("REGION", False),
        *(
            pytest.param(*each, marks=pytest.mark.whole)
            for each in [
                ("SSH_CONNECTION", True),
                ("OPENAI_API_KEY", True),
                ("site/tool-1.dist-info/RECORD", False),
                (".env", False),
                ("agent.yaml", False),
                ("node_modules/@a/tool/package.json", False),
                ("site/tool.py", False),
            ]
        ),
    ],
)
def test_trials_in_other_surroundings_only_count_towards_the_cap(bad, monkeypatch, change, resumes):
    def set_to(value):
        if change.isupper():
            monkeypatch.setenv(change, value * 20)
        else:
            Path(change).parent.mkdir(parents=True, exist_ok=True)
            Path(change).write_text(f"A={value}")

    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    set_to("1")
    first = blame("bad", "--json", "--max-calls", 2).json
    set_to("2")
    done = blame("bad", "--json", "--max-calls", first["live_calls"])
    again = done.json

    assert (first["trials"], again["trials"]) == (1, int(resumes))
    assert ("ran with other variables" in done.err) != resumes
    assert again["live_calls"] == first["live_calls"] == len(bad.requests)


def test_the_trials_of_a_fork_have_its_model_and_system_prompt(bad):
    bad.play = lambda turn: "wrong"
    with playhead.fork("bad", at=1, name="other", model="gpt-4o", system="Be brief."):
        conversation = Chat("Go on.", tools=False)
        for _ in range(3):
            conversation.ask().say("Go on.")
    bad.requests.clear()

    blame("other", "--max-calls", 3)

    sent = {(each.json["model"], each.json["messages"][0]["content"]) for each in bad.requests}
    assert sent == {("gpt-4o", "Be brief.")}
