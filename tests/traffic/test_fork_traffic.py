"""Real conversations, forked at every step and rendered under the other stream flag."""

import json
import os
from contextlib import closing, suppress
from functools import cache

import pytest
from pydantic import TypeAdapter, ValidationError

import playhead
from playhead.model.records import Response
from playhead.providers.routes import route
from playhead.store.database import Database
from tests.support import traffic
from tests.support.wire import command

APIS = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")
EDIT = "an edited result"


@cache
def request_type(api):
    if api == "openai-chat":
        from openai.types.chat import ChatCompletionMessageParam as Item
    elif api == "openai-responses":
        from openai.types.responses import ResponseInputItemParam as Item
    elif api == "anthropic-messages":
        from anthropic.types.beta import BetaMessageParam as Item
    else:
        from google.genai.types import Content as Item
    return TypeAdapter(Item)


def read_through(value):
    """The SDKs type their lists as iterables, which pydantic checks only as they are read."""
    if isinstance(value, dict):
        value = value.values()
    elif not (isinstance(value, list) or hasattr(value, "__next__")):
        return
    for inner in value:
        read_through(inner)


@cache
def is_valid(api, item):
    with suppress(ValidationError):
        kind = request_type(api)
        # Only as JSON is Gemini's base64 read, and only as Python is a string not an iterable.
        as_json = api == "gemini"
        read_through(
            kind.validate_json(item) if as_json else kind.validate_python(json.loads(item))
        )
        return True
    return False


def invalid_items(api, body):
    body = json.loads(body)
    items = body.get("messages") or body.get("contents") or body.get("input")
    listed = items if isinstance(items, list) else []
    return [item for item in listed if not is_valid(api, json.dumps(item))]


def play(block, calls, provider):
    """Returns each call that went live, with the request that the provider got for it."""
    live = []
    for call in calls:
        provider.requests.clear()
        provider.standing_reply = traffic.reply_to(call)
        got = traffic.ask(block, call)
        assert got.status == call["status"], got.body
        live += [(call, request) for request in provider.requests]
    return live


def continues_itself(run):
    marks = ('"assistant"', '"model",', '"model"}', "_output", "previous_response_id", "conv_")
    return any(mark in call["request"] for call in run["calls"][1:] for mark in marks)


@pytest.fixture
def open_store():
    """While one connection stays open, SQLite does not make and remove its log for each block."""
    with closing(Database(os.environ["PLAYHEAD_STORE"], create=True)):
        yield


@pytest.mark.usefixtures("open_store")
@pytest.mark.parametrize("api", APIS)
@pytest.mark.filterwarnings("ignore:no live request|the fork made no|dropped from|the live call at")
def test_conversations_fork_at_every_step(api, steady, monkeypatch):
    # The recorded paths hold their own version.
    monkeypatch.setenv("OPENAI_BASE_URL", steady.url)
    faults = []
    for run in traffic.sample(filter(continues_itself, traffic.runs(api)), one_in=10):
        with playhead.record() as parent:
            play(parent, run["calls"], steady)
        for step in command("show", parent.run, "--json").json["steps"]:
            try:
                fork_at(step, parent.run, run["calls"], steady)
            except playhead.UsageError as refusal:
                if "conv_" not in str(refusal):
                    raise
            except (AssertionError, playhead.PlayheadError) as fault:
                faults.append((run["source"], step["index"], str(fault)[:300]))

    assert not faults, "\n".join(map(str, faults))


def fork_at(step, parent, calls, provider):
    is_tool = step["kind"] == "tool"
    edit = {"tool_result": EDIT} if is_tool else {}
    with playhead.fork(parent, at=step["index"], **edit) as fork:
        live = play(fork, calls, provider)

    for call, sent in live:
        if call["api"] in APIS and (invalid := invalid_items(call["api"], sent.body)):
            assert len(invalid) <= len(invalid_items(call["api"], call["request"])), invalid
    if is_tool and step["status"] != "pending":
        assert any(EDIT.encode() in sent.body for _, sent in live), "no model saw the edit"
    first = playhead.diff(parent, fork.run).first_divergence
    expected = (step["index"], "decision") if is_tool else None
    assert (first and (first.a, first.kind)) == expected, first


@pytest.mark.parametrize("api", APIS)
def test_every_answer_reads_the_same_as_a_stream_and_as_a_whole(api):
    def read(dialect, content_type, body):
        return dialect.read_answer(Response(200, {"content-type": content_type}, body))

    def gist(answer):
        made = [(call.id, call.name, call.arguments) for call in answer.message.calls]
        kinds = [type(part) for part in answer.message.parts]
        return answer.message.text, made, kinds, answer.id, answer.usage, answer.truncated

    faults = []
    for run in traffic.runs(api):
        for call in run["calls"]:
            dialect = route("POST", call["path"]).dialect
            recorded = Response(
                200, {"content-type": call["content_type"]}, call["response"].encode()
            )
            answer = dialect.read_answer(recorded)
            if call["status"] != 200 or answer.error or not dialect.conversational:
                continue
            whole = json.dumps(dialect.whole_body(recorded)).encode()
            stream = b"".join(dialect.answers.unfold(json.loads(whole), True))
            again = (
                read(dialect, "application/json", whole),
                read(dialect, "text/event-stream", stream),
            )
            if [gist(each) for each in again] != [gist(answer)] * 2:
                faults.append(run["source"])

    assert faults == []
