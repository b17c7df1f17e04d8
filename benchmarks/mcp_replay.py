"""A replayed MCP call over stdio, beside mcp-cassette."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import install
from benchmarks.processes import run
from benchmarks.recorders import PLAYHEAD
from benchmarks.report import Row
from benchmarks.settings import Settings, medians

# The server, or with a server's command after it, the client.
END = [sys.executable, "-m", "benchmarks.mcp_ends"]


def measure(settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="playhead-bench-") as folder:
        store, cassette = {"PLAYHEAD_STORE": folder}, Path(folder, "cassette.json")
        agent = ["--", *END, PLAYHEAD, "mcp", "wrap", "--name", "orders", "--"]
        run([PLAYHEAD, "record", "--name", "bench", *agent, *END], store)
        # A replay that started the server would fail.
        replays = {"Playhead": [PLAYHEAD, "replay", "bench", *agent, "false"]}
        if peer := _peer(settings):
            run([*END, peer, "record", "--cassette", cassette, "--", *END])
            replays["mcp-cassette"] = [*END, peer, "serve", cassette]
        seconds = medians(
            {name: float(run(command, store).stdout) for name, command in replays.items()}
            for _ in range(settings.rounds)
        )
    against = ("mcp-cassette", seconds["mcp-cassette"]) if peer else None
    yield Row("A replayed tool call", "ms", seconds["Playhead"], against, max_ratio=1 / 2)


def _peer(settings: Settings) -> Path | None:
    try:
        return install.install_mcp_cassette() if settings.peers else None
    except install.PeerUnavailable as error:
        print(f"mcp-cassette could not be installed, so it is not measured: {error}")
        return None
