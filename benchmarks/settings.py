"""What the sections share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import median

from benchmarks.recorders import Peer
from benchmarks.workloads import Workload

BENCHMARK_RUN = Workload(200)
SINGLE_CALLS = Workload(1000, "single calls")
TINY_RUN = Workload(1, "single calls", text_bytes=20)


@dataclass(frozen=True)
class Settings:
    rounds: int
    peers: list[Callable[[], Peer]]
    has_every_peer: bool


def medians(rounds: Iterable[Mapping[str, float]]) -> dict[str, float]:
    samples = defaultdict(list)
    for figures in rounds:
        for name, value in figures.items():
            samples[name].append(value)
    return {name: median(values) for name, values in samples.items()}
