"""The order of `properties` is part of a question. That of `required`, and hints, are not."""

import json

import pytest
import yaml

from tests.importers.files import cassette, imported, interaction
from tests.support.wire import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    chat,
    command,
    record,
    replaying,
    says,
    send,
    user,
)

ASKS = {"contents": [{"parts": [{"text": "q"}]}]}
PLACES = {
    "chat-format": (CHAT, lambda s: chat("q", response_format={"json_schema": {"schema": s}})),
    "chat-tool": (CHAT, lambda s: chat("q", tools=[{"function": {"name": "f", "parameters": s}}])),
    "responses-format": (RESPONSES, lambda s: {"input": "q", "text": {"format": {"schema": s}}}),
    "responses-tool": (RESPONSES, lambda s: {"input": "q", "tools": [{"parameters": s}]}),
    "messages-format": (MESSAGES, lambda s: chat("q", output_config={"format": {"schema": s}})),
    "messages-tool": (MESSAGES, lambda s: chat("q", tools=[{"name": "f", "input_schema": s}])),
    "gemini-format": (GEMINI, lambda s: ASKS | {"generationConfig": {"responseSchema": s}}),
    "gemini-tool": (
        GEMINI,
        lambda s: ASKS | {"tools": [{"functionDeclarations": [{"parametersJsonSchema": s}]}]},
    ),
}
FORMAT = PLACES["chat-format"][1]


def schema(order=("why", "answer"), required=("why", "answer")):
    inner = {"type": "object", "properties": {n: {} for n in order}, "required": list(required)}
    return {"type": "object", "properties": {"rows": {"items": {"anyOf": [inner]}}}}


SWAPPED = schema(order=("answer", "why"))


def status(upstream, recorded, got, path=CHAT):
    upstream.script(says("a"))
    record(recorded, path=path)
    with replaying():
        return send(got, path).status


@pytest.mark.parametrize(("path", "body"), PLACES.values(), ids=PLACES)
def test_properties_have_an_order_and_required_has_none(upstream, path, body):
    upstream.script(says("a"), says("a"))
    record(body(schema()), path=path)
    with replaying():
        refused = send(body(SWAPPED), path).error
        assert send(body(schema(required=("answer", "why"))), path).status == 200
    record(body(SWAPPED), path=path, name="swapped")
    diff = command("diff", "run", "swapped")
    assert diff.status == 1
    for told in (refused["message"], " ".join(diff.out.split())):
        assert all(each in told for each in ("order changed", "why, answer", "answer, why")), told


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            {"properties": {"type": "a", "title": "b"}},
            {"properties": {"title": "b", "type": "a"}},
            200,
        ),
        ({"required": {"enum": ["a", "b"]}}, {"required": {"enum": ["b", "a"]}}, 409),
        ({"default": schema()}, {"default": SWAPPED}, 409),
        ({"a": {"default": schema()}}, {"a": {"default": SWAPPED}}, 200),
        ({"a": {"const": {"required": [1, 2]}}}, {"a": {"const": {"required": [2, 1]}}}, 409),
    ],
)
def test_names_and_values_are_not_taken_for_keywords(upstream, old, new, expected):
    assert status(upstream, FORMAT({"properties": old}), FORMAT({"properties": new})) == expected


@pytest.mark.parametrize(("parsed", "expected"), [(True, 200), (False, 409)])
def test_an_import_is_compared_in_order_only_if_it_kept_one(tmp_path, upstream, parsed, expected):
    call = interaction(json.dumps(FORMAT(SWAPPED)).encode())
    if parsed:
        call["request"]["parsed_body"] = yaml.safe_load(call["request"].pop("body"))
    imported(cassette(tmp_path / "run.yaml", call))
    with replaying():
        assert send(FORMAT(schema())).status == expected
    upstream.script(says("a"))
    record(FORMAT(schema()), name="live")
    assert ("order changed" in " ".join(command("diff", "run", "live").out.split())) != parsed


def part(kind, **more):
    return [user([{"type": kind, "text": "q", **more}])]


POINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
EMBED = {"model": "m", "input": "q"}


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        (
            CHAT,
            chat("q"),
            chat("q", safety_identifier="u", prompt_cache_options={"ttl": "12h"}),
            200,
        ),
        (CHAT, chat("q"), chat(*part("text", **POINT)), 200),
        (RESPONSES, {"input": "q"}, {"input": part("input_text", **POINT)}, 200),
        ("/decisions", {"input": part("input_text")}, {"input": part("input_text", **POINT)}, 200),
        (RESPONSES, EMBED, EMBED | {"prompt_cache_options": {"prewarm": True}}, 409),
        (MESSAGES, chat("q"), chat("q", diagnostics={"previous_message_id": "m"}), 200),
        ("/embeddings", EMBED, EMBED | {"user": "u"}, 200),
        ("/conversations/c", {"metadata": {"a": "1"}}, {"metadata": {"a": "2"}}, 409),
        ("/chat/completions/c", {"metadata": {"a": "1"}}, {"metadata": {"a": "2"}}, 409),
        ("/assistants", EMBED, EMBED | {"metadata": {"a": "2"}}, 409),
    ],
)
def test_hints_and_labels(upstream, path, old, new, expected):
    assert status(upstream, old, new, path) == expected
