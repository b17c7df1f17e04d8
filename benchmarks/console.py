"""The console, through `playhead serve` on SQLite: a crowded store, and a long run in Chromium."""

import shutil
import time
from collections.abc import Iterator
from statistics import median

import httpx2
from playwright.sync_api import Page, sync_playwright

from benchmarks import crowded
from benchmarks.processes import MeasurementFailed
from benchmarks.recorders import Agent, Playhead
from benchmarks.report import Row
from benchmarks.server import team_server
from benchmarks.settings import TINY_RUN, Settings
from benchmarks.workloads import Workload
from playhead import Client

RUNS = 100_000
LONG_RUN = Workload(1001, text_bytes=512)
LONG_STEPS = 2 * LONG_RUN.calls - 1
# What is asked for, and how many rows the first page must have.
LISTS = {
    "the list": ("", 50),
    "a rare outcome": ("outcome=failure", crowded.RARE_RUNS),
    "a common model": (f"model={crowded.COMMON_MODEL}", 50),
    "a rare model": (f"model={crowded.RARE_MODEL}", crowded.RARE_RUNS),
    "golden runs": ("golden=true", crowded.RARE_RUNS),
    "a word that every run has": (f"q={crowded.COMMON_WORD}", 50),
    "that word and a rare model": (
        f"q={crowded.COMMON_WORD}&model={crowded.RARE_MODEL}",
        crowded.RARE_RUNS,
    ),
    "a rare word": (f"q={crowded.RARE_WORD}", crowded.RARE_RUNS),
}
# From a click on a row to the frame after the one that shows its step.
_SELECT = """async (index) => {
  const panel = document.getElementById("step");
  const began = performance.now();
  document.getElementById(`step-${index}`).click();
  while (panel.dataset.selected !== String(index)) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  if (!panel.querySelector("h2").textContent.includes(`Step ${index}`)) throw new Error("no step");
  return [(performance.now() - began) / 1000, performance.now() / 1000];
}"""


def measure(settings: Settings) -> Iterator[Row]:
    with Playhead() as local:
        local.record(Agent(TINY_RUN, pause_seconds=0), "template")
        local.record(Agent(LONG_RUN, pause_seconds=0), "long")
        tape = local.command("export", "long", "-o", "-").stdout
        page = local.folder / "long.html"
        exported = local.command("export", "long", "-o", page)
        yield Row(f"Exporting {LONG_STEPS:,} steps as HTML", "s", exported.seconds)
        yield Row("That file", "MB", page.stat().st_size, ("its tape file", len(tape)), 5)
        crowded.fill(str(local.recordings), "template", RUNS)
        with team_server(str(local.recordings), 1) as (client, _):
            key = client.environment(client.create_replay("template"))["PLAYHEAD_API_KEY"]
            yield from _lists(client.url, key, settings.rounds)
            yield from _long_run(client, key, tape, settings.rounds)


def _lists(url: str, key: str, rounds: int) -> Iterator[Row]:
    with httpx2.Client(base_url=url, trust_env=False) as http:
        http.post("/dashboard/sign-in", data={"key": key}, headers={"origin": url})
        for label, (query, rows) in LISTS.items():
            seconds = []
            for _ in range(5 * rounds):
                began = time.perf_counter()
                reply = http.get(f"/dashboard?{query}")
                seconds.append(time.perf_counter() - began)
                if reply.text.count('<td class="name">') != rows:
                    raise MeasurementFailed(f"The page for {label} does not have {rows} runs.")
            yield Row(f"{RUNS:,} runs: {label}", "ms", median(seconds), under=0.05)


def _long_run(client: Client, key: str, tape: bytes, rounds: int) -> Iterator[Row]:
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if program is None:
        print("The long run is not measured: Chromium is not on PATH.\n")
        return
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking"]
        page = playwright.chromium.launch(executable_path=program, args=flags).new_page()
        page.goto(f"{client.url}/dashboard")
        page.get_by_label("Project key").fill(key)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        opened, selected = [], []
        for _ in range(rounds):
            # A run that has just been added is in no cache.
            client.delete_run("long")
            client.import_run(tape)
            page.goto(f"{client.url}/dashboard/runs/long")
            opened.append(page.evaluate(_SELECT, 2)[1])
            selected += _selections(page)
    yield Row(
        f"{LONG_STEPS:,} steps: from the request to a selected step", "s", median(opened), under=1
    )
    yield Row(f"{LONG_STEPS:,} steps: selecting a step", "ms", median(selected), under=0.1)
    yield Row(f"{LONG_STEPS:,} steps: the slowest selection", "ms", max(selected))


def _selections(page: Page) -> list[float]:
    return [page.evaluate(_SELECT, index)[0] for index in range(LONG_STEPS - 1, 2, -101)]
