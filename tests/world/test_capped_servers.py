"""What a stdio MCP server asks a model by itself counts against the cap of a search."""

import sys

import pytest

from tests.support.warm import PLAYHEAD
from tests.world.test_mcp import HERE, PLAIN, WRAPPING_AGENT, log  # noqa: F401

THINKING_SERVER = """
import contextlib, json, os, runpy, sys, urllib.request

body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Think"}]}).encode()
for _ in range(6):
    with contextlib.suppress(OSError):
        url, headers = sys.argv[1] + "/chat/completions", {"content-type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
runpy.run_path(sys.argv[2])
"""


@pytest.mark.parametrize("flag", ["--allow-writes", "--bypass"])
def test_a_servers_own_model_calls_count(cli, upstream, log, tmp_path, flag):  # noqa: F811
    (tmp_path / "agent.py").write_text(WRAPPING_AGENT)
    server = sys.executable, "-c", THINKING_SERVER, upstream.env["OPENAI_BASE_URL"], PLAIN[-1]
    wrap = PLAYHEAD, "mcp", "wrap", "--name", "shop", "--"
    agent = "--", sys.executable, "agent.py", HERE / "shop_agent.py", *wrap, *server
    assert cli("record", "--name", "run", *agent).returncode == 0
    upstream.requests.clear()

    fork = (
        "fork",
        "run",
        "--at",
        0,
        "--system",
        "Hi",
        "--samples",
        2,
        "--check",
        "true",
        "--max-calls",
        4,
    )
    search = cli(*fork, "--jobs", 1, flag, "shop", *agent)
    assert len(upstream.requests) == 4, search.stderr
    assert "the cap of 4 live calls" in search.stdout + search.stderr
