"""OTLP ingest on one core, beside decoding the same protobuf and writing it raw."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.processes import MeasurementFailed
from benchmarks.report import Row
from benchmarks.server import team_server
from benchmarks.settings import Settings, medians
from benchmarks.workloads import MODEL, Json, Workload
from playhead import Client

SPANS, BATCH = 10_240, 512
MOST_SECONDS = 1 / 5000
# The SDK keeps 128 attributes of a span.
MOST_FLATTENED = 56

Attributes = dict[str, str | int]
Convention = Callable[[bytes, bytes], Attributes]


def openinference(request: bytes, answer: bytes) -> Attributes:
    sides = {
        "input": json.loads(request)["messages"][:MOST_FLATTENED],
        "output": [json.loads(answer)["choices"][0]["message"]],
    }
    flattened = {
        f"llm.{side}_messages.{index}.message.{field}": message[field] or ""
        for side, messages in sides.items()
        for index, message in enumerate(messages)
        for field in ("role", "content")
    }
    return flattened | {
        "openinference.span.kind": "LLM",
        "llm.system": "openai",
        "llm.model_name": MODEL,
        "input.mime_type": "application/json",
        "input.value": request.decode(),
        "output.mime_type": "application/json",
        "output.value": answer.decode(),
        "llm.token_count.prompt": 400,
        "llm.token_count.completion": 32,
    }


def genai(request: bytes, answer: bytes) -> Attributes:
    def parts(message: Json) -> Json:
        text = {"type": "text", "content": message["content"]}
        return {"role": message["role"], "parts": [text]}

    reply = json.loads(answer)
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": MODEL,
        "gen_ai.response.id": reply["id"],
        "gen_ai.input.messages": json.dumps(list(map(parts, json.loads(request)["messages"]))),
        "gen_ai.output.messages": json.dumps([parts(reply["choices"][0]["message"])]),
        "gen_ai.usage.input_tokens": 400,
        "gen_ai.usage.output_tokens": 32,
    }


def batches(workload: Workload, convention: Convention, per_run: int, size: int) -> Iterator[bytes]:
    """Each span is a trace of its own, as with no span around the agent."""
    random, batch = Random(workload.seed), ExportTraceServiceRequest()
    for call, request in enumerate(workload.requests()):
        if call % size == 0:
            scope = batch.resource_spans.add().scope_spans.add()
            scope.scope.name = "openinference.instrumentation.openai"
        start = 1_790_000_000 * 10**9 + call * 10**9
        span = scope.spans.add(
            trace_id=random.randbytes(16),
            span_id=random.randbytes(8),
            name="ChatCompletion",
            start_time_unix_nano=start,
            end_time_unix_nano=start + 10**8,
        )
        attributes = convention(request, workload.answer(call))
        if per_run > 1:
            attributes["session.id"] = f"session-{call // per_run}"
        for key, value in attributes.items():
            kind = "int_value" if isinstance(value, int) else "string_value"
            span.attributes.add(key=key, value={kind: value})
        if (call + 1) % size == 0:
            yield batch.SerializeToString()
            batch.Clear()


def measure(settings: Settings) -> Iterator[Row]:
    # OpenInference holds each message twice, so less text makes a span of the same size.
    for name, convention, text_bytes, per_run in (
        ("OpenInference, 20 to a session", openinference, 400, 20),
        ("GenAI, 20 to a session", genai, 1400, 20),
        ("GenAI, each a run", genai, 1400, 1),
    ):
        calls = Workload(SPANS, "single calls", text_bytes)
        bodies = list(batches(calls, convention, per_run, BATCH))
        figures = medians(_one_round(bodies) for _ in range(settings.rounds))
        floor = "decoded and written raw", figures["floor"] / SPANS
        yield Row(f"2 KB span: {name}", "ms", figures["wall"] / SPANS, floor, under=MOST_SECONDS)
    short, long = (_long_run(Workload(calls)) for calls in (100, 400))
    for figure, unit, per in (("seconds", "ms", "MB sent"), ("disk", "MB", "MB of new content")):
        against = "100 calls", short[figure]
        yield Row(f"400 calls, span by span, per {per}", unit, long[figure], against, 1.2)


def _one_round(bodies: list[bytes]) -> dict[str, float]:
    with TemporaryDirectory() as folder, team_server(f"{folder}/store", 1) as (client, pid):
        psutil.Process(pid).cpu_affinity([0])
        wall = send(client, bodies)
        if not client.runs(limit=1).runs[0].tokens:
            raise MeasurementFailed("The spans made no run with tokens.")
        return {"wall": wall, "floor": _floor(bodies, Path(folder, "floor.db"))}


def _long_run(workload: Workload) -> dict[str, float]:
    bodies = list(batches(workload, openinference, workload.calls, 1))
    with TemporaryDirectory() as folder, team_server(folder, 1) as (client, _):
        before = _store_bytes(folder)
        seconds = send(client, bodies)
        grown = _store_bytes(folder) - before
        if client.runs().runs[0].steps != 2 * workload.calls - 1:
            raise MeasurementFailed("The long run lost steps.")
    return {
        "seconds": seconds / sum(map(len, bodies)) * 1e6,
        "disk": grown / workload.new_content_bytes() * 1e6,
    }


def _store_bytes(folder: str) -> int:
    with closing(sqlite3.connect(f"{folder}/store.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return os.path.getsize(f"{folder}/store.db")


def send(client: Client, bodies: list[bytes]) -> float:
    headers = {"authorization": f"Bearer {client._key}", "content-type": "application/x-protobuf"}
    # The port opens before the server has loaded.
    client.runs()
    with closing(HTTPConnection(client.url.removeprefix("http://"))) as connection:
        began = time.perf_counter()
        for body in bodies:
            connection.request("POST", "/v1/traces", body, headers)
            reply = connection.getresponse()
            # Any body would report rejected spans.
            if (said := reply.read()) or reply.status != 200:
                raise MeasurementFailed(f"Ingest answered {reply.status}: {said[:500]!r}")
        return time.perf_counter() - began


def _floor(bodies: list[bytes], path: Path) -> float:
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE spans (span BLOB)"
        )
        began = time.perf_counter()
        for body in bodies:
            spans = (
                ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
            )
            rows = [(span.SerializeToString(),) for span in spans]
            database.executemany("INSERT INTO spans VALUES (?)", rows)
            database.commit()
        return time.perf_counter() - began
