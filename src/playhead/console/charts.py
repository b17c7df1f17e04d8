"""A bar chart of one figure by step."""

import math
from typing import NamedTuple

_MOST_BARS = 100


class Chart(NamedTuple):
    path: str
    """Bars in a box that is `Timeline.slots` wide and 100 high."""
    peak: float | None
    peak_step: int | None
    each: int
    """How many steps a bar stands for."""
    steps: list[int]
    """Of each bar, the step that gives it its height. The tallest comes first."""


def chart_of(values: list[float | None]) -> Chart:
    """In a long run, a bar stands for several steps and is as high as the highest."""
    known = {at: value for at, value in enumerate(values) if value is not None}
    each = math.ceil(len(values) / _MOST_BARS) or 1
    peak_step = max(known, key=known.__getitem__, default=None)
    peak = None if peak_step is None else known[peak_step]
    highest = (
        max(range(start, start + each), key=lambda at: known.get(at, 0))
        for start in range(0, len(values), each)
    )
    steps = [at for at in highest if known.get(at)]
    path = "".join(
        f"M{(at // each + 0.1) * each:.1f} 100v-{max(100 * known[at] / peak, 2):.0f}"
        f"h{0.8 * each:.1f}V100"
        for at in steps
        if peak
    )
    return Chart(path, peak, peak_step, each, sorted(steps, key=lambda at: -known[at]))
