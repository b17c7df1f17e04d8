"""Every way to use a run, on an input of the usual size and on one ten times that.

Times are CPU seconds of this process, which holds the agent and the provider too. Where they take
part, what they spend with no recorder is taken off.
"""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import playhead
from benchmarks.processes import STEERING_VARIABLE, MeasurementFailed
from benchmarks.report import Row
from benchmarks.settings import Settings
from benchmarks.wide_traffic import MODELS, Traffic, providing
from playhead.cli import main
from playhead.providers.anthropic import ANTHROPIC
from playhead.providers.openai import CHAT
from playhead.transport.tuning import allow_many_connections, keep_large_buffers

# Ten times the input may take this much longer: larger data falls out of the processor's caches.
MOST_GROWTH = 15
# Shorter times are mostly noise and fixed costs.
LEAST_SECONDS = 0.01

INPUTS = {
    **{
        f"2,000 steps, {dialect.name}{', streamed' * streamed}": (
            Traffic(dialect, 1000, streamed),
            "calls",
        )
        for dialect in MODELS
        for streamed in (False, True)
    },
    **{
        f"20 MB image, {dialect.name}": (Traffic(dialect, 3, image_bytes=20 * 10**6), "image_bytes")
        for dialect in MODELS
    },
    **{
        f"100,000 events, {dialect.name}": (Traffic(dialect, 1, True, events=100_000), "events")
        for dialect in MODELS
    },
    "2,000 steps, a new system prompt at each": (Traffic(CHAT, 1000, clock=True), "calls"),
    "1,000 parallel calls": (Traffic(CHAT, 1000, parallel=True), "calls"),
    "1,000 parallel streams": (Traffic(ANTHROPIC, 1000, True, parallel=True), "calls"),
}


def measure(settings: Settings) -> Iterator[Row]:
    allow_many_connections()
    keep_large_buffers()
    uses(Traffic(CHAT))
    for name, (large, size) in INPUTS.items():
        small = replace(large, **{size: getattr(large, size) // 10})
        before, after = uses(small), uses(large)
        sent = [sum(len(body) for _, body in each.requests()) for each in (small, large)]
        # An agent resends its history, so what it sends grows faster than its steps do.
        scale = {use: max(sent[1] / sent[0] / 10, 1) if use in SENDING else 1 for use in after}
        floors = {use: max(before[use], LEAST_SECONDS) * scale[use] for use in after}
        for use in ("record", "replay"):
            yield Row(f"{name}: {use}", "s", after[use])
        worst = max(after, key=lambda use: after[use] / floors[use])
        against = "a tenth of the input", floors[worst]
        yield Row(f"{name}: grows most, {worst}", "s", after[worst], against, MOST_GROWTH)


SENDING = ("record", "replay", "replay, volatile", "fork, all live", "show --json", "try")


def uses(traffic: Traffic) -> dict[str, float]:
    kept = {name: value for name, value in os.environ.items() if not STEERING_VARIABLE.search(name)}
    with (
        TemporaryDirectory() as folder,
        providing(traffic) as variables,
        patch.dict(os.environ, kept | variables | {"PLAYHEAD_STORE": f"{folder}/s"}, clear=True),
    ):
        tape = Path(folder, "tape.jsonl")
        floor = _seconds(traffic.run)

        def inside(block: playhead.Block) -> Callable[[], None]:
            def run() -> None:
                with block:
                    traffic.run()

            return run

        blocks = {
            "record": playhead.record("a"),
            "replay": playhead.replay("a"),
            "replay, volatile": playhead.replay("a", volatile=["date", "uuid"]),
            "fork, all live": playhead.fork("a", at=0, system="Be kind.", name="b"),
        }
        commands = {
            "diff": ["diff", "a", "b"],
            "forks": ["forks", "a"],
            "show": ["show", "a"],
            "show --step": ["show", "a", "--step", 0],
            "show --json": ["show", "a", "--json"],
            "runs": ["runs", "question"],
            "export": ["export", "a", "-o", tape],
            "export as a page": ["export", "a", "-o", tape.with_suffix(".html")],
            "import": ["import", tape, "--name", "c"],
            "try": ["try", "a", "--temperature", 0, "--max-cost", 1000],
            "rm --erase": ["rm", "--erase", "a"],
        }
        seconds = {use: _seconds(inside(block)) - floor for use, block in blocks.items()}
        return seconds | {use: _seconds(_command, words) for use, words in commands.items()}


def _seconds(work: Callable[..., None], *arguments: object) -> float:
    gc.collect()
    gc.freeze()
    began = time.process_time()
    work(*arguments)
    return time.process_time() - began


def _command(words: list[object]) -> None:
    with (
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
        patch.object(sys, "argv", ["playhead", *map(str, words)]),
    ):
        try:
            main()
        except SystemExit as stop:
            if (stop.code or 0) != (words[0] == "diff"):
                raise MeasurementFailed(f"`playhead {words}` exited with {stop.code}.") from None
        finally:
            gc.enable()
