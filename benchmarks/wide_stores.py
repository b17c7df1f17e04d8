"""Commands on a crowded store, and suites of many tapes, at the usual size and ten times that."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import crowded, tape_tests
from benchmarks.recorders import Agent, Playhead
from benchmarks.report import Row
from benchmarks.settings import TINY_RUN, Settings, medians
from benchmarks.workloads import Workload

# An agent with no SDK to load.
_AGENT = [sys.executable, "-S", "-c"]
_SEND = """
import http.client, os, sys, urllib.parse
url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
connection = http.client.HTTPConnection(url.netloc)
connection.request("POST", url.path + "/chat/completions", sys.argv[1].encode())
sys.exit(connection.getresponse().status != 200)
"""


def measure(settings: Settings) -> Iterator[Row]:
    few, many = (_commands(count, settings) for count in (10_000, 100_000))
    for use, seconds in many.items():
        yield Row(f"100,000 runs: {use}", "s", seconds, ("10,000 runs", few[use]), 10)
    for name, suite in (("pytest", _pytest), ("playhead test", _playhead_test)):
        small, large = (suite(count, settings) for count in (100, 1000))
        yield Row(f"1,000 tapes: {name}", "s", large, ("100 tapes", small), 11)


def _commands(count: int, settings: Settings) -> dict[str, float]:
    agent = Agent(TINY_RUN, pause_seconds=0)
    with Playhead() as playhead:
        playhead.record(agent)
        crowded.fill(str(playhead.recordings), "bench", count)

        def one_round(number: int) -> dict[str, float]:
            commands = {
                "runs": ["runs"],
                "search": ["runs", crowded.RARE_WORD],
                "show": ["show", "bench"],
                "forks": ["forks", "bench"],
                "golden list": ["golden", "list"],
                "rm": ["rm", f"run-{10 + number}"],
                "rm --erase": ["rm", "--erase", f"run-{1000 + number}"],
            }
            recorded = playhead.record(agent, f"again-{number}")
            total = recorded.seconds_until_agent_starts + recorded.seconds_from_agent_start
            timed = {use: playhead.command(*words).seconds for use, words in commands.items()}
            return {"record": total, **timed}

        return medians(map(one_round, range(settings.rounds)))


def _pytest(count: int, settings: Settings) -> float:
    with tape_tests.new_project() as project:
        calls = Workload(2 * count, loop_calls=2)
        tape_tests.record(project, calls, tape_tests.PEER, replace(settings, peers=[]))
        return project.pytest(tape_tests.OURS)


def _playhead_test(count: int, settings: Settings) -> float:
    workload = Workload(1, "single calls")
    with Playhead() as playhead:
        playhead.record(Agent(workload, pause_seconds=0))
        (folder := playhead.folder / "tapes").mkdir()
        playhead.command("export", "bench", "-o", folder / "0.jsonl")
        for number in range(1, count):
            shutil.copy(folder / "0.jsonl", folder / f"{number}.jsonl")
        body = next(workload.requests()).decode()
        return playhead.command("test", folder, "--", *_AGENT, _SEND, body).seconds
