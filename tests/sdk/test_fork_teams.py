"""Forks of agents that work together: one inside another's tool, or one after another."""

import json

import pytest

import playhead
from tests.sdk.test_fork import record, results_seen
from tests.support.talk import DIALECTS, Chat, calls, says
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


def test_a_change_reaches_the_parent_of_a_sub_agent_that_remembers(steady):
    def agent():
        expert = Chat(tools=False).ask()
        Chat("Ask an expert.").run(lambda city: expert.say(city).ask().text)

    record(steady, agent, says("Hello."), calls("Oslo"), says("Rain."), says("So, rain."))
    with playhead.fork("parent", at=3, response="Sun."):
        agent()
    assert results_seen(steady) == [["Sun."]]


def test_with_no_live_call_the_parents_answer_is_stale(steady):
    record(steady, delegate, *DELEGATED)
    with playhead.fork("parent", at=4, response="Sun.", live=False) as fork:
        delegate()
    steps = json.loads(command("show", fork.run, "--json").out)["steps"]
    assert (steps[1]["response"], steps[5]["stale"]) == ("Sun.", True)


def test_a_result_is_still_restored_while_another_conversation_goes_live(steady):
    def agent(result):
        other = Chat("Hello?", tools=False).ask()
        talk = Chat().ask()
        other.say("Still there?").ask()
        talk.answer(result).ask()

    record(steady, lambda: agent("rain"), says("Yes."), calls("Oslo"), says("Yes!"), says("Rain."))
    with playhead.fork("parent", at=3):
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
