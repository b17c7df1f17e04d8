import asyncio
import inspect
import os

import anthropic
import httpx
import openai
import pytest
import requests
from google import genai

import playhead
from tests.support.wire import CHAT, chat, command, record, send, steps

Q = chat("q")
CLAUDE = chat("q", model="claude-haiku-4-5", max_tokens=9)
GEMINI = {"model": "gemini-2.5-flash", "contents": "q"}
CLIENTS = {
    "openai": (openai.OpenAI, lambda client: client.chat.completions.create(**Q)),
    "openai-async": (openai.AsyncOpenAI, lambda client: client.chat.completions.create(**Q)),
    "anthropic": (anthropic.Anthropic, lambda client: client.messages.create(**CLAUDE)),
    "anthropic-async": (anthropic.AsyncAnthropic, lambda client: client.messages.create(**CLAUDE)),
    "genai": (genai.Client, lambda client: client.models.generate_content(**GEMINI)),
    "genai-async": (genai.Client, lambda client: client.aio.models.generate_content(**GEMINI)),
}


async def answer(ask, client):
    reply = ask(client)
    reply = await reply if inspect.isawaitable(reply) else reply
    return reply.model_dump(exclude={"sdk_http_response"})


@pytest.mark.filterwarnings("ignore:Inheritance class:DeprecationWarning")
@pytest.mark.parametrize(("build", "ask"), CLIENTS.values(), ids=CLIENTS)
def test_a_client_is_redirected_whenever_it_was_built(upstream, build, ask):
    async def scenario():
        before = build()
        async with playhead.record("run"):
            in_recording = build()
            recorded = await answer(ask, before)
        async with playhead.replay("run"):
            in_replay = build()
            assert await answer(ask, in_replay) == recorded
        for client in (before, in_recording, in_replay):
            async with playhead.replay("run"):
                assert await answer(ask, client) == recorded
        assert len(upstream.requests) == 1
        for client in (before, in_recording, in_replay):
            assert await answer(ask, client) != recorded

    asyncio.run(scenario())
    assert len({request.path for request in upstream.requests}) == 1
    assert all("made-up-" in str(request.headers) for request in upstream.requests)


def test_a_client_with_a_hard_coded_address_is_redirected(provider):
    client = openai.OpenAI(base_url=f"{provider.url}/own/v1", api_key="k")

    def agent():
        return [chunk.id for chunk in client.chat.completions.create(**Q, stream=True)]

    with playhead.record("run"):
        recorded = agent()
    with playhead.replay("run"):
        assert agent() == recorded
    assert [request.path for request in provider.requests] == [f"/own/v1{CHAT}"]


@pytest.mark.parametrize("library", [httpx, requests], ids=["httpx", "requests"])
def test_a_plain_http_client_is_redirected_only_for_the_provider(provider, monkeypatch, library):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    with playhead.record("run"):
        library.post(f"{provider.url}/v1{CHAT}", json=Q)
        library.get(f"{provider.url}/weather")
    assert ([step["path"] for step in steps()], len(provider.requests)) == ([CHAT], 2)


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(ValueError(), "failure"), (KeyboardInterrupt(), "unknown"), (SystemExit(0), "success")],
)
def test_a_block_passes_on_an_error_and_restores_the_environment(upstream, error, outcome):
    def fail_in(block):
        with block:
            send(Q)
            raise error

    before = dict(os.environ)
    for block in (playhead.record("run"), playhead.replay("run")):
        with pytest.raises(type(error)):
            fail_in(block)
        assert dict(os.environ) == before
    assert command("show", "run", "--json").json["outcome"] == outcome


def test_a_mismatch_is_an_assertion_error_caused_by_the_sdks_own(upstream):
    record(Q)
    with pytest.raises(AssertionError) as raised, playhead.replay("run"):
        openai.OpenAI().chat.completions.create(**chat("other"))
    assert isinstance(raised.value, playhead.TapeMismatch)
    assert str(raised.value).splitlines()[:3] == [
        "step 0 of run differs at message 0 (user), content, character 0.",
        "  recorded: «q»",
        "  got:      «other»",
    ]
    assert "replay_divergence: step 0 of run differs" in str(raised.value.__cause__)


def test_an_unfinished_replay_is_a_mismatch(upstream):
    record(Q, Q)
    with pytest.raises(playhead.TapeMismatch, match="step 1"), playhead.replay() as block:
        send(Q)
    assert (block.served, block.remaining) == (1, 1)


def test_a_block_with_no_call_saves_nothing():
    with pytest.raises(playhead.RecordingError, match="no call"), playhead.record("run"):
        pass
    assert command("runs", "--json").json["runs"] == []


def test_blocks_cannot_overlap(upstream):
    with playhead.record("run"):
        with pytest.raises(playhead.UsageError, match="Another"), playhead.record("inner"):
            pass
        send(Q)
    assert len(steps()) == 1


def test_a_replay_lets_no_trace_upload_out(upstream):
    record(Q)
    with playhead.replay("run"):
        assert httpx.post(f"{upstream.url}/v1/traces/ingest", json={}).status_code == 200
        send(Q)
    assert len(upstream.requests) == 1


def test_a_client_built_earlier_keeps_its_own_provider_where_two_share_a_host(upstream):
    client = anthropic.Anthropic()
    with playhead.record("run"):
        client.messages.create(**CLAUDE)
    assert [step["path"] for step in steps()] == ["/v1/messages"]


@pytest.mark.parametrize(
    "ask",
    [
        pytest.param(lambda client: client.chat.completions.create(**Q), id="chat"),
        pytest.param(lambda client: client.responses.create(model="m", input="q"), id="responses"),
        pytest.param(lambda client: client.embeddings.create(model="m", input="q"), id="embed"),
    ],
)
def test_an_sdk_is_recognised_under_a_frameworks_user_agent(provider, ask):
    headers = {"User-Agent": "pydantic-ai/1.0"}
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="k", default_headers=headers)
    with playhead.record("run"):
        recorded = ask(client)
    with playhead.replay("run"):
        assert ask(client) == recorded
    assert len(provider.requests) == 1


def test_a_header_marks_only_a_model_sdk(provider):
    with playhead.record("run"):
        for path, headers in [
            ("/v1/messages", {"x-stainless-lang": "python"}),
            ("/storage/v1/b", {"x-goog-api-client": "gl-python/3.12"}),
            ("/v1beta/cachedContents", {"x-goog-api-client": "google-genai-sdk/1.0"}),
        ]:
            httpx.post(provider.url + path, json={}, headers=headers)
    assert [step["name"] for step in steps()] == ["cachedContents"]
