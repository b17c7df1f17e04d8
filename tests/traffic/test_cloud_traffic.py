"""Real calls to Bedrock and Ollama: imported, read, rendered anew and translated."""

import json
from base64 import b64decode

import httpx
import pytest
from botocore.eventstream import EventStreamBuffer

import playhead
from tests.importers.files import cassette, interaction
from tests.support.traffic import runs, sample
from tests.support.wire import command, replaying, steps

APIS = ("bedrock-converse", "bedrock-invoke", "ollama")


def calls_to(api):
    return [call for run in runs(f"more/{api}") for call in run["calls"]]


def url_of(call):
    """Nothing listens there, and a replay calls nothing."""
    return f"http://127.0.0.1:{11434 if call['api'] == 'ollama' else 1}{call['path']}"


def body_of(call):
    return call["response"].encode() if "response" in call else b64decode(call["response_base64"])


def imported(calls, folder):
    recorded = [
        interaction(
            call["request"].encode(),
            body_of(call),
            url=url_of(call),
            got={"content-type": call["content_type"]},
            status=call["status"],
        )
        for call in calls
    ]
    done = command("import", cassette(folder / "run.yaml", *recorded), "--name", "run")
    assert done.status == 0, done.err


@pytest.mark.parametrize("api", APIS)
def test_every_call_is_imported_read_and_replayed(api, tmp_path):
    calls = calls_to(api)
    imported(calls, tmp_path)
    shown = [step for step in steps() if step["kind"] == "llm"]
    for call, step in zip(calls, shown, strict=True):
        is_read = "embed" not in call["path"] and (
            api != "bedrock-invoke" or '"anthropic_version"' in call["request"]
        )
        if is_read and call["status"] == 200:
            assert step["tokens"], call["path"]
    with playhead.replay("run"), httpx.Client() as client:
        for call in calls:
            got = client.post(url_of(call), content=call["request"])
            assert (got.status_code, got.content) == (call["status"], body_of(call))


def streamed_text(body):
    """As AWS's own library reads it, which checks each checksum."""
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return "".join(json.loads(each.payload).get("delta", {}).get("text", "") for each in buffer)


def whole_text(body):
    return "".join(
        each.get("text", "") for each in json.loads(body)["output"]["message"]["content"]
    )


def test_a_converse_answer_is_served_whole_or_streamed(tmp_path):
    answered = [call for call in calls_to("bedrock-converse") if call["status"] == 200]
    calls = [call for call in answered if "response_base64" in call]
    # A question that was also recorded streamed would get that answer, not this one rendered.
    streamed = {(call["path"].removesuffix("-stream"), call["request"]) for call in calls}
    calls += sample(
        call
        for call in answered
        if "response" in call and (call["path"], call["request"]) not in streamed
    )
    imported(calls, tmp_path)
    with replaying(), httpx.Client() as client:
        for call in calls:
            url, was_whole = url_of(call), "response" in call
            other = f"{url}-stream" if was_whole else url.removesuffix("-stream")
            got = client.post(other, content=call["request"])
            assert got.status_code == 200, got.text
            whole, stream = (
                (body_of(call), got.content) if was_whole else (got.content, body_of(call))
            )
            assert streamed_text(stream) == whole_text(whole)
