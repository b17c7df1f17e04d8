"""What `playhead try` says of a try that is partial, unfinished or of several agents."""

import json

import pytest

import playhead
from tests.support.exchange import Reply, json_reply
from tests.support.talk import Responses
from tests.support.team_server import TeamServer
from tests.support.wire import RESPONSES, chat, command, everything_stored, record, says

DOWN = json_reply({"error": {"message": "The model is down."}}, 500)


def stops(reason, text=None, **fields):
    reply = json.loads(says(text, **fields).body)
    reply["choices"][0]["finish_reason"] = reason
    return json_reply(reply)


def agents(*prompts):
    return [
        chat({"role": "system", "content": each}, f"task {n}") for n, each in enumerate(prompts)
    ]


def prompts_sent(provider):
    talks = (request.json["messages"] for request in provider.requests)
    return [prompt for _, prompt in sorted((m[-1]["content"], m[0]["content"]) for m in talks)]


@pytest.mark.parametrize("remote", [False, True])
def test_a_saved_try_says_how_far_it_came_and_why(steady, monkeypatch, tmp_path, request, remote):
    if remote:
        server = TeamServer(tmp_path / "served").ready()
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", server.first_key)
    steady.standing_reply = says("Yes.")
    record(*(chat(f"question {n}") for n in range(12)))
    steady.script(*[says("Yes.")] * 3)
    steady.standing_reply = DOWN

    assert command("try", "run").status == 1

    name = command("runs", "--json").json["runs"][0]["run"]
    for listing in (command("show", name), command("diff", "run", name)):
        assert "3 of 12 steps answered. Step " in listing.out
        assert "answered 500: The model is down." in listing.out


@pytest.mark.parametrize(
    ("reply", "reason", "words"),
    [
        (stops("length"), "token_limit", "cut off at the token limit"),
        (stops("length", "Yes."), "token_limit", "cut off at the token limit"),
        (stops("content_filter"), "filtered", "refused or filtered by the provider"),
        (stops("stop", refusal="I cannot."), "refusal", "refused by the model"),
    ],
)
def test_an_unfinished_answer_is_no_decision_and_no_success(steady, reply, reason, words):
    steady.script(says("Yes."))
    record(chat("Well?"))
    steady.standing_reply = reply

    result, printed = command("try", "run", "--json").json, command("try", "run").out

    (step,), totals = result["diff"]["steps"], result["diff"]["totals"]
    assert (step["original"]["stop_reason"], step["replay"]["stop_reason"]) == (None, reason)
    assert (result["replay"]["outcome"], result["diff"]["verdict"]) == (
        "failure",
        f"Step 0: {words}.",
    )
    assert (totals["decisions_kept"], totals["tool_calls_kept"]) == (0, 0)
    assert f"the new answer was {words}" in printed
    assert "decision first changes" not in printed


def test_a_refusal_of_the_responses_api_is_named(steady):
    record({"model": "gpt-4o", "input": "Well?"}, path=RESPONSES)
    content = [{"type": "refusal", "refusal": "I cannot."}]
    steady.script(
        json_reply({"output": [{"type": "message", "role": "assistant", "content": content}]})
    )
    assert "step 0: refused by the model." in command("try", "run").out


def test_an_answer_that_was_recorded_cut_off_may_be_so_again(steady):
    steady.standing_reply = stops("length", "Y")
    record(chat("Well?", max_tokens=1))
    result = command("try", "run", "--json").json
    assert (result["replay"]["outcome"], result["diff"]["verdict"]) == (
        "success",
        "No decision changes.",
    )


def test_a_total_with_an_unknown_cost_is_a_lower_bound(steady):
    steady.standing_reply = says("Yes.")
    record(chat("one"), chat("two"))
    unmetered = json.loads(says("Yes.").body) | {"usage": None}
    steady.script(Reply(json.dumps(unmetered).encode()))
    recorded, tried = command("try", "run").out.splitlines()[-2:]
    assert (" $0.0070" in recorded, "at least $0.0035" in tried) == (True, True)


def test_each_agents_prompt_is_replaced_on_its_own(steady):
    record(*agents("Plan.", "Code.", "Check.", "Code."))
    steady.requests.clear()

    assert command("try", "run", "--system-of", 3, "Write.").status == 0
    assert prompts_sent(steady) == ["Plan.", "Write.", "Check.", "Write."]

    assert "3 system prompts, which all became" in command("try", "run", "--system=One.").out
    refused = command("try", "run", "--step=0", "--system-of", 1, "Write.")
    assert (refused.status, "--system-of: step 1 has no prompt" in refused.err) == (2, True)


def test_refusals_name_options_and_settings_are_stored_masked(steady):
    record(chat("Well?"))
    refused = command("try", "run", "--max-cost=0.00001").err
    assert ("with --max-tokens," in refused, "maxTokens" in refused) == (True, False)

    key = steady.env["OPENAI_API_KEY"]
    name = command("try", "run", f"--system=Use {key}.", "--json").json["replay"]["run"]
    assert command("show", name, "--json").json["fork"]["tried"]["overrides"]["systemPrompt"]
    assert key.encode() not in everything_stored()


def test_a_prompt_that_the_provider_holds_belongs_to_the_later_steps_too(steady):
    agent = Responses(state="previous")
    agent.history.insert(0, {"role": "system", "content": "Old."})
    with playhead.record("run"):
        agent.run()
    steady.requests.clear()

    assert command("try", "run", "--system-of", 0, "New.").status == 0

    assert [(b"Old." in r.body, b"New." in r.body) for r in steady.requests] == [(False, True)] * 2
