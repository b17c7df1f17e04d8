"""A run keeps how its agent ended, and the user sees what they would have seen."""

import os
import pty
from contextlib import suppress

import pytest

from playhead.providers.parse_cache import ParseCache
from playhead.runner.catalog import RunCatalog
from tests.support.needs import slow
from tests.support.warm import COMMANDS, PLAYHEAD
from tests.workspace.conftest import CODER, answer

LAST_WORDS = (
    'seq 2000 >&2; echo out; echo "bad key $OPENAI_API_KEY" >&2; test -t 2 && exit 9; exit 7'
)


@pytest.mark.parametrize("place", ["shared pipe", "terminal", slow("pipe"), slow("file")])
def test_the_status_and_the_end_of_the_error_output(upstream, tmp_path, place):
    upstream.script(answer())
    agent = ["sh", "-c", f'"$@"; {LAST_WORDS}', "agent", *CODER]
    reader, writer = pty.openpty() if place == "terminal" else os.pipe()
    with open(tmp_path / "log", "w+b") as log, open(os.devnull, "r+b") as nothing:
        with open(writer, "wb") as given:
            errors = log if place == "file" else given
            streams = nothing, errors if place == "shared pipe" else nothing, errors
            command = [PLAYHEAD, "record", "--name", "run", "--", *agent]
            process = COMMANDS.start(command, dict(os.environ), streams, tmp_path)
        seen = b""
        with open(reader, "rb", buffering=0) as pipe, suppress(OSError):
            while piece := pipe.read(65536):
                seen += piece
        status = process.wait()
    seen += (tmp_path / "log").read_bytes()
    key = upstream.env["OPENAI_API_KEY"]
    between = "out\n" * (place == "shared pipe")
    assert f"\n2000\n{between}bad key {key}\n" in seen.decode().replace("\r", "")
    with RunCatalog(os.environ).runs() as runs:
        info = runs.load("run", ParseCache()).info
    assert info.exit_code == status == (9 if place == "terminal" else 7)
    if place != "terminal":
        assert (len(info.error_output), key in info.error_output) == (4096, False)
        assert f"2000\n{between}bad key " in info.error_output
