"""What clients in real suites send and get, though no provider's guide shows it."""

import json
import os
import socket
from pathlib import Path

import httpx
import pytest

import playhead
from playhead.importers.vcr import read_interaction
from playhead.migrating.recorders import repaired
from playhead.providers.gemini import answers as gemini_answers
from tests.support.wire import chat, command, steps

VERTEX = "https://us-central1-aiplatform.googleapis.com/v1/projects/p/locations/us-central1"
BEDROCK = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/us.amazon.nova-lite-v1:0/converse"
HELLO = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}


def pair(url, asked, answer, content_type="application/json"):
    body = answer if isinstance(answer, bytes) else json.dumps(answer)
    headers = {"content-type": ["application/json"]}
    return {
        "request": {"method": "POST", "uri": url, "headers": headers, "body": json.dumps(asked)},
        "response": {
            "status": {"code": 200},
            "headers": {"content-type": [content_type]},
            "body": {"string": body},
        },
    }


@pytest.fixture
def load(tmp_path):
    def load(*exchange):
        path = tmp_path / "run.json"
        path.write_text(json.dumps({"version": 1, "interactions": [pair(*exchange)]}))
        command("import", path)
        return steps("run")[0]

    return load


def test_enums_as_numbers_are_read_and_translated(load, upstream):
    schema = {"type": 6, "properties": {"type": {"type": 1}}}
    asked = {
        "contents": [{"role": "user", "parts": [{"text": "Hello"}]}],
        "tools": [{"functionDeclarations": [{"name": "weather", "parameters": schema}]}],
        "toolConfig": {"functionCallingConfig": {"mode": 3}},
    }
    usage = {
        "promptTokenCount": 1_000,
        "promptTokensDetails": [{"modality": 4, "tokenCount": 1_000}],
    }
    said = {"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finishReason": 1}
    url = f"{VERTEX}/publishers/google/models/gemini-2.5-flash:generateContent"
    answer = {"candidates": [said], "usageMetadata": usage, "modelVersion": "gemini-2.5-flash"}

    assert load(url, asked, answer)["cost_usd"] == pytest.approx(0.001), "the rate for audio"

    assert not gemini_answers.read(answer).blocked

    command("try", "run", "--model", "gpt-4o")
    sent = json.loads(upstream.requests[-1].body)
    assert sent["tool_choice"] == "none"
    assert sent["tools"][0]["function"]["parameters"]["properties"] == {"type": {"type": "string"}}


def test_cited_text_is_text_and_an_unset_region_is_the_recorded_one(load, monkeypatch):
    cited = {"citationsContent": {"content": [{"text": "20 days"}], "citations": [{"title": "HR"}]}}
    answer = {"output": {"message": {"role": "assistant", "content": [cited]}}}
    assert load(BEDROCK, HELLO, answer)["output"] == "20 days"

    monkeypatch.setenv("AWS_REGION", "us-west-2")
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    with playhead.replay("run"):
        assert httpx.post(BEDROCK, json=HELLO).json() == answer
        regions = os.environ["AWS_REGION"], os.environ["AWS_DEFAULT_REGION"]
    assert regions == ("us-west-2", "eu-west-1")


@pytest.mark.parametrize("path", ["chat/completions#stream", "embeddings"])
def test_an_imported_call_replays_to_a_client_of_no_known_sdk(load, path):
    url, answer = f"https://models.test/v1/{path}", {"id": "7", "choices": []}
    assert load(url, chat("Hello"), answer)["kind"] == "llm"
    with playhead.replay("run"):
        assert httpx.post(url, json=chat("Hello")).json() == answer


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"\0\0\0\xa8\0\0\0R\x0b:event-type\x07", "application/vnd.amazon.eventstream"),
        (b'{"done":false}\n{"done":true}\n', "application/x-ndjson"),
        (b'{\n"a": {}\n}\n', "application/json"),
    ],
)
def test_a_blanked_content_type_is_told_from_the_body(body, content_type):
    call = repaired(read_interaction("", pair(BEDROCK, HELLO, body, "**REDACTED**")))
    assert call.response.content_type == content_type


def test_a_refused_connection_is_recorded_but_replaces_no_answer(project, steady, monkeypatch):
    test = """
    import httpx, playhead

    def is_down(url):
        try:
            return not httpx.post(f"{url}/chat/completions", json=chat("Hello")).is_success
        except httpx.ConnectError:
            return True

    @pytest.mark.tape
    def test_down():
        import openai
        client = openai.OpenAI(base_url=os.environ["DEAD"], max_retries=0)
        with pytest.raises(openai.APIConnectionError):
            client.chat.completions.create(**chat("Hello"))

    def test_up():
        with playhead.replay("up.jsonl"):
            is_down(os.environ["OPENAI_BASE_URL"])
    """
    project.write("test_a.py", test)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        monkeypatch.setenv("DEAD", dead)
        recorded = project.pytest("--tape=new")
        assert recorded.status == 0, recorded.out
        assert "A provider's error was recorded in test_a.py::test_down" in recorded.out
        assert project.pytest().status == 0

        answered = Path("up.jsonl").read_text()
        monkeypatch.setenv("OPENAI_BASE_URL", dead)
        outcomes = project.pytest("--tape=all").outcomes
    assert (outcomes["test_down"], outcomes["test_up"] != "passed") == ("passed", True)
    assert Path("up.jsonl").read_text() == answered
