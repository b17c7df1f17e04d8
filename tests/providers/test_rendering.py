import json
import random

import pytest

import playhead
from playhead.model.records import Response
from playhead.providers.anthropic import ANTHROPIC
from playhead.providers.edits import read_edit
from playhead.providers.gemini import GEMINI
from playhead.providers.openai import CHAT, RESPONSES
from tests.support import wire
from tests.support.exchange import json_reply
from tests.support.talk import DIALECTS, Chat, calls

ARGUMENTS = {"city": "Oslo"}
FUNCTION = {"name": "f", "arguments": json.dumps(ARGUMENTS)}
CHAT_MESSAGE = {"role": "assistant", "content": "Hi", "tool_calls": [{"function": FUNCTION}]}
BLOCKS = [{"type": "text", "text": "Hi"}, {"type": "tool_use", "name": "f", "input": ARGUMENTS}]
PARTS = [{"text": "Hi"}, {"functionCall": {"name": "f", "args": ARGUMENTS}}]
ITEMS = [
    {"type": "reasoning", "summary": []},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]},
    {"type": "function_call", "call_id": "c", **FUNCTION},
]
REQUESTS = {
    CHAT: (wire.CHAT, {"messages": [wire.user("a")]}),
    RESPONSES: (wire.RESPONSES, {"input": "a"}),
    ANTHROPIC: (wire.MESSAGES, {"messages": [wire.user("a")]}),
    GEMINI: (wire.GEMINI, {"contents": [{"parts": [{"text": "a"}]}]}),
}


def gist(answer):
    return answer.message.text, [(call.name, call.arguments) for call in answer.message.calls]


def ask(dialect, streamed):
    path, body = REQUESTS[dialect]
    if dialect is not GEMINI:
        body = {**body, "model": "m", "stream": streamed}
    elif streamed:
        path = path.replace(":generate", ":streamGenerate") + "?alt=sse"
    got = wire.send(body, path)
    return Response(got.status, got.headers, got.body)


@pytest.mark.parametrize(
    "edit",
    [
        {"content": "Hi", "tool_calls": [{"name": "f", "arguments": ARGUMENTS}]},
        {"content": "Hi", "tool_calls": [{"name": "f", "args": ARGUMENTS, "type": "tool_call"}]},
        {"content": "Hi", "function_call": FUNCTION},
        CHAT_MESSAGE,
        {"choices": [{"message": CHAT_MESSAGE}]},
        BLOCKS,
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, *BLOCKS]},
        {"role": "model", "parts": PARTS},
        {"candidates": [{"content": {"parts": PARTS}}]},
        ITEMS,
        {"object": "response", "output": ITEMS},
    ],
)
def test_edit_is_read_in_any_shape(edit):
    assert gist(read_edit(edit)) == ("Hi", [("f", ARGUMENTS)])


@pytest.mark.parametrize("dialect", REQUESTS, ids=lambda dialect: dialect.name)
@pytest.mark.parametrize("streamed", [False, True])
def test_rendered_edit_reads_back_the_same(dialect, streamed, steady):
    with playhead.record("parent"):
        ask(dialect, streamed)
    chance = random.Random(0)
    pieces = ["a", " ", "\n\n", "\r", "\u2028", "é😀", '"', "\\", "\0", "data: [DONE]"]

    def words():
        return "".join(chance.choices(pieces, k=chance.randrange(6)))

    ids = set()
    for number in range(8):
        made = [("f", {words(): [words(), None, 1.5]} if n else {}) for n in range(number % 4)]
        text = words() if number else ""
        edit = {"content": text, "tool_calls": [{"name": n, "arguments": a} for n, a in made]}
        with playhead.fork("parent", at=0, response=edit, live=False):
            answer = dialect.read_answer(ask(dialect, streamed))
        assert (gist(answer), answer.usage.total) == ((text, made), 0)
        ids.add(answer.id)

    assert len(ids) == 8


@pytest.mark.parametrize("recorded", DIALECTS)
@pytest.mark.parametrize("asking", DIALECTS)
def test_loose_replay_answers_through_another_dialect(recorded, asking, steady):
    with playhead.record("run"):
        answer = recorded("Paris, Oslo").run(str)

    with playhead.replay("run", loose=True):
        talk = asking("Paris, Oslo").ask()
        assert [arguments["city"] for _, arguments in talk.calls] == ["Paris", "Oslo"]
        assert talk.answer("a", "b").ask().text == answer


@pytest.mark.parametrize("dialect", [RESPONSES, ANTHROPIC], ids=lambda dialect: dialect.name)
def test_calls_that_share_an_id_get_their_own_in_another_dialect(dialect, steady):
    steady.script(calls("Paris", "Oslo", call_id=""))
    with playhead.record("run"):
        Chat().ask()

    with playhead.replay("run", loose=True):
        made = dialect.read_answer(ask(dialect, True)).message.calls

    assert len({call.id for call in made} - {""}) == 2


@pytest.mark.parametrize(
    ("reply", "status", "whole"),
    [
        pytest.param(json_reply({"error": {"message": "No."}}, 400), 400, True, id="refusal"),
        pytest.param(
            wire.streams(b'data: {"error": {"message": "No."}}\n\n'), 500, True, id="error"
        ),
        pytest.param(wire.streams(wire.delta("Ha"), drop=True), 200, False, id="cut"),
    ],
)
def test_failure_stays_a_failure_under_the_other_stream_flag(reply, status, whole, steady):
    steady.script(reply)
    wire.record(wire.chat("a", stream=True))

    with playhead.replay("run"):
        got = wire.send(wire.chat("a"))

    assert (got.status, got.whole) == (status, whole)
