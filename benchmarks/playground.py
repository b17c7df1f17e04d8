"""The playground's route, from the request to the parsed result, with the run saved in SQLite."""

import sys
import time
from collections.abc import Iterator

from benchmarks.processes import MeasurementFailed, serving
from benchmarks.recorders import API_KEY, Agent, Playhead, Recorder
from benchmarks.report import Row
from benchmarks.server import team_server
from benchmarks.settings import BENCHMARK_RUN, Settings, medians
from benchmarks.workloads import Workload
from playhead import Client

SHORT_RUN, DELAY_SECONDS = Workload(40), 0.2
OVERRIDES = {
    "no override": {},
    "a new system prompt": {"system_prompt": "Be brief."},
    # The stand-in answers only as chat completions, so this times just the way there.
    "requests translated": {"model": "openai-responses:gpt-4o"},
}
BASE_URLS = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")


def measure(settings: Settings) -> Iterator[Row]:
    with Playhead() as local:
        providers = dict.fromkeys(BASE_URLS, local.provider_url) | {"OPENAI_API_KEY": API_KEY}
        providers["PLAYHEAD_PLAYGROUND_MAX_USD"] = "1000"
        with team_server(str(local.folder / "served"), 1, providers) as (client, _):
            traces = {}
            for workload in (SHORT_RUN, BENCHMARK_RUN):
                name = f"calls-{workload.calls}"
                local.record(Agent(workload, pause_seconds=0), name)
                tape = local.command("export", name, "-o", "-").stdout
                trace = traces[workload] = client.import_run(tape).trace_id
                rounds = range(settings.rounds)
                figures = medians(_own_seconds(local, client, workload, trace) for _ in rounds)
                for label, seconds in figures.items():
                    measured = f"Our time per step, {workload.calls} steps, {label}"
                    yield Row(measured, "ms", seconds, under=0.005)
            slow = medians(
                {
                    "try": _try_seconds(
                        local, client, SHORT_RUN, traces[SHORT_RUN], {}, DELAY_SECONDS
                    )
                }
                for _ in range(settings.rounds)
            )
    serial = "one at a time", SHORT_RUN.calls * DELAY_SECONDS
    yield Row("40 steps, a provider that takes 200 ms", "s", slow["try"], serial, 1 / 6)


def _own_seconds(
    local: Playhead, client: Client, workload: Workload, trace: str
) -> dict[str, float]:
    with Recorder() as direct:
        floor = direct.record(Agent(workload, pause_seconds=0)).mean_request_seconds
    return {
        label: _try_seconds(local, client, workload, trace, overrides) / workload.calls - floor
        for label, overrides in OVERRIDES.items()
    }


def _try_seconds(
    local: Playhead,
    client: Client,
    workload: Workload,
    trace: str,
    overrides: dict[str, str],
    delay: float = 0,
) -> float:
    port = local.provider_port
    command = [sys.executable, "-m", "benchmarks.provider", workload.to_argument(), port, 0, delay]
    with serving(command, port):
        began = time.perf_counter()
        result = client.try_run(trace, **overrides)
        seconds = time.perf_counter() - began
    if len(result.diff.steps) != workload.calls:
        raise MeasurementFailed(f"The try has {len(result.diff.steps)} steps.")
    return seconds
