"""`playhead import` of cassettes, against libyaml's parsing of the same files."""

import json
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

from vcr.serializers import yamlserializer

from benchmarks.processes import MeasurementFailed, run
from benchmarks.recorders import Playhead
from benchmarks.report import Row
from benchmarks.settings import BENCHMARK_RUN, TINY_RUN, Settings, medians
from benchmarks.workloads import Json, Workload

SMALL_CASSETTES = 2000
_PARSE = """
import pathlib, sys, yaml
for path in pathlib.Path(sys.argv[1]).iterdir():
    yaml.load(path.read_bytes(), yaml.CSafeLoader)
"""
# As many headers as OpenAI's SDK sends, and its API answers with.
_SENT = {
    "accept": "application/json",
    "accept-encoding": "gzip, deflate",
    "authorization": "Bearer made-up-key-0123456789abcdefghijklmnopqrstuvwxyz",
    "connection": "keep-alive",
    "content-type": "application/json",
    "host": "api.openai.com",
    "user-agent": "OpenAI/Python 2.0.0",
    "x-stainless-arch": "x64",
    "x-stainless-async": "false",
    "x-stainless-lang": "python",
    "x-stainless-os": "Linux",
    "x-stainless-package-version": "2.0.0",
    "x-stainless-read-timeout": "600",
    "x-stainless-retry-count": "0",
    "x-stainless-runtime": "CPython",
    "x-stainless-runtime-version": "3.11.7",
}
_ANSWERED = {
    "Connection": "keep-alive",
    "Content-Type": "application/json",
    "Date": "Thu, 09 Oct 2025 08:53:20 GMT",
    "Server": "cloudflare",
    "Transfer-Encoding": "chunked",
    "X-Content-Type-Options": "nosniff",
    "access-control-expose-headers": "X-Request-ID",
    "alt-svc": 'h3=":443"; ma=86400',
    "cf-cache-status": "DYNAMIC",
    "openai-processing-ms": "442",
    "openai-version": "2020-10-01",
    "strict-transport-security": "max-age=31536000; includeSubDomains; preload",
    "x-ratelimit-limit-requests": "10000",
    "x-ratelimit-limit-tokens": "30000000",
    "x-ratelimit-remaining-requests": "9999",
    "x-ratelimit-remaining-tokens": "29999986",
    "x-ratelimit-reset-requests": "6ms",
    "x-ratelimit-reset-tokens": "0s",
}


def measure(settings: Settings) -> Iterator[Row]:
    cases = {
        "start-up": [TINY_RUN],
        "A cassette of the benchmark run": [BENCHMARK_RUN],
        f"A folder of {SMALL_CASSETTES:,} cassettes of 1 to 3 short calls": [
            Workload(1 + seed % 3, "single calls", 200, seed) for seed in range(SMALL_CASSETTES)
        ],
    }
    with tempfile.TemporaryDirectory() as root:
        folders = {label: Path(root, str(number)) for number, label in enumerate(cases)}
        for label, workloads in cases.items():
            write_cassettes(folders[label], workloads)
        seconds = medians(
            {
                f"{side} {label}": time(folder)
                for label, folder in folders.items()
                for side, time in (("import", _import_seconds), ("parse", _parse_seconds))
            }
            for _ in range(settings.rounds)
        )
    ours, theirs = seconds["import start-up"], seconds["parse start-up"]
    yield Row("A cassette of one call, in all", "s", ours, ("libyaml", theirs))
    for label in list(cases)[1:]:
        floor = "libyaml", seconds[f"parse {label}"] - theirs
        yield Row(f"{label}, beyond start-up", "s", seconds[f"import {label}"] - ours, floor, 1.3)


def write_cassettes(folder: Path, workloads: Iterable[Workload]) -> None:
    folder.mkdir()
    for number, workload in enumerate(workloads):
        cassette = {"version": 1, "interactions": list(_interactions(workload))}
        (folder / f"test_{number}.yaml").write_text(yamlserializer.serialize(cassette))


def _interactions(workload: Workload) -> Iterator[Json]:
    chance = Random(workload.seed)
    for call, body in enumerate(workload.requests()):
        answer = json.loads(workload.answer(call))
        # Equal counts would let one price serve for every call.
        tokens = chance.randint(20, 2000), chance.randint(5, 500)
        answer["usage"] |= {
            "prompt_tokens": tokens[0],
            "completion_tokens": tokens[1],
            "total_tokens": sum(tokens),
        }
        answered = _ANSWERED | {"x-request-id": f"req_{chance.randbytes(16).hex()}"}
        if call == 0:
            answered["Set-Cookie"] = f"__cf_bm={chance.randbytes(48).hex()}; path=/; HttpOnly"
        yield {
            "request": {
                "method": "POST",
                "uri": "https://api.openai.com/v1/chat/completions",
                "headers": {name: [value] for name, value in _SENT.items()},
                "body": body.decode(),
            },
            "response": {
                "status": {"code": 200, "message": "OK"},
                "headers": {name: [value] for name, value in answered.items()},
                "body": {"string": json.dumps(answer, indent=2)},
            },
        }


def _import_seconds(folder: Path) -> float:
    with Playhead() as playhead:
        process = playhead.command("import", str(folder))
        listed = json.loads(playhead.command("runs", "--json", "--limit", "0").stdout)["runs"]
    if len(listed) != len(list(folder.iterdir())):
        raise MeasurementFailed(f"`playhead import` stored {len(listed)} runs, not one a file.")
    return process.seconds


def _parse_seconds(folder: Path) -> float:
    return run([sys.executable, "-c", _PARSE, str(folder)]).seconds
