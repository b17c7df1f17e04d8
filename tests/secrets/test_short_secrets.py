"""Passwords that are numbers, or too short to be known by their looks."""

import json
import re

import pytest

import playhead
from playhead.compare.mismatch import Comparer
from playhead.secrets.masker import Masker
from tests.support.exchange import json_reply, named_events
from tests.support.team_server import TeamServer
from tests.support.wire import (
    GEMINI,
    MESSAGES,
    chat,
    exported,
    record,
    replaying,
    says,
    send,
    steps,
)

PIN = 48213977
KEY = "sk-zq7plantedzq7-0123456789"


def stored():
    return re.sub(r'"time_us":\[.*?\]', "", exported())


def claude_asks(password):
    call = {"type": "tool_use", "id": "c", "name": "login", "input": {"password": password}}
    return {"role": "assistant", "content": [call]}


def gemini_asks(password):
    call = {"functionCall": {"name": "login", "args": {"password": password}}}
    return {"role": "model", "parts": [call]}


def chat_asks(password):
    function = {"name": "login", "arguments": json.dumps({"password": password})}
    return {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}


REQUESTS = {
    "object": (MESSAGES, lambda pin: chat("q", claude_asks(pin))),
    "gemini": (GEMINI, lambda pin: {"contents": [gemini_asks(pin)]}),
    "arguments": ("/chat/completions", lambda pin: chat("q", chat_asks(pin))),
    "text": (MESSAGES, lambda pin: chat(f'Log in with {{"password": {pin}, "n": 1}}')),
}


@pytest.mark.parametrize(("path", "asks"), REQUESTS.values(), ids=REQUESTS)
def test_a_number_is_compared_but_not_stored(upstream, monkeypatch, path, asks):
    monkeypatch.setenv("DB_PASSWORD", str(PIN))
    upstream.script(says("Done."))
    record(asks(PIN), path=path)
    monkeypatch.delenv("DB_PASSWORD")

    with replaying():
        refused, served = send(asks(PIN + 1), path), send(asks(PIN), path)

    assert str(PIN) not in stored()
    assert served.status == 200
    assert b"another-value-for:DB_PASSWORD" in refused.body
    assert str(PIN + 1).encode() not in refused.body


def streamed_login():
    def piece(text):
        delta = {"type": "input_json_delta", "partial_json": text}
        return {"type": "content_block_delta", "index": 0, "delta": delta}

    block = {"type": "tool_use", "id": "c", "name": "login", "input": {}}
    start = {"type": "content_block_start", "index": 0, "content_block": block}
    pieces = piece('{"password": 4821'), piece("3977}")
    return named_events([start, *pieces, {"type": "message_stop"}])


@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_answer_gets_its_number_back(upstream, monkeypatch, is_streamed):
    monkeypatch.setenv("DB_PASSWORD", str(PIN))
    upstream.script(streamed_login() if is_streamed else json_reply(claude_asks(PIN)))
    asked = chat(f"Use password={PIN}")
    record(asked | {"stream": is_streamed}, path=MESSAGES)
    monkeypatch.delenv("DB_PASSWORD")

    with replaying():
        answer = send(asked, MESSAGES).json

    assert "3977" not in stored()
    assert "DB_PASSWORD" in json.dumps(steps()[1])
    assert answer["content"] == claude_asks(PIN)["content"]


@playhead.tool
def account():
    return {"password": PIN, "weak_password": 0, "temporary_password": 1}


def test_a_tools_numbers_stay_numbers(upstream, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", str(PIN))
    with playhead.record("run"):
        recorded = account()

    with playhead.replay("run"):
        assert account() == recorded
    assert str(PIN) not in stored()


def test_only_a_whole_number_is_masked_and_json_stays_valid():
    masker = Masker({"DB_PASSWORD": str(PIN)})
    body = b'{"password":%d.5,"pwd":%d0,"times":[%d, %d],"debt":-%d}' % ((PIN,) * 5)
    assert masker.mask_json(body) == body
    piece = json.loads(masker.mask_json(b'{"partial_json":": %d"}' % PIN))
    assert piece["partial_json"].startswith(": [playhead-secret:")


@pytest.mark.parametrize(("path", "asks"), REQUESTS.values(), ids=REQUESTS)
def test_a_number_that_no_variable_holds_is_compared_but_not_stored(upstream, path, asks):
    upstream.script(says("Done."))
    record(asks(PIN), path=path)

    with replaying():
        refused, served = send(asks(PIN + 1), path), send(asks(PIN), path)

    assert str(PIN) not in stored()
    assert (refused.status, served.status) == (409, 200)
    assert str(PIN + 1).encode() not in refused.body


@pytest.mark.parametrize("password", [PIN, str(PIN), "zq7-Hunter99"])
def test_a_password_that_the_user_gave_comes_back_in_a_tool_call(upstream, password):
    upstream.script(json_reply(says_text("Shall I?")), json_reply(claude_asks(password)))
    first = f"Sign me in with {password}, please."
    asked = [chat(first), chat(first, says_text("Shall I?"), "Yes.")]
    record(*asked, path=MESSAGES)

    with replaying():
        answers = [send(each, MESSAGES).json for each in asked]

    assert str(password) not in stored()
    assert answers[1]["content"] == claude_asks(password)["content"]


def test_a_password_with_signs_comes_back_inside_a_string(upstream):
    said = chat_asks(password := "zq7(H,ü);99")
    upstream.script(json_reply({"choices": [{"message": said}]}))
    record(asked := chat(f"Sign me in with {password} now."))

    with replaying():
        (call,) = send(asked).json["choices"][0]["message"]["tool_calls"]

    assert "zq7" not in stored()
    assert json.loads(call["function"]["arguments"]) == {"password": password}


def says_text(text):
    return {"role": "assistant", "content": [{"type": "text", "text": text}]}


def with_result(password, content, spell=json.dumps):
    result = {"type": "tool_result", "tool_use_id": "c", "content": spell(content)}
    return chat("q", claude_asks(password), {"role": "user", "content": [result]})


@pytest.mark.parametrize("spell", [json.dumps, str])
def test_a_password_in_a_tools_result_is_not_stored(upstream, spell):
    upstream.script(says("Done."))
    record(asked := with_result("", {"user": "ada", "password": PIN}, spell), path=MESSAGES)

    with replaying():
        assert send(asked, MESSAGES).status == 200
    assert str(PIN) not in stored()


def test_a_table_of_users_replays(upstream):
    upstream.script(says("Done."))
    record(asked := with_result("", [{"password": PIN + n} for n in range(40)]), path=MESSAGES)

    with replaying():
        assert send(asked, MESSAGES).status == 200


def test_a_password_that_the_model_made_up_and_remarks_on_one_replay_as_they_were(upstream):
    remarks = ["This field is required.", "<password-1>", "[REDACTED]", "new_password"]
    data = {"password": [PIN, *remarks], "help": "Use db://user:example123@host"}
    upstream.script(json_reply(claude_asks(PIN)), says("Done."))
    record(chat("q"), with_result(PIN, data), path=MESSAGES)

    with replaying():
        assert send(chat("q"), MESSAGES).json["content"] == claude_asks(PIN)["content"]
        assert send(with_result(PIN, data), MESSAGES).status == 200
    assert "playhead-secret" not in stored()


BOTH = "Call with {} and password={} today."


@pytest.mark.parametrize(
    ("sent", "blamed"),
    [
        pytest.param(BOTH.format(KEY, "hunt3r"), ["DB_PASSWORD"], id="password"),
        pytest.param(BOTH.format(KEY + "x", "s3cr3t"), ["MY_TOKEN"], id="key"),
        pytest.param(BOTH.format(KEY + "x", "hunt3r"), ["MY_TOKEN"], id="both"),
        pytest.param(f"Call with {KEY} and password=hunt3r, now.", ["DB_PASSWORD"], id="and-words"),
        pytest.param(BOTH.format(KEY, "s3cr3t") + " Thanks.", [], id="only-words"),
    ],
)
def test_a_refusal_names_the_secret_that_changed(upstream, monkeypatch, sent, blamed):
    with monkeypatch.context() as variables:
        variables.setenv("MY_TOKEN", KEY)
        variables.setenv("DB_PASSWORD", "s3cr3t")
        upstream.script(says("Done."))
        record(chat(BOTH.format(KEY, "s3cr3t")))

    with replaying():
        refused = send(chat(sent))

    said = refused.error["message"]
    assert re.findall(r"another-value-for:(\w+)", said) == blamed
    assert re.findall(r"holds the secret (\w+)", said) == blamed
    assert re.findall("hunt3r|s3cr3t|zq7", refused.body.decode()) == []


def test_a_password_is_hidden_wherever_the_other_secret_has_gone():
    recorded = Masker({"MY_TOKEN": KEY, "DB_PASSWORD": "s3cr3t"}).mask_text(
        f"Use {KEY} here, and password=s3cr3t too."
    )
    got = f"With password=hunt3r, too. Use {KEY} here."
    assert re.findall("hunt3r|zq7", repr(list(Comparer().values("text", recorded, got)))) == []


def test_a_token_is_found_among_dashes():
    token = b"xoxb-" + b"0123456789" * 3
    masked = Masker({}).mask_bytes(b"-" * 100_000 + b" " + token)
    assert masked.lstrip(b"- ").startswith(b"[playhead-secret:found.slack:")


def test_a_secret_in_a_model_calls_query_is_compared_but_not_stored(upstream, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", KEY)
    upstream.script(says("Done."))
    record(chat("q"), path=(path := f"/chat/completions?tenant={KEY}"))
    monkeypatch.delenv("MY_TOKEN")

    with replaying():
        refused, served = send(chat("q"), path + "x"), send(chat("q"), path)

    assert (refused.status, served.status) == (409, 200)
    assert "zq7" not in stored() + refused.body.decode()


def test_a_server_lets_an_earlier_step_lose_a_number(upstream, monkeypatch, tmp_path):
    upstream.script(says("Done."), says("Done."))
    with TeamServer(tmp_path / "team") as server:
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", server.key())
        record(chat(f'{{"pin": {PIN}}}'), chat(f'{{"password": {PIN}}}'))
        assert str(PIN) not in stored()
