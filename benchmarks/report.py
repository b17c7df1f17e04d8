"""Figures against their targets, as Markdown."""

import os
import platform
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import psutil

from benchmarks.processes import run

Unit = Literal["ms", "s", "MB", "%", ""]
SCALES: dict[Unit, float] = {"ms": 1e3, "s": 1, "MB": 1e-6, "%": 100, "": 1}


@dataclass(frozen=True)
class Row:
    """Values are seconds, bytes, shares or counts; `unit` only says how to show them."""

    measure: str
    unit: Unit
    ours: float
    against: tuple[str, float] | None = None
    max_ratio: float | None = None
    under: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def verdict(self) -> str:
        if self.under is not None:
            return "met" if self.ours < self.under else "MISSED"
        if self.at_least is not None:
            return "met" if self.ours >= self.at_least else "MISSED"
        if self.at_most is not None:
            return "met" if self.ours <= self.at_most else "MISSED"
        if self.max_ratio is None:
            return ""
        if self.against is None:
            return "not measured"
        return "met" if self.ours <= self.max_ratio * self.against[1] else "MISSED"

    def cells(self) -> list[str]:
        against = ratio = target = ""
        if self.against is not None:
            name, value = self.against
            against, ratio = f"{name}: {show(value, self.unit)}", f"{self.ours / value:.3f}"
        if self.max_ratio is not None:
            target = f"ratio at most {self.max_ratio:.3g}"
        bounds = {"under": self.under, "at least": self.at_least, "at most": self.at_most}
        for words, bound in bounds.items():
            if bound is not None:
                target = f"{words} {bound * SCALES[self.unit]:g} {self.unit}"
        return [self.measure, show(self.ours, self.unit), against, ratio, target, self.verdict]


def show(value: float, unit: Unit) -> str:
    scaled = value * SCALES[unit]
    return f"{scaled:.{3 if abs(scaled) < 10 and unit != '%' else 1}f} {unit}".rstrip()


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
    print(flush=True)


def print_rows(rows: Iterable[Row]) -> None:
    print_table(
        ["Measure", "Playhead", "Against", "Ratio", "Target", "Result"], map(Row.cells, rows)
    )


def describe_machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    node = run(["node", "--version"]).stdout.decode().strip() if shutil.which("node") else "absent"
    return (
        f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, load {os.getloadavg()[0]:.1f} "
        f"at the start; {platform.system()} {platform.release()}.\n"
        f"Playhead {version('playhead')}, Python {platform.python_version()}, "
        f"openai {version('openai')}, Node {node}."
    )


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if psutil.LINUX else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
