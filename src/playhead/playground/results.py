"""What a try found, step by step."""

from msgspec import structs

from playhead.compare.alignment import Pairing
from playhead.compare.run_diff import Comparison, repeated_steps
from playhead.compare.words import stretches
from playhead.model.messages import ToolCall
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import fingerprint
from playhead.views.diffs import diff_view, increase
from playhead.views.ending import shortfall
from playhead.views.steps import step_row, stop_reason
from playhead.views.tries import (
    Called,
    RunOutput,
    StepDelta,
    StepResult,
    ToolChange,
    TriedAnswer,
    TryDiff,
    TryResult,
    Words,
    try_totals,
    verdict,
)


def try_result(original: Tape, replay: Tape) -> TryResult:
    pairs = repeated_steps(original, replay)
    steps = [_step(original, replay, *pair) for pair in pairs.items()]
    diff = diff_view(Comparison(original, replay))
    first = next((step.step for step in steps if step.decision_changed), None)
    return TryResult(
        original.info.trace_id,
        replay.info.trace_id,
        RunOutput(**structs.asdict(diff.a), output=steps[-1].original.output),
        RunOutput(**structs.asdict(diff.b), output=steps[-1].replay.output),
        TryDiff(
            **structs.asdict(diff),
            first_changed_step=first,
            steps=steps,
            totals=try_totals(steps),
            verdict=verdict(steps, is_partial=bool(shortfall(replay))),
        ),
    )


def _step(original: Tape, replay: Tape, a: ModelStep, b: ModelStep) -> StepResult:
    old, new = _side(original, a), _side(replay, b)
    changes = _tool_changes(a.answer.message.calls, b.answer.message.calls)
    same_text = old.output == new.output or bool(old.tool_calls)
    words = []
    for before, after in stretches(old.output, new.output):
        sides = (
            [Words("same", before)]
            if before == after
            else [Words("delete", before), Words("insert", after)]
        )
        words += [each for each in sides if each.text]
    delta = StepDelta(
        increase(old.tokens, new.tokens),
        increase(old.cost_usd, new.cost_usd),
        new.latency_ns - old.latency_ns,
    )
    changed = bool(changes) or not same_text or a.failed or old.stop_reason != new.stop_reason
    return StepResult(a.index, b.index, changed, old, new, words, changes, delta, b.call.dropped)


def _side(tape: Tape, step: ModelStep) -> TriedAnswer:
    answer, row = step.provider_answer, step_row(tape, step)
    return TriedAnswer(
        step.model,
        answer.message.text,
        [Called(call.name, call.arguments) for call in answer.message.calls],
        answer.error,
        row.tokens,
        row.cost_usd,
        step.call.duration_us * 1000,
        stop_reason(answer),
    )


def _tool_changes(old: list[ToolCall], new: list[ToolCall]) -> list[ToolChange]:
    """The order of sibling calls is no change."""
    calls = old + new
    pairing = Pairing(range(len(old)), range(len(old), len(calls)))
    pairing.in_any_order(lambda at: fingerprint(calls[at].asks))
    gone, _ = pairing.left()
    pairing.in_any_order(lambda at: calls[at].name)
    changes = [
        ToolChange(
            "changed", calls[at].name, calls[at].arguments, calls[pairing.to_b[at]].arguments
        )
        if at in pairing.to_b
        else ToolChange("dropped", calls[at].name, calls[at].arguments, None)
        for at in gone
    ]
    _, added = pairing.left()
    return changes + [
        ToolChange("added", calls[at].name, None, calls[at].arguments) for at in added
    ]
