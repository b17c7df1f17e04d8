"""Forks of agents that work together: one inside another's tool, or one after another."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from functools import partial

import pytest

import playhead
from playhead.session import holding
from tests.sdk.test_fork import ask, record, results_seen
from tests.support.talk import (
    DIALECTS,
    Anthropic,
    Chat,
    Gemini,
    Refused,
    Responses,
    calls,
    post,
    says,
    weather_call,
)
from tests.support.wire import command

FORECAST = {"forecast": "rain all week", "windy": True}


def delegate():
    """Steps 2 to 4 are the sub-agent's."""
    return Chat("Ask an expert about Paris.").run(lambda city: Chat().run())


DELEGATED = calls("Paris"), calls("Paris"), says("Rain."), says("The expert says rain.")


@pytest.mark.parametrize(
    "change",
    [{"at": 3, "tool_result": "sun"}, {"at": 4, "response": "Sun."}, {"at": 4}, {"at": 2}],
    ids=["result", "answer", "rewind", "whole-sub-agent"],
)
def test_a_change_in_a_sub_agent_reaches_its_parent(change, steady):
    record(steady, delegate, *DELEGATED)
    steady.script(*[says("Sun.")] * ("response" not in change))

    with playhead.fork("parent", **change) as fork:
        delegate()
    with playhead.replay(fork.run):
        delegate()

    assert results_seen(steady)[-1] == ["Sun."]
    assert fork.drifted == []
    assert playhead.diff("parent", fork.run).first_divergence.a == change["at"]


def test_a_change_reaches_the_parent_of_a_sub_agent_that_remembers(steady):
    def agent():
        expert = Chat().ask().answer("Noted.")
        Chat("Ask an expert.").run(lambda city: expert.say(city).ask().calls[0][1]["city"].upper())

    record(steady, agent, calls("Rome"), calls("Oslo"), calls("Bergen"), says("So, Bergen."))
    with playhead.fork("parent", at=4, response=weather_call("Bodø")):
        agent()
    assert results_seen(steady) == [["BODØ"]]


def test_with_no_live_call_the_parents_answer_is_stale(steady):
    record(steady, delegate, *DELEGATED)
    with playhead.fork("parent", at=4, response="Sun.", live=False) as fork:
        delegate()
    steps = json.loads(command("show", fork.run, "--json").out)["steps"]
    assert (steps[1]["response"], steps[5]["stale"]) == ("Sun.", True)


def test_a_result_is_still_restored_while_another_conversation_goes_live(steady):
    def agent(result):
        other = Chat("And in Rome?").ask()
        talk = Chat().ask()
        other.answer("sun").ask()
        talk.answer(result).ask()

    record(steady, lambda: agent("rain"), calls("Rome"), calls("Oslo"), says("Sun."), says("Rain."))
    with playhead.fork("parent", at=4):
        agent("hail")
    assert results_seen(steady)[-1] == ["rain"]


def team(client, passed_on, result=FORECAST, task="Plan a trip."):
    """The first member's result goes to the second as text."""
    looker = client().ask()
    client(task, tools=False).say(passed_on(result)).ask()
    looker.answer(json.dumps(result)).ask()


WRITERS = {"as-it-is": json.dumps, "labelled": lambda result: f"[looker] got: {result}. Go on."}


@pytest.mark.parametrize("now", [FORECAST, {"forecast": "hail"}], ids=["same", "drifted"])
@pytest.mark.parametrize("passed_on", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("client", DIALECTS[:3])
def test_an_edit_reaches_the_agent_that_is_told_the_result(client, passed_on, now, steady):
    record(steady, lambda: team(client, passed_on))

    with playhead.fork("parent", at=1, tool_result={"forecast": "sun"}) as fork:
        team(client, passed_on, now)
    with playhead.replay(fork.run):
        team(client, passed_on, now)

    sent = [json.dumps(request.json) for request in steady.requests]
    assert [("sun" in each, "rain" in each, "hail" in each) for each in sent] == [
        (True, False, False)
    ] * 2


@pytest.mark.parametrize(
    ("result", "question", "later"),
    [
        ("rain", "Weather?", "Will it rain?"),
        ("rain all week in Paris", "Is it rain all week in Paris?", "So, rain all week in Paris?"),
    ],
    ids=["short", "said-before"],
)
def test_the_users_own_words_are_not_taken_for_the_result(result, question, later, steady):
    def agent():
        talk = Chat(question)
        talk.run(lambda city: result)
        talk.say(later).ask()

    record(steady, agent, calls("Paris"), says("Rain."), says("Yes."))
    steady.script(says("Sun."), says("No."))
    with playhead.fork("parent", at=1, tool_result="sun"):
        agent()
    sent = steady.requests[-1].json["messages"]
    assert [each["content"] for each in sent] == [question, None, "sun", "Sun.", later]


def test_an_edit_reaches_a_transcript_that_a_handoff_puts_in_the_models_role(steady):
    def agent():
        looker = Chat()
        looker.run(lambda city: json.dumps(FORECAST))
        payer = Chat("Plan a trip.", tools=False)
        payer.history.insert(0, {"role": "assistant", "content": json.dumps(looker.history[2])})
        payer.ask()

    record(steady, agent, calls("Paris"), says("Over to you."), says("Stay in."))
    with playhead.fork("parent", at=1, tool_result={"forecast": "sun"}):
        agent()
    retold = json.loads(steady.requests[-1].json["messages"][0]["content"])
    assert json.loads(retold["content"]) == {"forecast": "sun"}


@pytest.mark.parametrize("client", DIALECTS[:3])
def test_an_edit_reaches_the_parent_to_which_a_sub_agent_hands_the_result(client, steady):
    def expert(city):
        client().run(lambda city: "rain all week in Paris")
        return "Found: rain all week in Paris"

    record(steady, lambda: client("Ask about Paris.").run(expert))
    with playhead.fork("parent", at=3, tool_result="sun"):
        assert "Found: sun" in client("Ask about Paris.").run(expert)


def test_a_live_answer_that_is_passed_on_stays_as_it_is(steady):
    def agent():
        Chat("Plan a trip.", tools=False).say(Chat().run(lambda city: "rain all week long")).ask()

    record(steady, agent, calls("Paris"), says("rain all week long"), says("Stay in."))
    steady.script(says("Sunny, so go out."))
    with playhead.fork("parent", at=1, tool_result="sun"):
        agent()
    assert steady.requests[-1].json["messages"][-1]["content"] == "Sunny, so go out."


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.parametrize("edit", [{"response": "Edited."}, {}], ids=["edit", "rewind"])
def test_a_branch_may_run_ahead_of_one_that_is_still_replayed(edit, loose, steady):
    record(steady, lambda: [ask("research"), ask(f"polish {ask('draft')}")])
    steady.script(*[says("Edited.")] * (not edit))
    with playhead.fork("parent", at=1, loose=loose, **edit), ThreadPoolExecutor() as pool:
        polished = pool.submit(ask, f"polish {ask('draft')}")
        assert not wait([polished], 0.1).done
        assert ask("research") == "You said: research"
        assert polished.result() == "You said: polish Edited."
    assert len(steady.requests) == 1 + (not edit)


def test_a_branch_that_never_catches_up_is_a_divergence(steady, monkeypatch):
    monkeypatch.setattr(holding, "PATIENCE_S", 0.05)
    record(steady, lambda: [ask("research"), ask("draft")])
    with pytest.raises(playhead.TapeMismatch), playhead.fork("parent", at=1, response="Edited."):
        ask(f"polish {ask('draft')}")
    assert steady.requests == []


def test_a_held_request_ends_with_its_fork(steady):
    record(steady, lambda: [ask("research"), ask("draft")])
    with ThreadPoolExecutor() as pool:
        with suppress(playhead.TapeMismatch), playhead.fork("parent", at=1, response="Edited."):
            polished = pool.submit(ask, f"polish {ask('draft')}")
            assert not wait([polished], 0.1).done
        assert polished.exception(timeout=5)
    assert steady.requests == []


def with_prompt(client, text):
    fields = {
        Responses: {"instructions": text},
        Anthropic: {"system": [{"type": "text", "text": text}]},
        Gemini: {"systemInstruction": {"parts": [{"text": text}]}},
    }
    talk = client("Plan a trip.", tools=False, **fields.get(client, {}))
    talk.history[:0] = [] if client in fields else [{"role": "system", "content": text}]
    return talk


@pytest.mark.parametrize("client", DIALECTS)
def test_an_edit_reaches_a_system_prompt_that_is_made_of_the_result(client, steady):
    def agent():
        Chat().run(lambda city: "rain all week in Paris")
        with_prompt(client, "Known: rain all week in Paris.").ask()

    record(steady, agent)
    with playhead.fork("parent", at=1, tool_result="sun"):
        agent()
    sent = json.dumps(steady.requests[-1].json)
    assert ("Known: sun." in sent, "rain" in sent) == (True, False)


def test_an_edit_that_extends_the_result_is_not_put_in_twice(steady):
    old, new = "rain all week long", "rain all week long, then sun"

    def agent():
        told = Chat().run(lambda city: old)
        with_prompt(Chat, told).say(told).ask()

    record(steady, agent, calls("Paris"), says(old), says("Stay in."))
    steady.script(says(new))
    with playhead.fork("parent", at=1, tool_result=new):
        agent()
    sent = steady.requests[-1].json["messages"]
    assert [each["content"] for each in sent] == [new, "Plan a trip.", new]


REFUND = {"order": "A-7", "status": "refunded", "receipt": "RC-482913", "total": 4217.5}
DECLINED = REFUND | {"status": "declined", "receipt": "none", "total": 0}


def told(provider):
    """What the agents with no tools were last told."""
    bodies = [request.json for request in provider.requests]
    return [body["messages"][-1]["content"] for body in bodies if "tools" not in body]


def reporter(write, result=REFUND):
    Chat().run(lambda city: result if isinstance(result, str) else json.dumps(result))
    Chat(write(result), tools=False).ask()


@pytest.mark.parametrize(
    "write",
    [
        "Write to the buyer. Status: {status}".format_map,
        "Quote {receipt} for order {order}.".format_map,
        "**status**: {status} ({receipt}). Again: {receipt}".format_map,
        lambda result: str({"status": result["status"]}),
    ],
    ids=["labelled", "id", "several", "subset"],
)
def test_an_edit_reaches_the_fields_that_the_agent_passes_on(write, steady):
    record(steady, lambda: reporter(write), calls("Paris"), says("Done."), says("Dear buyer"))
    with playhead.fork("parent", at=1, tool_result=DECLINED) as fork:
        reporter(write)
    with playhead.replay(fork.run):
        reporter(write)
    assert told(steady) == [write(DECLINED)]


@pytest.mark.parametrize(
    "sent",
    [str, lambda result: " ".join(f"{name}={value!r}" for name, value in result.items())],
    ids=["dict", "object"],
)
@pytest.mark.parametrize(
    "write", [partial(json.dumps, indent=2), "Status: {status}".format_map], ids=["whole", "field"]
)
def test_an_edit_reaches_a_result_that_the_framework_has_printed(sent, write, steady):
    def agent():
        Chat().run(lambda city: sent(REFUND))
        Chat(write(REFUND), tools=False).ask()

    record(steady, agent, calls("Paris"), says("Done."), says("Dear buyer"))
    with playhead.fork("parent", at=1, tool_result=DECLINED | {"items": ["mug"]}):
        agent()
    assert told(steady) == [write(DECLINED | {"items": ["mug"]})]


@pytest.mark.parametrize(
    "text", ["The order was {status}.", "A-7 status: {status}, B-9 status: refunded"]
)
def test_a_fork_stops_where_a_word_may_or_may_not_be_the_results(text, steady):
    record(steady, lambda: reporter(text.format_map), calls("Paris"), says("Done."), says("Yes."))
    with (
        pytest.raises(Refused, match=r"passes on 'refunded'.* unless it has that text from"),
        playhead.fork("parent", at=1, tool_result=DECLINED),
    ):
        reporter(text.format_map)
    assert told(steady) == []


def test_the_users_next_question_may_name_a_field(steady):
    def agent():
        talk = Chat()
        talk.run(lambda city: json.dumps(REFUND))
        talk.say("Why was it refunded?").ask()

    record(steady, agent, calls("Paris"), says("Done."), says("Late."))
    steady.script(says("No."))
    with playhead.fork("parent", at=1, tool_result=DECLINED):
        agent()
    assert steady.requests[-1].json["messages"][-1]["content"] == "Why was it refunded?"


LOG = "2 tests failed in 14 files\nAssertionError: expected 4, got 5 in test_totals\nexit 1"


@pytest.mark.parametrize(
    ("result", "write", "named"),
    [
        (REFUND, "We owe {total:.2f}.".format_map, "'4217.50'"),
        (LOG, lambda log: f"Fix this: {log.splitlines()[1]}", "'AssertionError: expected 4"),
        ("word " * 40 + "end", lambda text: f"Sum up: {text[:100]}", "'word word"),
    ],
    ids=["field", "line", "shortened"],
)
def test_a_fork_stops_before_it_passes_on_what_the_edit_lacks(result, write, named, steady):
    record(steady, lambda: reporter(write, result), calls("Paris"), says("Done."), says("Yes."))
    with (
        pytest.raises(playhead.RecordingError, match=f"passes on {named}.* nothing in its place"),
        playhead.fork("parent", at=1, tool_result="timed out"),
        suppress(Refused),
    ):
        reporter(write, result)
    assert told(steady) == []


@pytest.mark.parametrize(
    "rule", ["If the status is refunded, thank them.", 'Answer as in {"status": "refunded"}.']
)
def test_instructions_that_name_a_field_are_never_rewritten(rule, steady):
    def agent():
        Chat().run(lambda city: json.dumps(REFUND))
        with_prompt(Chat, rule).ask()

    record(steady, agent)
    with (
        suppress(playhead.RecordingError, Refused),
        playhead.fork("parent", at=1, tool_result=DECLINED),
    ):
        agent()
    prompts = [each.json["messages"][0] for each in steady.requests if "tools" not in each.json]
    assert [each["content"] for each in prompts] == [rule] * ("{" not in rule)


def test_what_the_tool_was_told_is_not_taken_for_its_result(steady):
    def agent():
        Chat().run(lambda city: json.dumps({"city": city, "status": "open"}))
        Chat("Plan a trip to Saint-Jean-de-Luz.", tools=False).ask()

    record(steady, agent, calls("Saint-Jean-de-Luz"), says("Open."), says("Go."))
    with playhead.fork("parent", at=1, tool_result="timed out"):
        agent()
    assert told(steady) == ["Plan a trip to Saint-Jean-de-Luz."]


RAIN = "rain all week long"


@pytest.mark.parametrize(
    ("at", "expected"),
    [(1, ["Oslo: sun", f"Rome: {RAIN}"]), (5, ["Rome: sun"])],
    ids=["first", "second"],
)
def test_an_edit_leaves_the_equal_result_of_another_call_alone(at, expected, steady):
    def agent():
        for city in ("Oslo", "Rome"):
            Chat(f"Look at {city}.").run(lambda city: RAIN)
            Chat(f"{city}: {RAIN}", tools=False).ask()

    later = says("Seen."), says("So."), calls("Rome"), says("Seen."), says("So.")
    record(steady, agent, calls("Oslo"), *later)
    steady.script(*later[at - 1 - (at > 1) :])
    with playhead.fork("parent", at=at, tool_result="sun"):
        agent()
    assert told(steady) == expected


def test_equal_results_in_one_text_are_told_apart_by_their_order(steady):
    def agent():
        Chat().run(lambda city: RAIN)
        Chat(f"Oslo: {RAIN}. Rome: {RAIN}.", tools=False).ask()

    record(steady, agent, calls("Oslo", "Rome"), says("Seen."), says("So."))
    with playhead.fork("parent", at=2, tool_result="sun"):
        agent()
    assert told(steady) == [f"Oslo: {RAIN}. Rome: sun."]


@pytest.mark.parametrize("again", [RAIN, "hail since this morning"], ids=["equal", "another"])
def test_a_prompt_is_edited_only_while_it_must_be_quoting_that_call(again, steady):
    def agent():
        for city, result in {"Oslo": RAIN, "Rome": again}.items():
            Chat(f"Look at {city}.").run(lambda _, result=result: result)
            with_prompt(Chat, f"Known: {RAIN}").say(city).ask()

    later = says("Seen."), says("So."), calls("Rome"), says("Seen."), says("So.")
    record(steady, agent, calls("Oslo"), *later)
    steady.script(*later)
    stopped = pytest.raises(playhead.RecordingError, match="such as another call")
    with (
        stopped if again == RAIN else nullcontext(),
        playhead.fork("parent", at=1, tool_result="sun"),
        suppress(Refused),
    ):
        agent()
    bodies = [request.json for request in steady.requests if "tools" not in request.json]
    prompts = [body["messages"][0]["content"] for body in bodies]
    assert prompts == ["Known: sun"] * (1 if again == RAIN else 2)


def test_what_a_model_reports_of_a_second_try_is_passed_on(steady):
    def agent():
        Chat(f"Report: {Chat().run(lambda city: json.dumps(REFUND))}", tools=False).ask()

    record(steady, agent, calls("Paris"), says("Done."), says("So."))
    steady.script(calls("Paris"), says("At last, receipt RC-482913."))
    with playhead.fork("parent", at=1, tool_result="timed out"):
        agent()
    assert told(steady) == ["Report: At last, receipt RC-482913."]


def test_an_edit_reaches_a_prompt_that_is_made_of_a_drifted_result(steady):
    def agent(result):
        Chat().run(lambda city: result)
        with_prompt(Chat, f"Known: {result}.").ask()

    record(steady, lambda: agent(RAIN))
    with playhead.fork("parent", at=1, tool_result="sun"):
        agent("hail since this morning")
    assert steady.requests[-1].json["messages"][0]["content"] == "Known: sun."


def test_an_edit_reaches_an_input_that_is_one_string(steady):
    def agent():
        Chat().run(lambda city: RAIN)
        post("OPENAI_BASE_URL", "/responses", {"model": Responses.MODEL, "input": f"Known: {RAIN}"})

    record(steady, agent)
    with playhead.fork("parent", at=1, tool_result="sun"):
        agent()
    assert steady.requests[-1].json["input"] == "Known: sun"
