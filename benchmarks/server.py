"""The team server, with keys checked. PostgreSQL is measured if PGHOST names a scratch cluster."""

import asyncio
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import median
from uuid import uuid4

import aiohttp
import psutil
import psycopg

from benchmarks.processes import MeasurementFailed, free_port, peak_bytes, run, serving
from benchmarks.recorders import PLAYHEAD, Agent, Playhead
from benchmarks.report import Row
from benchmarks.settings import BENCHMARK_RUN, SINGLE_CALLS, Settings, medians
from benchmarks.workloads import gist
from playhead import Client

REPLAYS, AT_ONCE, CALLS_EACH = 1024, 256, 20
WORKLOADS = {"long": BENCHMARK_RUN, "single": SINGLE_CALLS}


def measure(settings: Settings) -> Iterator[Row]:
    peers = _peer_seconds(settings)
    fastest = (
        min(peers["long"].items(), key=lambda peer: peer[1]) if settings.has_every_peer else None
    )
    mitmproxy = (
        ("mitmproxy", peers["single"]["mitmproxy"]) if "mitmproxy" in peers["single"] else None
    )
    setups = [("SQLite", 1), ("PostgreSQL", 1), ("PostgreSQL", 2)]
    if not os.environ.get("PGHOST"):
        print("PostgreSQL is not measured. Run `pg_virtualenv -o fsync=on make bench` for it.\n")
        del setups[1:]
    with Playhead() as local:
        tapes = {}
        for name, workload in WORKLOADS.items():
            local.record(Agent(workload, pause_seconds=0), name)
            tapes[name] = local.command("export", name, "-o", "-").stdout
        for database, workers in setups:
            label = f"{database}, {workers} worker{'s' * (workers > 1)}"
            targets = database == "SQLite"
            with _store(local, database) as store, team_server(store, workers) as (client, pid):
                for tape in tapes.values():
                    client.import_run(tape)
                figures = medians(_one_round(local, client) for _ in range(settings.rounds))
                per_call = asyncio.run(_crowd(client))
                processes = [psutil.Process(pid), *psutil.Process(pid).children()]
                peak = max(peak_bytes(process.pid) for process in processes)
            yield Row(
                f"{label}: replayed request, 200 calls",
                "ms",
                figures["long"],
                fastest,
                1 / 4 if targets else None,
            )
            yield Row(
                f"{label}: replayed 2 KB request",
                "ms",
                figures["single"],
                mitmproxy,
                1 / 2,
            )
            yield Row(
                f"{label}: creating a replay",
                "ms",
                figures["create"],
                under=0.01 if targets else None,
            )
            yield Row(f"{label}: per call, {AT_ONCE} at once", "ms", per_call)
            yield Row(
                f"{label}: largest process, {REPLAYS:,} replays", "MB", peak, under=512 * 2**20
            )


def _peer_seconds(settings: Settings) -> dict[str, dict[str, float]]:
    seconds = {name: {} for name in WORKLOADS}
    for name, workload in WORKLOADS.items():
        for create in settings.peers:
            with create() as peer:
                peer.record(Agent(workload, pause_seconds=0))
                replays = (peer.replay(Agent(workload)) for _ in range(settings.rounds))
                seconds[name][peer.name] = median(each.mean_request_seconds for each in replays)
    return seconds


@contextmanager
def _store(local: Playhead, database: str) -> Iterator[str]:
    name = f"playhead_bench_{uuid4().hex}"
    if database == "SQLite":
        yield str(local.folder / name)
        return
    with psycopg.connect(autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield f"postgresql:///{name}"
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def team_server(
    store: str, workers: int, providers: Mapping[str, str] | None = None
) -> Iterator[tuple[Client, int]]:
    # One project stands in for the sixteen that it takes to fill a server.
    variables = {
        "PLAYHEAD_STORE": store,
        "PLAYHEAD_PROJECT_REPLAYS": str(REPLAYS),
        "PLAYHEAD_PROJECT_REPLAY_MIB": "512",
        **(providers or {}),
    }
    key = run([PLAYHEAD, "keys", "create", "--scope", "full"], variables).stdout.decode().strip()
    port = free_port()
    command = [PLAYHEAD, "serve", "--port", port, "--workers", workers]
    with (
        serving(command, port, variables) as server,
        Client(f"http://127.0.0.1:{port}", key) as client,
    ):
        yield client, server.pid


def _one_round(local: Playhead, client: Client) -> dict[str, float]:
    seconds = {}
    for name, workload in WORKLOADS.items():
        began = time.perf_counter()
        replay = client.create_replay(name)
        seconds.setdefault("create", time.perf_counter() - began)
        variables = client.environment(replay)
        seconds[name] = local.run_agent(Agent(workload), variables).mean_request_seconds
        client.delete_replay(replay.id)
    return seconds


async def _crowd(client: Client) -> float:
    """Fill the server and call every replay. Returns the wall time for each call."""
    places = [client.environment(client.create_replay("long")) for _ in range(REPLAYS)]
    bodies = [body for body, _ in zip(BENCHMARK_RUN.requests(), range(CALLS_EACH), strict=False)]
    expected = [gist(BENCHMARK_RUN.reply(call)) for call in range(CALLS_EACH)]
    turn = asyncio.Semaphore(AT_ONCE)

    async def agent(http: aiohttp.ClientSession, variables: dict[str, str]) -> None:
        url = f"{variables['OPENAI_BASE_URL']}/chat/completions"
        headers = {"authorization": f"Bearer {variables['OPENAI_API_KEY']}"}
        async with turn:
            for body, answer in zip(bodies, expected, strict=True):
                async with http.post(url, data=body, headers=headers) as reply:
                    text = await reply.read()
                if reply.status != 200 or gist(json.loads(text)["choices"][0]["message"]) != answer:
                    raise MeasurementFailed(f"A call got status {reply.status}: {text[:500]!r}")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        began = time.perf_counter()
        await asyncio.gather(*(agent(http, variables) for variables in places))
        return (time.perf_counter() - began) / (REPLAYS * CALLS_EACH)
