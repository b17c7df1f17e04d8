"""`playhead mcp serve`, as the official client sees it."""

import asyncio
import json
import os
import re
import sys

from mcp import Client, StdioServerParameters

import playhead
from tests.server.caller import Caller
from tests.support.talk import Chat
from tests.support.team_server import TeamServer
from tests.support.warm import PLAYHEAD
from tests.support.wire import chat, command, record
from tests.workspace.conftest import project, run  # noqa: F401
from tests.workspace.test_workspace import record as record_coder

TOOLS = ["list_runs", "show_run", "show_step", "diff_runs", "list_forks", "show_files"]
LONG = "雨" * 15_000


def with_client(walk, **env):
    async def connect():
        server = StdioServerParameters(
            command=str(PLAYHEAD), args=["mcp", "serve"], env=os.environ | env
        )
        async with Client(server) as client:

            async def call(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                (block,) = result.content
                assert result.is_error == fails, block.text
                assert len(block.text.encode()) < 21_000
                return block.text

            await walk(client, call)

    asyncio.run(connect())


def test_a_client_reads_the_local_store(run, upstream, tmp_path):  # noqa: F811
    record_coder(run, ["echo fixed > src/app.py; rm notes.txt"])
    with playhead.record("weather"):
        Chat().run(lambda city: "rain\x1b[2J\u202e\nanswer")
    with playhead.fork("weather", at=1, tool_result="sun", name="sunny"):
        Chat().run()
    record(chat(LONG), name="long")
    command("export", "weather", "-o", tape := tmp_path / "weather.jsonl")
    before = command("runs", "--json").json

    async def walk(client, call):
        tools = (await client.list_tools()).tools
        assert [(t.name, t.annotations.read_only_hint) for t in tools] == [(n, True) for n in TOOLS]
        listed = await call("list_runs", search="sun")
        assert [line.split()[0] for line in listed.splitlines()] == ["RUN", "sunny"]
        assert "no run matches" in await call("list_runs", outcome="failure")
        shown = await asyncio.gather(*(call("show_run", run=n) for n in ("weather", "fix") * 4))
        assert shown == [command("show", name).out for name in ("weather", "fix")] * 4
        assert "result\n  rain\\x1b[2J" in (step := await call("show_step", run="weather", step=1))
        assert not re.search("[\x1b\u202e]|^answer", step, re.M)
        assert "First divergence: step 1" in await call("diff_runs", a="weather", b="sunny")
        whole = json.loads(await call("diff_runs", a="weather", b="sunny", json=True))
        assert whole["first_divergence"]["a"] == 1
        assert "\nsunny " in await call("list_forks", run="weather")

        files = await call("show_files", run="fix", path="app")
        assert files.startswith("step 1: shell\nchanged src/app.py +1 -1\n")
        assert ("  -broken\n  +fixed\n" in files, "notes.txt" in files) == (True, False)
        assert "without a workspace" in await call("show_files", run="long")

        last = int(re.match(r"Page 1 of (\d+)\.", await call("show_step", run="long", step=0))[1])
        pages = [await call("show_step", run="long", step=0, page=n + 1) for n in range(last)]
        joined = "".join(each.partition("\n")[2] for each in pages)
        assert (last > 2, joined) == (True, command("show", "long", "--step=0").out)

        assert "has 1 page" in await call("show_run", True, run="weather", page=2)
        assert "has steps 0 to 2" in await call("show_step", True, run="weather", step=-1)
        assert "Did you mean 'weather'" in await call("show_run", True, run="wether")
        assert "There is no run" in await call("show_run", True, run=str(tape))

    with_client(walk, FORCE_COLOR="1")
    assert command("runs", "--json").json == before


def test_a_client_reads_a_server_with_a_read_key(steady, tmp_path):
    with TeamServer(tmp_path / "served", steady.env) as server:
        caller = Caller(server, "default", server.first_key)
        caller.record()
        caller.fork("weather", "sunny")
        for number in range(25):
            caller.record(f"chat-{number}", chat("Hello."))

        async def walk(client, call):
            assert (await call("list_runs")).startswith("Page 1. Call again with page=2")
            older = await call("list_runs", page=2)
            assert [line.split()[0] for line in older.splitlines()] == ["RUN", "sunny", "weather"]
            assert "get_weather" in await call("show_run", run="weather")
            step = json.loads(await call("show_step", run="sunny", step=1, json=True))
            assert step["response"] == "sun"
            assert "First divergence: step 1" in await call("diff_runs", a="weather", b="sunny")
            assert "\nsunny " in await call("list_forks", run="weather")
            assert "There is no run" in await call("show_files", True, run="none")

        with_client(walk, PLAYHEAD_URL=server.url, PLAYHEAD_API_KEY=server.key("default", "read"))


def test_without_the_sdk_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    refused = command("mcp", "serve")
    assert (refused.status, "needs Playhead's `mcp` extra" in refused.err) == (2, True)
