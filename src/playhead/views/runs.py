"""A run as the API, the terminal and the console present it."""

from msgspec import Struct, structs

from playhead.model.gaps import GapSummary, gaps_of
from playhead.model.runs import Origin, Outcome, Summary
from playhead.model.tape import Tape
from playhead.views.ending import Ending, ending_of
from playhead.views.outside import OutsideView, outside_views
from playhead.views.steps import StepView
from playhead.views.summary import Spend, spend, summarise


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


def fork_costs(fork: Tape) -> tuple[Spend, Spend]:
    """What a fork's live calls cost, and what its replayed ones saved."""
    live = [step for step in fork.model_steps if step.source == "live"]
    replayed = [step for step in fork.model_steps if step.source == "recorded"]
    return spend(fork, live), spend(fork, replayed)
