"""Forks against a provider that has forgotten the recording, and checks every seal."""

import os
from copy import deepcopy
from functools import partial

import pytest

import playhead
from playhead.providers.parse_cache import ParseCache
from playhead.runner.catalog import RunCatalog
from tests.support.needs import slow
from tests.support.talk import Anthropic, Gemini, Refused, Responses, post, weather_call

pytestmark = pytest.mark.filterwarnings("ignore:dropped from")

REASONING = {"reasoning": {"effort": "low"}}
THINKING = partial(Anthropic, thinking={"type": "enabled", "budget_tokens": 1024})
SIGNING = partial(Gemini, model="gemini-3-pro")
STATES = ("inline", "previous", "reference", "conversation")
CLIENTS = {
    **{state: partial(Responses, state=state) for state in STATES},
    **{f"{state}-reasoning": partial(Responses, state=state, **REASONING) for state in STATES},
    "thinking": THINKING,
    "thought-signatures": SIGNING,
}


def agent(client):
    talk = client()
    talk.run()
    return talk.say("And in Oslo?").run(lambda city: f"snow in {city}")


def record(provider, client):
    with playhead.record("parent"):
        agent(client)
    provider.requests.clear()


def dropped(run):
    steps = RunCatalog(os.environ).load(run, ParseCache()).model_steps
    return sorted({what for step in steps for what in step.call.dropped})


@pytest.mark.parametrize("forgotten", [True, slow(False)], ids=["forgotten", "held"])
@pytest.mark.parametrize("name", CLIENTS)
def test_fork_goes_live_whatever_the_provider_holds(name, forgotten, steady):
    client, first = CLIENTS[name], int(name.startswith("conversation"))
    record(steady, client)
    if forgotten:
        steady.forget()
    conversations = deepcopy(steady.conversations)

    for at, change, expected in [
        (0, {"response": weather_call("Rome")}, "snow in Oslo"),
        (1, {"tool_result": "sun"}, "snow in Oslo"),
        (2, {"response": "No idea."}, "snow in Oslo"),
        (3, {"response": weather_call("Rome")}, "snow in Rome"),
        (4, {"tool_result": "wind"}, "wind"),
        (2, {"system": "Be brief."}, "snow in Oslo"),
        (5, {"model": "gemini-3-other"}, "snow in Oslo"),
    ]:
        with playhead.fork("parent", at=first + at, **change) as fork:
            assert expected in agent(client)
        assert b"What is the weather" in steady.requests[0].body
        first_change = playhead.diff("parent", fork.run).first_divergence
        assert first_change.a == first + at
        steady.requests.clear()

    assert steady.conversations == conversations


@pytest.mark.parametrize("name", CLIENTS)
def test_fork_of_a_fork_goes_live_and_a_rewind_changes_nothing(name, steady):
    client, first = CLIENTS[name], int(name.startswith("conversation"))
    record(steady, client)
    with playhead.fork("parent", at=first + 1, tool_result="sun", name="child"):
        agent(client)
    with playhead.fork("parent", at=first + 1, tool_result="sun", live=False, name="stale"):
        agent(client)
    steady.forget()

    for parent in ("child", "stale"):
        with playhead.fork(parent, at=first + 5) as fork:
            agent(client)
        assert b'"sun"' in steady.requests[-1].body
        assert playhead.diff(parent, fork.run).first_divergence is None


@pytest.mark.parametrize(
    ("client", "change", "seal", "said"),
    [
        (THINKING, {}, b'"signature"', None),
        (THINKING, {"model": "other"}, b'"signature"', "thinking blocks signed for another"),
        (THINKING, {"system": "Hi."}, b'"signature"', "thinking blocks signed for another"),
        (CLIENTS["previous-reasoning"], {"system": "Hi."}, b"encrypted_content", None),
        (CLIENTS["inline-reasoning"], {"model": "o"}, b"encrypted_content", "reasoning of another"),
        (SIGNING, {"system": "Hi."}, b"++++////", None),
        (SIGNING, {"model": "gemini-3-other"}, b"++++////", "thought signatures of another"),
    ],
)
def test_seals_go_along_or_their_loss_is_said(client, change, seal, said, steady):
    record(steady, client)
    steady.forget()

    with playhead.fork("parent", at=5, **change) as fork:
        agent(client)

    assert (seal in steady.requests[0].body) == (said is None)
    assert [what[: len(said)] for what in dropped(fork.run)] == ([said] if said else [])


def test_calls_of_a_model_that_signs_nothing_pass_with_one_that_demands_it(steady):
    record(steady, Gemini)

    with playhead.fork("parent", at=5, model="gemini-3-pro"):
        assert "snow" in agent(Gemini)


def test_conversation_from_before_the_recording_is_refused_by_name(steady):
    held = post("OPENAI_BASE_URL", "/conversations", {})["id"]
    client = partial(Responses, state="conversation", conversation=held)
    record(steady, client)

    with pytest.raises(playhead.UsageError, match=held), playhead.fork("parent", at=2):
        pytest.fail("the agent started")
    with playhead.fork("parent", at=1, tool_result="sun", live=False):
        agent(client)

    assert steady.requests == []


def test_items_are_never_added_to_the_recorded_conversation(steady):
    def add_item():
        talk = CLIENTS["conversation"]()
        talk.run()
        with pytest.raises(Refused):
            post("OPENAI_BASE_URL", f"/conversations/{talk.fields['conversation']}/items", {})

    with playhead.record("parent"):
        add_item()
    steady.requests.clear()

    with pytest.raises(playhead.RecordingError, match="conv_"), playhead.fork("parent", at=3):
        add_item()

    assert [request.route for request in steady.requests] == ["/v1/responses"]


def test_previous_response_from_before_the_recording_is_passed_on(steady):
    held = post("OPENAI_BASE_URL", "/responses", {"model": "m", "input": "Hello."})["id"]
    client = partial(Responses, state="previous", previous_response_id=held)
    record(steady, client)

    with playhead.fork("parent", at=4, tool_result="wind"):
        assert agent(client) == "The weather: wind"

    assert [request.json["previous_response_id"] for request in steady.requests] == [held]


@pytest.mark.parametrize("change", [{"model": "gemini-3-pro"}, {"system": "Be brief."}])
def test_cached_content_is_passed_on_but_takes_no_override(change, steady):
    client = partial(Gemini, tools=False, cachedContent="cachedContents/abc")
    record(steady, client)

    with (
        pytest.raises(playhead.UsageError, match="cachedContents/abc"),
        playhead.fork("parent", at=1, **change),
    ):
        pytest.fail("the agent started")
    with playhead.fork("parent", at=1):
        agent(client)

    assert [request.json["cachedContent"] for request in steady.requests] == ["cachedContents/abc"]
