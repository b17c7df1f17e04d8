"""Each route on a large run, and how long it keeps another agent's replayed call waiting."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit

import playhead
from benchmarks import ingest
from benchmarks.processes import MeasurementFailed, run
from benchmarks.recorders import PLAYHEAD
from benchmarks.report import Row
from benchmarks.server import team_server
from benchmarks.settings import Settings
from benchmarks.wide_traffic import Traffic, providing
from benchmarks.workloads import Workload
from playhead.providers.openai import CHAT

LONGEST_WAIT_S = 0.25
SMALL = Traffic(CHAT, 1)
INPUTS = {
    "2,000 steps": Traffic(CHAT, 1000),
    "20 MB image": Traffic(CHAT, 2, image_bytes=20 * 10**6),
    "100,000 events": Traffic(CHAT, 1, streamed=True, events=100_000),
}


def measure(settings: Settings) -> Iterator[Row]:
    for name, traffic in INPUTS.items():
        tapes = {"small": _tape(SMALL, "small"), "large": _tape(traffic, "large")}
        with (
            TemporaryDirectory() as folder,
            providing(traffic) as variables,
            team_server(folder, 1, variables | {"PLAYHEAD_PROJECT_REPLAY_MIB": "512"}) as (
                client,
                _,
            ),
        ):
            client.import_run(tapes["small"])
            seconds, waits = {}, {}
            for use, work in _uses(client, traffic, tapes["large"]).items():
                with _probing(client) as probes:
                    began = time.perf_counter()
                    work()
                    seconds[use] = time.perf_counter() - began
                waits[use] = max(probes)
        slowest, worst = max(seconds, key=seconds.get), max(waits, key=waits.get)
        yield Row(f"{name}: slowest use, {slowest}", "s", seconds[slowest])
        yield Row(f"{name}: longest wait, behind {worst}", "ms", waits[worst], under=LONGEST_WAIT_S)


def _tape(traffic: Traffic, name: str) -> bytes:
    with TemporaryDirectory() as folder, providing(traffic) as variables:
        store = {"PLAYHEAD_STORE": folder}
        with patch.dict(os.environ, variables | store), playhead.record(name):
            traffic.run()
        run([PLAYHEAD, "export", name, "-o", Path(folder, "tape")], store)
        return Path(folder, "tape").read_bytes()


def _uses(
    client: playhead.Client, traffic: Traffic, tape: bytes
) -> dict[str, Callable[[], object]]:
    def act(made: object, agent: Traffic = traffic) -> None:
        with patch.dict(os.environ, client.environment(made)):
            agent.run()

    def refused() -> None:
        try:
            act(client.create_replay("large"), replace(traffic, clock=True))
        except MeasurementFailed:
            return
        raise MeasurementFailed("Another question was served.")

    def live(made: object, name: str) -> None:
        act(made)
        client.end_run(name, "success")

    spans = list(ingest.batches(Workload(2048, "single calls"), ingest.genai, 20, 2048))
    other_flag = replace(traffic, streamed=not traffic.streamed)
    fork = {"live_after": -1, "live": True, "system": "Be kind.", "name": "fork"}
    return {
        "upload": lambda: client.import_run(tape),
        "replay": lambda: act(client.create_replay("large")),
        "replay, rendered": lambda: act(client.create_replay("large"), other_flag),
        "a refusal": refused,
        "record": lambda: live(client.create_recording("again"), "again"),
        "fork": lambda: live(client.create_replay("large", **fork), "fork"),
        "tape": lambda: _get(client, "/v1/tapes/large"),
        "export": lambda: _get(client, "/v1/runs/large/export"),
        "diff": lambda: _get(client, "/v1/diff?a=large&b=fork"),
        "forks": lambda: _get(client, "/v1/forks?run=large"),
        "2,048 spans": lambda: ingest.send(client, spans),
        "erasure": lambda: client.erase(run="large"),
    }


def _get(client: playhead.Client, path: str) -> None:
    with closing(HTTPConnection(urlsplit(client.url).netloc)) as connection:
        connection.request("GET", path, headers={"authorization": f"Bearer {client._key}"})
        reply = connection.getresponse()
        while reply.read(1 << 16):
            pass
        if reply.status != 200:
            raise MeasurementFailed(f"GET {path} answered {reply.status}.")


@contextmanager
def _probing(client: playhead.Client) -> Iterator[list[float]]:
    """Gives the seconds of each call that another process makes to a replay meanwhile."""
    made = client.create_replay("small")
    url = client.url + made.base_urls.openai
    ours, theirs = multiprocessing.Pipe()
    probe = multiprocessing.get_context("spawn").Process(
        target=_probe, args=(url, client._key, theirs)
    )
    probe.start()
    ours.recv()
    seconds: list[float] = []
    try:
        yield seconds
    finally:
        ours.send("stop")
        seconds += ours.recv()
        probe.join()
        client.delete_replay(made.id)


def _probe(url: str, key: str, pipe: Connection) -> None:
    path, body = next(SMALL.requests())
    # Marked as a retry, the one call of the run is served again and again.
    headers = {"authorization": f"Bearer {key}", "x-stainless-retry-count": "1"}
    seconds: list[float] = []
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        while len(seconds) < 2 or not pipe.poll(0.005):
            began = time.perf_counter()
            connection.request("POST", urlsplit(url).path + path, body, headers)
            reply = connection.getresponse()
            reply.read()
            seconds.append(time.perf_counter() - began if reply.status == 200 else float("inf"))
            if len(seconds) == 1:
                pipe.send("ready")
    pipe.send(seconds[1:])
