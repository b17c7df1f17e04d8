"""A run as its page lays it out: the waterfall's rows and the charts."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from playhead.console.rendering import one_line
from playhead.core.tape import ModelStep, Step, Tape
from playhead.core.wording import gist, step_name
from playhead.dialects.pricing import cost_usd
from playhead.services.views import status_of, tool_time_us

# The bars of a short run would otherwise be as wide as the chart.
_LEAST_SLOTS = 24


class Row(NamedTuple):
    step: Step
    name: str
    gist: str
    status: str
    start_us: int
    duration_us: int | None
    context: int | None = None
    """The tokens that the model was sent."""
    cost_usd: float | None = None
    stale: bool = False


class Chart(NamedTuple):
    path: str
    """Bars in a box that is `Timeline.slots` wide and 100 high."""
    peak: float | None


class Timeline:
    def __init__(self, tape: Tape) -> None:
        self.rows = [_row(tape, step) for step in tape.steps]
        self.start_us = min((row.start_us for row in self.rows), default=0)
        ends = (row.start_us + (row.duration_us or 0) for row in self.rows)
        self.span_us = max(max(ends, default=0) - self.start_us, 1)
        self.slots = max(len(self.rows), _LEAST_SLOTS)
        self.context = _chart([row.context for row in self.rows])
        self.cost = _chart([row.cost_usd for row in self.rows])
        fork, failed = tape.info.fork, (step.index for step in tape.steps if step.failed)
        self.first = fork.step if fork and 0 <= fork.step < len(self.rows) else next(failed, 0)
        """The step to open at: a fork's cut, else the first error."""
        talks = [step for step in tape.model_steps if step.request.envelope.api.conversational]
        self._before = dict(zip(talks[1:], talks, strict=False))

    def bar(self, row: Row) -> tuple[float, float]:
        """Its left edge and width in percent, and wide enough to see."""
        width = max(100 * (row.duration_us or 0) / self.span_us, 1)
        left = 100 * (row.start_us - self.start_us) / self.span_us
        return round(min(left, 100 - width), 2), round(width, 2)

    def baseline(self, step: ModelStep) -> ModelStep | None:
        """The step whose request tells what is new in this one."""
        return step.parent or self._before.get(step)


_timelines: WeakKeyDictionary[Tape, Timeline] = WeakKeyDictionary()


def timeline_of(tape: Tape) -> Timeline:
    """Kept as long as the tape, since pricing every step takes longer than showing one."""
    timeline = _timelines.get(tape)
    if timeline is None:
        timeline = _timelines[tape] = Timeline(tape)
    return timeline


def _row(tape: Tape, step: Step) -> Row:
    words = one_line(step_name(step), 80), one_line(gist(step), 120), status_of(step)
    if not isinstance(step, ModelStep):
        return Row(step, *words, *tool_time_us(step))
    answer, start = step.provider_answer, [*step.attempts, step.call][0].start_us
    return Row(
        step,
        *words,
        start,
        step.call.end_us - start,
        answer.usage.input if answer.usage else None,
        cost_usd(step, answer, tape.info.start_ns),
        step.call.stale,
    )


def _chart(values: list[float | None]) -> Chart:
    peak = max((value for value in values if value is not None), default=None)
    bars = (
        f"M{at}.1 100v-{max(100 * value / peak, 2):.0f}h.8V100"
        for at, value in enumerate(values)
        if value and peak
    )
    return Chart("".join(bars), peak)
