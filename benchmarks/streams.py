"""Recording and replaying streams of 400 events, in each API, beside the peers."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import get_args

from benchmarks.recorders import Agent, Mitmproxy, Playhead, Recorder, StreamingMitmproxy
from benchmarks.report import Row, print_table, show
from benchmarks.settings import Settings, medians
from benchmarks.stream_traffic import Api, Arrival, Streams


def measure(settings: Settings) -> Iterator[Row]:
    peers = [
        *settings.peers,
        *(partial(StreamingMitmproxy, *it.args) for it in settings.peers if it.func is Mitmproxy),
    ]
    table, rows = [], []
    for arrival in get_args(Arrival):
        for api in get_args(Api):
            figures = _figures(Streams(api, arrival), settings.rounds, peers)
            for (measure, max_ratio), seconds in figures.items():
                label = f"{measure}, {api}, {arrival}"
                table.append([label, ", ".join(f"{n} {show(s, 'ms')}" for n, s in seconds.items())])
                ours = seconds.pop(Playhead.name)
                faster = min(seconds.items(), key=lambda peer: peer[1], default=None)
                rows.append(
                    Row(label, "ms", ours, faster if settings.has_every_peer else None, max_ratio)
                )
    print_table(["Per call", "Each recorder"], table)
    yield from rows
    yield _through_sdk(settings.rounds, peers)


def _through_sdk(rounds: int, peers: list) -> Row:
    """Playhead passes the events on first, so an SDK can read them while they are stored."""
    agent, samples = Agent(Streams("chat", "in one piece", 32), uses_sdk=True), []
    for _ in range(rounds):
        samples.append({})
        for create in (Recorder, Playhead, *peers):
            with create() as recorder:
                samples[-1][recorder.name] = recorder.record(agent).mean_request_seconds
    seconds = medians(samples)
    print("Through the SDK:", ", ".join(f"{n} {show(s, 'ms')}" for n, s in seconds.items()), "\n")
    floor = Recorder.name, seconds[Recorder.name]
    return Row("A recorded chat stream through the SDK", "ms", seconds[Playhead.name], floor, 1.05)


def _figures(streams: Streams, rounds: int, peers: list) -> dict[tuple[str, float], dict]:
    agent, samples = Agent(streams, pause_seconds=0.5), defaultdict(list)
    for _ in range(rounds):
        with Recorder() as direct:
            floor = direct.record(agent).mean_request_seconds
        added, replayed = {}, {}
        for create in (Playhead, *peers):
            with create() as recorder:
                added[recorder.name] = recorder.record(agent).mean_request_seconds - floor
                # A replay is sent whole, however it arrived.
                if streams.arrival == "in one piece" and recorder.replays:
                    replayed[recorder.name] = recorder.replay(agent).mean_request_seconds
        samples["Added when recording", 1 / 2].append(added)
        if replayed:
            samples["Replayed", 1 / 4].append(replayed)
    return {measure: medians(each) for measure, each in samples.items()}
