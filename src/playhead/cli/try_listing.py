"""Tries as a terminal shows them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from playhead.cli.terminal import (
    Cell,
    count,
    dollars,
    duration,
    emit,
    is_terminal,
    one_line,
    progress_bar,
    say,
    table,
)
from playhead.cli.text import Text
from playhead.cli.word_diff import side_by_side
from playhead.model.runs import Spent
from playhead.model.values import as_text, printable
from playhead.playground.batch import FinishedTry
from playhead.session.budget import spending
from playhead.views.steps import STOP_WORDS
from playhead.views.tries import (
    StepResult,
    Totals,
    TryResult,
    total_cost_text,
    try_totals,
)

_STEPS_DETAILED = 20
_MARKS = {"added": ("+", "green"), "dropped": ("-", "red")}


@contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    with progress_bar("sending steps") as update:

        def advance(done: int, total: int) -> None:
            update(done, total)
            if not is_terminal(sys.stderr) and done == 0:
                say(f"sending {count(total, 'step')}.")

        yield advance


def print_spent(spent: Spent) -> None:
    say(f"spent in all: {spending(spent)}.")


def print_tries(tries: Sequence[FinishedTry], with_results: bool) -> None:
    for tried in tries:
        label = f"{tried.run} with {tried.overrides.model}" if tried.overrides.model else tried.run
        if tried.error:
            say(f"{label}: {tried.error}", "red")
        elif tried.result and with_results:
            emit(list(_one_try(label, tried.result, detailed=len(tries) == 1)))
    if with_results and any(each.result for each in tries):
        emit([""])
        _print_table(tries)


def _one_try(label: str, result: TryResult, detailed: bool) -> Iterator[Text | str]:
    verdict, steps = result.diff.verdict, result.diff.steps
    yield Text.assemble(
        (f"{printable(label)}: {verdict[0].lower()}{verdict[1:]}", "bold"),
        f" Saved as {result.replay.run}.",
    )
    if dropped := dict.fromkeys(what for step in steps for what in step.dropped):
        yield Text(f"  not carried over: {printable('; '.join(dropped))}", "yellow")
    changed = [
        step
        for step in steps
        if step.decision_changed or step.original.output != step.replay.output
    ]
    for step in changed[: _STEPS_DETAILED if detailed else 0]:
        yield from _step(step)
    if detailed and len(changed) > _STEPS_DETAILED:
        yield Text(
            f"  … and {count(len(changed) - _STEPS_DETAILED, 'more step')}; --json has them all",
            "dim",
        )


def _step(step: StepResult) -> Iterator[Text]:
    old, new = step.original, step.replay
    used = ("-" if side.tokens is None else f"{side.tokens:,}" for side in (old, new))
    figures = (
        f"tokens {' → '.join(used)}, cost {dollars(old.cost_usd)} → {dollars(new.cost_usd)}, "
        f"latency {duration(old.latency_ns)} → {duration(new.latency_ns)}"
    )
    yield Text.assemble((f"~ step {step.step}", "bold yellow"), "  ", (figures, "dim"))
    for which, side in (("recorded", old), ("new", new)):
        if side.stop_reason:
            yield Text(f"    the {which} answer was {STOP_WORDS[side.stop_reason]}", "yellow")
    if old.output != new.output or old.error:
        yield from side_by_side(
            f"(failed: {old.error})" if old.error else old.output, new.output, indent="    "
        )
    for change in step.tool_changes:
        old_call, new_call = (f"{change.name}({as_text(side)})" for side in (change.a, change.b))
        if change.op == "changed":
            yield from side_by_side(old_call, new_call, indent="    ")
        else:
            mark, colour = _MARKS[change.op]
            yield Text(
                f"    {mark} {one_line(new_call if change.op == 'added' else old_call)}", colour
            )


def _print_table(tries: Sequence[FinishedTry]) -> None:
    recorded = {
        (each.run, step.step): step
        for each in tries
        if each.result
        for step in each.result.diff.steps
    }
    before = try_totals(list(recorded.values())).original
    rows: list[list[Cell]] = [[("(recorded)", "dim"), "", "", *_figures(before)]]
    for model, group in groupby(tries, lambda each: each.overrides.model):
        steps = [step for each in group if each.result for step in each.result.diff.steps]
        if steps:
            totals = try_totals(steps)
            kept = (f"{n}/{len(steps)}" for n in (totals.decisions_kept, totals.tool_calls_kept))
            rows.append([printable(model or "(same model)"), *kept, *_figures(totals.replay)])
    numbers = ["DECISIONS KEPT", "TOOL CALLS KEPT", "COST"]
    table(["MODEL", *numbers, "MEDIAN LATENCY"], rows, numbers)


def _figures(totals: Totals) -> list[Cell]:
    return [total_cost_text(totals), duration(totals.median_latency_ns)]
