"""A step's time in a run of ten times the steps, where no equal digest settles the work."""

import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from uuid import uuid4

from benchmarks.processes import run
from benchmarks.recorders import PLAYHEAD
from benchmarks.report import Row
from benchmarks.settings import Settings
from tests.support.shop import Shop

FEW, MANY = 100, 1000
# Each with the agent's shape, and the command that is timed if it is not the recording.
CASES = {
    "Recorded, a new UUID cookie in each answer": ("cookies", ""),
    "Recorded, a new issued token in each tool result": ("tokens", ""),
    "Recorded, a new credential field in each tool result": ("credentials", ""),
    "A fork's live call": ("loop", "fork run --at 2"),
    "The same under a sliding window": ("window", "fork run --at 2"),
    "Replayed loosely, with a masked secret": ("changed", "replay run --loose"),
    "Outside calls out of order, with a masked key": ("shuffled keys", "replay run"),
    "The same with a volatile id": ("shuffled ids", "replay run --volatile uuid"),
    "Marked tools out of order": ("shuffled tools", "replay run"),
}


def measure(settings: Settings) -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory(prefix="playhead-bench-") as name,
        Shop(Path(name), tls=False) as shop,
        Shop(Path(name), tls=False, address="127.0.0.1") as provider,
    ):
        numbers = count()
        shop.routes["/cookie"] = lambda handler: handler.reply(
            b"word " * 400, headers=[("set-cookie", f"session={uuid4()}")]
        )

        def call_a_tool(handler) -> None:
            provider.visits.clear()
            function = {"name": "look", "arguments": json.dumps({"order": next(numbers)})}
            call = {"id": f"call_{next(numbers)}", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
            handler.reply({"choices": [{"message": message, "finish_reason": "tool_calls"}]})

        provider.routes["/v1/chat/completions"] = call_a_tool
        variables = shop.env | {"OPENAI_BASE_URL": f"{provider.url}/v1"}

        def seconds(shape: str, command: str, steps: int) -> float:
            given = variables | {"PLAYHEAD_STORE": f"{name}/{shape}-{steps}"}
            agent = ["--", sys.executable, "-m", "benchmarks.growth_agent", shape, steps]
            done = run([PLAYHEAD, "record", "--name", "run", *agent], given)
            if command:
                done = run([PLAYHEAD, *command.split(), *agent, "again"], given)
            return float(done.stdout)

        for label, case in CASES.items():
            few, many = (seconds(*case, steps) for steps in (FEW, MANY))
            yield Row(f"{label}, {MANY:,} steps", "ms", many, (f"{FEW} steps", few), max_ratio=1.5)
