"""A try, in the shape that `--json` prints and the API returns."""

from typing import Literal

from msgspec import Struct

from playhead.model.runs import Summary
from playhead.model.values import Json
from playhead.views.diffs import Diff


class Called(Struct, frozen=True):
    name: str
    arguments: Json


class TriedAnswer(Struct, frozen=True):
    model: str
    output: str
    tool_calls: list[Called]
    error: str | None
    tokens: int | None
    cost_usd: float | None
    latency_ns: int


class Words(Struct, frozen=True):
    op: Literal["same", "delete", "insert"]
    text: str


class ToolChange(Struct, frozen=True):
    op: Literal["added", "dropped", "changed"]
    name: str
    a: Json
    b: Json


class StepDelta(Struct, frozen=True):
    tokens: int | None
    cost_usd: float | None
    latency_ns: int


class StepResult(Struct, frozen=True):
    step: int
    """In the original."""
    replay_step: int
    decision_changed: bool
    """Its tool calls changed, or where neither side makes any, its text."""
    original: TriedAnswer
    replay: TriedAnswer
    word_diff: list[Words]
    tool_changes: list[ToolChange]
    delta: StepDelta
    dropped: tuple[str, ...]
    """What could not be carried over."""


class TryDiff(Diff, frozen=True):
    first_changed_step: int | None
    steps: list[StepResult]


class RunOutput(Summary, frozen=True, kw_only=True):
    output: str


class TryResult(Struct, frozen=True, rename="camel"):
    trace_id: str
    replay_trace_id: str
    original: RunOutput
    replay: RunOutput
    diff: TryDiff
