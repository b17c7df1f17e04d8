"""A run as its page lays it out: the waterfall's lines, and where it opens."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary, ref

from playhead.console.charts import chart_of
from playhead.console.rendering import one_line
from playhead.model.gaps import GapSummary
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.profiles.steps import labels, task_of
from playhead.store import search
from playhead.views.ending import ending_of, unrecovered
from playhead.views.files import FileView, changes_files, file_views, net_changes
from playhead.views.outside import tallies
from playhead.views.runs import run_view
from playhead.views.step_texts import step_texts
from playhead.views.steps import (
    StepRow,
    first_try_us,
    listed_gist,
    source_text,
    step_name,
    step_row,
)

# The bars of a short run would otherwise be as wide as the chart.
_LEAST_SLOTS = 12


class Line(NamedTuple):
    """One line of the waterfall."""

    step: Step
    row: StepRow
    name: str
    gist: str
    bar_us: tuple[int, int]
    """Its bar's start and end, since the start of the run. It covers earlier tries too."""
    files: list[FileView]
    id: str
    """Stays while the run grows. Its index does not: a call that ends late takes an early place."""
    outside: list[tuple[str, str]]
    """A tag for each kind of outside call that it made, with the tag's style."""
    source: str
    """Empty unless the run is a fork."""

    @property
    def marks(self) -> list[tuple[str, str]]:
        """The tags of what is amiss with the step itself, with their styles."""
        row = self.row
        words = [(row.stop_reason or "").replace("_", " "), "drifted" * row.drifted]
        return [(word, "cut") for word in words if word]


class Timeline:
    def __init__(self, tape: Tape) -> None:
        self.run = run_view(tape)
        self._tape = ref(tape)
        names, ids = labels(tape, step_name), _ids(tape)
        self.lines = [_line(tape, step, names[step], ids[step]) for step in tape.steps]
        self.index_of = {line.id: line.row.index for line in self.lines}
        self.depths: Counter[int] = Counter()
        self.steps_inside: Counter[int] = Counter()
        for line in self.lines:
            owner = line.row.inside
            while owner is not None:
                self.depths[line.row.index] += 1
                self.steps_inside[owner] += 1
                owner = self.lines[owner].row.inside
        self.start_us = min((line.bar_us[0] for line in self.lines), default=0)
        end_us = max((line.bar_us[1] for line in self.lines), default=0)
        self.span_us = max(end_us - self.start_us, 1)
        self.slots = max(len(self.lines), _LEAST_SLOTS)
        self.context = chart_of([line.row.input_tokens for line in self.lines])
        self.cost = chart_of([line.row.cost_usd for line in self.lines])
        self.ending = ending_of(tape)
        self.writes = [call for call in tape.outside if call.request.writes]
        self.write_tallies = [text for text, _ in tallies(self.writes, bool(tape.info.fork))]
        self.has_changes = bool(self.writes) or changes_files(tape)
        self.first, self.first_view = self._opening(tape)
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

    def _opening(self, tape: Tape) -> tuple[int, Literal["step", "changes"]]:
        """The step and the view to open at."""
        fork = tape.info.fork
        if tape.info.outcome != "success" and (step := unrecovered(tape)):
            return step.index, "step"
        if fork and 0 <= fork.step < len(self.lines):
            return fork.step, "step"
        if self.ending:
            return self.ending.step or 0, "step"
        return 0, "changes" if self.changed_files else "step"

    @property
    def tape(self) -> Tape:
        """Held weakly, as the tape keeps its timeline."""
        tape = self._tape()
        assert tape is not None
        return tape

    @cached_property
    def changed_files(self) -> list[tuple[FileView, list[int]]]:
        return net_changes(self.tape)

    @property
    def task(self) -> str:
        return task_of(self.tape)

    @property
    def last_word(self) -> ModelStep | None:
        """The main agent's closing answer."""
        own = (s for s in self.tape.model_steps[::-1] if not self.depths[s.index] and s.parent)
        step = next(own, None)
        return step if step and step.answer.message.text and not step.tools else None

    @cached_property
    def _texts(self) -> list[str]:
        return [search.folded("\n".join(texts)) for step, texts in step_texts(self.tape) if step]

    def holding(self, typed: str) -> list[int]:
        """The steps that a search finds."""
        return search.holders_among(self._texts, typed) if typed.strip() else []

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


def _ids(tape: Tape) -> dict[Step, str]:
    ids: dict[Step, str] = {}
    uses: Counter[str] = Counter()
    for step in tape.steps:
        if isinstance(step, ToolStep) and step.issuer:
            ids[step] = f"{ids[step.issuer]}.{step.position}"
            continue
        record = [*step.attempts, step.call][0] if isinstance(step, ModelStep) else step.run
        assert record is not None
        # A late span may move the start of the run, but not the time of day.
        start_us = (tape.info.start_ns // 1000 + record.start_us) % 2**40
        name = f"{start_us:x}-{record.duration_us:x}"
        ids[step] = f"{name}-{uses[name]}" if uses[name] else name
        uses[name] += 1
    return ids


def _line(tape: Tape, step: Step, label: str, id: str) -> Line:
    row = step_row(tape, step)
    start = (row.start_ns - tape.info.start_ns) // 1000
    end = start + (row.duration_ns or 0) // 1000
    if isinstance(step, ModelStep):
        start = first_try_us(step)
    name, files = one_line(label.lstrip("│ "), 80), file_views(tape, step)
    gist, calls = listed_gist(tape, step), step.outside if isinstance(step, ToolStep) else ()
    outside = [(text, _style(text, fared)) for text, fared in tallies(calls, bool(tape.info.fork))]
    source = source_text(tape, step)
    return Line(step, row, name, one_line(gist, 120), (start, end), files, id, outside, source)


def _style(tally: str, fared: str) -> str:
    if fared in ("failed", "refused", "withheld"):
        return "error"
    return "cut" if "write" in tally and not fared else ""
