"""What must not grow on a server: the cost of one more step or span, and its memory under load.

Times are the server's CPU time.
"""

import json
import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import psutil

from benchmarks.ingest import batches, genai
from benchmarks.processes import MeasurementFailed
from benchmarks.report import Row
from benchmarks.server import team_server
from benchmarks.settings import Settings, medians
from benchmarks.workloads import Workload
from playhead import Client

STEPS_BEFORE, STEPS_TIMED = 100, 5
SPANS_TIMED = 10
UPLOADS, READERS = 10, 20
BUDGET = 2**30


def measure(settings: Settings) -> Iterator[Row]:
    step = medians({n: _one_more_step(n) for n in (60, 70, 300)} for _ in range(settings.rounds))
    for count in (70, 300):
        what = f"An uploaded step, with {count} open recordings"
        yield Row(what, "ms", step[count], ("60", step[60]), 1.5)
    span = medians({n: _one_more_span(n) for n in (1000, 20_000)} for _ in range(settings.rounds))
    what = "One more span and a listing, in a session of 20,000"
    yield Row(what, "ms", span[20_000], ("1,000", span[1000]), 2)


def memory(_: Settings) -> Iterator[Row]:
    words = [{"role": "user", "content": f"{n} " + "some words " * 9_000} for n in range(600)]
    dense = [{"role": "user", "content": [{"type": "text", "text": "a"}] * 270_000}]
    for what, messages in ("60 MB", words), ("7 MB of tiny objects", dense):
        peak = _uploads(messages)
        yield Row(f"{UPLOADS} uploads of {what} at once", "MB", peak, ("the budget", BUDGET), 1)
    held = _stalled_readers(words[:200])
    what = f"Held for {READERS} stalled readers of a 20 MB export"
    yield Row(what, "MB", held, ("their exports", READERS * 20e6), 1 / 10)


@contextmanager
def _server() -> Iterator[tuple[Client, psutil.Process]]:
    unlimited = {"PLAYHEAD_KEY_REQUESTS_PER_MINUTE": "1000000"}
    with TemporaryDirectory() as folder, team_server(f"{folder}/s", 1, unlimited) as (client, pid):
        yield client, psutil.Process(pid)


def _cpu_seconds(process: psutil.Process, work: Callable[[], object]) -> float:
    def spent() -> int:
        # The usual counters move in steps of 10 ms.
        files = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
        return sum(int(file.read_text().split()[0]) for file in files)

    before = spent()
    work()
    return (spent() - before) / 1e9


def _line(number: int, messages: list[object]) -> bytes:
    request = {"upstream": "openai", "path": "/chat/completions", "messages": messages}
    record = {"n": number, "time_us": [0, 0], "request": request, "response": {"status": 200}}
    return json.dumps(record, separators=(",", ":")).encode()


def _tape(name: str, lines: list[bytes], outcome: str = "unknown") -> bytes:
    header = {"playhead": 1, "records": len(lines), "run": name, "outcome": outcome}
    return b"\n".join([json.dumps(header | {"trace_id": "0" * 32, "start_ns": 0}).encode(), *lines])


def _one_more_step(recordings: int) -> float:
    lines = [
        _line(n, [{"role": "user", "content": f"{n} " + "word " * 200}])
        for n in range(STEPS_BEFORE + STEPS_TIMED)
    ]
    with _server() as (client, process):
        names = [client.import_run(_tape(f"run-{n}", [])).run for n in range(recordings)]

        def upload(*bodies: bytes) -> None:
            for body in bodies:
                for name in names:
                    client.add_steps(name, body, summarise=False)

        upload(b"\n".join(lines[:STEPS_BEFORE]))
        seconds = _cpu_seconds(process, lambda: upload(*lines[STEPS_BEFORE:]))
    return seconds / recordings / STEPS_TIMED


def _one_more_span(spans: int) -> float:
    workload = Workload(spans + SPANS_TIMED, "single calls", 1400)
    bodies = list(batches(workload, genai, 10**9, 1))
    with _server() as (client, process), httpx2.Client(trust_env=False, timeout=600) as http:
        headers = {
            "authorization": f"Bearer {client._key}",
            "content-type": "application/x-protobuf",
        }

        def send(body: bytes) -> None:
            http.post(f"{client.url}/v1/traces", content=body, headers=headers).raise_for_status()

        def send_and_list() -> None:
            for count, body in enumerate(bodies[spans:], spans + 1):
                send(body)
                if client.runs().runs[0].steps != count:
                    raise MeasurementFailed("A listing lacks a span that was acknowledged.")

        # Protobuf messages that follow one another read as one.
        for at in range(0, spans, 500):
            send(b"".join(bodies[at : at + 500]))
        client.runs()
        return _cpu_seconds(process, send_and_list) / SPANS_TIMED


def _uploads(messages: list[object]) -> int:
    lines = [_line(n, [message]) for n, message in enumerate(messages)]
    with _server() as (client, process), ThreadPoolExecutor(UPLOADS) as pool:
        tapes = (_tape(f"run-{n}", lines, "success") for n in range(UPLOADS))
        list(pool.map(client.import_run, tapes))
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024


def _stalled_readers(messages: list[object]) -> int:
    lines = [_line(n, [message]) for n, message in enumerate(messages)]
    with _server() as (client, process), ExitStack() as stack:
        client.import_run(_tape("long", lines, "success"))
        client.export_run("long")
        before = process.memory_info().rss
        url = httpx2.URL(client.url)
        head = f"GET /v1/runs/long/export HTTP/1.1\r\nauthorization: Bearer {client._key}\r\n\r\n"
        for _ in range(READERS):
            reader = stack.enter_context(socket.create_connection((url.host, url.port)))
            reader.sendall(head.encode())
            if reader.recv(12) != b"HTTP/1.1 200":
                raise MeasurementFailed("An export was refused.")
        return max(process.memory_info().rss - before, 0)
