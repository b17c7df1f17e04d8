import json
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import playhead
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

CLIENTS = {
    "chat": Chat,
    "responses": Responses,
    "previous-response": partial(Responses, state="previous"),
    "anthropic": Anthropic,
    "no-call-ids": Gemini,
    "invented-call-ids": partial(Gemini, invent=True),
}
every_client = pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)


def record(provider, agent, *replies):
    provider.script(*replies)
    with playhead.record("parent"):
        result = agent()
    provider.requests.clear()
    provider.forget()
    return result


def results_seen(provider):
    """The tool results in each chat request that reached the provider."""
    return [
        [message["content"] for message in request.json["messages"] if message["role"] == "tool"]
        for request in provider.requests
    ]


def two_rounds(client, results=("rain", "snow")):
    talk = client()
    talk.run(lambda city: results[0])
    talk.say("And in Oslo?").run(lambda city: results[1])


@every_client
def test_edited_result_costs_one_live_call_and_the_fork_replays(client, steady):
    record(steady, lambda: client().run())

    with playhead.fork("parent", at=1, tool_result="sun") as fork:
        answer = client().run(lambda city: "hail")
    with playhead.replay(fork.run):
        assert client().run(lambda city: "fog") == answer
    with playhead.replay("parent"):
        assert "rain" in client().run()

    assert "sun" in answer
    assert len(steady.requests) == 1
    first = playhead.diff("parent", fork.run).first_divergence
    assert (first.a, first.b, first.kind) == (1, 1, "decision")


@every_client
def test_fork_of_a_fork_inherits_the_edits_before_its_cut(client, steady):
    record(steady, lambda: two_rounds(client))
    with playhead.fork("parent", at=1, tool_result="sun", name="child"):
        two_rounds(client)
    steady.requests.clear()
    steady.forget()

    with playhead.fork("child", at=4, tool_result="wind", name="grandchild"):
        two_rounds(client, ("hail", "hail"))
    with playhead.replay("grandchild"):
        two_rounds(client, ("fog", "fog"))

    [sent] = [request.body.decode() for request in steady.requests]
    assert [sent.count(word) for word in ("sun", "wind", "hail", "rain")] == [2, 1, 0, 0]
    assert playhead.diff("child", "grandchild").first_divergence.a == 4


def test_rewind_to_an_edited_step_drops_its_edit(steady):
    record(steady, lambda: Chat().run())
    with playhead.fork("parent", at=1, tool_result="sun", name="child"):
        Chat().run()

    with playhead.fork("child", at=1):
        assert Chat().run() == "The weather: rain"
    with playhead.fork("child", at=2):
        assert Chat().run() == "The weather: sun"


@every_client
def test_edited_answer_is_served_and_the_rest_is_live(client, steady):
    record(steady, lambda: client().run())

    with playhead.fork("parent", at=0, response=weather_call("Oslo")) as fork:
        answer = client().run(lambda city: f"snow in {city}")
    with playhead.replay(fork.run):
        assert client().run(lambda city: f"snow in {city}") == answer

    assert "snow in Oslo" in answer
    assert len(steady.requests) == 1


@every_client
@pytest.mark.parametrize(
    ("at", "edit"), [(0, {"response": weather_call("Rome")}), (1, {"tool_result": "sun"})]
)
def test_without_live_the_recording_plays_on(client, at, edit, steady):
    record(steady, lambda: two_rounds(client))

    with playhead.fork("parent", at=at, live=False, **edit) as fork:
        two_rounds(client, ("hail", "snow"))
    with playhead.replay(fork.run):
        two_rounds(client, ("hail", "snow"))

    assert (steady.requests, fork.remaining) == ([], 0)
    assert playhead.diff("parent", fork.run).first_divergence.a == at


@pytest.mark.parametrize("seed", range(len(CLIENTS)))
def test_rewind_to_any_step_equals_its_parent(seed, steady):
    client = list(CLIENTS.values())[seed]
    cities = random.Random(seed).sample(["Paris", "Oslo", "Rome"], k=seed % 3 + 1)

    def agent():
        talk = client(" and ".join(cities))
        talk.run(str.upper)
        talk.say("Rome?").run(str.lower)

    record(steady, agent)
    kinds = "m" + "t" * len(cities) + "mmtm"
    for at in range(len(kinds)):
        steady.requests.clear()
        steady.forget()
        with playhead.fork("parent", at=at) as fork:
            agent()
        assert playhead.diff("parent", fork.run).first_divergence is None
        assert len(steady.requests) == kinds[at:].count("m")


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    ("override", "kind"), [({"model": "other-model"}, "config"), ({"system": "Be brief."}, "input")]
)
def test_overrides_change_only_the_live_half(client, override, kind, steady):
    record(steady, lambda: client().run())

    with playhead.fork("parent", at=2, **override) as fork:
        client().run()
    with playhead.replay(fork.run):
        client().run()

    [sent] = steady.requests
    assert next(iter(override.values())) in sent.path + sent.body.decode()
    first = playhead.diff("parent", fork.run).first_divergence
    assert (first.a, first.kind) == (2, kind)


@pytest.mark.parametrize("call_id", [None, "", "call_0"], ids=["unique", "empty", "reused"])
class TestOnlyTheEditedCallIsReplaced:
    def test_among_repeats_of_it(self, call_id, steady):
        again = [calls("Paris", call_id=call_id) for _ in range(5)]
        record(steady, lambda: Chat().run(), *again[:3], says("done"))
        steady.script(*again[3:], says("done"))

        with playhead.fork("parent", at=3, tool_result="sun"):
            Chat().run()

        assert results_seen(steady)[-1] == ["rain", "sun", "rain", "rain"]

    def test_among_its_siblings(self, call_id, steady):
        record(steady, lambda: Chat().run(), calls("Paris", "Paris", "Oslo", call_id=call_id))

        with playhead.fork("parent", at=2, tool_result="sun"):
            assert Chat().run() == "The weather: rain; sun; rain"

    def test_across_conversations(self, call_id, steady):
        def agent():
            talks = [Chat("Mine?").ask(), Chat("Yours?").ask()]
            return [talk.answer("rain").ask().text for talk in reversed(talks)]

        record(steady, agent, *(calls("Paris", call_id=call_id) for _ in range(2)))
        steady.script(calls("Paris", call_id=call_id))

        with playhead.fork("parent", at=1, tool_result="sun"):
            assert agent() == ["The weather: rain", "The weather: sun"]

    @pytest.mark.parametrize(
        ("turns", "at", "expected"),
        [
            (1, 1, [["sun"], ["Oslo"], ["Rome"]]),
            (1, 3, [["sun"], ["Rome"]]),
            (2, 1, [["sun"], ["sun", "Oslo"], ["Oslo", "Rome"]]),
            (2, 3, [["Paris", "sun"], ["sun", "Rome"]]),
        ],
    )
    def test_in_a_sliding_window(self, call_id, turns, at, expected, steady):
        def agent(tool=str):
            talk = Chat()
            while talk.ask().calls:
                talk.answer(tool(talk.calls[0][1]["city"]))
                del talk.history[1 : -2 * turns]

        replies = [calls(city, call_id=call_id) for city in ("Paris", "Oslo", "Rome")]
        record(steady, agent, *replies)
        steady.script(*replies[at // 2 + 1 :])

        with playhead.fork("parent", at=at, tool_result="sun") as fork:
            agent()
        with playhead.replay(fork.run):
            agent()

        assert results_seen(steady) == expected
        first = playhead.diff("parent", fork.run).first_divergence
        assert (first.a, first.kind) == (at, "decision")


@pytest.mark.parametrize("call_id", ["", "call_0"], ids=["empty", "reused"])
class TestAForkStopsWhereACallHasATwin:
    @pytest.mark.parametrize("turns", [1, 2])
    def test_in_a_sliding_window(self, call_id, turns, steady):
        def agent():
            talk = Chat()
            while talk.ask().calls:
                del talk.answer("rain").history[1 : -2 * turns]

        replies = [calls("Paris", call_id=call_id) for _ in range(3)]
        record(steady, agent, *replies)
        steady.script(*replies[1:])

        stopped = pytest.raises(Refused, match="no id of its own")
        with stopped, playhead.fork("parent", at=1, tool_result="sun"):
            agent()

        assert results_seen(steady) == [["sun"], ["sun", "rain"]][:turns]

    @pytest.mark.parametrize("at", [1, 3])
    def test_in_equal_conversations(self, call_id, at, steady):
        def agent():
            for talk in [Chat().ask(), Chat().ask()]:
                talk.answer("rain").ask()

        record(steady, agent, *(calls("Paris", call_id=call_id) for _ in range(2)))
        steady.script(*[calls("Paris", call_id=call_id)] * (at == 1))

        stopped = pytest.raises(Refused, match="no id of its own")
        with stopped, playhead.fork("parent", at=at, tool_result="sun"):
            agent()

        assert ["sun"] not in results_seen(steady)

    def test_but_not_once_the_twins_conversation_has_gone_on(self, call_id, steady):
        def agent():
            return [Chat().run(), Chat().run()]

        twice = [calls("Paris", call_id=call_id), says("Rain.")] * 2
        record(steady, agent, *twice)
        with playhead.fork("parent", at=4, tool_result="sun"):
            assert agent() == ["Rain.", "The weather: sun"]


def ask(question):
    return Chat(question, tools=False).ask().text


class TestEachRequestIsDecidedAlone:
    @pytest.fixture(autouse=True)
    def parent(self, steady):
        record(steady, lambda: [ask(each) for each in "abc"], says("A"), says("B"), says("C"))

    def test_steps_up_to_the_live_point_are_served_after_a_live_call(self):
        with playhead.fork("parent", at=2):
            assert [ask(each) for each in "cba"] == ["You said: c", "B", "A"]

    def test_continuation_of_a_live_step_is_live_while_steps_are_owed(self):
        with playhead.fork("parent", at=2):
            assert Chat("c", tools=False).ask().say("d").ask().text == "You said: d"
            assert [ask("a"), ask("b")] == ["A", "B"]

    def test_continuation_of_an_edit_is_live_while_steps_are_owed(self):
        with playhead.fork("parent", at=1, response="edited"):
            assert Chat("b", tools=False).ask().say("d").ask().text == "You said: d"
            assert ask("a") == "A"

    def test_new_question_before_the_cut_is_a_divergence(self, steady):
        with pytest.raises(playhead.TapeMismatch) as mismatch, playhead.fork("parent", at=1):
            ask("z")

        assert (mismatch.value.step, steady.requests) == (0, [])

    def test_new_question_after_the_cut_is_live(self):
        with playhead.fork("parent", at=1):
            assert [ask("a"), ask("z")] == ["A", "You said: z"]

    def test_new_question_after_the_cut_is_loose_with_no_live_point(self):
        with playhead.fork("parent", at=0, response="edited", live=False):
            assert [ask("a"), ask("z"), ask("c")] == ["edited", "B", "C"]

    def test_fork_with_no_live_point_never_calls_the_provider(self, steady):
        with (
            pytest.raises(playhead.TapeMismatch),
            playhead.fork("parent", at=0, response="edited", live=False),
        ):
            list(map(ask, "abcd"))

        assert steady.requests == []

    def test_stopping_before_the_edit_is_a_mismatch(self):
        with (
            pytest.warns(UserWarning, match="its edit was not applied"),
            pytest.raises(playhead.TapeMismatch, match="never asked for step 1"),
            playhead.fork("parent", at=1, response="edited"),
        ):
            ask("a")


def test_conversations_in_threads_keep_their_own_results(steady):
    cities = ["Paris", "Oslo", "Rome"]
    record(steady, lambda: [Chat(city).run(str) for city in cities])

    with playhead.fork("parent", at=4, tool_result="sun"), ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda city: Chat(city).run(str), reversed(cities)))

    assert answers == ["The weather: Rome", "The weather: sun", "The weather: Paris"]
    assert len(steady.requests) == 3


@pytest.mark.filterwarnings("ignore:the fork made no live call")
def test_failed_step_can_be_given_an_answer(steady):
    def agent():
        try:
            return post("OPENAI_BASE_URL", "/chat/completions", {"messages": []})
        except Refused:
            return None

    assert record(steady, agent) is None
    with playhead.fork("parent", at=0, response="fine"):
        assert "fine" in json.dumps(agent())


BAD_FORKS = [
    ({"at": 0, "tool_result": 1}, "takes a response .* Tool steps: 1"),
    ({"at": 1, "response": "x"}, "takes a tool result .* step 0"),
    ({"at": 4, "response": "x"}, "steps 0 to 3"),
    ({"at": -1, "response": "x"}, "steps 0 to 3"),
    ({"at": 5}, "cannot go live at step 5"),
    ({"at": -1}, "cannot go live at step -1"),
    ({"at": 3, "response": "x"}, "cannot be edited"),
    ({"at": 0, "response": "x", "tool_result": 1}, "not both"),
    ({"at": 0, "response": 7}, "must be text"),
    ({"at": 0, "response": {"role": "user", "content": "x"}}, "must be text"),
    ({"at": 0, "response": {"tool_calls": [{"name": "f", "arguments": "{"}]}}, "JSON object"),
    ({"at": 1, "tool_result": object()}, "must be a JSON value"),
    ({"at": 1, "live": False}, "is a replay"),
    ({"at": 1, "tool_result": 1, "live": False, "model": "m"}, "only live calls"),
    ({"at": 1, "model": " "}, "name is empty"),
    ({"at": 1, "model": "anthropic:"}, "names no model"),
    ({"at": 1, "name": "parent"}, "parent"),
]


def test_bad_fork_is_refused_before_the_agent_starts(steady):
    embed = partial(post, "OPENAI_BASE_URL", "/embeddings", {"model": "e", "input": "x"})
    record(steady, lambda: (Chat().run(), embed()))

    for arguments, message in BAD_FORKS:
        with (
            pytest.raises(playhead.PlayheadError, match=message),
            playhead.fork("parent", **arguments),
        ):
            pytest.fail(f"the agent started with {arguments}")


@pytest.mark.parametrize("in_recording", ["flattened", "a result"])
def test_live_call_that_would_go_without_the_edit_is_not_sent(in_recording, steady):
    def flattening():
        Chat().ask().say("The tool said: rain.")
        Chat("The tool said: rain.", tools=False).ask()

    def forgetting():
        talk = Chat().ask()
        talk.say("Never mind.").ask()

    record(steady, flattening if in_recording == "flattened" else lambda: Chat().run())

    stopped = pytest.raises(playhead.RecordingError, match="edit of step 1 would not reach")
    with stopped, playhead.fork(at=1, tool_result="sun"), pytest.raises(Refused):
        flattening() if in_recording == "flattened" else forgetting()

    assert steady.requests == []


def test_fork_with_no_live_call_says_so_and_nothing_of_inherited_edits(steady):
    record(steady, lambda: Chat().run())
    with playhead.fork("parent", at=1, tool_result="sun"):
        Chat().run()

    with pytest.warns(UserWarning, match="live") as said, playhead.fork(at=2, response="hi"):
        Chat().run()

    assert [str(each.message) for each in said] == [
        "the fork made no live call: the agent asked no model anything new."
    ]


def test_fork_one_past_the_last_step_is_refused(steady):
    record(steady, lambda: Chat().run())

    with pytest.raises(playhead.UsageError, match="has steps 0 to 2"), playhead.fork(at=3):
        pass
