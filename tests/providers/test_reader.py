"""Properties of reading requests. Each example is a whole run, grown from one seed."""

import json
import random

import pytest
from hypothesis import given

from playhead.compare.matching import Matcher
from playhead.model.records import Call, Response
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader, request_body
from playhead.tape_files.codec import Decoder, Encoder
from tests.support.shapes import quick, seeds
from tests.support.wire import CHAT, assistant, user

LONG = user("x" * 9000)


def message(chance):
    def call():
        function = {"name": chance.choice("fg"), "arguments": chance.choice(["{}", '{"a":1}', "{"])}
        return {"id": chance.choice(["", "a", "b"]), "function": function}

    word = chance.choice(["p", "q", '"}],', "é"])
    return chance.choice(
        [
            user(word),
            user([{"type": "text", "text": word, "cache_control": {}}]),
            assistant(word),
            {"role": "assistant", "tool_calls": [call() for _ in range(chance.randint(1, 2))]},
            {"role": "tool", "tool_call_id": chance.choice(["", "a", "b"]), "content": word},
            {"role": "function", "name": chance.choice("fg"), "content": word},
        ]
    )


def edited(chance, messages):
    at = chance.randrange(len(messages) + 1)
    return chance.choice(
        [
            [*messages, message(chance)],
            [*messages, message(chance), message(chance), message(chance)],
            [*messages[:at], message(chance), *messages[at + 1 :]],
            [*messages[:at], *messages[at : at + 2][::-1], *messages[at + 2 :]],
            messages[:-1],
            messages[1:],
        ]
    )


def bodies(chance, field):
    separators = chance.choice([(",", ":"), (", ", ": "), (" ,\n\t", "\r\n: ")])
    opening = chance.choice(["{", ' { "model" : "m",', '{"a":1,"a":2,', f'{{"{field}":[{{}}],'])
    odd_endings = [
        '],"model":"n"}',
        f'],"{field}":[0]}}',
        f'],"{field}":[null]}}',
        '],"messages":[{"role":"user"}]}',
        '],"":1}',
        ",1]}",
        ".5]}",
        ",]}",
        "]} x",
        "]",
    ]
    messages = []
    for _ in range(40):
        messages = edited(chance, messages)
        listed = json.dumps([LONG, *messages], separators=separators)[:-1]
        ending = chance.choice(odd_endings) if chance.random() < 0.3 else "] }"
        yield f'{opening}"{field}":{listed}{ending}'.encode()


def read(body, path=CHAT, reader=None):
    return (reader or RequestReader(ParseCache())).read("openai", "POST", path, body)


def facts(request):
    turns = [turn[:3] for turn in request.history.turns()]
    return request.key(), request_body(request), turns


@pytest.mark.parametrize(("path", "field"), [(CHAT, "messages"), ("/novel", "input")])
@quick(30)
@given(seed=seeds)
def test_what_was_read_before_never_changes_a_reading(path, field, seed):
    reader = RequestReader(ParseCache())
    for body in bodies(random.Random(seed), field):
        assert facts(read(body, path, reader)) == facts(read(body, path))


@quick(20)
@given(seed=seeds)
def test_a_changing_system_prompt_never_changes_a_reading(seed):
    chance, reader, messages = random.Random(seed), RequestReader(ParseCache()), [LONG] * 9
    for now in range(30):
        messages = [*messages[:9], *edited(chance, messages[9:])]
        system = [{"role": "system", "content": "t" * now}] * chance.choice([1, 1, 1, 0, 2])
        listed = json.dumps([*chance.choice([system] * 9 + [[user("u")], [0]]), *messages])
        opening = chance.choice(
            ['"messages"'] * 6
            + [f'"system":"{now}","messages"', '"messages":[],"tools"', '"a":[],"messages":[],"a"']
        )
        body = f"{{{opening}:{listed}}}".encode()
        assert facts(read(body, CHAT, reader)) == facts(read(body))


def test_history_is_not_read_again_under_another_system_prompt():
    reader = RequestReader(ParseCache())
    first, second = (
        read(
            json.dumps({"messages": [{"role": "system", "content": now}, *[LONG] * 12]}).encode(),
            CHAT,
            reader,
        )
        for now in ("9:59", "10:00")
    )
    assert [entry.message.text for entry in second.history.added] == ["10:00"]
    assert second.history.parent is first.history


@quick(30)
@given(seed=seeds)
def test_a_stored_call_reads_back_the_same(seed):
    chance = random.Random(seed)
    reader, encoder, decoder = RequestReader(ParseCache()), Encoder(), Decoder(ParseCache())
    for order, body in enumerate(bodies(chance, "messages")):
        answer = chance.choice([b'{"a": 1.0}', b"{\n}", b"{x}", b" {}", b"", chance.randbytes(9)])
        request, response = read(body, CHAT, reader), Response(200, {}, answer)
        line = encoder.line(
            Call(order=order, start_us=0, duration_us=0, request=request, response=response)
        )
        back = decoder.record(line)
        assert (facts(back.request), back.response) == (facts(request), response)
        assert b"\n" not in line


@quick(60)
@given(seed=seeds)
def test_keys_are_equal_exactly_when_no_difference_is_found(seed):
    chance, matcher = random.Random(seed), Matcher(frozenset(), [], None)
    messages = [message(chance) for _ in range(6)]
    for _ in range(50):
        changed = edited(chance, messages)
        a, b = (
            read(json.dumps({"messages": [user("q"), *m]}).encode()) for m in (messages, changed)
        )
        assert (a.key() == b.key()) == (
            matcher.compare(
                Call(order=0, start_us=0, duration_us=0, request=a, response=Response(200)), b
            ).difference
            is None
        ), (messages, changed)
        messages = changed
