"""What was connected before a block works in a recording, and sends nothing in a replay."""

import asyncio
import os
import subprocess
import sys

import aiohttp
import openai
import pytest
import requests
from mcp import Client

import playhead
from tests.support.far_host import outside_address
from tests.support.shop import Shop
from tests.support.sockets import SocketProvider
from tests.support.talk import Chat
from tests.tape_tests.conftest import ROOT
from tests.world.test_mcp import PLAIN, log, stdio, use  # noqa: F401
from tests.world.test_shared_fixtures import WORKER

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OLDER = "connected before the block"


def hello():
    Chat("Hello.", tools=False).ask()


async def refund_in_each_kind_of_block():
    async with Client(stdio(PLAIN), mode="legacy") as client:
        with playhead.record("run"):
            hello()
            refunded = await use(client, "refund", "Paris")
        for block in (playhead.replay("run"), playhead.fork("run", at=0)):
            with block:
                hello()
                assert await use(client, "refund", "Paris") == refunded
                assert "was not sent" in await use(client, "refund", "Oslo")
        with playhead.replay("run", bypass=["plain_mcp_server"]):
            hello()
            await use(client, "refund", "Rome")
        await use(client, "order")


def test_a_stdio_server(upstream, log):  # noqa: F811
    asyncio.run(refund_in_each_kind_of_block())
    assert log() == ["order", "refund Paris", "refund Rome"]


@pytest.mark.whole
def test_a_stdio_server_that_is_older_than_the_hooks(upstream, log, pytestconfig):  # noqa: F811
    code = f"import asyncio, {__name__} as t; asyncio.run(t.refund_in_each_kind_of_block())"
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert log() == ["order", "refund Paris", "refund Rome"]


def test_a_process_that_outlives_a_recording_goes_on_and_joins_later_blocks(upstream, shop):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}

    def post(path):
        print(path, file=child.stdin)
        return child.stdout.readline()

    with playhead.record("run"):
        child = subprocess.Popen([sys.executable, "-uc", WORKER], cwd=ROOT, **pipes)
        recorded = post("/refund")
    with child:
        assert "/later" in post("/later")
        with playhead.replay("run"):
            assert post("/refund") == recorded
        child.communicate("\n")
    assert [visit.path for visit in shop.visits] == ["/refund", "/later"]


@pytest.mark.whole
def test_a_host_that_a_lasting_process_called_by_itself_is_refused_later(shop, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    post = f"requests.post('{shop.url}', verify='{shop.authority}').status_code"
    code = f"import requests\nwhile input(): print({post}, flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}

    def status():
        print("go", file=child.stdin)
        return int(child.stdout.readline())

    with Shop(shop.authority.parent, tls=False) as other:
        with playhead.record("run"):
            requests.get(other.url)
            child = subprocess.Popen([sys.executable, "-c", code], **pipes)
            assert status() == 200
        with child:
            assert status() == 200
            with playhead.replay("run"):
                requests.get(other.url)
                assert status() == 403
            child.communicate("\n")
    assert len(shop.visits) == 2


def test_a_responses_websocket(upstream, tmp_path):
    with (
        SocketProvider(tmp_path) as model,
        openai.OpenAI(base_url=model.url).responses.connect() as connection,
    ):

        def ask():
            hello()
            connection.response.create(model="gpt-4o", input="Hello")
            next(event for event in connection if event.type == "response.completed")

        with pytest.warns(UserWarning, match=OLDER), playhead.record("run"):
            ask()
        with pytest.raises(playhead.RecordingError, match=OLDER), playhead.replay("run"):
            ask()
        assert len(model.messages) == 1


def test_a_websocket_of_aiohttp(upstream, tmp_path):
    async def refund(connection):
        hello()
        await connection.send_json("refund")
        await connection.receive()

    async def talk(url):
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as connection:
            with pytest.warns(UserWarning, match=OLDER), playhead.record("run"):
                await refund(connection)
            with pytest.raises(playhead.RecordingError, match=OLDER), playhead.replay("run"):
                await refund(connection)

    with SocketProvider(tmp_path, outside_address()) as host:
        asyncio.run(talk(host.echo_url))
        assert len(host.messages) == 1
