"""The measurements and their targets. Within a round, whatever is compared takes turns."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean, median

from benchmarks import (
    blame,
    console,
    growth,
    https,
    importing,
    ingest,
    mcp_replay,
    months,
    playground,
    server,
    streams,
    tape_tests,
    wide,
    wide_server,
    wide_stores,
    workspace,
)
from benchmarks.processes import MeasurementFailed, run
from benchmarks.recorders import Agent, Playhead, Recorder
from benchmarks.report import Row, print_table, show
from benchmarks.settings import BENCHMARK_RUN, SINGLE_CALLS, TINY_RUN, Settings, medians
from benchmarks.workloads import Workload


def requests(
    workload: Workload,
    settings: Settings,
    max_replay_ratio: float | None = None,
    max_record_ratio: float | None = None,
) -> Iterator[Row]:
    agent = Agent(workload)
    floors, rounds = [], defaultdict(list)
    for _ in range(settings.rounds):
        with Recorder() as direct:
            floor = direct.record(agent).mean_request_seconds
        floors.append(floor)
        for create in (Playhead, *settings.peers):
            with create() as recorder:
                added = recorder.record(agent).mean_request_seconds - floor
                disk = recorder.disk_bytes()
                replayed = recorder.replay(agent).mean_request_seconds
            rounds[recorder.name].append({"replayed": replayed, "added": added, "disk": disk})
    figures = {name: medians(samples) for name, samples in rounds.items()}

    print(
        f"{workload.calls:,} calls send {show(sum(map(len, workload.requests())), 'MB')}, with "
        f"{show(workload.new_content_bytes(), 'MB')} of new content. Straight to the provider, "
        f"a request takes {show(median(floors), 'ms')}. Rounds: {settings.rounds}.\n"
    )
    print_table(
        ["Recorder", "Per replayed request", "Added per recorded request", "Disk"],
        (
            [name, show(its["replayed"], "ms"), show(its["added"], "ms"), show(its["disk"], "MB")]
            for name, its in figures.items()
        ),
    )
    ours = figures.pop(Playhead.name)
    for measure, key, max_ratio in (
        ("Time per replayed request", "replayed", max_replay_ratio),
        ("Time added per recorded request", "added", max_record_ratio),
    ):
        faster_peer = None
        # With one peer missing, nobody knows which is the faster.
        if settings.has_every_peer:
            name = min(figures, key=lambda name: figures[name][key])
            faster_peer = name, figures[name][key]
        yield Row(measure, "ms", ours[key], faster_peer, max_ratio)


def long_run(settings: Settings) -> Iterator[Row]:
    # One round, because it takes the peers a minute.
    return requests(Workload(2000, text_bytes=128), replace(settings, rounds=1))


def sdk(settings: Settings) -> Iterator[Row]:
    agent = Agent(BENCHMARK_RUN, uses_sdk=True)
    whole_runs, starts = [], []
    for _ in range(settings.rounds):
        with Recorder() as direct, Playhead() as playhead:
            outcomes = {
                "record": playhead.record(agent),
                "floor": direct.record(agent),
                "replay": playhead.replay(agent),
            }
        whole_runs.append({mode: it.seconds_from_agent_start for mode, it in outcomes.items()})
        starts.append({mode: it.seconds_until_agent_starts for mode, it in outcomes.items()})
    whole_run, start = medians(whole_runs), medians(starts)
    for mode in ("replay", "record"):
        floor = Recorder.name, whole_run["floor"]
        yield Row(f"From the agent's start to exit, {mode}", "s", whole_run[mode], floor, 1.05)
    for mode in ("replay", "record"):
        floor = Recorder.name, start["floor"]
        yield Row(f"Until the agent starts, {mode}", "s", start[mode], floor, under=0.5)


def help_text(settings: Settings) -> Iterator[Row]:
    with Playhead() as playhead:
        seconds = median(playhead.command("--help").seconds for _ in range(3 * settings.rounds))
    yield Row("`playhead --help`", "s", seconds, under=0.15)


def short_commands(settings: Settings) -> Iterator[Row]:
    rounds = range(3 * settings.rounds)
    with Playhead() as playhead:
        playhead.record(Agent(TINY_RUN, pause_seconds=0))
        (body := playhead.folder / "body.json").write_bytes(next(TINY_RUN.requests()))
        curl = f'exec curl -sf "$OPENAI_BASE_URL/chat/completions" --json @{body}'
        seconds = medians(
            {
                "runs": playhead.command("runs").seconds,
                "replay": playhead.command("replay", "bench", "--", "sh", "-c", curl).seconds,
                "floor": run([sys.executable, "-c", "import sqlalchemy"]).seconds,
            }
            for _ in rounds
        )
    floor = "importing SQLAlchemy", seconds["floor"]
    yield Row("`playhead runs`", "s", seconds["runs"], floor, 1)
    yield Row("A whole one-step `playhead replay` of curl", "s", seconds["replay"], floor, 1.1)


def memory(settings: Settings) -> Iterator[Row]:
    # Apart from the timed runs, which watching would disturb.
    agent, peaks = Agent(BENCHMARK_RUN), {}
    for create in (partial(Playhead, watch_memory=True), *settings.peers):
        with create() as recorder:
            peaks[recorder.name] = {
                "record": recorder.record(agent).peak_bytes,
                "replay": recorder.replay(agent).peak_bytes,
            }
    ours = peaks.pop(Playhead.name)
    for mode, peak in ours.items():
        peers = ((name, its[mode]) for name, its in peaks.items())
        smaller_peer = min(peers, key=lambda peer: peer[1], default=None)
        yield Row(f"Peak resident memory, {mode}", "MB", peak, smaller_peer, under=90e6)


def disk(settings: Settings) -> Iterator[Row]:
    new_content = "new content", BENCHMARK_RUN.new_content_bytes()
    sizes = _disk_bytes(BENCHMARK_RUN)
    yield Row("Tape file, 200 calls", "MB", sizes["Tape file"], new_content, 1.2)
    yield Row("Store growth, 200 calls", "MB", sizes["Store growth"], new_content, 1)
    for shape in ("growing history", "sliding window", "moving cache marker"):
        short, long = _disk_bytes(Workload(100, shape)), _disk_bytes(Workload(1000, shape))
        for kind, size in long.items():
            yield Row(f"{kind}, {shape}, 1,000 calls", "MB", size, ("100 calls", short[kind]), 11)


def _disk_bytes(workload: Workload) -> dict[str, int]:
    with Playhead() as playhead:
        # A store's empty tables are no part of any run's cost.
        playhead.record(Agent(TINY_RUN, pause_seconds=0), "tiny")
        before = playhead.disk_bytes()
        playhead.record(Agent(workload, pause_seconds=0))
        growth = playhead.disk_bytes() - before
        return {"Tape file": playhead.tape_bytes(), "Store growth": growth}


def fork(settings: Settings) -> Iterator[Row]:
    agent, last = Agent(BENCHMARK_RUN), BENCHMARK_RUN.calls - 1
    with Playhead() as playhead:
        playhead.record(agent)
        # The fork's last request is live, so it is left out on both sides.
        seconds = medians(
            {
                "replay": fmean(playhead.replay(agent).request_seconds[:-1]),
                "fork": fmean(playhead.fork(agent, last, "--at", 2 * last).request_seconds[:-1]),
            }
            for _ in range(settings.rounds)
        )
    plain = "plain replay", seconds["replay"]
    yield Row("Time per request before the cut", "ms", seconds["fork"], plain, 1.2)


def live_fork(settings: Settings) -> Iterator[Row]:
    """The last 20 calls of the run each send about 170,000 tokens."""
    agent, first = Agent(Workload(300)), 280
    rounds = []
    for _ in range(settings.rounds):
        with Playhead() as playhead:
            outcomes = {
                "recording": playhead.record(agent),
                "A live call of a fork": playhead.fork(agent, first, "--at", 2 * first),
                "The same after an edited result": playhead.fork(
                    agent, first, "--at", 2 * first - 1, "--tool-result", "0"
                ),
            }
        rounds.append({name: median(it.request_seconds[first:]) for name, it in outcomes.items()})
    seconds = medians(rounds)
    floor = "recording it", seconds.pop("recording")
    for measure, each in seconds.items():
        yield Row(measure, "ms", each, floor, 2)


def diff(settings: Settings) -> Iterator[Row]:
    long = Workload(2500, text_bytes=64)
    pairs = {"start-up": (TINY_RUN, replace(TINY_RUN, seed=1))}
    for size, workload in (("200-call", BENCHMARK_RUN), ("5,000-step", long)):
        pairs[f"{size} runs, nearly equal"] = workload, replace(workload, rerun=True)
        pairs[f"{size} runs, sharing nothing"] = workload, replace(workload, seed=1)
    workloads = dict.fromkeys(workload for pair in pairs.values() for workload in pair)
    run_ids = {workload: f"run-{number}" for number, workload in enumerate(workloads)}

    with Playhead() as playhead:
        for workload, run_id in run_ids.items():
            playhead.record(Agent(workload, pause_seconds=0), run_id)
        for flags in ([], ["--json"]):
            seconds = medians(
                {
                    label: _diff_seconds(playhead, run_ids[a], run_ids[b], flags)
                    for label, (a, b) in pairs.items()
                }
                for _ in range(settings.rounds)
            )
            start_up = seconds.pop("start-up")
            for label, whole in seconds.items():
                measure = f"`{' '.join(['diff', *flags])}` of {label}"
                if long in pairs[label]:
                    yield Row(f"{measure}, in all", "s", whole, ("start-up", start_up), under=1)
                else:
                    beyond, floor = whole - start_up, ("start-up", start_up)
                    yield Row(f"{measure}, beyond start-up", "ms", beyond, floor, under=0.05)


def _diff_seconds(playhead: Playhead, a: str, b: str, flags: list[str]) -> float:
    process = playhead.command("diff", a, b, *flags, expected_status=1)
    # A crash exits with 1 too.
    if not process.stdout or (flags and not json.loads(process.stdout)["first_divergence"]):
        raise MeasurementFailed(f"`playhead diff {a} {b}` exited with 1 but showed no difference.")
    return process.seconds


SECTIONS: dict[str, tuple[str, Callable[[Settings], Iterator[Row]]]] = {
    "run-20": ("A 20-call tool loop, raw client", partial(requests, Workload(20))),
    "run-200": (
        "The benchmark run: a 200-call tool loop, raw client",
        partial(requests, BENCHMARK_RUN, max_replay_ratio=1 / 15, max_record_ratio=1 / 4),
    ),
    "run-2000": ("A 2,000-call tool loop with short results, raw client", long_run),
    "single": (
        "Single 2 KB calls, raw client",
        partial(requests, SINGLE_CALLS, max_replay_ratio=1 / 4, max_record_ratio=1 / 3),
    ),
    "streams": ("Streams of 400 events, raw client", streams.measure),
    "sdk": ("The benchmark run through the openai SDK", sdk),
    "https": ("Outside calls over HTTPS", https.measure),
    "mcp": ("1,000 MCP calls with 2 KB results, over stdio", mcp_replay.measure),
    "help": ("Start-up", help_text),
    "commands": ("Short commands", short_commands),
    "memory": ("Memory on the benchmark run", memory),
    "disk": ("Disk", disk),
    "fork": ("A fork of the benchmark run at its last call", fork),
    "live-fork": ("A fork's live calls, late in a 300-call run", live_fork),
    "diff": ("Diff", diff),
    "pytest-short": ("300 three-step tests under pytest", tape_tests.short_tests),
    "pytest-long": ("The benchmark run as one test under pytest", tape_tests.long_test),
    "pytest-plugin": ("What the pytest plugin adds", tape_tests.overhead),
    "server": ("The server", server.measure),
    "ingest": ("OTLP ingest, the server on one core", ingest.measure),
    "history": ("Cost that must not grow with history", months.measure),
    "growth": ("A step in a run of ten times the steps", growth.measure),
    "server-memory": ("The server's memory under load", months.memory),
    "import": ("Importing cassettes", importing.measure),
    "wide": ("Ten times the usual input", wide.measure),
    "wide-server": ("Large runs on the server", wide_server.measure),
    "wide-stores": ("Many runs, and many tapes", wide_stores.measure),
    "workspace": ("A workspace of 50,000 files", workspace.measure),
    "blame": ("Blame, on simulated agents", blame.measure),
    "playground": ("The playground, through the server", playground.measure),
    "console": ("The console", console.measure),
}
