"""What was connected before a block works in a recording, and sends nothing in a replay."""

import asyncio
import os
import subprocess
import sys

import openai
import pytest
from mcp import Client

import playhead
from tests.support.sockets import SocketProvider
from tests.support.talk import Chat
from tests.world.test_mcp import PLAIN, log, stdio, use  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OLDER = "connected before the block"


def hello():
    Chat("Hello.", tools=False).ask()


async def refund_in_each_kind_of_block():
    async with Client(stdio(PLAIN), mode="legacy") as client:
        with pytest.warns(UserWarning, match=f"plain_mcp_server.*{OLDER}"), playhead.record("run"):  # noqa: PT031
            hello()
            assert (await use(client, "refund", "Paris")).startswith("refund")
        for block in (playhead.replay("run"), playhead.fork("run", at=0)):
            with pytest.raises(playhead.RecordingError, match=OLDER), block:  # noqa: PT012
                hello()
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
