"""HAR files, with the habits of browsers, mitmproxy and Proxyman."""

import gzip
import json
from base64 import b64encode

import openai
import pytest

import playhead
from tests.importers.files import OPENAI, entry, har, imported, names, records
from tests.support.wire import DONE, assistant, chat, command, replaying, says, send, steps

EVENTS = {"content-type": "text/event-stream"}
STREAM = 'data: {"choices":[{"index":0,"delta":{"content":"café — 晴れ"}}]}\n\n'.encode() + DONE
STREAMED = {"postData": {"text": json.dumps(chat("q", stream=True))}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.har"


def outputs():
    return [step["output"] for step in steps()]


def test_only_calls_to_a_provider_become_steps(path):
    app = "https://app.test/api/v1"
    others = [
        entry(url="https://app.test/", method="GET", content={"text": "half \ud83d"}),
        entry(url="data:image/png;base64,AAAA", method="GET"),
        entry(url="https://[broken/", method="GET"),
        entry(url=OPENAI, method="OPTIONS", sent={"access-control-request-method": "POST"}),
        entry(url="https://api.openai.com/v1/traces/ingest"),
        entry(url="https://api.openai.com/dashboard/billing", method="GET"),
        entry(url="https://api.openai.com/v1/realtime", method="GET", response={"status": 101}),
        entry(url=f"{app}/messages", request={"postData": {"text": '{"to": "ann"}'}}),
        entry(url=f"{app}/users/me", method="GET"),
        entry(url=f"{app}/files/a.png", method="GET", sent={"sec-fetch-dest": "image"}),
        entry(url="https://app.test/big.js", method="GET", content={"text": None, "size": 9}),
    ]
    late, early = entry("b", "two", at=2), entry("a", "one", url=f"{app}/chat/completions", at=1)
    imported(har(path, late, *others, early, entry(url=f"{app}/models", method="GET", at=3)))
    calls = [line for line in records() if "request" in line]
    assert [line["request"]["path"] for line in calls] == ["/chat/completions"] * 2 + ["/models"]
    assert [line["time_us"] for line in calls][:2] == [[1_000_000, 10_000], [2_000_000, 10_000]]
    assert [call["name"] for call in command("show", "--json").json["outside"]] == [
        "GET https://api.openai.com/dashboard/billing",
        f"POST {app}/messages",
        f"GET {app}/users/me",
    ]
    assert outputs()[:2] == ["one", "two"]
    assert command("runs", "--json").json["runs"][0]["start_ns"] == 1772355600 * 10**9


def base64(data):
    return {"text": b64encode(data).decode(), "encoding": "base64", "size": len(data)}


def as_a_browser_reads(data):
    return "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in data)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param({"text": STREAM.decode(), "size": len(STREAM)}, id="text"),
        pytest.param({"text": STREAM.decode(), "size": len(STREAM.decode())}, id="size-in-chars"),
        pytest.param({"text": STREAM.decode(), "size": 9999}, id="edited"),
        pytest.param(base64(STREAM), id="base64"),
        pytest.param(base64(gzip.compress(STREAM)), id="base64-still-compressed"),
        pytest.param({"text": as_a_browser_reads(STREAM), "size": 93}, id="chromium"),
        pytest.param({"text": as_a_browser_reads(STREAM), "size": len(STREAM)}, id="windows-1252"),
        pytest.param(
            {"text": STREAM.decode("latin-1"), "size": 50, "compression": len(STREAM) - 50},
            id="mitmproxy",
        ),
    ],
)
def test_a_stream_reaches_the_sdk_as_the_provider_sent_it(path, content):
    got = EVENTS | {"Content-Encoding": "gzip"}
    imported(har(path, entry(request=STREAMED, got=got, content=content)))
    with playhead.replay("run"), openai.OpenAI() as client:
        chunks = client.chat.completions.create(**chat("q"), stream=True)
        assert [chunk.choices[0].delta.content for chunk in chunks] == ["café — 晴れ"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"content": {"text": None}}, "lacks all or part of this model call's answer"),
        ({"content": {"text": "", "size": 0}}, "lacks all or part of this model call's answer"),
        ({"content": {"text": '{"model":'}}, "lacks all or part of this model call's answer"),
        ({"content": {"text": "e30*", "encoding": "base64"}}, "lacks all or part"),
        ({"got": EVENTS, "content": {"text": STREAM[:30].decode()}}, "lacks all or part"),
        ({"request": {"postData": None}}, "lacks all or part of this model call's request"),
        ({"request": {"postData": {"text": '{"m'}, "bodySize": 90}}, "call's request"),
        ({"request": {"url": None}}, "Expected `str`, got `null` - at `$.request.url`"),
    ],
    ids=str,
)
def test_a_call_that_the_file_lacks_part_of_is_refused(path, changes, cause):
    refused = command("import", har(path, entry(), entry(at=1, **changes)))
    assert (refused.status, names()) == (1, [])
    assert f"{path}: entry 2: " in refused.err
    assert cause in refused.err


def test_a_broken_connection_is_not_served_as_a_whole_answer(path):
    def broken(question, error, text, at, status=200):
        request = {"postData": {"text": json.dumps(chat(question, stream=True))}}
        response, content = {"status": status, "_error": error}, {"text": text.decode(), "size": 0}
        return entry(request=request, got=EVENTS, response=response, content=content, at=at)

    part = STREAM.removesuffix(DONE)
    calls = [
        broken("cut", "net::ERR_CONNECTION_RESET", part, 0),
        broken("stopped", "net::ERR_ABORTED", part, 1),
        broken("read to its end", "net::ERR_ABORTED", STREAM, 2),
        broken("down", "net::ERR_CONNECTION_REFUSED", b"", 3, status=0),
    ]
    imported(har(path, *calls))
    assert [(line["response"]["status"], line["response"].get("cut")) for line in records()] == [
        (200, "provider"),
        (200, "agent"),
        (200, None),
        (None, "provider"),
    ]
    with replaying():
        assert send(chat("cut", stream=True))[2:] == (part, False)


@pytest.mark.parametrize(
    ("creator", "timing"),
    [
        ("WebInspector", {"time": 100.9}),
        ("mitmproxy", {"time": 160, "timings": {"connect": 70, "wait": 80, "receive": 10}}),
    ],
)
def test_a_call_that_follows_an_answer_at_once_still_waits_for_it(path, creator, timing):
    second = chat("q", assistant("a"), "and?")
    follows = entry(request={"postData": {"text": json.dumps(second)}}, at=0.1)
    imported(har(path, entry() | timing, follows, creator=creator))
    with replaying():
        assert [send(body).status for body in (second, chat("q"), second)] == [409, 200, 200]


def test_cookies_of_any_page_are_masked_unless_they_are_words(path):
    token, zone, host = "s3ss10n/0123456789+abcdef", "America/Los_Angeles", "www.example-shop.test"
    cookies = [{"name": "id", "value": "s3ss10n%2F0123456789%2Babcdef"}]
    cookies.append({"name": "tz", "value": zone})
    page = entry(url=f"https://{host}/", request={"cookies": cookies}, sent={":authority": host})
    text = says(f"{token} {zone} {host}").body.decode()
    imported(har(path, page, entry(content={"text": text})))
    assert outputs() == [f"[playhead-secret:cookie:9f8ba531] {zone} {host}"]
