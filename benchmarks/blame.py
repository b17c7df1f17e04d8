"""The search behind `playhead blame`, on simulated agents. No agent and no model is run."""

from collections.abc import Callable, Iterator
from random import Random
from statistics import fmean
from typing import NamedTuple

from benchmarks.report import Row
from benchmarks.settings import Settings
from playhead.blame.search import Finding, Search

LENGTHS = (10, 20, 50, 100, 200)
PLANTED_CASES, OTHER_CASES = 300, 40
"""For each length."""
TRIES_AT_EVERY_STEP = 5


class Case(NamedTuple):
    """An agent whose every step is a model call."""

    rates: list[float]
    """The chance of success when rewound to each step, and last, of the whole replay."""
    guilty: int | None = None


class Searched(NamedTuple):
    case: Case
    findings: list[Finding]
    """After each trial."""
    calls: int

    @property
    def is_right(self) -> bool:
        last = self.findings[-1]
        named = last.point if last.kind == "step" else None
        return last.kind != "undecided" and named == self.case.guilty

    @property
    def is_wrong(self) -> bool:
        return self.findings[-1].kind != "undecided" and not self.is_right


def planted(steps: int, chance: Random, before=(0.6, 0.95), after=(0, 0.15)) -> Case:
    guilty, high, low = chance.randrange(steps), chance.uniform(*before), chance.uniform(*after)
    return Case([high if step <= guilty else low for step in range(steps)] + [0], guilty)


def uneven(steps: int, chance: Random) -> Case:
    guilty = chance.randrange(steps)
    spans = [(0.6, 0.95) if step <= guilty else (0, 0.15) for step in range(steps)]
    return Case([chance.uniform(*span) for span in spans] + [0], guilty)


def hopeless(steps: int, chance: Random) -> Case:
    return Case([chance.uniform(0, 0.15)] * steps + [0])


def unlucky(steps: int, chance: Random) -> Case:
    return Case([chance.uniform(0.3, 0.95)] * (steps + 1))


def declining(steps: int, chance: Random) -> Case:
    high, low = chance.uniform(0.6, 0.95), chance.uniform(0, 0.15)
    return Case([high + (low - high) * step / steps for step in range(steps)] + [0])


Family = Callable[[int, Random], Case]
NOBODY: dict[str, Family] = {
    "fails from the start": hopeless,
    "bad luck at a constant rate": unlucky,
    "a slow decline": declining,
}
HARDER: dict[str, Family] = {
    "other rates at every step": uneven,
    "only 30 to 60% before": lambda steps, chance: planted(steps, chance, before=(0.3, 0.6)),
    "15 to 40% after": lambda steps, chance: planted(steps, chance, after=(0.15, 0.4)),
}


def simulate(case: Case, chance: Random) -> Searched:
    steps = len(case.rates) - 1
    search, findings, calls = Search(range(steps, 0, -1)), [], 0
    while len(findings) < search.patience and (step := search.next_point()) is not None:
        search.add(step, chance.random() < case.rates[step])
        calls += steps - step
        findings.append(search.finding())
    return Searched(case, findings, calls)


def searches(name: str, family: Family, steps: int, cases: int) -> list[Searched]:
    chances = [Random(f"{name} {steps} {seed}") for seed in range(cases)]
    return [simulate(family(steps, chance), chance) for chance in chances]


def measure(settings: Settings) -> Iterator[Row]:
    everything = []
    for steps in LENGTHS:
        done = searches("planted", planted, steps, PLANTED_CASES)
        everything += done
        label = f"{steps} steps, one guilty"
        yield Row(f"{label}: the exact step", "%", _right(done), at_least=0.9)
        yield Row(f"{label}: sure and wrong", "%", _wrong(done), at_most=0.05)
        every_step = "every step five times", TRIES_AT_EVERY_STEP * steps * (steps + 1) / 2
        calls = fmean(each.calls for each in done)
        yield Row(f"{label}: live calls", "", calls, every_step, 1 / 5 if steps >= 50 else None)
        yield Row(f"{label}: trials", "", fmean(len(each.findings) for each in done))
    for name, family in (NOBODY | HARDER).items():
        done = [each for steps in LENGTHS for each in searches(name, family, steps, OTHER_CASES)]
        everything += done
        label, answer = ("No guilty step", "says so") if name in NOBODY else ("Harder", "exact")
        yield Row(f"{label}, {name}: {answer}", "%", _right(done))
        target = 0.05 if name in NOBODY else None
        yield Row(f"{label}, {name}: sure and wrong", "%", _wrong(done), at_most=target)
    for low, high in ((0.2, 0.5), (0.5, 0.8), (0.8, 0.97), (0.97, 1)):
        stated, true = calibration(everything, low, high)
        label = f"Confidence of {low:.0%} to {high:.0%} in a step: it is the guilty one"
        yield Row(label, "%", true, ("stated", stated))


def calibration(done: list[Searched], low: float, high: float) -> tuple[float, float]:
    """The mean confidence and the share that is right, where a search first reaches that band."""
    claims = []
    for case, findings, _ in done:
        named = (f for f in findings if f.kind in ("step", "undecided"))
        if first := next((f for f in named if low <= f.confidence < high), None):
            claims.append((first.confidence, first.point == case.guilty))
    return fmean(stated for stated, _ in claims), fmean(right for _, right in claims)


def _right(done: list[Searched]) -> float:
    return fmean(each.is_right for each in done)


def _wrong(done: list[Searched]) -> float:
    return fmean(each.is_wrong for each in done)
