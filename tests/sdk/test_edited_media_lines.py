"""The line that stands for an image brings that image in every API, and reaches no model."""

import contextlib
import os

import pytest
from msgspec import structs

import playhead
from playhead.model.records import Traced
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.store.database import Database
from playhead.store.runs import Runs
from tests.sdk.test_edited_media import LINE, blocks
from tests.support import bedrock
from tests.support.talk import Anthropic, Chat, Gemini, Refused
from tests.support.wire import command, send, store_file

RECORDED, OTHER = "AAAAAAAA", "CCCC" * 9


def gemini(image):
    talk = Gemini().ask().answer("rain")
    talk.history[-1]["parts"][0]["functionResponse"]["parts"] = [gemini_image(image)]
    talk.ask()


def gemini_image(data):
    return {"inlineData": {"mimeType": "image/png", "data": data}}


def ollama(image):
    messages = [{"role": "user", "content": "Paris?"}]
    body = {"model": "llama3", "messages": messages, "tools": [Chat.TOOL], "stream": False}
    base = os.environ["OLLAMA_HOST"]
    messages.append(send(body, "/api/chat", base=base).json["message"])
    messages.append({"role": "tool", "content": "rain", "images": [image]})
    assert send(body, "/api/chat", base=base).status == 200


def converse(image):
    messages = [{"role": "user", "content": [{"text": "Paris?"}]}]
    tool = {"toolSpec": {"name": "get_weather", "inputSchema": {"json": {"type": "object"}}}}
    body, path = (
        {"messages": messages, "toolConfig": {"tools": [tool]}},
        "/model/amazon.nova/converse",
    )
    to = {
        "base": os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"],
        "headers": {"authorization": f"Bearer {bedrock.API_KEY}"},
    }
    messages.append(send(body, path, **to).json["output"]["message"])
    result = {"content": [{"text": "rain"}, converse_image(image)]}
    result["toolUseId"] = messages[-1]["content"][-1]["toolUse"]["toolUseId"]
    messages.append({"role": "user", "content": [{"toolResult": result}]})
    assert send(body, path, **to).status == 200


def converse_image(data):
    return {"image": {"format": "png", "source": {"bytes": data}}}


def last_result(provider):
    body = provider.requests[-1].json
    match (body.get("messages") or body["contents"])[-1]:
        case {"parts": [{"functionResponse": result}]}:
            return result["response"], result.get("parts")
        case {"content": [{"toolResult": result} | result]}:
            return result["content"]
        case message:
            return message["content"], message.get("images")


@pytest.mark.parametrize(
    ("agent", "edit", "sent"),
    [
        (gemini, f'{{"sky": "sun"}}\n{LINE}', ({"sky": "sun"}, [gemini_image(RECORDED)])),
        (gemini, "sun", ({"result": "sun"}, None)),
        (ollama, f"sun\n{LINE}", ("sun", [RECORDED])),
        (ollama, "sun", ("sun", None)),
        (converse, f"sun\n{LINE}", [{"text": "sun"}, converse_image(RECORDED)]),
    ],
)
def test_the_line_decides_whether_the_image_stays(steady, monkeypatch, agent, edit, sent):
    monkeypatch.setenv("OLLAMA_HOST", steady.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", steady.url)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", bedrock.API_KEY)
    with playhead.record("parent"):
        agent(RECORDED)
    assert LINE in command("show", "parent", "--step", 1).out
    with playhead.fork("parent", at=1, tool_result=edit):
        agent(OTHER)
    assert last_result(steady) == sent


def anthropic(image):
    talk = Anthropic()
    talk.run(lambda city: blocks(Anthropic, "rain", image))
    return talk


def test_a_fork_of_the_fork_still_sends_the_image(steady):
    with playhead.record("parent"):
        anthropic(RECORDED)
    with playhead.fork("parent", at=1, tool_result=f"sun\n{LINE}", name="child"):
        anthropic(OTHER)
    with playhead.fork("child", at=2):
        anthropic(OTHER)
    assert last_result(steady) == blocks(Anthropic, "sun", RECORDED)


@pytest.mark.parametrize("edit", ["[media: image/png, 23 bytes]", {"shot": LINE}])
def test_a_line_with_no_image_is_not_sent(steady, edit):
    with playhead.record("parent"):
        anthropic(RECORDED)
    with (
        contextlib.suppress(playhead.PlayheadError),
        playhead.fork("parent", at=1, tool_result=edit),
        pytest.raises(Refused, match="Take the line out"),
    ):
        anthropic(RECORDED)
    assert len(steady.requests) == 2


def test_a_tool_may_write_such_a_line_itself(steady):
    with playhead.record("parent"):
        Anthropic().run(lambda city: f"rain {LINE}")
    with playhead.fork("parent", at=1, tool_result=f"sun {LINE}"):
        Anthropic().run(lambda city: f"rain {LINE}")
    assert last_result(steady) == f"sun {LINE}"


def test_an_image_that_a_trace_may_have_cut_short_is_not_sent(steady):
    with playhead.record("exact"):
        anthropic(RECORDED)
    with contextlib.closing(Runs(Database(str(store_file().parent), create=False))) as runs:
        calls = runs.load("exact", ParseCache()).records
        traced = [structs.replace(c, trace=Traced("1" * 32)) for c in calls]
        runs.add(Tape(new_run("parent"), traced))
    with (
        contextlib.suppress(playhead.PlayheadError),
        playhead.fork("parent", at=1, tool_result=f"sun\n{LINE}"),
        pytest.raises(Refused, match="Take the line out"),
    ):
        anthropic(OTHER)
    assert len(steady.requests) == 2
