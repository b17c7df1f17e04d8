"""A run as the API, the terminal and the console present it."""

import re

from msgspec import Struct, structs

from playhead.model.gaps import GapSummary, gaps_of
from playhead.model.runs import TRY_NAME, Cost, Origin, Outcome, Summary
from playhead.model.tape import Tape
from playhead.views.ending import Ending, ending_of
from playhead.views.outside import OutsideView, outside_views
from playhead.views.steps import StepView
from playhead.views.summary import cost_of, cost_text, summarise


class RunView(Struct):
    """What is shown of a run as a whole. What belongs to one step is in `StepRow`."""

    run: str
    trace_id: str
    outcome: Outcome
    fork: Origin | None
    summary: Summary
    gaps: list[GapSummary]
    ending: Ending | None


class TapeView(RunView, kw_only=True):
    """A run with one page of its steps."""

    captures_outside: bool = False
    """Where it does not, its replays let outside calls pass."""
    outside: list[OutsideView] = []
    """The outside calls that no tool step made. Only the first page has them."""
    next_cursor: str | None
    steps: list[StepView]
    """Stays the last field, so that `show --json` can write the steps one by one."""


def run_view(tape: Tape) -> RunView:
    info = tape.info
    return RunView(
        info.run,
        info.trace_id,
        info.outcome,
        info.fork,
        summarise(tape),
        gaps_of(tape),
        ending_of(tape),
    )


def tape_view(
    tape: Tape, steps: list[StepView], next_cursor: str | None = None, is_first: bool = True
) -> TapeView:
    return TapeView(
        **structs.asdict(run_view(tape)),
        captures_outside=tape.info.captures_outside,
        outside=outside_views(tape, tape.outside_of_run if is_first else ()),
        next_cursor=next_cursor,
        steps=steps,
    )


def kinship(summary: Summary) -> str:
    """What a run is of its parent."""
    return "try" if re.match(TRY_NAME, summary.run) else "fork"


def fork_costs(fork: Tape) -> tuple[Cost, Cost]:
    """What a fork's live calls cost, and what its replayed ones saved."""
    if (stored := fork.stored_summary) and stored.paid and stored.saved:
        return stored.paid, stored.saved
    return cost_of(fork, "live"), cost_of(fork, "recorded")


def costs_text(summary: Summary, unknown: str = "unknown cost", brief: bool = False) -> str:
    """A fork's total would count replayed calls, which nobody paid for."""
    if summary.paid and summary.saved:
        paid, saved = (cost_text(each, "unknown", brief) for each in (summary.paid, summary.saved))
        return f"paid {paid}, saved {saved}"
    return cost_text(summary, unknown, brief) + (" in all" if summary.parent else "")


class LiveCalls(Struct, frozen=True):
    """The model calls of a fork that went to a provider and have ended."""

    calls: int
    failed: int
    error: str | None
    """Why the newest of them failed, if it did."""


def live_calls(fork: Tape) -> LiveCalls:
    live = [step for step in fork.model_steps if step.source == "live"]
    error = None
    if live and (last := live[-1]).failed:
        response = last.call.response
        status = f"HTTP {response.status}" if response.status and not response.ok else ""
        cut = f"The {response.cut} hung up" if response.cut else ""
        error = ": ".join(filter(None, [status or cut, last.provider_answer.error]))
    return LiveCalls(len(live), sum(step.failed for step in live), error)
