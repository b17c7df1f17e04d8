"""Bodies that are not conversations, and where each call is sent."""

import gzip
import io
import json
import subprocess
import zlib

import openai
import pytest
import zstandard
from google import genai

import playhead
from playhead.session.upstreams import find_upstreams, proxy_for
from tests.support.provider import Reply
from tests.support.wire import CHAT, chat, command, record, replaying, says, send, steps

Q = chat("q")


@pytest.mark.parametrize(
    "body",
    [b"plain", b"\xff\x00", b"[1]", b'{"messages":[', b'{"a":"\\ud83d"}', b"[" * 5000, b""],
    ids=["text", "binary", "list", "cut", "half-an-emoji", "deep", "empty"],
)
def test_a_body_that_is_not_json_is_an_opaque_call(upstream, body, tmp_path):
    upstream.script(Reply(b"\x89PNG\xff", content_type="image/png"))
    record(body)
    assert upstream.requests[0].body == body
    command("export", "run", "-o", tmp_path / "t.jsonl")
    with replaying(tmp_path / "t.jsonl"):
        assert send(body + b"x").status == 409
        assert send(body).body == b"\x89PNG\xff"


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress)],
)
def test_a_compressed_request_is_the_same_question(upstream, encoding, compress):
    with playhead.record("run"):
        recorded = send(compress(json.dumps(Q).encode()), headers={"content-encoding": encoding})
    with playhead.replay("run"):
        assert send(Q).text == recorded.text


def test_a_compressed_answer_is_read(upstream):
    upstream.script(Reply(gzip.compress(says("hi").body), headers={"content-encoding": "gzip"}))
    (got,) = record(Q)
    assert (got.text, got.headers.get("content-encoding")) == ("hi", None)
    assert steps()[0]["output"] == "hi"


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        pytest.param(b"junk", {"content-encoding": "gzip"}, 400, id="not-gzip"),
        pytest.param(gzip.compress(bytes(2 << 20)), {"content-encoding": "gzip"}, 413, id="large"),
    ],
)
def test_an_unreadable_request_fails_the_recording(upstream, monkeypatch, body, headers, status):
    monkeypatch.setenv("PLAYHEAD_MAX_BODY_MIB", "1")
    with pytest.raises(playhead.RecordingError, match="was not sent"), playhead.record():
        got = send(body, headers=headers)
    assert (got.status, upstream.requests) == (status, [])


@pytest.mark.parametrize(
    ("method", "reply"),
    [
        ("DELETE", Reply(status=204, content_type="")),
        ("HEAD", Reply()),
        ("GET", Reply(b"a,b\r\n", content_type="text/csv")),
    ],
)
def test_a_call_with_no_body_replays(upstream, method, reply):
    upstream.script(reply)
    for block in (playhead.record("run"), playhead.replay("run")):
        with block:
            got = send(None, "/files/f", method=method)
        assert (got.status, got.body, got.whole) == (reply.status, reply.body, True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_other_openai_routes_replay_through_the_sdk(upstream):
    def agent(data=b"\xffdata"):
        client = openai.OpenAI()
        return [
            client.files.create(file=("a.bin", data), purpose="batch").id,
            client.embeddings.create(model="text-embedding-3-small", input="q").data,
            client.completions.create(model="gpt-3.5-turbo-instruct", prompt="q").choices,
            client.models.list().data,
        ]

    with playhead.record("run"):
        recorded = agent()
    upstream.stop()
    with playhead.replay("run"):
        assert agent() == recorded
    with pytest.raises(playhead.TapeMismatch, match="differs at body"), playhead.replay("run"):
        agent(b"\xffother")
    assert [step["name"] for step in steps()] == ["files", "embeddings", "completions", "models"]


def test_a_gemini_upload_stays_behind_the_gateway(upstream):
    def agent():
        with genai.Client() as client:
            return client.files.upload(file=io.BytesIO(b"hi"), config={"mime_type": "text/plain"})

    with playhead.record("run"):
        recorded = agent().name
    upstream.stop()
    with playhead.replay("run"):
        assert (agent().name, len(steps())) == (recorded, 2)


def test_azure_replays_with_no_endpoint_and_no_key(upstream, monkeypatch):
    def agent(version):
        return openai.AzureOpenAI(api_version=version).chat.completions.create(**Q).choices

    with monkeypatch.context() as patch:
        patch.setenv("AZURE_OPENAI_ENDPOINT", upstream.url)
        patch.setenv("AZURE_OPENAI_API_KEY", "made-up-azure-key-0123456789")
        with playhead.record("run"):
            recorded = agent("1")
    assert upstream.requests[0].path == f"/openai/deployments/gpt-4o{CHAT}?api-version=1"
    with playhead.replay("run"):
        assert agent("2") == recorded


@pytest.mark.parametrize(
    ("variable", "path", "arrives"),
    [
        ("OPENAI_API_BASE", CHAT, f"/v1{CHAT}"),
        ("ANTHROPIC_API_URL", "/v1/messages", "/v1/messages"),
        ("ANTHROPIC_API_BASE", "/messages", "/v1/messages"),
        ("GEMINI_API_BASE", "/models/m:generateContent", "/v1beta/models/m:generateContent"),
    ],
)
def test_an_unset_variable_forwards_to_its_sibling(upstream, variable, path, arrives):
    with playhead.record():
        base = subprocess.check_output(["printenv", variable], text=True).strip()
        send(Q, path, base=base, headers={"anthropic-version": "1"})
    (request,) = upstream.requests
    assert (request.path, request.headers["anthropic-version"]) == (arrives, "1")


@pytest.mark.parametrize(
    ("name", "path", "url"),
    [
        ("openai", CHAT, "https://api.openai.com/v1/chat/completions"),
        ("anthropic", "/messages", "https://api.anthropic.com/v1/messages"),
        ("anthropic", "/v1/messages", "https://api.anthropic.com/v1/messages"),
        ("gemini", "/v1/models?a=b", "https://generativelanguage.googleapis.com/v1/models?a=b"),
    ],
)
def test_with_no_variable_the_address_is_the_public_one(name, path, url):
    assert find_upstreams({}, {})[name].target(path) == url


@pytest.mark.parametrize(
    ("environment", "proxy"),
    [
        ({"HTTPS_PROXY": "http://p:1"}, "http://p:1"),
        ({"all_proxy": "p:1"}, "http://p:1"),
        ({"HTTP_PROXY": "http://p:1"}, None),
        ({"HTTPS_PROXY": "http://p:1", "NO_PROXY": "a, .openai.com"}, None),
        ({"HTTPS_PROXY": "http://p:1", "NO_PROXY": "*"}, None),
        ({"OPENAI_PROXY": "http://p:1", "NO_PROXY": "*"}, "http://p:1"),
        ({"HTTP_PROXY": "http://p:1", "OPENAI_BASE_URL": "http://localhost:1"}, None),
    ],
)
def test_the_proxy_that_the_gateway_would_use(environment, proxy):
    assert proxy_for(find_upstreams(environment, {})["openai"], environment) == proxy


def test_the_gateway_goes_through_the_proxy_and_the_agent_does_not(upstream, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", upstream.url)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://model.invalid/v1")
    with playhead.record("run"):
        openai.OpenAI().chat.completions.create(**Q)
    assert [each.path for each in upstream.requests] == [f"http://model.invalid/v1{CHAT}"]


def test_the_gateway_answers_only_behind_its_own_path(upstream):
    for opening in (playhead.record, playhead.replay):
        with opening("run") as block:
            origin, _, token = block.url.rpartition("/")
            assert send(Q, base=f"{origin}/guess/openai/v1").status == 404
            send(Q)
    # Only the replay's: a recording's leads on if any thread has left something running.
    assert send(Q, base=f"{block.url}/openai/v1").status == 404
    assert len(token) >= 22
    assert len(upstream.requests) == 1


def test_headers_reach_the_provider_as_they_were_sent(upstream):
    with playhead.record():
        send(Q, headers={"x-title": "Zoë".encode()})
    assert upstream.requests[0].headers["x-title"].encode("latin-1") == "Zoë".encode()


def test_a_redirect_is_followed_behind_the_gateway(upstream):
    upstream.script(Reply(status=307, headers={"location": f"{upstream.url}/moved{CHAT}"}))
    (got,) = record(Q)
    assert (got.status, [step["path"] for step in steps()]) == (200, [CHAT])


def test_a_cursor_in_a_query_is_no_key(upstream):
    record(b"", path="/files?page_token=a")
    with replaying():
        assert send(b"", "/files?page_token=b").status == 409
