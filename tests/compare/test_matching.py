"""What a strict replay compares, and what it does not."""

import json

import pytest

from tests.support.wire import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    assistant,
    chat,
    record,
    replaying,
    send,
    user,
)

CACHED = {"cache_control": {"type": "ephemeral"}}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def calling(*calls):
    listed = [
        {"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}}
        for id, arguments in calls
    ]
    return {"role": "assistant", "tool_calls": listed}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def with_results(ids, *results):
    return chat("q", calling(*zip(ids, ['{"n":1}', '{"n":2}'], strict=True)), *results)


def with_arguments(arguments):
    return chat("q", calling(("a", arguments)), result("a", "r"))


def with_tool(**function):
    return chat("q", tools=[{"type": "function", "function": {"name": "f", **function}}])


def with_image(url):
    return chat(user([{"type": "image_url", "image_url": {"url": url}}]))


def blocks(id, content, **fields):
    use = {"type": "tool_use", "id": id, "name": "f", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": id, "content": content, **fields}
    return chat("q", assistant([use]), user([answer]))


def items(id):
    call = {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"}
    return {"input": [call, {"type": "function_call_output", "call_id": id, "output": "r"}]}


def contents(*parts, **fields):
    return {"contents": [{"role": "user", "parts": list(parts) or [{"text": "q"}]}], **fields}


def gemini_result(response):
    return contents({"functionResponse": {"name": "f", "response": response}})


Q = chat("q")
PAIRED = with_results("ab", result("a", "one"), result("b", "two"))
SAME = {
    "key-order-spacing-escapes": (
        CHAT,
        chat("é"),
        b'{ "messages" : [ {"content":"\xc3\xa9",\n"role":"\\u0075ser"} ], "model":"gpt-4o"}',
    ),
    "one-and-one-point-zero": (CHAT, chat("q", temperature=1), chat("q", temperature=1.0)),
    "arguments-as-json": (CHAT, with_arguments('{"a":1,"b":2}'), with_arguments('{"b": 2, "a":1}')),
    "one-text-part": (CHAT, Q, chat(user([text("q")]))),
    "one-text-part-in-system": (MESSAGES, Q | {"system": "s"}, Q | {"system": [text("s")]}),
    "one-text-part-in-result": (MESSAGES, blocks("a", "r"), blocks("a", [text("r")])),
    "one-text-part-in-input": (
        RESPONSES,
        {"input": "q"},
        {"input": [user([{"type": "input_text", "text": "q"}])]},
    ),
    "null-field": (CHAT, Q, chat("q", seed=None)),
    "null-in-message": (CHAT, Q, chat(user("q") | {"name": None})),
    "null-in-tool": (CHAT, with_tool(), with_tool(strict=None)),
    "null-in-gemini-config": (
        GEMINI,
        contents(generationConfig={"topK": 1}),
        contents(generationConfig={"topK": 1, "topP": None}),
    ),
    "null-in-a-hosted-tool-item": (
        RESPONSES,
        {"input": [{"type": "web_search_call", "action": {"type": "search"}}]},
        {"input": [{"type": "web_search_call", "action": {"type": "search", "sources": None}}]},
    ),
    "stream-false": (CHAT, Q, chat("q", stream=False, stream_options={"include_usage": True})),
    "user-and-metadata": (CHAT, chat("q", user="a"), chat("q", user="b", metadata={"k": "v"})),
    "cache-hints": (CHAT, Q, chat("q", prompt_cache_key="k", prompt_cache_retention="24h")),
    "cache-marker": (MESSAGES, Q, chat(user([text("q", **CACHED)]), **CACHED)),
    "cache-marker-on-result": (MESSAGES, blocks("a", "r"), blocks("a", "r", **CACHED)),
    "cache-marker-in-document": (
        MESSAGES,
        chat(user([{"type": "search_result", "content": [text("q")]}])),
        chat(user([{"type": "search_result", "content": [text("q", **CACHED)]}])),
    ),
    "call-ids": (CHAT, PAIRED, with_results("xy", result("x", "one"), result("y", "two"))),
    "call-ids-anthropic": (MESSAGES, blocks("a", "r"), blocks("b", "r")),
    "call-ids-responses": (RESPONSES, items("a"), items("b")),
    "sibling-order": (CHAT, PAIRED, with_results("ab", result("b", "two"), result("a", "one"))),
}
DIFFERENT = {
    "message": (CHAT, Q, chat("Q"), "content"),
    "trailing-space": (CHAT, Q, chat("q "), "content"),
    "role": (CHAT, Q, chat({"role": "system", "content": "q"}), "role"),
    "extra-message": (CHAT, Q, chat("q", "q"), "message"),
    "two-text-parts": (CHAT, chat("ab"), chat(user([text("a"), text("b")])), "content[0]"),
    "system": (MESSAGES, Q | {"system": "a"}, Q | {"system": "b"}, "system"),
    "instructions": (RESPONSES, {"input": "q"}, {"input": "q", "instructions": ""}, "instructions"),
    "media": (CHAT, with_image("data:,AA"), with_image("data:,AB"), "content"),
    "model": (CHAT, Q, chat("q", model="o3"), "model"),
    "tool": (CHAT, with_tool(), with_tool(description="d"), "tools[0].function.description"),
    "format": (CHAT, Q, chat("q", response_format={"type": "json_object"}), "response_format"),
    "zero-and-absent": (CHAT, Q, chat("q", temperature=0), "temperature"),
    "true-and-one": (CHAT, chat("q", x=True), chat("q", x=1), "x"),
    "unknown-in-message": (CHAT, Q, chat(user("q") | {"novel": 1}), "novel"),
    "nested-metadata": (CHAT, chat("q", x={"metadata": 1}), chat("q", x={}), "x.metadata"),
    "handle": (GEMINI, contents(cachedContent="a"), contents(cachedContent="b"), "cachedContent"),
    "null-in-arguments": (
        CHAT,
        with_arguments("{}"),
        with_arguments('{"a":null}'),
        "tool_calls[0].arguments.a",
    ),
    "null-in-hosted-arguments": (
        MESSAGES,
        chat(assistant([{"type": "mcp_tool_use", "input": {}}])),
        chat(assistant([{"type": "mcp_tool_use", "input": {"a": None}}])),
        "content.input.a",
    ),
    "null-in-result": (GEMINI, gemini_result({}), gemini_result({"a": None}), "content.a"),
    "null-in-schema": (
        CHAT,
        with_tool(parameters={}),
        with_tool(parameters={"default": None}),
        "tools[0].function.parameters.default",
    ),
    "swapped-results": (
        CHAT,
        PAIRED,
        with_results("ab", result("b", "one"), result("a", "two")),
        "content",
    ),
    "error-flag": (MESSAGES, blocks("a", "r"), blocks("a", "r", is_error=True), "content.is_error"),
}


@pytest.mark.parametrize(("path", "recorded", "sent"), SAME.values(), ids=SAME)
def test_another_spelling_is_served(upstream, path, recorded, sent):
    (original,) = record(recorded, path=path)
    with replaying():
        got = send(sent, path)
    assert (got.status, got.body) == (original.status, original.body)


@pytest.mark.parametrize(("path", "recorded", "sent", "field"), DIFFERENT.values(), ids=DIFFERENT)
def test_another_question_is_refused(upstream, path, recorded, sent, field):
    record(recorded, path=path)
    with replaying():
        got = send(sent, path)
    assert (got.status, got.error["step"], got.error["difference"]["field"]) == (409, 0, field)


@pytest.mark.parametrize(
    ("recorded", "sent", "field"),
    [
        (f"{CHAT}?api-version=1", f"{CHAT}?api-version=2", None),
        (f"{CHAT}?a=1&b=2", f"{CHAT}?b=2&a=1", None),
        (f"{GEMINI}?key=a", f"{GEMINI}?key=b", None),
        (GEMINI, GEMINI.replace("v1beta", "v1"), None),
        (GEMINI, GEMINI.replace("/v1beta", ""), None),
        (GEMINI, GEMINI.replace("flash", "pro"), "model"),
        (CHAT, f"{CHAT}?a=1", "path"),
        (f"/deployments/v1{CHAT}", f"/deployments/v2{CHAT}", "path"),
    ],
)
def test_the_url_is_compared_apart_from_keys_and_versions(upstream, recorded, sent, field):
    (original,) = record(Q, path=recorded)
    with replaying():
        got = send(Q, sent, headers={"authorization": "Bearer other", "x-novel": "1"})
    if field:
        assert got.error["difference"]["field"] == field
    else:
        assert got.body == original.body


def test_the_method_is_compared(upstream):
    record(b"", path="/files/f")
    with replaying():
        assert send(b"", "/files/f", method="DELETE").error["difference"]["field"] == "method"


@pytest.mark.parametrize(
    ("ignore", "status"),
    [([], 409), (["model"], 409), (["model", "tools"], 200), (["messages"], 409)],
)
def test_ignore_leaves_out_only_the_fields_that_it_names(upstream, ignore, status):
    record(Q)
    with replaying(ignore=ignore):
        assert send(with_tool() | {"model": "o3"}).status == status


def test_a_refusal_locates_the_change_and_names_the_ways_out(upstream):
    record(chat("Be brief.", "Weather in Paris?"))
    with replaying():
        got = send(chat("Be brief.", "Weather in Oslo?"))
    assert (got.headers["x-should-retry"], got.headers["retry-after-ms"]) == ("false", "1")
    assert got.error["difference"] == {
        "message": 1,
        "role": "user",
        "field": "content",
        "at_char": 11,
        "recorded": "Weather in Paris?",
        "got": "Weather in Oslo?",
    }
    assert got.error["message"] == (
        "replay_divergence: step 0 of run differs at message 1 (user), content, character 11. "
        "Recorded: «Weather in Paris?». Got: «Weather in Oslo?». If the change is meant, record "
        "again, or go live from here with `playhead.fork('run', at=0)`. To get the recorded "
        "answers anyway, add `loose=True`."
    )


def test_a_refusal_of_a_long_prompt_is_short(upstream):
    record(chat("a" * 50_000 + "b" * 50_000))
    with replaying():
        got = send(chat("a" * 50_000 + "c" * 50_000))
    assert got.error["difference"]["at_char"] == 50_000
    assert len(json.dumps(got.error["message"])) < 1000
