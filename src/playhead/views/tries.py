"""A try, in the shape that `--json` prints and the API returns."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from msgspec import Struct

from playhead.model.figures import count, dollars, named_steps
from playhead.model.runs import AtLeast, Summary
from playhead.model.values import Json
from playhead.views.diffs import Diff
from playhead.views.steps import STOP_WORDS, StopReason
from playhead.views.summary import added_up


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
    stop_reason: StopReason | None
    """None if the model finished."""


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
    """Its tool calls changed, or where neither side makes any, its text, or it is unfinished."""
    original: TriedAnswer
    replay: TriedAnswer
    word_diff: list[Words]
    tool_changes: list[ToolChange]
    delta: StepDelta
    dropped: tuple[str, ...]
    """What could not be carried over."""

    @property
    def unfinished(self) -> StopReason | None:
        """Why the new answer stopped short, unless the recorded one did so too."""
        reason = self.replay.stop_reason
        return None if reason == self.original.stop_reason else reason


class Totals(Struct, frozen=True):
    tokens: int | None
    cost_usd: float | None
    at_least: AtLeast | None
    median_latency_ns: int


class TryTotals(Struct, frozen=True):
    """Of the steps that were answered, so that both sides count the same ones."""

    decisions_kept: int
    tool_calls_kept: int
    original: Totals
    replay: Totals


class TryDiff(Diff, frozen=True):
    first_changed_step: int | None
    steps: list[StepResult]
    totals: TryTotals
    verdict: str


class RunOutput(Summary, frozen=True, kw_only=True):
    output: str


class TryResult(Struct, frozen=True, rename="camel"):
    trace_id: str
    replay_trace_id: str
    original: RunOutput
    replay: RunOutput
    diff: TryDiff


def try_totals(steps: Sequence[StepResult]) -> TryTotals:
    return TryTotals(
        sum(not step.decision_changed for step in steps),
        sum(not (step.tool_changes or step.unfinished) for step in steps),
        _totals([(step.step, step.original) for step in steps]),
        _totals([(step.step, step.replay) for step in steps]),
    )


def _totals(sides: Sequence[tuple[int, TriedAnswer]]) -> Totals:
    # A call that failed without a word of usage was not billed.
    billed = [(step, side) for step, side in sides if side.tokens is not None or not side.error]
    spent = added_up([side.tokens for _, side in billed], [(n, s.cost_usd) for n, s in billed])
    return Totals(*spent, int(median(side.latency_ns for _, side in sides)))


def total_cost_text(totals: Totals) -> str:
    if totals.at_least:
        return f"at least {dollars(totals.at_least.cost_usd)}"
    return dollars(totals.cost_usd, "unknown")


def verdict(steps: Sequence[StepResult], is_partial: bool) -> str:
    """It claims nothing of a step that has no whole answer."""
    said = [
        f"{named_steps(stopped).capitalize()}: {words}."
        for reason, words in STOP_WORDS.items()
        if (stopped := [step.step for step in steps if step.unfinished == reason])
    ]
    if whole := [step for step in steps if not step.unfinished]:
        first = next((step.step for step in whole if step.decision_changed), None)
        found = "no decision changes"
        if first is not None:
            found = f"the decision first changes at step {first}"
        if is_partial or said:
            found = f"in the {count(len(whole), 'whole answer')}, {found}"
        said.append(f"{found.capitalize()}.")
    return " ".join(said)
