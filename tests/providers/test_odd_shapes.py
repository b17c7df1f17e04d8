"""Whatever JSON passes through, it is recorded, replayed and shown."""

import copy
import json
import random
from uuid import uuid4

import pytest
from hypothesis import given

import playhead
from tests.support.needs import UNSAMPLED
from tests.support.provider import Reply
from tests.support.shapes import ODD_VALUES, places, quick, seeds
from tests.support.wire import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    assistant,
    chat,
    command,
    replaying,
    send,
    streams,
    user,
)

FUNCTION = {"name": "f", "arguments": "{}"}
CALL = {"role": "assistant", "content": "a", "tool_calls": [{"id": "c", "function": FUNCTION}]}
ITEM = {"type": "function_call", "call_id": "c", **FUNCTION}
USE = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
PARTS = {"role": "model", "parts": [{"text": "a"}, {"functionCall": {"name": "f", "args": {}}}]}
USAGE = {"input_tokens": 9, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 2}}
CHAT_USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": {}}
RESPONSE = {"id": "r", "model": "gpt-4o", "output": [ITEM, assistant("a")], "usage": USAGE}
CANDIDATES = {"candidates": [{"content": PARTS}], "usageMetadata": {"promptTokenCount": 9}}
EXCHANGES = {
    CHAT: (
        chat("q", CALL, {"role": "tool", "tool_call_id": "c"}, tools=[{"function": FUNCTION}]),
        {"choices": [{"message": CALL | {"refusal": "no", "content": ""}}], "usage": CHAT_USAGE},
        [{"choices": [{"index": 0, "delta": CALL}], "usage": CHAT_USAGE}] * 2,
    ),
    RESPONSES: (
        {"input": [user("q"), ITEM], "instructions": "s", "tools": [{"type": "function"}]},
        RESPONSE,
        [{"type": "response.output_item.done", "item": ITEM}, {"response": RESPONSE}],
    ),
    MESSAGES: (
        chat("q", assistant([USE]), system="s", tools=[{"name": "f"}], model="claude-haiku-4-5"),
        {"content": [{"type": "text", "text": "a"}, USE], "usage": USAGE},
        [
            {"type": "message_start", "message": {"usage": USAGE}},
            {"type": "content_block_start", "index": 0, "content_block": USE},
            {"type": "content_block_delta", "index": 0, "delta": {"partial_json": "{}"}},
        ],
    ),
    GEMINI: (
        {"contents": [PARTS], "systemInstruction": PARTS, "tools": [{"googleSearch": {}}]},
        CANDIDATES,
        [CANDIDATES] * 2,
    ),
    "/embeddings": (
        {"model": "text-embedding-3-small", "input": ["q"]},
        {"data": [], "usage": CHAT_USAGE, "error": None},
        [{"choices": [{"text": "a"}], "usage": CHAT_USAGE}],
    ),
}


def bent(chance, value):
    value = json.loads(json.dumps(value))
    for _ in range(chance.randint(1, 2)):
        holder, key = chance.choice(list(places(value)))
        holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))
    return value


def odd_reply(chance, whole, events):
    return chance.choice(
        [
            Reply(json.dumps(bent(chance, whole)).encode(), chance.choice([200, 200, 200, 400])),
            Reply(json.dumps(bent(chance, whole)).encode()),
            streams(*(f"data: {json.dumps(each)}\n\n".encode() for each in bent(chance, events))),
            Reply(chance.choice([chance.randbytes(9), b"null", b'"x"', b"[1]", b"[" * 5000])),
        ]
    )


@pytest.mark.parametrize("path", EXCHANGES)
@quick(3)
@given(seed=seeds)
def test_no_shape_breaks_recording_replaying_or_showing(upstream, path, seed):
    chance, name = random.Random(seed), uuid4().hex
    request, whole, events = EXCHANGES[path]
    bodies = [bent(chance, request) for _ in range(60 if UNSAMPLED else 30)]
    replies = [odd_reply(chance, whole, events) for _ in bodies]
    expected = [r.body if isinstance(r.body, bytes) else b"".join(r.body) for r in replies]
    upstream.script(*replies)
    with playhead.record(name):
        assert [send(body, path).body for body in bodies] == expected
    with replaying(name):
        for body, answer in zip(bodies, expected, strict=True):
            assert send(body | {"novel": 1}, path).status == 409
            assert send(body, path).body == answer

    shown = command("show", name, "--json").json["steps"]
    printed = [command("show", name), command("runs")]
    printed += [command("show", name, "--step", at) for at in range(0, len(shown), 12)]
    assert all(each.status == 0 and "\x1b" not in each.out for each in printed)


@pytest.mark.parametrize("count", [10**30, 2**62, -5])
def test_an_impossible_token_count_is_unknown(upstream, count):
    upstream.script(*[Reply(json.dumps({"usage": {"prompt_tokens": count}}).encode())] * 2)
    with playhead.record() as block:
        send(chat("a")), send(chat("b"))
    assert (block.summary.tokens, block.summary.cost_usd) == (None, None)


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES, GEMINI])
@pytest.mark.parametrize("tools", [["x"], [[]], "x", {"a": 1}])
def test_tools_of_the_wrong_shape_are_shown(upstream, path, tools):
    with playhead.record("run"):
        send(chat("q", tools=tools), path)
    assert command("show", "run", "--step", 0).status == 0
