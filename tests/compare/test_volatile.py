"""Volatile values match under one renaming, and the agent is answered in its own."""

import json
import random
from uuid import UUID

import pytest
from hypothesis import given

import playhead
from tests.support.shapes import quick, seeds
from tests.support.wire import DONE, assistant, chat, delta, record, replaying, says, send, streams

A, B, C, D = (str(UUID(int=n << 100, version=4)) for n in (10, 11, 12, 13))
ALL = ["date", "time", "uuid", "path"]


def system(text):
    return {"role": "system", "content": text}


def replay_of(*bodies, volatile=ALL):
    with replaying(volatile=volatile):
        return [send(body) for body in bodies]


@pytest.mark.parametrize(
    ("kind", "recorded", "got"),
    [
        ("date", "Today is 2027-01-02.", "Today is 2027-03-04."),
        ("date", "Saturday, January 2, 2027", "Sunday, February 14, 2027"),
        ("date", "due 2 Jan 2027 or 1/2/2027", "due 13 Mar 2028 or 12/31/2028"),
        ("time", "at 9:05 AM", "at 11:45 PM"),
        ("time", "2027-01-02T10:00:00.123+00:00", "2027-05-06T23:59:59.9+02:00"),
        ("uuid", f"order_{A}", f"order_{B}"),
        ("uuid", UUID(A).hex, UUID(B).hex),
        ("path", "Read /tmp/pytest-1/a.txt.", "Read /tmp/pytest-22/a.txt."),
    ],
)
def test_a_refusal_names_the_setting_that_then_cures_it(steady, kind, recorded, got):
    record(chat(recorded))
    (refused,) = replay_of(chat(got), volatile=[])
    assert f'`volatile=["{kind}"]`' in refused.error["message"]
    assert replay_of(chat(got), volatile=[kind])[0].status == 200
    (reworded,) = replay_of(chat(f"{got} Now."), volatile=[kind])
    assert (reworded.status, "volatile=" in reworded.error["message"]) == (409, False)


@pytest.mark.parametrize(
    ("recorded", "got", "status"),
    [
        pytest.param([f"{A} {B}"], [f"{B} {A}"], 200, id="swapped"),
        pytest.param([f"{A} {A}"], [f"{B} {C}"], 409, id="one-becomes-two"),
        pytest.param([f"{A} {B}"], [f"{C} {C}"], 409, id="two-become-one"),
        pytest.param([f"{A} {B}"], [f"{B} {B}"], 409, id="one-becomes-the-other"),
        pytest.param([A, f"And {A}"], [B, f"And {B}"], 200, id="across-calls"),
        pytest.param([A, f"And {A}"], [B, f"And {C}"], 409, id="renamed-twice"),
        pytest.param([A, f"And {A}"], [B, f"And {A}"], 409, id="renamed-then-not"),
        pytest.param([A, f"And {A}"], [A, f"And {B}"], 409, id="kept-then-renamed"),
        pytest.param([A], ["2027-01-02"], 409, id="another-kind"),
    ],
)
def test_the_renaming_is_one_to_one(steady, recorded, got, status):
    record(*map(chat, recorded))
    last = replay_of(*map(chat, got))[-1]
    assert last.status == status


def test_a_clash_is_explained_and_a_refusal_names_nothing(steady):
    record(chat(f"{A} {B}"))
    refused, served = replay_of(chat(f"{C} {C}"), chat(f"{D} {C}"))
    assert f"{C} stands for {A}, so it cannot also be {B}" in refused.error["message"]
    assert served.status == 200


def test_a_date_in_the_models_name_is_not_volatile(steady):
    record(chat("q", model="gpt-4o-2024-08-06"))
    assert replay_of(chat("q", model="gpt-4o-2024-11-20"))[0].status == 409


def test_an_id_from_an_answer_must_come_back_as_it_was(steady):
    steady.script(says(f"Ticket {A}."))
    record(chat("Open one."), chat(f"Close {A}."))
    assert replay_of(chat("Open one."), chat(f"Close {B}."))[1].status == 409


def test_a_loose_replay_renames_in_a_step_that_comes_before_its_turn(steady):
    steady.script(says("Which one?"), says(f"Closed {A}."))
    record(chat("Close it."), chat("Close it.", assistant("Which one?"), A))
    with replaying(volatile=ALL, loose=True):
        assert send(chat("Close it.", assistant("Which one?"), B)).text == f"Closed {B}."


def test_a_replay_may_outrun_the_clock_in_its_system_prompt(steady):
    record(*(chat(system(f"It is 10:00:0{n}."), f"Q{n}") for n in range(3)))
    got = replay_of(*(chat(system("It is 12:30:00."), f"Q{n}") for n in range(3)))
    assert [each.status for each in got] == [200] * 3


def test_answers_name_the_new_values(steady):
    arguments = json.dumps({"note": f"a\n{A}", "file": "/tmp/run-1/out.txt", "order": 1001})
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    steady.script(says(None, tool_calls=[call]))
    record(chat(f"Order 1001 is {A}, in /tmp/run-1/in.txt"))
    (got,) = replay_of(chat(f"Order 2002 is {B}, in /tmp/run-2/in.txt"), volatile=[*ALL, r"\d00\d"])
    (served,) = got.json["choices"][0]["message"]["tool_calls"]
    assert json.loads(served["function"]["arguments"]) == {
        "note": f"a\n{B}",
        "file": "/tmp/run-2/out.txt",
        "order": 2002,
    }


def test_a_value_split_across_deltas_is_renamed_and_the_rest_is_untouched(steady):
    plain = streams(delta("No "), delta("id."), DONE)
    steady.script(streams(delta(f"It is {A[:9]}"), delta(f"{A[9:]}."), DONE), plain)
    first = chat(A, stream=True)
    _, recorded = record(first, chat(A, assistant(f"It is {A}."), "More?", stream=True))
    renamed, same = replay_of(
        chat(B, stream=True), chat(B, assistant(f"It is {B}."), "More?", stream=True)
    )
    assert f'"content":"It is {B}."'.encode() in renamed.body
    assert same.body == recorded.body


def test_a_value_split_across_the_events_of_a_plain_completion_is_renamed(steady):
    def events(*texts):
        choices = [{"choices": [{"index": 0, "text": text}]} for text in texts]
        return [f"data: {json.dumps(each)}\n\n".encode() for each in choices]

    steady.script(streams(*events(A[:9], A[9:]), DONE))
    record({"model": "m", "prompt": A, "stream": True}, path="/completions")
    with replaying(volatile=ALL):
        got = send({"model": "m", "prompt": B, "stream": True}, "/completions")
    assert B.encode() in got.body


def test_a_marked_tool_takes_and_gives_the_new_values(steady):
    @playhead.tool
    def look_up(order: str) -> dict:
        return {order: f"{order} has shipped"}

    with playhead.record("run"):
        look_up(A)
    with playhead.replay("run", volatile="uuid"):
        assert look_up(B) == {B: f"{B} has shipped"}
    with pytest.raises(playhead.TapeMismatch, match="uuid"), playhead.replay("run"):
        look_up(B)


@pytest.mark.parametrize("kind", ["dates", "date,time", "(", ""])
def test_a_wrong_kind_is_refused(steady, kind):
    record(chat("q"))
    with pytest.raises(playhead.UsageError, match="date, time, uuid, path"):
        replay_of(volatile=[kind])


def test_a_conversation_matches_exactly_when_its_ids_map_one_to_one(steady):
    ids = [A, B, C, D]
    recorded = [[0, 1], [1], [2, 0], [0], [2]]

    def bodies(turns):
        messages = []
        for turn in turns:
            messages += [" ".join(ids[n] for n in turn)]
            yield chat(*messages)
            messages += [assistant("Go on.")]

    steady.script(*(says("Go on.") for _ in recorded))
    record(*bodies(recorded))

    @quick(30)
    @given(seed=seeds)
    def check(seed):
        chance = random.Random(seed)
        names = chance.sample(range(4), 3)
        got = [
            [names[n] if chance.random() < 0.9 else chance.randrange(4) for n in turn]
            for turn in recorded
        ]
        pairs = set()
        for old, new, reply in zip(recorded, got, replay_of(*bodies(got)), strict=True):
            pairs |= set(zip(old, new, strict=True))
            one_to_one = len(pairs) == len(dict(pairs)) == len({new for _, new in pairs})
            assert reply.status == (200 if one_to_one else 409)

    check()
