"""A stdio MCP server whose client is written by hand."""

import asyncio
import json
import os
import shlex
import subprocess
import threading
from contextlib import suppress

import pytest

import playhead
from tests.support.needs import slow
from tests.support.warm import PLAYHEAD
from tests.world.test_mcp import PLAIN, log  # noqa: F401
from tests.world.test_next_block import note

MESSAGES = [
    {"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}},
    {"method": "notifications/initialized"},
    {"id": 1, "method": "tools/call", "params": {"name": "refund", "arguments": {"order": 7}}},
]
LINES = [json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in MESSAGES]
NODE = """
const [lines, program, ...words] = process.argv.slice(1);
const stdio = ["pipe", "ignore", "inherit"];
const { stdin } = require("child_process").spawn(program, words, { stdio });
try { for (const line of JSON.parse(lines)) stdin.write(line); } catch {}
stdin.end();
"""


def by_popen(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, **pipes) as server, suppress(BrokenPipeError):
        server.stdin.write(LINES[0])
        next(line for line in server.stdout if "result" in line)
        server.stdin.writelines(LINES[1:])
        next(line for line in server.stdout if "result" in line)


def by_asyncio(command):
    async def talk():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        server = await asyncio.create_subprocess_exec(*command, **pipes)
        with suppress(BrokenPipeError):
            for line in LINES:
                server.stdin.write(line.encode())
        server.stdin.close()
        await server.wait()

    asyncio.run(talk())


def by_dump(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as server, suppress(BrokenPipeError):
        for line in LINES:
            json.dump(json.loads(line), server.stdin)
            server.stdin.write("\n")


def all_at_once(command):
    with suppress(BrokenPipeError):
        subprocess.run(command, input="".join(LINES).encode(), capture_output=True, check=True)


def by_node(command):
    subprocess.run(["node", "-e", NODE, json.dumps(LINES), *command], check=True)


@pytest.mark.parametrize(
    "call", [by_popen, by_asyncio, *map(slow, (by_dump, all_at_once, by_node))]
)
def test_a_replay_sends_it_no_tool_call(log, call):  # noqa: F811
    with pytest.warns(UserWarning, match="playhead mcp wrap"), playhead.record("run"):
        note("own"), call(PLAIN)
    assert log() == ["refund 7"]
    with pytest.raises(playhead.RecordingError, match="mcp wrap"), playhead.replay("run"):
        note("own"), call(PLAIN)
    assert log() == []
    with playhead.replay("run", bypass=["plain_mcp_server"]):
        note("own"), call(PLAIN)
    assert log() == ["refund 7"]


@pytest.mark.whole
def test_a_script_may_put_the_wrapper_before_it(log, tmp_path):  # noqa: F811
    script = tmp_path / "server.sh"
    script.write_text(shlex.join([os.fspath(PLAYHEAD), "mcp", "wrap", "--", *PLAIN]))
    for block in (playhead.record("run"), playhead.replay("run")):
        with block:
            by_popen(["sh", script])
    assert log() == ["refund 7"]


def test_a_thread_that_outlives_its_replay_sends_none(log):  # noqa: F811
    with playhead.record("run"):
        note("own")
    with playhead.replay("run"):
        note("own")
        server = subprocess.Popen(PLAIN, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        has_ended = threading.Event()

        def call_late():
            has_ended.wait()
            with server, suppress(BrokenPipeError):
                server.stdin.writelines(map(str.encode, LINES))

        (thread := threading.Thread(target=call_late)).start()
    has_ended.set(), thread.join()
    assert log() == []
