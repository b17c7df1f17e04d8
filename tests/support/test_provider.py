"""Fork tests prove nothing unless the stand-in refuses what a real provider would."""

import base64
import http.client
import json
import threading

import pytest

from tests.support.provider import Reply

QUESTION = "Is it warmer in Oslo or Paris?"


@pytest.fixture
def connection(provider):
    connection = http.client.HTTPConnection(provider.url.removeprefix("http://"), timeout=10)
    yield connection
    connection.close()


@pytest.fixture
def post(connection):
    def send(path, **body):
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)

    return send


def test_scripted_reply_comes_before_the_model(provider, connection, post):
    provider.script(Reply(b"busy", status=429, content_type="", headers={"retry-after": "1"}))

    connection.request("PATCH", "/anything?a=1", iter([b"in ", b"chunks"]))
    response = connection.getresponse()

    assert (response.status, response.read()) == (429, b"busy")
    assert dict(response.headers) == {"content-length": "4", "retry-after": "1"}
    [request] = provider.requests
    assert (request.method, request.path, request.body) == ("PATCH", "/anything?a=1", b"in chunks")
    assert post("/v1/responses", model="m", input="hello")[0] == 200


def test_chunk_arrives_while_the_rest_is_held_back(provider, connection):
    release = threading.Event()
    provider.script(Reply([b"first", release, 0.001, b"second"]))

    connection.request("GET", "/")
    response = connection.getresponse()

    assert response.read1() == b"first"
    release.set()
    assert response.read() == b"second"


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        (b"", http.client.RemoteDisconnected),
        (b"half", http.client.IncompleteRead),
        ([b"half"], http.client.IncompleteRead),
    ],
)
def test_dropped_reply_never_ends(provider, connection, body, failure):
    provider.script(Reply(body, drop=True))

    connection.request("GET", "/")

    with pytest.raises(failure):
        connection.getresponse().read()


def test_stop_closes_a_kept_alive_connection(provider, post):
    post("/v1/conversations")

    provider.stop()

    with pytest.raises(ConnectionError):
        post("/v1/conversations")


def test_chat_result_needs_its_call(post):
    result = {"role": "tool", "tool_call_id": "call_1", "content": "rain"}

    assert post("/v1/chat/completions", model="m", messages=[result])[0] == 400


@pytest.mark.parametrize(
    ("continuation", "held", "forgotten"),
    [
        ("previous-response", 200, 400),
        ("conversation", 200, 404),
        ("item-reference", 200, 404),
        ("id-without-reasoning", 400, 404),
        ("reasoning-without-id", 400, 400),
        ("inlined-bare", 200, 200),
        ("inlined", 200, 200),
        ("plain-reasoning", 200, 404),
        ("lone-reasoning", 400, 400),
        ("other-model", 400, 400),
        ("result-without-call", 400, 400),
    ],
)
def test_responses_state(provider, post, continuation, held, forgotten):
    conversation = post("/v1/conversations")[1]["id"]
    request = {"model": "m", "tools": [{"type": "function", "name": "weather"}], "reasoning": {}}
    _, first = post("/v1/responses", **request, input="Rome?", conversation=conversation)
    reasoning, call = first["output"]
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    bare_call = {key: value for key, value in call.items() if key != "id"}
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "rain"}
    request |= {
        "previous-response": {"input": [result], "previous_response_id": first["id"]},
        "conversation": {"input": [result], "conversation": {"id": conversation}},
        "item-reference": {"input": [*references, result]},
        "id-without-reasoning": {"input": [call, result]},
        "reasoning-without-id": {"input": [reasoning, bare_call, result]},
        "inlined": {"input": [reasoning, call, result]},
        "inlined-bare": {"input": [bare_call, result]},
        "plain-reasoning": {"input": [{**reasoning, "encrypted_content": None}, call, result]},
        "lone-reasoning": {"input": [reasoning]},
        "other-model": {"input": [reasoning, call, result], "model": "other"},
        "result-without-call": {"input": [result]},
    }[continuation]

    assert post("/v1/responses", **request)[0] == held
    assert len(provider.conversations[conversation]) == (6 if continuation == "conversation" else 3)
    provider.forget()
    assert post("/v1/responses", **request)[0] == forgotten


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("nothing", 200),
        ("cache-marker", 200),
        ("model", 400),
        ("system", 400),
        ("tools", 400),
        ("question", 400),
        ("thought", 400),
    ],
)
def test_thinking_signature(post, change, status):
    question = {"role": "user", "content": QUESTION}
    request = {"model": "m", "tools": [{"name": "weather"}], "thinking": {"type": "adaptive"}}
    thought, *calls = post("/v1/messages", **request, messages=[question])[1]["content"]
    results = [{"type": "tool_result", "tool_use_id": c["id"], "content": "rain"} for c in calls]
    marked = {"type": "text", "text": QUESTION, "cache_control": {"type": "ephemeral"}}
    target, edit = {
        "nothing": (request, {}),
        "cache-marker": (question, {"content": [marked]}),
        "model": (request, {"model": "other"}),
        "system": (request, {"system": "Be brief."}),
        "tools": (request, {"tools": []}),
        "question": (question, {"content": "Rome?"}),
        "thought": (thought, {"thinking": "Edited."}),
    }[change]
    target.update(edit)
    answer = {"role": "assistant", "content": [thought, *calls]}
    messages = [question, answer, {"role": "user", "content": results}]

    assert [call["input"] for call in calls] == [{"city": "Oslo"}, {"city": "Paris"}]
    assert post("/messages", **request, messages=messages)[0] == status


@pytest.mark.parametrize(
    ("spelling", "model", "status"),
    [
        ("standard", "gemini-3-pro", 200),
        ("url-safe", "gemini-3-pro", 200),
        ("skip", "gemini-3-pro", 200),
        ("absent", "gemini-3-pro", 400),
        ("absent", "gemini-2.5-flash", 200),
        ("standard", "gemini-2.5-flash", 400),
    ],
)
def test_thought_signature(post, spelling, model, status):
    question = {"role": "user", "parts": [{"text": "Rome?"}]}
    tools = [{"functionDeclarations": [{"name": "weather"}]}]
    _, first = post("/v1/models/gemini-3-pro:generateContent", contents=[question], tools=tools)
    answer = first["candidates"][0]["content"]
    [call] = answer["parts"]
    call["thoughtSignature"] = {
        "standard": call["thoughtSignature"],
        "url-safe": call["thoughtSignature"].replace("+", "-").replace("/", "_"),
        "skip": base64.b64encode(b"skip_thought_signature_validator").decode(),
        "absent": None,
    }[spelling]
    result = {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {}}}]}
    contents = [question, answer, result]

    assert post(f"/models/{model}:generateContent", contents=contents, tools=tools)[0] == status
