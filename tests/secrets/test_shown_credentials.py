"""Credentials that no variable or header holds, and that only a model call or a span shows."""

import json
import re
import uuid

import httpx
import pytest

import playhead
from tests.support import spans
from tests.support.exchange import json_reply, named_events
from tests.support.team_server import TeamServer
from tests.support.wire import (
    MESSAGES,
    chat,
    command,
    everything_stored,
    exported,
    record,
    replaying,
    says,
    send,
)

KEY = "zq7Hk29dLw0Pe5RtY8vB3nM6cX1aS4fG"
OTHER = KEY[:-1] + "H"
PEM = f"-----BEGIN PRIVATE KEY-----\n{KEY * 2}\n{KEY}\n-----END PRIVATE KEY-----\n"


def uses(**arguments):
    call = {"type": "tool_use", "id": "c", "name": "call", "input": arguments}
    return {"role": "assistant", "content": [call]}


def with_result(text, *later):
    result = {"type": "tool_result", "tool_use_id": "c", "content": text}
    return chat("q", uses(), {"role": "user", "content": [result]}, *later)


RESULTS = {
    "json": json.dumps({"access_token": KEY, "token_type": "Bearer"}),
    "nested": json.dumps({"body": json.dumps([{"clientSecret": KEY}], indent=2)}),
    "dict": str({"user": "ada", "api_key": KEY}),
    "object": f"Account(user='ada', api_key='{KEY}')",
    "model": f"user='ada' refresh_token='{KEY}'",
    "labelled": f'Status: 200\nBody: {{"token": "{KEY}"}}',
    "header": json.dumps({"headers": {"Authorization": f"Bearer {KEY}"}}),
    "pair": json.dumps([{"name": "X-Api-Key", "value": KEY}]),
    "command": f"curl -H 'Authorization: Bearer {KEY}' localhost",
    "variables": f"HOME=/home/ada\nSHOP_API_KEY={KEY}\n",
    "output": json.dumps({"stdout": f'export GITHUB_TOKEN="{KEY}"\n'}),
    "yaml": f"shop:\n  client_secret: {KEY}\n",
    "ini": f"[default]\naws_secret_access_key = {KEY}\n",
    "login": json.dumps({"database": f"postgres://app:{KEY}@db/shop"}),
    "link": json.dumps({"url": f"https://shop.test/stock?api_key={KEY}"}),
    "pem": json.dumps({"private_key": PEM}),
    "prose": f"Welcome back. The API key for your shop is {KEY}.",
    "markdown": f"- **User:** ada\n- **Password:** `{KEY}`, for one day",
    "beside-data": json.dumps({"image": "Ab1/" * 20_000, "api_key": KEY}),
}


@pytest.mark.parametrize("text", RESULTS.values(), ids=RESULTS)
def test_a_key_in_a_tools_result_is_compared_but_not_stored(upstream, text):
    upstream.script(says("Done."))
    record(with_result(text), path=MESSAGES)

    with replaying():
        refused = send(with_result(text.replace(KEY, OTHER)), MESSAGES)
        served = send(with_result(text), MESSAGES)

    assert b"zq7" not in everything_stored()
    assert (refused.status, served.status) == (409, 200)
    assert b"zq7" not in refused.body


SURVIVORS = [
    json.dumps({"next_page_token": KEY, "signature": KEY, "key": KEY, "id": KEY, "api_key": ""}),
    json.dumps({"token": f"call_{KEY}", "url": f"https://files.test/a.png?token={KEY}"}),
    json.dumps({"api_key": ["YOUR_API_KEY", "<api-key-1234>", "${SHOP_API_KEY_2}", "sk-...a1B2"]}),
    json.dumps({"secret": "Nobody knows it, since 1999.", "access_token": "your-token-123456"}),
    json.dumps({"api_key": "sk-xxxxxxxxxxxxxxxxxxxx", "auth": "oauth2-client-credentials"}),
    f'import shop\n\nclient = shop.Client(api_key="{KEY}")\nheaders = {{"token": "{KEY}"}}\n',
    "class A:\n    token: OAuth2AccessToken\n\napi_key = settings.oauth2Client.api_key\n",
    f"The password is Argon2id-hashed. The API key is oauth2Token_value. The token is {KEY}.",
    f"An access token is required. Your API key is sk-xxxxxxxxx1a2b3c.\n```\n# API key: {KEY}\n```",
    "RSAPrivateKey = rfc3447.RSAPrivateKey\n",
    "API_KEY=os.environ['KEY2']\nSECRET=$OTHER_SECRET_2024\nAuthorization: Bearer YOUR_TOKEN",
]


def test_what_is_no_credential_is_stored_as_it_is(upstream):
    upstream.script(*[says("Done.")] * len(SURVIVORS))
    record(*map(with_result, SURVIVORS), path=MESSAGES)

    assert "playhead-secret" not in exported()


def streamed_use(arguments, padding):
    """The name and the value of its field are both split, long before the stream ends."""
    text = json.dumps(arguments | {"notes": "word " * padding})
    block = {"type": "tool_use", "id": "c", "name": "call", "input": {}}
    deltas = [
        {"type": "input_json_delta", "partial_json": text[at : at + 5]}
        for at in range(0, len(text), 5)
    ]
    events = [{"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas]
    start = {"type": "content_block_start", "index": 0, "content_block": block}
    return named_events([start, *events, {"type": "message_stop"}])


@pytest.mark.parametrize("padding", [0, 400])
@pytest.mark.parametrize("name", ["api_key", "password"])
def test_a_key_that_the_user_gave_comes_back_in_a_streamed_call(upstream, name, padding):
    upstream.script(streamed_use({name: KEY}, padding))
    record((asked := chat(f"Use {KEY}, please.")) | {"stream": True}, path=MESSAGES)

    with replaying():
        (call,) = send(asked, MESSAGES).json["content"]

    assert b"zq7" not in everything_stored()
    assert call["input"][name] == KEY


def test_a_key_in_a_system_prompt_is_not_stored(upstream):
    upstream.script(json_reply(uses(header=KEY)))
    record(asked := chat("q", system=f'Call it with {{"api_key": "{KEY}"}}.'), path=MESSAGES)

    with replaying():
        assert send(asked, MESSAGES).json["content"] == uses(header=KEY)["content"]
    assert b"zq7" not in everything_stored()


def test_a_key_that_the_model_made_up_in_words_replays_as_it_was(upstream):
    said = {"role": "assistant", "content": [{"type": "text", "text": f"I chose {KEY}."}]}
    upstream.script(json_reply(said), says("Done."))
    record(chat("q"), with_result(RESULTS["json"]), path=MESSAGES)

    with replaying():
        assert send(chat("q"), MESSAGES).json["content"] == said["content"]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_credential_that_the_model_states_replays_as_a_marker(upstream, is_streamed):
    text = "Done. Your new password is zq7#Hk29dL."
    block = {"type": "text", "text": ""}
    events = [{"type": "content_block_start", "index": 0, "content_block": block}]
    for at in range(0, len(text), 5):
        delta = {"type": "text_delta", "text": text[at : at + 5]}
        events.append({"type": "content_block_delta", "index": 0, "delta": delta})
    whole = json_reply({"role": "assistant", "content": [block | {"text": text}]})
    upstream.script(named_events([*events, {"type": "message_stop"}]) if is_streamed else whole)
    record(chat("q", stream=is_streamed), path=MESSAGES)

    assert b"zq7" not in everything_stored()
    with pytest.warns(UserWarning, match="given a marker"), playhead.replay("run"):
        assert "is [playhead-secret:" in send(chat("q"), MESSAGES).json["content"][0]["text"]


def test_a_password_that_the_user_states_comes_back_in_the_answer(upstream):
    said = {"role": "assistant", "content": [{"type": "text", "text": "Try zq7#Hk29dL again."}]}
    upstream.script(json_reply(said))
    record(asked := chat("My password is zq7#Hk29dL, and it fails"), path=MESSAGES)

    with replaying():
        assert send(asked, MESSAGES).json["content"] == said["content"]
    assert b"zq7" not in everything_stored()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_credential_argument_that_the_model_made_up_replays_as_a_marker(upstream, is_streamed):
    def agent():
        (call,) = send(chat("q"), MESSAGES).json["content"]
        made = {"type": "tool_result", "tool_use_id": "c", "content": f"Made {call['input']}"}
        later = uses(**call["input"]), {"role": "user", "content": [made]}
        assert send(chat("q", *later), MESSAGES).status == 200
        return call["input"]

    file = json.dumps({"api_key": "kept7Hk29dLw0Pe5RtY8"})
    given = {"api_key": KEY, "content": file, "notes": ""}
    upstream.script(streamed_use(given, 0) if is_streamed else json_reply(uses(**given)))
    upstream.script(says("Done."))
    made = {"type": "tool_result", "tool_use_id": "c", "content": f"Made {given}"}
    second = chat("q", uses(**given), {"role": "user", "content": [made]})
    record(chat("q", stream=is_streamed), second, path=MESSAGES)

    assert b"zq7" not in everything_stored()
    with pytest.warns(UserWarning, match="given a marker"), playhead.replay("run"):
        replayed = agent()
    assert (replayed["content"], replayed["api_key"][:17]) == (file, "[playhead-secret:")


def test_a_table_of_passwords_is_compared_but_not_stored(upstream):
    table = json.dumps([{"password": f"zq7-Hunter{n}!"} for n in range(100)])
    upstream.script(says("Done."))
    record(with_result(table), path=MESSAGES)

    with replaying():
        refused = send(with_result(table.replace("Hunter77", "Hunter777")), MESSAGES)
        served = send(with_result(table), MESSAGES)

    assert b"zq7" not in everything_stored()
    assert (refused.status, served.status) == (409, 200)


def test_a_token_that_is_new_in_each_run_may_be_volatile(upstream):
    def login(token, day):
        return with_result(json.dumps({"session_token": token, "until": f"2027-01-{day}"}))

    old, new = str(uuid.uuid4()), str(uuid.uuid4())
    upstream.script(json_reply(uses(session=old)))
    record(login(old, 10), path=MESSAGES)

    with replaying(volatile=["date"]):
        assert send(login(new, 11), MESSAGES).status == 409
    with replaying(volatile=["uuid", "date"]):
        assert send(login(new, 11), MESSAGES).json["content"] == uses(session=new)["content"]
    assert old.encode() not in everything_stored()


def login_result(token, second=0):
    return json.dumps({"access_token": token, "at": second})


@pytest.mark.parametrize("token", [KEY * 30, OTHER], ids=["same", "new"])
def test_a_result_that_is_not_compared_gives_its_token_to_the_agent(upstream, token):
    def talk(token, second):
        send(chat("q"), MESSAGES)
        used = send(with_result(result := login_result(token, second)), MESSAGES).json["content"]
        later = {"role": "assistant", "content": used}, "Thanks."
        return used, send(with_result(result, *later), MESSAGES).status

    upstream.script(json_reply(uses()), json_reply(uses(session=KEY * 30)), says("Done."))
    with playhead.record("run"):
        talk(KEY * 30, 0)

    with replaying(results="recorded"):
        assert talk(token, 1) == (uses(session=token)["content"], 200)


@pytest.mark.parametrize("token", [KEY, OTHER], ids=["same", "new"])
def test_a_live_model_sees_the_recorded_result_with_the_agents_token(upstream, token):
    upstream.script(json_reply(uses()), says("Done."), says("Again."))
    record(chat("q"), with_result(login_result(KEY)), path=MESSAGES)

    with playhead.fork("run", at=2):
        send(chat("q"), MESSAGES)
        send(with_result(login_result(token, 1)), MESSAGES)

    assert upstream.requests[-1].json == with_result(login_result(token))
    assert b"zq7" not in everything_stored()


def traced_login():
    """The user gives one key in words, a tool returns another, and the last span repeats both."""
    trace, given = spans.trace_id(), f"Sign in with {KEY}."
    call = {"type": "tool_call", "id": "c", "name": "login", "arguments": {"api_key": KEY}}
    first = [spans.said("user", given)]
    second = [*first, spans.said("assistant", "Now?"), spans.said("user", "Yes.")]
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "login",
        "gen_ai.tool.call.id": "c",
        "gen_ai.tool.call.result": {"access_token": OTHER},
    }
    third = [spans.said("user", f"Sum up: {KEY} gave {OTHER}.")]
    steps = [
        spans.chat_span(first, spans.said("assistant", "Now?")),
        spans.chat_span(second, spans.said("assistant", call)),
        tool,
        spans.chat_span(third, spans.said("assistant", "Signed in.")),
    ]
    return [
        spans.span(trace, 10 * at, each | {"session.id": "run"}) for at, each in enumerate(steps)
    ]


def assert_login_is_masked_and_replays():
    assert "zq7" not in exported()
    with replaying():
        assert send(chat(given := f"Sign in with {KEY}.", model="gpt-4o")).text == "Now?"
        now = {"role": "assistant", "content": "Now?"}
        assert KEY.encode() in send(chat(given, now, "Yes.", model="gpt-4o")).body


@pytest.mark.filterwarnings("ignore:.*the trace lacks the tools")
def test_a_file_of_spans_is_masked(tmp_path):
    (file := tmp_path / "spans.json").write_text(json.dumps(spans.traces(*traced_login()[::-1])))

    assert command("import", file).status == 0

    assert_login_is_masked_and_replays()
    assert b"zq7" not in everything_stored()


@pytest.mark.filterwarnings("ignore:.*the trace lacks the tools")
def test_spans_that_come_one_by_one_are_masked(tmp_path, monkeypatch):
    with TeamServer(tmp_path / "team") as server:
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", key := server.key())
        for span in traced_login():
            headers = {"authorization": f"Bearer {key}"}
            sent = httpx.post(f"{server.url}/v1/traces", json=spans.traces(span), headers=headers)
            assert sent.status_code == 200
            listed = command("runs", "--json").out

        assert_login_is_masked_and_replays()
        assert "Sign in with [playhead-secret:" in listed


@pytest.mark.whole
def test_a_later_span_is_masked_for_every_earlier_find(tmp_path, monkeypatch):
    table = json.dumps([{"api_key": f"{KEY}{n:03}"} for n in range(300)])
    with TeamServer(tmp_path / "team") as server:
        monkeypatch.setenv("PLAYHEAD_URL", server.url)
        monkeypatch.setenv("PLAYHEAD_API_KEY", key := server.key())
        for at, text in enumerate([table, f"Use {KEY}000."]):
            said = spans.chat_span([spans.said("user", text)], spans.said("assistant", "Yes."))
            span = spans.span(spans.trace_id(), 10 * at, said | {"session.id": "run"})
            headers = {"authorization": f"Bearer {key}"}
            httpx.post(f"{server.url}/v1/traces", json=spans.traces(span), headers=headers)

        assert "Use [playhead-secret:" in exported()


def test_a_tape_that_holds_a_key_is_masked_as_it_is_imported(upstream, tmp_path):
    upstream.script(says("Done."))
    record(with_result('{"api_key": "none"}'), path=MESSAGES)
    edited = re.sub(r'"check":"\w+"', '"check":null', exported().replace("none", KEY))
    (file := tmp_path / "old.jsonl").write_text(edited)

    assert command("import", file, "--name", "copy").status == 0

    assert b"zq7" not in everything_stored()
    with replaying("copy"):
        assert send(with_result(f'{{"api_key": "{KEY}"}}'), MESSAGES).status == 200
