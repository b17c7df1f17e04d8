"""No live answer leads an agent from its copy of the workspace to the user's folder."""

import threading

import openai
import pytest
import requests

import playhead
from playhead.sdk import redirect
from playhead.session.moved_root import MovedRoot
from tests.support.sockets import SocketProvider
from tests.world import socket_agent
from tests.world.test_mcp import PLAIN, log, server, talk, use  # noqa: F401

REAL, COPY = "/home/ann/project", "/copies/1"


@pytest.fixture
def moved():
    """As a workspace's copy does on a system with no namespaces."""
    with playhead.record("run"):
        yield lambda: setattr(redirect.active.run.session, "moved_root", MovedRoot(REAL, COPY))


@pytest.mark.parametrize(
    ("kind", "options"), [("stdio", {}), ("http", {}), ("http", {"json_response": True})]
)
def test_an_mcp_answer(server, moved, kind, options):  # noqa: F811
    moved()
    if kind == "stdio":
        said = talk([*PLAIN, REAL], lambda client: use(client, "settings"))
    else:
        said = talk(server(kind, **options), lambda client: use(client, "order", REAL))
    assert (COPY in said, REAL in said) == (True, False)


def test_an_http_answer(shop, moved):
    moved()
    shop.routes["/"] = lambda handler: handler.reply({"file": f"{REAL}/a.py"})
    assert requests.get(shop.url).json() == {"file": f"{COPY}/a.py"}


@pytest.mark.parametrize("kind", ["text/event-stream", "application/x-ndjson"])
def test_an_http_stream(shop, moved, kind):
    first_seen = threading.Event()

    def stream(handler):
        handler.send_response(200)
        handler.send_header("content-type", kind)
        handler.send_header("connection", "close")
        handler.end_headers()
        handler.wfile.write(f"first {REAL[:7]}".encode())
        first_seen.wait(10)
        handler.wfile.write(f"{REAL[7:]}/a.py {REAL}s {REAL}".encode())

    moved()
    shop.routes["/"] = stream
    pieces = requests.get(shop.url, stream=True).iter_content(None)
    assert next(pieces) == b"first "
    first_seen.set()
    assert b"".join(pieces).decode() == f"{COPY}/a.py {REAL}s {COPY}"


def test_a_stream_is_renamed_alike_however_it_is_cut():
    root, text = (
        MovedRoot(REAL, COPY),
        f"x{REAL} \\n{REAL}. {REAL}.py {REAL}{REAL} {REAL}.".encode(),
    )
    for size in range(1, len(text)):
        stream = root.stream()
        pieces = [stream.add(text[at : at + size]) for at in range(0, len(text), size)]
        assert b"".join(pieces) + stream.add(b"", is_last=True) == root.as_seen(text)


def test_an_answer_over_a_websocket(tmp_path, moved, monkeypatch):
    moved()
    monkeypatch.setattr(socket_agent, "TOOLS", [])
    with SocketProvider(tmp_path) as model:
        said = socket_agent.talk(openai.OpenAI(base_url=model.url, api_key="none"), f"{COPY}/a.py")
    assert said.startswith(f"You said: {COPY}/a.py")
    assert REAL in model.messages[0]
