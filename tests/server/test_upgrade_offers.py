"""Java's HttpClient and `curl --http2` offer `Upgrade: h2c` with a request that has a body."""

import json
import shutil
import socket
import subprocess
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest

from tests.faults.support import gateway
from tests.support.needs import need
from tests.support.spans import traces, weather_trace
from tests.support.wire import CHAT, chat

OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


@pytest.fixture(params=["embedded", "server"])
def recording(request):
    """The URL of a chat call that is recorded, and a key for it."""
    if request.param == "server":
        team = request.getfixturevalue("local")
        base = f"{team.server.url}/v1/replays/{team.recording('run')}/openai/v1"
        yield base + CHAT, team.key
    else:
        request.getfixturevalue("steady")
        with gateway("record") as (_, url):
            yield url + CHAT, "made-up-key"


def head(url, key, more):
    lines = f"Host: here\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n"
    return f"POST {url.path} HTTP/1.1\r\n{lines}{more}\r\n".encode()


def answer(connection):
    response = HTTPResponse(connection)
    response.begin()
    return json.loads(response.read())


def curl(url, key, body):
    need(shutil.which("curl"), "needs curl")
    headers = "-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"
    arguments = ["curl", "-sf", "--noproxy", "*", "--http2", *headers, "-d", json.dumps(body), url]
    return json.loads(subprocess.check_output(arguments))


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("late", [False, True])
def test_the_body_is_read_and_the_connection_goes_on(recording, chunked, late):
    url, key = urlsplit(recording[0]), recording[1]
    with socket.create_connection((url.hostname, url.port), timeout=20) as connection:
        for question, offer in ("one", OFFER), ("two", ""), ("three", OFFER):
            body = json.dumps(chat(question)).encode()
            framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}"
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if chunked else body
            if late:
                connection.sendall(head(url, key, f"{offer}{framing}\r\nExpect: 100-continue\r\n"))
                assert connection.recv(100).startswith(b"HTTP/1.1 100")
                connection.sendall(body)
            else:
                connection.sendall(head(url, key, f"{offer}{framing}\r\n") + body)
            assert answer(connection)["choices"][0]["message"]["content"] == f"You said: {question}"


@pytest.mark.parametrize("recording", ["server"], indirect=True)
def test_a_server_refuses_a_websocket(recording):
    url = urlsplit(recording[0])
    with socket.create_connection((url.hostname, url.port), timeout=20) as connection:
        connection.sendall(head(url, recording[1], "Connection: Upgrade\r\nUpgrade: websocket\r\n"))
        assert "WebSocket" in answer(connection)["error"]["message"]


def test_curl_is_recorded(recording):
    got = curl(*recording, chat("q"))
    assert got["choices"][0]["message"]["content"] == "You said: q"


def test_curl_sends_spans(local):
    curl(f"{local.server.url}/v1/traces", local.key, traces(*weather_trace("s")))
    assert len(local.steps("s")) == 4
