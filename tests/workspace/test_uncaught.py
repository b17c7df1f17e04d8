"""On a terminal, a run keeps the exception that ended its agent."""

import os
import pty
import shutil
import sys

import pytest

from playhead.providers.parse_cache import ParseCache
from playhead.runner.catalog import RunCatalog
from tests.support.needs import need
from tests.support.warm import COMMANDS, PLAYHEAD
from tests.workspace.conftest import CODER, answer

AGENTS = {
    "python": [
        sys.executable,
        "-c",
        "import os; raise OSError('bad', os.environ['OPENAI_API_KEY'])",
    ],
    "node": ["node", "-e", "Promise.reject(new Error('bad ' + process.env.OPENAI_API_KEY))"],
}


@pytest.mark.parametrize("failing", AGENTS.values(), ids=AGENTS)
def test_it_is_masked_and_one_that_a_tool_captured_is_left_out(upstream, tmp_path, failing):
    need(shutil.which(failing[0]), "Node is not installed")
    upstream.script(answer())
    script = f'{" ".join(CODER)}; "$@" 2>/dev/null; "$@"'
    reader, writer = pty.openpty()
    with open(reader, "rb", 0) as screen, open(writer, "r+b", 0) as terminal:
        command = [PLAYHEAD, "record", "--name", "run", "--", "sh", "-c", script, "agent", *failing]
        assert COMMANDS.start(command, dict(os.environ), [terminal] * 3, tmp_path).wait() == 1
        seen = screen.read(65536).decode()
    with RunCatalog(os.environ).runs() as runs:
        kept = runs.load("run", ParseCache()).info.error_output
    key = upstream.env["OPENAI_API_KEY"]
    assert (kept.count("Error: "), "bad" in kept, key in kept, key in seen) == (
        1,
        True,
        False,
        True,
    )
