"""No live answer leads an agent from its copy of the workspace to the user's folder."""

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


def test_an_answer_over_a_websocket(tmp_path, moved, monkeypatch):
    moved()
    monkeypatch.setattr(socket_agent, "TOOLS", [])
    with SocketProvider(tmp_path) as model:
        said = socket_agent.talk(openai.OpenAI(base_url=model.url, api_key="none"), f"{COPY}/a.py")
    assert said.startswith(f"You said: {COPY}/a.py")
    assert REAL in model.messages[0]
