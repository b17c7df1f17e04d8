"""A run as its page lays it out: the waterfall's rows and the charts."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple
from weakref import WeakKeyDictionary

from playhead.console.rendering import one_line
from playhead.model.gaps import GapSummary, gaps_of
from playhead.model.tape import ModelStep, Step, Tape
from playhead.model.wording import gist, step_name
from playhead.providers.pricing import cost_usd
from playhead.views.runs import status_of, tool_time_us

# The bars of a short run would otherwise be as wide as the chart.
_LEAST_SLOTS = 12
_MOST_BARS = 100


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
    bars: int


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
        named = {(tool.reply.id, tool.call.name) for tool in tape.tool_steps if tool.reply}
        uses = Counter(call_id for call_id, _ in named)
        self.tool_names = {call_id: name for call_id, name in named if uses[call_id] == 1}
        """By the id that a result carries, where that leaves no doubt."""
        self.lacks = gaps_of(tape)
        self.lacks_at: defaultdict[int, list[GapSummary]] = defaultdict(list)
        for lack in self.lacks:
            for index in lack.steps:
                self.lacks_at[index].append(lack)
        talks = [step for step in tape.model_steps if step.request.envelope.api.conversational]
        self._before = dict(zip(talks[1:], talks, strict=False))

    def times(self, row: Row) -> str:
        """Its start and end, in microseconds since the first step's start."""
        start = row.start_us - self.start_us
        return f"{start} {start + (row.duration_us or 0)}"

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
    """In a long run, a bar stands for several steps and is as high as the highest."""
    peak = max((value for value in values if value is not None), default=None)
    each = math.ceil(len(values) / _MOST_BARS) or 1
    highest = {
        at: max(v or 0 for v in values[at : at + each]) for at in range(0, len(values), each)
    }
    bars = [
        f"M{at + 0.1 * each:.1f} 100v-{max(100 * value / peak, 2):.0f}h{0.8 * each:.1f}V100"
        for at, value in highest.items()
        if value and peak
    ]
    return Chart("".join(bars), peak, len(bars))
