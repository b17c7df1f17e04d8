"""Bedrock, Vertex AI, Ollama and background Responses, through their real clients."""

import json
import sys
from base64 import b64encode
from pathlib import Path

import pytest

import playhead
from tests.clouds import agents
from tests.support import bedrock, vertex
from tests.support.exchange import Reply
from tests.support.wire import command, everything_stored, record, replaying, steps

pytestmark = pytest.mark.filterwarnings("ignore:dropped from", "ignore:the fork made no live")

# The agent, its API, and another model of the same host.
AGENTS = [
    (agents.converse, "bedrock-converse", "eu.amazon.nova-lite-v1:0"),
    (agents.claude_on_bedrock, "bedrock-anthropic", "eu.anthropic.claude-haiku-4-5-20251001-v1:0"),
    (agents.claude_on_vertex, "vertex-anthropic", "claude-haiku-4-5@20251001"),
    (agents.gemini_on_vertex, "vertex-gemini", "gemini-3-pro-preview"),
    (agents.ollama, "ollama-chat", "gpt-oss:20b"),
]
SCRIPT = ("--", sys.executable, agents.__file__)


def kinds(run="run"):
    return [step["kind"] for step in steps(run)]


@pytest.mark.parametrize(("agent", "api", "other"), AGENTS, ids=[c[1] for c in AGENTS])
def test_record_fork_try_and_replay(clouds, issuer, log_out, agent, api, other):
    with playhead.record("run"):
        said = agent(stream=True)
    assert "rain in Paris" in said
    shown = command("show", "run", "--json").json
    assert (kinds(), shown["steps"][2]["output"]) == (["llm", "tool", "llm"], said)
    assert shown["summary"]["tokens"] > 0
    assert (shown["summary"]["cost_usd"] == 0) == (api == "ollama-chat")
    for secret in (bedrock.KEY_ID, bedrock.SECRET, bedrock.SESSION_TOKEN, vertex.TOKEN):
        assert secret.encode() not in everything_stored()

    with playhead.fork("run", at=1, tool_result="snow", model=other, name="snow"):
        assert "snow" in agent()
    assert steps("snow")[2]["model"] == other
    assert "snow" in command("diff", "run", "snow").out
    edit = {"tool_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}
    with playhead.fork("run", at=0, response=edit, system="Be brief."):
        assert "rain in Oslo" in agent(stream=True)
    assert b"Be brief." in clouds.requests[-1].body

    tried = command("try", "run", "--model", other, "--max-tokens", 1500, "--json").json
    assert "rain in Paris" in tried["replay"]["output"]

    log_out()
    before = len(clouds.requests), len(issuer.asked)
    for streamed in (True, False):
        with playhead.replay("run"):
            assert agent(stream=streamed) == said
    with pytest.raises(playhead.TapeMismatch), playhead.replay("run"):
        agent("What is the weather in Rome?")
    assert (len(clouds.requests), len(issuer.asked)) == before


@pytest.mark.parametrize(
    ("agent", "model", "path"),
    [
        (agents.ollama, "bedrock:eu.amazon.nova-lite-v1:0", "/converse"),
        (agents.ollama, "vertex:claude-haiku-4-5", ":rawPredict"),
        (agents.claude_on_vertex, "gemini-3-pro-preview", ":generateContent"),
        (agents.claude_on_bedrock, "eu.amazon.nova-lite-v1:0", "/converse"),
        (agents.claude_on_bedrock, "gpt-4o", "/chat/completions"),
        (agents.gemini_on_vertex, "ollama:llama3.2", "/api/chat"),
    ],
)
def test_a_fork_to_another_api(clouds, agent, model, path):
    with playhead.record("run"):
        agent(stream=True)
    with playhead.fork("run", at=1, tool_result="snow", model=model):
        assert "snow" in agent(stream=True)
    assert clouds.requests[-1].route.endswith(path)


@pytest.mark.parametrize("agent", [agents.langchain_converse, agents.langchain_invoke])
def test_langchain_reads_answers_that_were_rendered(clouds, log_out, agent):
    with playhead.record("run"):
        said = agent()
    edit = {"content": [{"toolUse": {"name": "weather", "input": {"city": "Oslo"}}}]}
    with playhead.fork("run", at=0, response=edit, system="Be brief."):
        assert "rain in Oslo" in agent(stream=True)
    log_out()
    with playhead.replay("run"):
        assert agent(stream=True) == said


def test_a_command_is_replayed_with_no_aws_credentials(clouds, issuer, log_out, cli):
    recorded = cli("record", "--name", "run", *SCRIPT, "converse:stream")
    assert "rain in Paris" in recorded.stdout, recorded.stderr
    log_out()
    replayed = cli("replay", "run", *SCRIPT, "converse:stream", env={"AWS_PROFILE": "missing"})
    assert (replayed.returncode, replayed.stdout) == (0, recorded.stdout), replayed.stderr
    assert (len(clouds.requests), issuer.asked) == (2, [])


def test_boto3_shows_why_a_call_is_refused(clouds):
    from botocore.exceptions import ClientError

    with playhead.record("run"):
        agents.converse()
    with replaying(), pytest.raises(ClientError, match=r"\(replay_divergence\).*Rome"):
        agents.converse("What is the weather in Rome?")


def test_a_changed_call_is_signed_only_with_the_agents_own_key(clouds, monkeypatch, tmp_path):
    import anthropic

    client = anthropic.AnthropicBedrock(
        aws_access_key=bedrock.KEY_ID,
        aws_secret_key=bedrock.SECRET,
        aws_session_token=bedrock.SESSION_TOKEN,
        base_url=clouds.url,
    )

    def ask():
        asked = [{"role": "user", "content": "Hello"}]
        return client.messages.create(model=agents.CLAUDE, max_tokens=9, messages=asked)

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAANOTHERACCOUNT00")
    with playhead.record("run"):
        ask()
    refused = pytest.raises(anthropic.BadRequestError, match="export-credentials")
    with refused, playhead.fork("run", at=0, system="Be brief."):
        ask()
    assert len(clouds.requests) == 1

    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws" / "credentials").write_text(
        f"[work]\naws_access_key_id = {bedrock.KEY_ID}\naws_secret_access_key = {bedrock.SECRET}\n"
    )
    with playhead.fork("run", at=0, system="Be brief."):
        assert ask().content[0].text.startswith("You said: Hello")


def test_a_secret_that_is_split_across_frames_is_masked(clouds, monkeypatch):
    import anthropic

    secret = "made-up-db-Token-9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    monkeypatch.setenv("DB_TOKEN", secret)

    def ask():
        messages = anthropic.AnthropicBedrock(base_url=clouds.url).messages
        asked = [{"role": "user", "content": secret}]
        with messages.stream(model=agents.CLAUDE, max_tokens=99, messages=asked) as events:
            return list(events.text_stream)

    with playhead.record("run"):
        pieces = ask()
    assert secret in "".join(pieces)
    assert not any(secret in piece for piece in pieces)
    assert "You said: [playhead-secret:DB_TOKEN" in steps()[0]["output"]
    with playhead.replay("run"):
        assert "".join(ask()) == "".join(pieces)


def test_an_exception_frame_fails_its_step(clouds):
    import httpx

    frames = [
        bedrock.frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Par"}}),
        bedrock.frame("throttlingException", {"message": "Too many tokens."}, "exception"),
    ]
    clouds.script(Reply(frames, content_type=bedrock.EVENT_STREAM))
    with playhead.record("run"):
        httpx.post(f"{clouds.url}/model/a.b/converse-stream", json={"messages": []})
    assert "throttlingException: Too many tokens." in json.dumps(steps())


def test_another_models_stream_is_masked_and_compared_as_text(clouds, monkeypatch):
    secret = "made-up-db-Token-9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    monkeypatch.setenv("DB_TOKEN", secret)

    def says(*pieces):
        events = [b64encode(json.dumps({"outputText": each}).encode()) for each in pieces]
        frames = [bedrock.frame("chunk", {"bytes": event.decode()}) for event in events]
        return Reply(frames, content_type=bedrock.EVENT_STREAM)

    def ask():
        invoke = agents.bedrock_client().invoke_model_with_response_stream
        events = invoke(modelId="amazon.titan-text-express-v1", body="{}")["body"]
        return "".join(json.loads(event["chunk"]["bytes"])["outputText"] for event in events)

    clouds.script(says("Paris ", secret[:20], secret[20:]), says("Oslo"))
    for name in ("run", "other"):
        with playhead.record(name):
            ask()
    shown = command("diff", "run", "other").out
    assert ("Oslo" in shown, "playhead-secret" in shown, secret[:20] in shown) == (
        True,
        True,
        False,
    )
    with playhead.replay("run"):
        assert ask() == f"Paris {secret}"


def test_a_diff_shows_any_text_answer_as_text(clouds):
    for city in ("Paris", "Oslo"):
        clouds.script(Reply(f"It rains in {city}.".encode(), content_type="text/plain"))
        record({"model": "whisper-1"}, name=city, path="/audio/transcriptions")
    assert "rains in" in command("diff", "Paris", "Oslo").out


def test_ollama_generates(clouds):
    from ollama import Client

    def ask(**fields):
        return "".join(
            each.response for each in Client().generate("llama3", "Hi", stream=True, **fields)
        )

    with playhead.record("run"):
        said = ask()
    with playhead.replay("run"):
        assert ask(keep_alive=5) == steps()[0]["output"] == said
    with playhead.fork("run", at=0, response="Bonjour"):
        assert ask() == "Bonjour"
    assert command("try", "run", "--json").json["replay"]["output"].startswith("You said: Hi")


def test_an_applications_own_chat_route_is_no_model_call(clouds, issuer):
    import httpx

    with playhead.record("run"):
        httpx.post(f"http://{issuer.address}/api/chat", json={"model": "m", "messages": []})
        agents.ollama()
    assert kinds() == ["llm", "tool", "llm"]


def test_a_polled_answer_belongs_to_its_question(clouds, monkeypatch):
    with playhead.record("run"):
        said = agents.background()
    shown = command("show", "run", "--json").json
    assert kinds() == ["llm", "llm", "llm", "tool", "llm", "llm", "llm"]
    assert shown["steps"][4]["output"] == said
    assert shown["summary"]["tokens"] == shown["steps"][0]["tokens"] + shown["steps"][4]["tokens"]
    assert shown["summary"]["cost_usd"] > 0
    with playhead.replay("run"):
        assert agents.background() == said

    clouds.forget()
    with playhead.fork("run", at=3, tool_result="snow"):
        assert agents.background().startswith("The weather: snow")
    assert agents.QUESTION in json.dumps(clouds.requests[-3].json)
    with playhead.fork("run", at=0, response="Sunny."):
        assert agents.background() == "Sunny."
    monkeypatch.setattr("playhead.playground.sending._POLL_S", 0)
    tried = command("try", "run", "--json").json
    assert tried["original"]["output"] == said
    assert tried["diff"]["steps"][0]["decision_changed"] is False


@pytest.mark.parametrize(
    "agent", [agents.claude_on_bedrock, agents.gemini_on_vertex, agents.ollama]
)
def test_a_tape_from_before_these_were_read_still_replays(clouds, issuer, monkeypatch, agent):
    tape = Path(__file__).parent / "format_1" / f"{agent.__name__}.jsonl"
    with playhead.replay(tape):
        assert "rain in Paris" in agent(stream=True)
    assert not clouds.requests
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://{issuer.address}")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"http://{issuer.address}")
    assert command("try", tape, "--step", 0).status == 0
    assert len(clouds.requests) == 1
