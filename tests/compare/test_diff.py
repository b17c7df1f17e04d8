import json
import random
import tracemalloc

import pytest

import playhead
from tests.support.exchange import Reply, json_reply
from tests.support.talk import DIALECTS, Anthropic, Chat, Gemini, Responses, calls, says
from tests.support.wire import (
    DONE,
    GEMINI,
    MESSAGES,
    RESPONSES,
    assistant,
    chat,
    command,
    delta,
    exported,
    send,
    steps,
    streams,
)

FAILURE = json_reply({"error": {"message": "No."}}, 400)
SYSTEM = {"role": "system", "content": "Be brief."}


@pytest.fixture
def diff(steady):
    """Record two agents and compare them. An agent may be a list of requests with their replies."""

    def compare(*agents):
        runs = []
        for agent in agents:
            with playhead.record() as block:
                if callable(agent):
                    agent()
                for request, reply, *path in () if callable(agent) else agent:
                    steady.script(reply if isinstance(reply, Reply) else says(reply))
                    send(chat(request) if isinstance(request, str) else request, *path)
            runs.append(block.run)
        return playhead.diff(*runs)

    return compare


def rows(diff):
    return [(each.op, each.why, each.a, each.b) for each in diff.aligned]


def limit_for(other):
    """Anthropic's API demands one."""
    return {"max_tokens": 2048} if other is Anthropic else {}


def singles(questions):
    return [(question, question.upper()) for question in questions]


@pytest.mark.parametrize(
    ("a", "b", "kind", "place"),
    [
        (("abc", "x"), ("abd", "x"), "input", "message 0 (user), content, character 2"),
        (("a", "x"), (chat("a", "b"), "x"), "input", "message 1 (user)"),
        (
            (chat(SYSTEM, "a"), "x"),
            (chat(SYSTEM | {"content": "Be bold."}, "a"), "x"),
            "input",
            "message 0 (system), content, character 4",
        ),
        (
            (chat(SYSTEM, SYSTEM, "a"), "x"),
            (chat(SYSTEM, SYSTEM | {"content": "Be bold."}, "a"), "x"),
            "input",
            "message 1 (system), content, character 4",
        ),
        (("a", "yes"), ("a", "yet"), "decision", "content, character 2"),
        (("a", "x"), ("a", FAILURE), "decision", "status, character 0"),
        (("a", "x"), ("a", streams(delta("x"), drop=True)), "decision", "status, character 0"),
        (
            ("a", calls("Rome")),
            ("a", calls("Riga")),
            "decision",
            "tool_calls[0].arguments.city, character 1",
        ),
        (("a", "x"), (chat("a", model="gpt-5"), "y"), "config", "model, character 4"),
        (("a", "x"), (chat("a", temperature=0), "x"), "config", "temperature"),
        (("a", "x"), (chat("a", tools=[Chat.TOOL]), "x"), "config", "tools[0]"),
        (
            ({"model": "e", "input": "ab"}, json_reply({"data": [1]}), "/embeddings"),
            ({"model": "e", "input": "ac"}, json_reply({"data": [2]}), "/embeddings"),
            "input",
            "request.input, character 1",
        ),
    ],
)
def test_first_divergence_is_named_and_placed(a, b, kind, place, diff):
    first = diff([a], [b]).first_divergence

    assert (first.a, first.b, first.kind, first.difference.place) == (0, 0, kind, place)


def test_one_character_deep_in_a_megabyte(diff):
    prompt = "word " * 200_000
    changed = prompt[:765_432] + "X" + prompt[765_433:]

    difference = diff([(prompt, "x")], [(changed, "x")]).first_divergence.difference

    assert difference.at_char == 765_432
    assert "woXd" in difference.got
    assert len(difference.got) < 100


@pytest.mark.parametrize(
    ("a", "b"),
    [
        pytest.param(singles("abc"), singles("cab"), id="order"),
        pytest.param([("a", "x"), ("a", "y")], [("a", "y"), ("a", "x")], id="order-of-samples"),
        pytest.param([("a", calls("Rome"))], [("a", calls("Rome"))], id="ids"),
        pytest.param(
            [("a", "hello")],
            [(chat("a", stream=True), streams(delta("he"), 0.01, delta("llo"), DONE))],
            id="chunks-and-timing",
        ),
        pytest.param([("a", "x")], [("a", json_reply({}, 429)), ("a", "x")], id="retry"),
        pytest.param([("a", FAILURE)], [("a", FAILURE)], id="same-failure"),
        pytest.param([("a", "x")], [(chat("a", user="u", metadata={"a": "b"}), "x")], id="labels"),
    ],
)
def test_no_difference(a, b, diff):
    assert diff(a, b).first_divergence is None


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("abc", "axbc", [("same", 0, 0), ("insert", None, 1), ("same", 1, 2), ("same", 2, 3)]),
        ("abc", "bc", [("delete", 0, None), ("same", 1, 0), ("same", 2, 1)]),
        ("a", "aa", [("same", 0, 0), ("insert", None, 1)]),
        ("aba", "ba", [("delete", 0, None), ("same", 1, 0), ("same", 2, 1)]),
    ],
)
def test_extra_or_missing_step_shifts_nothing(a, b, expected, diff):
    result = diff(singles(a), singles(b))

    assert [(op, a, b) for op, _, a, b in rows(result)] == expected
    assert result.first_divergence.kind == "structure"


def test_extra_round_in_a_tool_loop_keeps_later_steps_paired(diff, steady):
    def loop(*cities):
        return lambda: (steady.script(*map(calls, cities), says("done")), Chat().run(str))

    result = diff(loop("Paris", "Oslo", "Rome"), loop("Paris", "Riga", "Oslo", "Rome"))

    first = result.first_divergence
    assert (first.a, first.b, first.kind) == (2, 2, "decision")
    assert {(3, 5), (4, 6), (5, 7), (6, 8)} <= {(a, b) for _, _, a, b in rows(result)}


def test_later_changes_are_consequences_only_in_their_own_conversation(diff):
    def agent(weather, other):
        return lambda: (Chat().run(lambda city: weather), Chat(other, tools=False).ask())

    result = diff(agent("rain", "a"), agent("sun", "b"))

    assert [(each.why, each.consequence) for each in result.aligned] == [
        (None, False),
        ("decision", False),
        ("input", True),
        ("input", False),
    ]


def test_a_tool_that_is_called_alike_fails_by_itself(diff):
    def agent(question, weather):
        return lambda: Chat(question).run(lambda city: weather)

    result = diff(agent("The weather in Paris?", "rain"), agent("Weather in Paris?", "HTTP 503"))

    assert [(each.why, each.consequence) for each in result.aligned] == [
        ("input", False),
        ("decision", False),
        ("input", True),
    ]


@pytest.mark.parametrize(
    ("said", "fields", "reply", "follows"),
    [
        ("more", {}, "other", True),
        ("less", {}, "z", False),
        ("more", {"temperature": 0}, "z", False),
        ("more", {}, FAILURE, False),
    ],
)
def test_a_step_with_a_change_of_its_own_is_no_consequence(diff, said, fields, reply, follows):
    result = diff(
        [("a", "x"), (chat("a", assistant("x"), "more"), "z")],
        [("a", "y"), (chat("a", assistant("y"), said, **fields), reply)],
    )
    assert [each.consequence for each in result.aligned] == [False, follows]


def test_the_terminal_marks_both_edits_of_a_long_text_and_nothing_else(diff):
    rules = " ".join(f"rule{number}" for number in range(80))
    edited = rules.replace("rule9 ", f"rule9 {'Be kind. ' * 20}").replace("rule70", "law70")
    result = diff([(rules, "x")], [(edited, "x")])
    old, new = command("diff", result.a.run, result.b.run).out.splitlines()[2:4]
    assert ("rule70" in old, "law70" in new, "rule10" in new) == (True, True, True)


def test_first_divergence_is_never_a_consequence_of_a_reordered_run(diff):
    def turns(answer):
        return [("a", answer), (chat("a", assistant(answer), "more"), "z")]

    result = diff([("b", "B"), *turns("x")], [*turns("y"), ("b", "B")])

    assert rows(result) == [
        ("same", None, 0, 2),
        ("changed", "decision", 1, 0),
        ("changed", "input", 2, 1),
    ]


def test_identical_questions_with_their_own_tool_results_may_swap(diff):
    def agent(*weathers):
        return lambda: [Chat().run(lambda city, weather=each: weather) for each in weathers]

    assert diff(agent("rain", "sun"), agent("sun", "rain")).first_divergence is None


def test_marked_tools_compare_by_arguments_and_result(diff):
    def agent(*results):
        def run():
            for key, result in results:
                playhead.tool(name="read")(lambda key, result=result: result)(key)

        return run

    assert diff(agent((1, 1), (2, 2)), agent((2, 2), (1, 1))).first_divergence is None
    assert rows(diff(agent((1, 1)), agent((1, 2)))) == [("changed", "decision", 0, 0)]
    assert rows(diff(agent((1, 1)), agent((2, 1)))) == [("changed", "input", 0, 0)]


@pytest.mark.parametrize(
    "other", [Responses, lambda **fields: Responses(state="previous", **fields), Anthropic, Gemini]
)
def test_dialects_compare(other, diff):
    def agent(client, weather):
        return lambda: client(model="m", **limit_for(other)).run(lambda city: weather)

    same = diff(agent(Chat, "rain"), agent(other, "rain"))
    first = diff(agent(Chat, "rain"), agent(other, "sun")).first_divergence

    # The stand-in's Gemini words its last answer otherwise.
    assert [each.why for each in same.aligned] == [
        None,
        None,
        "decision" if other is Gemini else None,
    ]
    assert (first.a, first.kind) == (1, "decision")


SCHEMA = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
AS_SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA, "strict": True}}


@pytest.mark.parametrize(
    ("fields", "other", "alike"),
    [
        ({"max_completion_tokens": 50}, Responses, {"max_output_tokens": 50}),
        ({"reasoning_effort": "low"}, Responses, {"reasoning": {"effort": "low"}}),
        (
            {"seed": 1, "stop": "."},
            Gemini,
            {"generationConfig": {"seed": 1, "stopSequences": ["."]}},
        ),
        ({"tool_choice": "required"}, Anthropic, {"tool_choice": {"type": "any"}}),
        (
            {"response_format": AS_SCHEMA},
            Anthropic,
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        ),
        ({"logit_bias": {"1": 5}}, Responses, None),
    ],
)
def test_every_parameter_counts_across_apis(fields, other, alike, diff):
    def why(others):
        limit = limit_for(other)
        ours, theirs = Chat(model="m", **fields, **limit), other(model="m", **others, **limit)
        return diff(ours.ask, theirs.ask).aligned[0].why

    assert why({}) == "config"
    assert alike is None or why(alike) != "config"


def test_a_hosted_tool_and_an_images_detail_count_across_apis(diff):
    def asked(detail="low", **fields):
        image = {"type": "input_image", "image_url": "https://a.test/a.png", "detail": detail}
        body = {"model": "m", "input": [{"role": "user", "content": [image]}], **fields}
        return [(body, json_reply({"output": []}), RESPONSES)]

    image = {"type": "image_url", "image_url": {"url": "https://a.test/a.png", "detail": "low"}}
    body = {"model": "m", "messages": [{"role": "user", "content": [image]}]}
    others = asked(), asked("high"), asked(tools=[{"type": "web_search"}])
    firsts = [diff([(body, "x")], each).first_divergence for each in others]

    assert [first.kind for first in firsts] == ["decision", "input", "config"]
    assert "web_search" in str(firsts[2].difference.got)


@pytest.mark.parametrize("seed", range(8))
def test_run_never_differs_from_itself_its_import_or_its_interleaving(seed, steady, tmp_path):
    def agent(order):
        choose = random.Random(seed).choice
        questions = ["Paris", "Oslo, Rome", "Rome", "Paris"]
        talks = [choose(DIALECTS)(choose(questions), tools=choose([True, False])) for _ in range(4)]
        turns = talks * 3
        order.shuffle(turns)
        for talk in turns:
            if talk.ask().calls:
                talk.answer(*(json.dumps(arguments) for _, arguments in talk.calls))
            else:
                talk.say("Oslo")

    for name in ("run", "again"):
        with playhead.record(name):
            agent(random.Random(f"{name} {seed}"))
    command("export", "run", "-o", tmp_path / "run.jsonl")
    command("import", tmp_path / "run.jsonl", "--name", "copy")

    for other in ("run", tmp_path / "run.jsonl", "copy", "again"):
        assert playhead.diff("run", other).first_divergence is None


@pytest.mark.parametrize("field", ["conversation", "previous_response_id"])
def test_history_held_from_before_the_run_is_part_of_the_question(field, diff):
    def agent(handle):
        return [({"input": "go on", field: handle}, json_reply({"output": []}), RESPONSES)]

    first = diff(agent("alice"), agent("bob")).first_divergence

    assert first.kind == "input"
    assert "bob" in str(first.difference.got)
    assert diff(agent("alice"), agent("alice")).first_divergence is None


@pytest.mark.parametrize("other", [Chat, Responses, Anthropic])
@pytest.mark.parametrize("calls_too", [False, True])
def test_item_reference_is_the_item_that_it_names(other, calls_too, diff):
    class Referring(Responses):
        def _echo(self, item):
            return {"id": item["id"]} if calls_too else super()._echo(item)

    def agent(client, **state):
        talk = client("Oslo, Rome", model="m", **state, **limit_for(other))
        return lambda: (talk.run(str.upper), talk.say("Paris").ask())

    assert diff(agent(Referring, state="reference"), agent(other)).first_divergence is None


def continued(answer, *later, handle="previous_response_id"):
    """Two Responses calls, of which the second only names the first one's answer."""
    part = {"type": "output_text", "text": answer}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": [part]}
    reply = json_reply({"id": "resp_1", "output": [item]})
    opening = [SYSTEM, {"role": "user", "content": "When?"}]
    later = [*later, {"role": "user", "content": "Sure?"}]
    second = {"input": later, handle: "resp_1"}
    if handle == "item_reference":
        second = {"input": [*opening, {"type": handle, "id": "msg_1"}, *later]}
    return [({"input": opening}, reply, RESPONSES), (second, json_reply({"output": []}), RESPONSES)]


@pytest.mark.parametrize("handle", ["previous_response_id", "item_reference"])
def test_answer_that_the_provider_holds_is_compared_like_one_that_is_sent(handle, diff):
    dated = diff(*(continued(day, handle=handle) for day in ("2026-01-02", "2026-03-04")))

    assert [each.why for each in dated.aligned] == ["decision", "input"]
    assert playhead.diff(dated.a.run, dated.b.run, volatile=["date"]).first_divergence is None


def test_system_message_that_opens_a_continuation_is_part_of_the_question(diff):
    bold, calm = (continued("Now.", SYSTEM | {"content": each}) for each in ("Bold.", "Calm."))

    first = diff(bold, calm).first_divergence

    assert (first.a, first.kind, first.difference.got) == (1, "input", "Calm.")
    assert diff(continued("Now."), continued("Now.", SYSTEM)).first_divergence is None


def test_fork_keeps_the_system_prompt_that_the_provider_holds(steady):
    def agent():
        talk = Responses(state="previous")
        talk.history.insert(0, SYSTEM)
        talk.run()

    with playhead.record("run"):
        agent()
    with playhead.fork("run", at=0, model="gpt-4o") as fork:
        agent()

    assert [each.why for each in playhead.diff("run", fork.run).aligned] == [
        "config",
        None,
        "config",
    ]


def test_error_flag_of_a_result_in_the_history_is_part_of_the_question(diff):
    def agent(**flag):
        result = {"type": "tool_result", "tool_use_id": "t", "content": "r", **flag}
        return [(chat({"role": "user", "content": [result]}), json_reply({}), MESSAGES)]

    assert diff(agent(is_error=False), agent(is_error=True)).first_divergence.kind == "input"
    assert diff(agent(is_error=False), agent()).first_divergence is None


@pytest.mark.parametrize(
    ("path", "body", "reasons"),
    [
        (
            "/chat/completions",
            lambda why: {"choices": [{"finish_reason": why}]},
            ("stop", "length", "content_filter"),
        ),
        (
            RESPONSES,
            lambda why: {"output": [], "incomplete_details": {"reason": why}},
            (None, "max_output_tokens", "content_filter"),
        ),
        (
            MESSAGES,
            lambda why: {"content": [], "stop_reason": why},
            ("end_turn", "max_tokens", "refusal"),
        ),
        (
            GEMINI,
            lambda why: {"candidates": [{"finishReason": why}]},
            ("STOP", "MAX_TOKENS", "SAFETY"),
        ),
    ],
)
def test_why_an_answer_ended_is_part_of_the_decision(path, body, reasons, diff):
    whole, *others = ([("a", json_reply(body(why)), path)] for why in reasons)

    found = [diff(whole, other).first_divergence for other in others]

    assert [(each.kind, each.difference.got) for each in found] == [
        ("decision", "truncated"),
        ("decision", "blocked"),
    ]


def record_with_changing_system(provider, name, count, seed=0):
    choose, history, sent = random.Random(seed).choice, [], []
    fixed = [SYSTEM] * (seed % 2)
    with playhead.record(name):
        for number in range(count):
            hour = choose([number, number, 0]) if seed else number
            system = [*fixed, SYSTEM | {"content": f"It is {hour} o'clock."}]
            sent.append(chat(*system, *history, f"q{number}"))
            provider.script(says(f"a{number}"))
            history = [*sent[-1]["messages"][len(system) :], assistant(send(sent[-1]).text)]
    return sent


@pytest.mark.parametrize("seed", range(4))
def test_system_prompt_that_changes_on_every_step_is_kept_apart(seed, steady, tmp_path):
    sent = record_with_changing_system(steady, "run", 20, seed)
    (tmp_path / "copy.jsonl").write_text(exported())
    command("import", tmp_path / "copy.jsonl", "--name", "copy")

    assert [step["request"] for step in steps("copy")] == sent
    assert playhead.diff("run", "copy").first_divergence is None
    with playhead.replay("copy"):
        for number, body in enumerate(sent):
            assert send(body).text == f"a{number}"


def test_diff_memory_is_linear_under_a_changing_system_prompt(steady):
    def peak(count):
        record_with_changing_system(steady, f"run-{count}", count)
        playhead.diff(f"run-{count}", f"run-{count}")
        tracemalloc.start()
        try:
            playhead.diff(f"run-{count}", f"run-{count}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < 5 * peak(50)


def test_every_choice_is_compared(diff):
    def agent(second):
        choices = [{"index": at, "message": assistant(t)} for at, t in enumerate(("a", second))]
        return [(chat("q", n=2), json_reply({"choices": choices}))]

    assert rows(diff(agent("b"), agent("c"))) == [("changed", "decision", 0, 0)]
