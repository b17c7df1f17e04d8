import json
import os
import re
from base64 import b64decode
from pathlib import Path
from urllib.parse import quote, unquote
from uuid import uuid4

import pytest

import playhead
from tests.support.exchange import compact, named_events
from tests.support.provider import Reply
from tests.support.tapes import exported_1
from tests.support.wire import (
    CHAT,
    DONE,
    GEMINI,
    MESSAGES,
    RESPONSES,
    chat,
    delta,
    everything_stored,
    exported,
    record,
    replaying,
    says,
    send,
    steps,
    streams,
)

CORE = "zq7plantedzq7"
SECRET = f"sk-{CORE}-0123456789"
MARKER = "[playhead-secret:MY_TOKEN:83b5ad79]"


def assert_nowhere():
    tape = exported()
    assert CORE not in tape
    assert CORE.encode() not in everything_stored()
    assert CORE not in json.dumps(steps())
    for line in map(json.loads, exported_1().splitlines()[1:]):
        assert CORE.encode() not in b64decode(line["response"].get("base64", ""))


def mcp(**fields):
    return {"input": "q", "tools": [{"type": "mcp", **fields}]}


def mcp_text(body):
    return compact(body).encode()[:-1] + b',"temperature":NaN}'


CARRIERS = {
    "bearer": lambda key: (chat("q"), CHAT, {"authorization": f"Bearer {key}"}),
    "x-api-key": lambda key: (chat("q"), MESSAGES, {"x-api-key": key}),
    "x-goog-api-key": lambda key: (chat("q"), GEMINI, {"x-goog-api-key": key}),
    "api-key": lambda key: (chat("q"), CHAT, {"api-key": key}),
    "cookie": lambda key: (chat("q"), CHAT, {"cookie": f"a=b; session={key}"}),
    "gateway-header": lambda key: (chat("q"), CHAT, {"Helicone-Auth": f"Bearer {key}"}),
    "query": lambda key: (chat("q"), f"{GEMINI}?key={key}", {}),
    "query-token": lambda key: (chat("q"), f"{CHAT}?token={key}", {}),
    "query-azure": lambda key: (chat("q"), f"{CHAT}?subscription-key={key}", {}),
    "mcp-authorization": lambda key: (mcp(authorization=key), RESPONSES, {}),
    "mcp-header": lambda key: (mcp(headers={"Authorization": f"Bearer {key}"}), RESPONSES, {}),
    "mcp-own-header": lambda key: (mcp(headers={"X-Signature": key}), RESPONSES, {}),
    "mcp-token": lambda key: (chat("q", mcp_servers=[{"authorization_token": key}]), MESSAGES, {}),
    "mcp-query": lambda key: (mcp(server_url=f"https://h/?api_key={quote(key)}"), RESPONSES, {}),
    "mcp-password": lambda key: (mcp(server_url=f"https://u:{quote(key, '')}@h"), RESPONSES, {}),
    "mcp-url": lambda key: (
        chat("q", mcp_servers=[{"url": f"https://h/?myApiKey={quote(key)}"}]),
        MESSAGES,
        {},
    ),
    "azure-data-source": lambda key: (
        chat("q", data_sources=[{"parameters": {"authentication": {"key": key}}}]),
        CHAT,
        {},
    ),
    "mcp-in-unreadable-json": lambda key: (mcp_text(mcp(authorization=key)), RESPONSES, {}),
    "mcp-header-in-unreadable-json": lambda key: (mcp_text(mcp(headers={"X": key})), RESPONSES, {}),
}


@pytest.mark.parametrize("carry", CARRIERS.values(), ids=CARRIERS)
def test_a_credential_reaches_the_provider_but_not_the_disk(upstream, carry):
    upstream.script(says(f"Wrong key: {SECRET}"))
    body, path, headers = carry(SECRET)
    with playhead.record("run"):
        assert send(body, path, headers=headers).text == f"Wrong key: {SECRET}"
    assert SECRET in unquote(repr(upstream.requests))
    assert_nowhere()
    body, path, headers = carry("another")
    with pytest.warns(UserWarning, match="given a marker"), playhead.replay("run"):
        assert send(body, path, headers=headers).text.startswith("Wrong key: [playhead-secret:")


def pieces(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def argument_deltas(text):
    for piece in pieces(json.dumps({"k": text})):
        for index in (0, 1):
            call = {"index": index, "function": {"arguments": piece}}
            yield f"data: {compact({'choices': [{'delta': {'tool_calls': [call]}}]})}\n\n".encode()


def anthropic_deltas(text):
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for piece in pieces(text):
        yield {"type": "content_block_delta", "index": 0, "delta": {"text": piece}}


def gemini_array(text):
    events = [{"candidates": [{"content": {"parts": [{"text": each}]}}]} for each in pieces(text)]
    return Reply(json.dumps(events, indent=1).encode())


ANSWERS = {
    "text": (CHAT, says),
    "json-in-a-string": (CHAT, lambda text: says(json.dumps({"k": json.dumps(text)}))),
    "percent-encoded": (CHAT, lambda text: says(quote(text, safe=""))),
    "binary": (CHAT, lambda text: Reply(b"\xff" + text.encode(), content_type="image/png")),
    "deltas": (CHAT, lambda text: streams(*map(delta, pieces(text)), DONE)),
    "parallel-arguments": (CHAT, lambda text: streams(*argument_deltas(text), DONE)),
    "anthropic-deltas": (MESSAGES, lambda text: named_events(anthropic_deltas(text))),
    "gemini-array": (GEMINI, gemini_array),
}


@pytest.mark.parametrize("secret", [SECRET, f'é/"{CORE}\\ +\n😀x'], ids=["plain", "escaped"])
@pytest.mark.parametrize(("path", "answer"), ANSWERS.values(), ids=ANSWERS)
def test_a_variable_is_masked_in_an_answer(upstream, monkeypatch, path, answer, secret):
    monkeypatch.setenv("MY_TOKEN", secret)
    upstream.script(answer(f"<{secret}>"))
    record(chat("q"), path=path)
    assert_nowhere()
    monkeypatch.delenv("MY_TOKEN")
    with pytest.warns(UserWarning, match="given a marker.*MY_TOKEN"), playhead.replay("run"):
        assert b"[playhead-secret:MY_TOKEN:" in send(chat("q"), path).body


@pytest.mark.parametrize("answer", ["text", "binary", "deltas"])
@pytest.mark.parametrize("secret", [SECRET, f"sk-{CORE}0123456789"], ids=["short parts", "long"])
@pytest.mark.parametrize("place", ["question", "answer", "image"])
def test_a_key_that_shows_up_late_is_masked_in_earlier_steps(upstream, answer, secret, place):
    image = "QUJD" * 10_000 * (place == "image")
    upstream.script(ANSWERS[answer][1](secret if place == "answer" else "fine"))
    with playhead.record("run"):
        send(chat("hello" if place == "answer" else f"use {secret} {image}"))
        send(chat("q"), headers={"x-api-key": secret})
    assert_nowhere()


def test_masking_never_takes_half_of_an_escape(upstream, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", f"n{CORE}0123")
    record(chat(f"\n{CORE}0123", f"\\n{CORE}0123"))
    contents = [message["content"] for message in steps()[0]["request"]["messages"]]
    held = "[playhead-secret:MY_TOKEN:60f2b141]"
    assert contents == [f"\n{held}", f"\\{held}"]


def conversation(secret):
    arguments = json.dumps({"token": secret})
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "a", "content": f"A={secret}\nB={secret}"}
    return chat(f"Use {secret} now", {"role": "assistant", "tool_calls": [call]}, result, x=secret)


@pytest.mark.parametrize("later", [SECRET, "a-rotated-secret-0123456789", "short"])
def test_a_marker_matches_the_present_value_of_its_variable(upstream, monkeypatch, later):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    record(conversation(SECRET))
    assert_nowhere()
    monkeypatch.setenv("MY_TOKEN", later)
    with replaying():
        refused = send(conversation(later) | {"messages": chat(f"Use {later} later")["messages"]})
        assert (refused.status, send(conversation(later)).status) == (409, 200)
    assert later == "short" or later not in refused.body.decode()


CASES = json.loads(Path(__file__).with_name("secret_cases.json").read_text("utf-8"))


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_only_what_may_be_a_secret_is_masked(upstream, monkeypatch, case):
    for name, value in case["environment"].items():
        monkeypatch.setenv(name, value)
    upstream.script(says("Done."))
    record(chat(case["text"]))
    assert steps()[0]["request"]["messages"][0]["content"] == case["masked"]
    for name in case["environment"]:
        monkeypatch.delenv(name)
    with replaying():
        assert send(chat(case["text"])).status == 200


def test_what_only_looks_like_a_credential_stays(upstream):
    schema = {"properties": {"authorization": {"type": "string"}, "headers": {"title": "Headers"}}}
    tools = [{"type": "function", "name": "f", "parameters": schema}]
    server = {"type": "mcp", "headers": {"Content-Type": "application/json"}}
    record({"input": "application/json", "tools": [*tools, server]}, path=RESPONSES)
    request = steps()[0]["request"]
    assert (request["input"], request["tools"][:1]) == ("application/json", tools)


def test_the_providers_cookies_and_account_are_not_stored(upstream):
    upstream.script(Reply(b"{}", headers={"set-cookie": SECRET, "openai-organization": SECRET}))
    record(chat("q"))
    assert_nowhere()


INVOICE = "invoice-2026-000123"


@pytest.mark.parametrize(
    ("variable", "sent", "status"),
    [
        pytest.param(INVOICE, INVOICE, 200, id="the-same"),
        pytest.param(INVOICE, "invoice-2026-000124", 409, id="not-the-variable"),
        pytest.param("x", "x", 200, id="a-short-dummy"),
        pytest.param(None, "invoice-2026-000124", 409, id="unset-and-like-a-secret"),
        pytest.param(None, INVOICE, 200, id="unset-and-the-recorded-value"),
        pytest.param("x", INVOICE, 200, id="changed-and-the-recorded-value"),
        pytest.param(None, SECRET, 409, id="unset-and-another-secret"),
        pytest.param(INVOICE, SECRET, 409, id="another-secret"),
        pytest.param(None, "other", 409, id="unset-and-short"),
        pytest.param(None, 'other","delete_all":"yes-please', 409, id="unset-and-more-json"),
    ],
)
def test_a_marker_matches_only_a_secret(upstream, monkeypatch, variable, sent, status):
    monkeypatch.setenv("OBJECT_KEY", INVOICE)
    record(chat(f'{{"doc":"{INVOICE}"}}'))
    monkeypatch.delenv("OBJECT_KEY")
    monkeypatch.setenv("MY_TOKEN", SECRET)
    if variable:
        monkeypatch.setenv("OBJECT_KEY", variable)
    with replaying():
        got = send(chat(f'{{"doc":"{sent}"}}'))
    assert got.status == status


@pytest.mark.parametrize(
    ("question", "present"),
    [
        pytest.param(f"Use {SECRET}", "", id="the-agent-sent-it"),
        pytest.param("Guess", SECRET, id="the-variable-holds-it"),
    ],
)
def test_an_answer_gets_back_a_secret_that_the_agent_has(upstream, monkeypatch, question, present):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    upstream.script(says(f"Using {SECRET}"))
    record(chat(question))
    monkeypatch.setenv("MY_TOKEN", present)
    with playhead.replay("run"):
        assert send(chat(question)).text == f"Using {SECRET}"
    assert_nowhere()


@pytest.mark.parametrize("held", ["MY_TOKEN", "MY_TOKEN:00000000"])
def test_a_tape_cannot_ask_for_a_secret_by_name(upstream, monkeypatch, held):
    upstream.script(says(f"[playhead-secret:{held}]"))
    record(chat("q"))
    monkeypatch.setenv("MY_TOKEN", SECRET)
    with pytest.warns(UserWarning, match="given a marker.*MY_TOKEN"), playhead.replay("run"):
        assert send(chat("q")).text == f"[playhead-secret:{held}]"


def test_a_client_that_masks_replays_a_run_that_was_not_masked(upstream):
    upstream.script(says("other"), says("own"))
    record(chat("Use another-value-0123456789"), chat(f"Use {SECRET}"))
    with replaying():
        assert send(chat(f"Use {MARKER}")).text == "own"


def test_a_marker_with_no_check_value_needs_its_variable(upstream, monkeypatch):
    record(chat("Sort by [playhead-secret:SORT_KEY]"))
    asked = chat("Sort by legacy_import_batch_no")
    with replaying():
        assert "set SORT_KEY to" in send(asked).error["message"]
    monkeypatch.setenv("SORT_KEY", "legacy_import_batch_no")
    with playhead.replay("run"):
        assert send(asked).status == 200


@pytest.mark.parametrize("names", [[], ["OPENAI_API_KEY"], ["A_KEY", "OPENAI_API_KEY"]])
def test_a_provider_key_in_a_prompt_replays_without_the_key(upstream, monkeypatch, names):
    def agent(key):
        return send(chat(f"Mine is {key}"), headers={"authorization": f"Bearer {key}"})

    for name in names:
        monkeypatch.setenv(name, SECRET)
    with playhead.record("run"):
        agent(SECRET)
    for name in ("A_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with playhead.replay("run"):
        assert agent(os.environ["OPENAI_API_KEY"]).status == 200
    assert_nowhere()


def test_both_values_are_masked_where_the_shell_and_dotenv_differ(upstream, monkeypatch, tmp_path):
    (tmp_path / ".env").write_text(f"MY_TOKEN={SECRET}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_TOKEN", f"shell-{CORE}-0123")
    record(chat(SECRET, f"shell-{CORE}-0123"))
    assert steps()[0]["request"]["messages"][0]["content"] == MARKER
    assert_nowhere()


def test_a_late_key_is_masked_in_an_earlier_binary_request(upstream):
    upstream.script(Reply(b"{}"))
    with playhead.record("run"):
        send(b"\xff" + SECRET.encode() + b"\xfe", "/openai/v1/files")
        send(chat("q"), headers={"x-api-key": SECRET})
    body = b64decode(json.loads(exported_1().splitlines()[1])["request"]["body"]["base64"])
    assert re.fullmatch(rb"\xff\[playhead-secret:x-api-key:\w{8}]\xfe", body)


def out_of_tokens(text):
    return Reply(
        compact({"choices": [{"message": {"content": text}, "finish_reason": "length"}]}).encode()
    )


def streamed_out_of_tokens(text):
    last = compact({"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]})
    return streams(*map(delta, pieces(text)), f"data: {last}\n\n".encode(), DONE)


@pytest.mark.parametrize("secret", [SECRET, f"sk-{CORE}0123456789"], ids=["short parts", "long"])
@pytest.mark.parametrize("image", ["", "QUJD" * 10_000], ids=["text", "image"])
def test_a_key_is_masked_before_and_after_it_shows_up_among_many(upstream, secret, image):
    def change_keys():
        send(chat("q"), headers={"x-api-key": f"{uuid4()}", "api-key": f"{uuid4()}"})

    with playhead.record("run"):
        for _ in range(35):
            change_keys()
        send(chat(f"use x{secret} {image}"))
        change_keys()
        send(chat("q"), headers={"x-api-key": secret})
        send(chat(f"again {secret} {image}"))
    assert_nowhere()


def test_an_earlier_answer_loses_the_start_of_a_key_that_shows_up_late(upstream):
    secret = f"sk-{CORE}0123456789"
    upstream.script(streamed_out_of_tokens(f"It is {secret[:-3]}"))
    with playhead.record("run"):
        send(chat("hello"))
        send(chat("q"), headers={"x-api-key": secret})
    assert_nowhere()


@pytest.mark.parametrize("answer", [out_of_tokens, streamed_out_of_tokens])
def test_an_answer_that_ends_inside_a_secret_keeps_none_of_it(upstream, monkeypatch, answer):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    upstream.script(answer(f"It is {SECRET[:-3]}"))
    record(chat("q"))
    assert "found.part-of-MY_TOKEN" in exported()
    assert_nowhere()


def test_a_key_in_an_mcp_servers_path_is_compared_but_not_stored(upstream):
    upstream.script(Reply(b"{}"))
    own, other = (mcp(server_url=f"https://h/s/{CORE}Abcdef012{end}/mcp") for end in "12")
    record(own, path=RESPONSES)
    assert_nowhere()
    with replaying():
        assert [send(body, RESPONSES).status for body in (other, own)] == [409, 200]


def test_a_variable_that_is_set_inside_the_block_is_masked(upstream, monkeypatch):
    with playhead.record("run"):
        monkeypatch.setenv("MY_TOKEN", SECRET)
        send(chat(SECRET))
    assert steps()[0]["request"]["messages"][0]["content"] == MARKER


def test_the_values_of_a_dotenv_file_are_masked(upstream, monkeypatch, tmp_path):
    (tmp_path / ".env").write_bytes(f'\ufeffexport MY_TOKEN="{SECRET}"\r\n'.encode())
    monkeypatch.chdir(tmp_path)
    record(chat(SECRET))
    assert steps()[0]["request"]["messages"][0]["content"] == MARKER


@pytest.mark.parametrize("url", [f"localhost:1/v1?api-key={SECRET}", f"me:{SECRET}@127.0.0.1:1/v1"])
def test_a_base_url_with_no_scheme_is_named_but_not_quoted(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    (got,) = record(chat("q"))
    assert got.status == 502
    assert "OPENAI_BASE_URL must start with http:// or https://" in got.error["message"]
    assert CORE not in got.body.decode()


@pytest.mark.parametrize(
    "body",
    [
        lambda role: {"input": "q", "prompt": {"id": "p", "variables": {"authorization": role}}},
        lambda role: mcp(server_url=f"https://h/?api_key=k&role={role}"),
    ],
    ids=["prompt-variable", "rest-of-a-url"],
)
def test_what_is_no_credential_is_compared(upstream, body):
    upstream.script(Reply(b"{}"))
    record(body("admin"), path=RESPONSES)
    with replaying():
        assert [send(body(role), RESPONSES).status for role in ("guest", "admin")] == [409, 200]
