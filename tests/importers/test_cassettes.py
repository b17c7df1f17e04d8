"""VCR cassettes: what vcrpy writes replays to the real SDKs."""

import gzip
import json
import runpy
import sys
import zlib
from pathlib import Path

import brotli
import openai
import pytest
import vcr
import yaml
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import playhead
from playhead.importers.documents import load_yaml
from tests.importers.files import cassette, imported, interaction, names, records
from tests.support import traffic
from tests.support.needs import need
from tests.support.wire import (
    Reply,
    chat,
    command,
    delta,
    everything_stored,
    exported,
    replaying,
    says,
    send,
    steps,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
KEY = "made-up-key-0123456789abcdefXYZ"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.yaml"


def asked(run):
    requests = [line["request"] for line in records(run)]
    return [(each["upstream"], each["path"]) for each in requests]


@pytest.mark.parametrize(
    ("script", "serializer"),
    [
        ("openai_chat", "yaml"),
        ("openai_chat", "json"),
        ("openai_responses", "yaml"),
        ("anthropic_messages", "yaml"),
        ("google_gemini", "yaml"),
    ],
)
def test_a_cassette_is_the_run_that_a_recording_would_be(
    upstream, monkeypatch, capsys, tmp_path, script, serializer
):
    def agent(*arguments):
        for flags in ([], ["--stream"]):
            monkeypatch.setattr(sys, "argv", [script, *arguments, *flags])
            runpy.run_path(str(EXAMPLES / f"{script}.py"))
        return capsys.readouterr().out

    with playhead.record("recorded"):
        agent()
    path = tmp_path / f"run.{serializer}"
    with vcr.use_cassette(path, serializer=serializer):
        printed = agent()
    upstream.stop()
    assert "made-up-" in path.read_text()
    with monkeypatch.context() as elsewhere:
        for name in upstream.env:
            elsewhere.delenv(name)
        imported(path)

    with playhead.replay("run"):
        assert agent() == printed
    assert [step["kind"] for step in steps()] == ["llm", "tool", "llm"] * 2
    assert asked("run") == asked("recorded")
    for ours, theirs in zip(records("run"), records("recorded"), strict=True):
        assert ours["response"]["headers"].keys() == theirs["response"]["headers"].keys()
        assert ours.get("api_headers") == theirs.get("api_headers")
    assert b"made-up-" not in everything_stored()
    with replaying(), pytest.raises(Exception, match=r"(?s)Step 0 .*Lyon"):
        agent("What is the weather in Lyon?")


def test_an_sdks_retries_are_attempts_of_one_step(upstream, path):
    upstream.script(Reply(b"{}", 429, headers={"retry-after-ms": "1"}), says("late"))
    with vcr.use_cassette(path), openai.OpenAI() as client:
        client.chat.completions.create(**chat("q"))
    imported(path)
    assert [line.get("retry", False) for line in records()] == [False, True]
    assert [step["output"] for step in steps()] == ["late"]
    with playhead.replay("run"), openai.OpenAI() as client:
        assert client.chat.completions.create(**chat("q")).choices[0].message.content == "late"


SAMPLES = {
    "anthropic-parsed-body": ("anthropic", 3, "Mexico City"),
    "anthropic-sse": ("anthropic", 1, "Here's an OpenTelemetry-themed joke"),
    "gemini-sse-crlf": ("gemini", 1, "The capital of France is Paris.\n"),
    "openai-chat-gzip": ("openai", 1, "10"),
    "openai-chat-plain": ("openai", 1, "question was very interesting"),
    "openai-responses-sse": ("openai", 3, "streamed"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_real_cassettes_replay_strictly(name):
    need(traffic.FOLDER.is_dir(), f"there is no recorded traffic in {traffic.FOLDER}")
    provider, count, text = SAMPLES[name]
    path = traffic.FOLDER / "cassettes" / f"{name}.yaml"
    imported(path)
    assert len(steps(name)) == count
    assert any(text in step.get("output", "") for step in steps(name))
    with playhead.replay(name) as block:
        for each in yaml.load(path.read_bytes(), yaml.CSafeLoader)["interactions"]:
            request, response = each["request"], each["response"]
            body = request.get("parsed_body", (request.get("body") or "").encode())
            below = "/" + request["uri"].split("/", 3)[3]
            got = send(body, below, method=request["method"], base=f"{block.url}/{provider}")
            if "parsed_body" in response:
                assert got.json == response["parsed_body"]
            else:
                held = response["body"]["string"]
                assert got.body == (gzip.decompress(held) if type(held) is bytes else held.encode())


AZURE = "/openai/deployments/d/chat/completions?api-version=2024-02-01"
GENERATE = "/v1beta/models/m:generateContent"
ADDRESSES = {
    "https://api.openai.com/v1/embeddings": ("openai", "/embeddings"),
    "https://api.groq.com/openai/v1/chat/completions": ("openai", "/chat/completions"),
    "https://api.deepseek.com/responses": ("openai", "/responses"),
    "http://me:pw@localhost:11434/v1/chat/completions": ("openai", "/chat/completions"),
    "https://proxy.test/claude/v1/messages?beta=true": ("anthropic", "/v1/messages?beta=true"),
    f"https://generativelanguage.googleapis.com{GENERATE}?key=k": ("gemini", GENERATE),
    f"https://mine.openai.azure.com{AZURE}": ("AZURE_OPENAI_ENDPOINT", AZURE),
    "https://mine.openai.azure.com/openai/v1/responses": ("openai", "/responses"),
    "https://named.test/beta/chat/completions": ("openai", "/chat/completions"),
    "https://extra.test/a/b/generate": ("MY_URL", "/b/generate"),
}


def test_a_path_is_kept_below_its_providers_base_url(path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://named.test/beta")
    cassette(path, *(interaction(url=url) for url in ADDRESSES))
    imported(path, "--upstream", "MY_URL=https://extra.test/a")
    assert asked("run") == list(ADDRESSES.values())
    header = json.loads(exported().splitlines()[0])
    assert header["upstreams"] == ["AZURE_OPENAI_ENDPOINT", "MY_URL"]


def test_a_redirect_is_followed_as_the_gateway_would(path):
    moved = "https://eu.test/elsewhere"
    redirect = interaction(answer=b"", status=307, got={"location": moved})
    imported(cassette(path, redirect, interaction(b"", "there", url=moved)))
    with playhead.replay("run"):
        assert send(chat("q")).text == "there"


def bare_deflate(data):
    return zlib.compress(data, wbits=-15)


ENCODINGS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("Deflate", bare_deflate),
    ("br", brotli.compress),
    ("zstd", zstandard.compress),
    ("gzip, br", lambda data: brotli.compress(gzip.compress(data))),
]


@pytest.mark.parametrize(("name", "compress"), ENCODINGS, ids=[name for name, _ in ENCODINGS])
def test_content_encodings_are_undone_within_a_cap(path, monkeypatch, name, compress):
    plain, header = says("é" * 500).body, {"Content-Encoding": name}
    request = compress(json.dumps(chat("q")).encode())
    already_decoded = interaction("again", plain, got=header)
    both_sides = interaction(request, compress(plain), sent=header, got=header)
    imported(cassette(path, both_sides, already_decoded))
    with playhead.replay("run"):
        answers = [send(chat("q")), send(chat("again"))]
    assert [(got.body, "content-encoding" in got.headers) for got in answers] == [
        (plain, False)
    ] * 2

    monkeypatch.setenv("PLAYHEAD_MAX_BODY_MIB", "1")
    for body, cause in (
        (compress(plain)[:-6], "interaction 1: a body cannot be read in its Content-Encoding"),
        (compress(b" " * 2**21), "larger than 1 MiB"),
    ):
        refused = command("import", cassette(path, interaction(answer=body, got=header)))
        assert (refused.status > 0, cause in refused.err) == (True, True), refused.err


@pytest.mark.parametrize(
    "carrier",
    [
        {"sent": {"Authorization": f"Bearer {KEY}"}},
        {"sent": {"x-goog-api-key": KEY}},
        {"sent": {"Cookie": f"theme=dark; session={KEY}"}},
        {"got": {"Set-Cookie": f"id={KEY}; Domain=generativelanguage.googleapis.com"}},
        {"got": {"x-session-token": KEY}},
        {"url": f"https://api.openai.com/v1/chat/completions?api_key={KEY}"},
        {"url": f"https://me:{KEY}@proxy.test/v1/chat/completions"},
        {"url": f"https://tool.test/search?q=x&access_token={KEY}"},
        {"url": "https://tool.test/search", "sent": {"x-api-key": KEY}},
        {},
    ],
    ids=str,
)
def test_a_credential_is_masked_wherever_else_it_occurs(path, monkeypatch, carrier):
    if not carrier:
        monkeypatch.setenv("MY_TOKEN", KEY)
    split = delta(KEY[:9]) + delta(KEY[9:]) + delta(" generativelanguage.googleapis.com")
    streamed = interaction("stream", split, got={"content-type": "text/event-stream"})
    packed = gzip.compress(says(KEY).body)
    echoed = interaction(f"my key is {KEY}", packed, got={"content-encoding": "gzip"})
    imported(cassette(path, streamed, echoed, interaction(**carrier)))
    assert KEY[9:].encode().lower() not in everything_stored().lower()
    assert steps()[0]["output"].endswith("] generativelanguage.googleapis.com")
    with replaying():
        assert send(chat(f"my key is {KEY}")).status == 200


def test_only_the_headers_that_a_recording_keeps_are_stored(path):
    got = {"OpenAI-Organization": "acme", "X-Request-Id": "r1", "Date": "Sun, 01 Mar 2026 9:00 GMT"}
    imported(cassette(path, interaction(got=got, sent={"openai-project": "p"})))
    (line,) = records()
    assert line["response"]["headers"] == {"content-type": "application/json", "x-request-id": "r1"}
    assert "api_headers" not in line
    assert command("runs", "--json").json["runs"][0]["start_ns"] == 1772355600 * 10**9


OLD_FORMS = """
interactions:
- request: &request
    body: !!python/unicode '{"model": "gpt-4o", "messages": [{"role": "user", "content": "q"}]}'
    headers:
      ? !!python/object/apply:multidict._multidict.istr [Content-Type]
      : !!python/tuple [!!binary YXBwbGljYXRpb24vanNvbg==]
    method: !!python/str post
    uri: https://api.openai.com/v1/chat/completions
  response:
    content: '{"choices": [{"message": {"content": "one"}}]}'
    headers: {content-type: application/json}
    status_code: 200
- request:
    <<: *request
    body: !!python/object/new:_io.BytesIO
      state: !!python/tuple [!!binary eyJtb2RlbCI6ICJtIiwgImlucHV0IjogIngifQ==, 0, null]
    uri: https://api.openai.com/v1/embeddings
  response:
    body: {string: '{"data": []}'}
    headers: {}
    status: {code: !!python/object/apply:http.HTTPStatus [200]}
"""


def test_the_forms_of_older_cassettes_are_read_as_plain_data(path):
    path.write_text(OLD_FORMS)
    imported(path)
    with playhead.replay("run"):
        assert send(chat("q")).text == "one"
        assert send({"model": "m", "input": "x"}, "/embeddings").json == {"data": []}


TRICKY = ["no", "~", "1e3", "1_000", "0o7", "010", "1:30", "2026-01-01", "<<", "=", ".inf", ""]
TEXT = st.sampled_from(TRICKY) | st.text(max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(VALUES, st.booleans())
def test_yaml_gives_back_any_json_value(value, flow):
    document = {"twice": [value, value]}
    written = yaml.dump(document, Dumper=yaml.CDumper, default_flow_style=flow, allow_unicode=True)
    assert repr(load_yaml(written.encode())) == repr(yaml.load(written, yaml.CSafeLoader))


def laughs():
    levels = [f"- &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    return "\n".join(["interactions:", "- &a0 [ha, ha]", *levels])


def deep_by_aliases():
    levels = [f"a{n + 1}: &a{n + 1} {'[' * 190}*a{n}{']' * 190}" for n in range(8)]
    call = "- {request: {uri: u, method: POST}, response: {status: 200, parsed_body: *a8}}"
    return "\n".join(["a0: &a0 x", *levels, "interactions:", call])


REFUSED = {
    "alias-bomb": (lambda text: laughs(), "its aliases make it over 10 times as large"),
    "alias-circle": (lambda text: "interactions: &a [*a]", "*a names no value"),
    "deep": (lambda text: "interactions:\n" + "- " * 10**6, "more than 200 levels"),
    "deep-in-brackets": (lambda text: "interactions: " + "[" * 10**6, "nest"),
    "deep-by-aliases": (lambda text: deep_by_aliases(), "more than 200 levels"),
    "deep-json": (lambda text: '{"interactions": ' + "[" * 10**6, "more than 200 levels"),
    "object": (
        lambda text: "interactions: !!python/object/apply:collections.Counter [ab]",
        "line 1: the tag 'python/object/apply:collections.Counter' is not one of plain data",
    ),
    "cut": (lambda text: text[: text.index("    status:")], "interaction 1: its response has no"),
    "cut-in-a-text": (lambda text: text[:60], "unexpected end of stream"),
    "bad-method": (lambda text: text.replace("POST", "POST."), "is not an HTTP method"),
    "joined": (lambda text: text + text, "a key comes twice"),
    "two-documents": (lambda text: f"{text}---\n{text}", "several YAML documents"),
    "merge-conflict": (lambda text: text.replace("\n", "\n<<<<<<< HEAD\n", 1), "line "),
    "no-request-body": (lambda text: text.replace("body: '", "lost: '", 1), "lacks all or part"),
    "no-model-call": (
        lambda text: text.replace("api.openai.com/v1/chat/completions", "localhost/x"),
        "it has 1 HTTP call, and none to a model",
    ),
    "oversized": (lambda text: text + "#" * 2**21, "more than 2 MiB. Split it, or raise PLAYHEAD"),
}


@pytest.mark.parametrize(("damage", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_cassette_is_refused_with_its_cause(path, monkeypatch, damage, cause):
    monkeypatch.setenv("PLAYHEAD_MAX_IMPORT_MIB", "2")
    path.write_text(damage(cassette(path).read_text()))
    refused = command("import", path)
    assert refused.status > 0
    assert refused.err.startswith(f"playhead: {path}: ")
    assert cause in refused.err
    assert names() == []
