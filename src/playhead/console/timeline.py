"""A run as its page lays it out: the waterfall's lines and the charts."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple
from weakref import WeakKeyDictionary

from playhead.console.rendering import one_line
from playhead.model.figures import count
from playhead.model.gaps import GapSummary
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.views.files import file_views
from playhead.views.runs import run_view
from playhead.views.steps import StepRow, first_try_us, gist, step_name, step_row

# The bars of a short run would otherwise be as wide as the chart.
_LEAST_SLOTS = 12
_MOST_BARS = 100
_STYLES = {"read": "", "write": "cut"}


class Line(NamedTuple):
    """One line of the waterfall."""

    step: Step
    row: StepRow
    name: str
    gist: str
    bar_us: tuple[int, int]
    """Its bar's start and end, since the start of the run. It covers earlier tries too."""
    files: list[tuple[str, str]]
    """A tag if it changed any."""

    @property
    def outside(self) -> list[tuple[str, str]]:
        """A tag for each kind of outside call that it made, with the tag's style."""
        calls = self.step.outside if isinstance(self.step, ToolStep) else ()
        kinds = Counter(
            ("write" if call.request.writes else "read") if call.was_sent else call.fate
            for call in calls
        )
        return [
            (count(n, kind), _STYLES[kind]) if kind in _STYLES else (f"{n:,} {kind}", "error")
            for kind, n in kinds.items()
        ]


class Chart(NamedTuple):
    path: str
    """Bars in a box that is `Timeline.slots` wide and 100 high."""
    peak: float | None
    bars: int


class Timeline:
    def __init__(self, tape: Tape) -> None:
        self.run = run_view(tape)
        self.lines = [_line(tape, step) for step in tape.steps]
        self.start_us = min((line.bar_us[0] for line in self.lines), default=0)
        end_us = max((line.bar_us[1] for line in self.lines), default=0)
        self.span_us = max(end_us - self.start_us, 1)
        self.slots = max(len(self.lines), _LEAST_SLOTS)
        self.context = _chart([line.row.input_tokens for line in self.lines])
        self.cost = _chart([line.row.cost_usd for line in self.lines])
        fork, failed = tape.info.fork, (step.index for step in tape.steps if step.failed)
        self.first = fork.step if fork and 0 <= fork.step < len(self.lines) else next(failed, 0)
        """The step to open at: a fork's cut, else the first error."""
        named = {(tool.reply.id, tool.call.name) for tool in tape.tool_steps if tool.reply}
        uses = Counter(call_id for call_id, _ in named)
        self.tool_names = {call_id: name for call_id, name in named if uses[call_id] == 1}
        """By call id. An id that several tools used is left out."""
        self.gaps_at: defaultdict[int, list[GapSummary]] = defaultdict(list)
        for gap in self.run.gaps:
            for index in gap.steps:
                self.gaps_at[index].append(gap)
        chats = [step for step in tape.model_steps if step.request.envelope.api.conversational]
        self._before = dict(zip(chats[1:], chats, strict=False))

    def times(self, line: Line) -> str:
        """Its bar's start and end, in microseconds since the first step's start."""
        start, end = line.bar_us
        return f"{start - self.start_us} {end - self.start_us}"

    def baseline(self, step: ModelStep) -> ModelStep | None:
        """The step to compare its request with, to find what is new."""
        return step.parent or self._before.get(step)


_timelines: WeakKeyDictionary[Tape, Timeline] = WeakKeyDictionary()


def timeline_of(tape: Tape) -> Timeline:
    """Kept as long as the tape, since pricing every step takes longer than showing one."""
    timeline = _timelines.get(tape)
    if timeline is None:
        timeline = _timelines[tape] = Timeline(tape)
    return timeline


def _line(tape: Tape, step: Step) -> Line:
    row = step_row(tape, step)
    start = (row.start_ns - tape.info.start_ns) // 1000
    end = start + (row.duration_ns or 0) // 1000
    if isinstance(step, ModelStep):
        start = first_try_us(step)
    tags = [(count(len(files), "file"), "")] if (files := file_views(tape, step)) else []
    name = one_line(step_name(step), 80)
    return Line(step, row, name, one_line(gist(step), 120), (start, end), tags)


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
