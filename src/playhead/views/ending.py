"""What ended a run that did not succeed."""

from msgspec import Struct

from playhead.model.figures import count
from playhead.model.tape import ModelStep, Step, Tape
from playhead.views.readable import without_colours
from playhead.views.steps import STOP_WORDS, first_try_us, gist, raised_by, step_name, step_row

_QUOTED = 300


class Ending(Struct, frozen=True):
    step: int | None
    """The step that the agent did not get past, or else its last. None in a run with no steps."""
    text: str
    exit_code: int | None
    error_output: str | None
    """The last that the agent wrote to standard error, masked."""


def ending_of(tape: Tape) -> Ending | None:
    """None unless the run failed, or is a try that has not answered all of its steps."""
    info = tape.info
    if short := shortfall(tape):
        return Ending(tape.model_steps[-1].index if tape.model_steps else None, short, None, None)
    if info.outcome != "failure":
        return None
    if step := unrecovered(tape):
        text = f"The run ended at step {step.index}: {_trouble(tape, step)}"
    elif tape.steps:
        step = tape.steps[-1]
        text = f"The run failed after step {step.index}, which had no error."
    else:
        text = "The run failed before its first step."
    if info.exit_code is not None:
        text += f" The agent exited with status {info.exit_code}."
    output = without_colours(info.error_output or "").strip("\n") or None
    return Ending(step.index if step else None, text, info.exit_code, output)


def shortfall(tape: Tape) -> str:
    """For a try that has not answered all of its steps: how many it has, and why. Else empty."""
    tried, answered = tape.info.tried, len(tape.model_steps)
    if tried is None:
        is_partial = tape.is_try and tape.info.outcome != "success"
        return f"The try stopped after {count(answered, 'step')}." if is_partial else ""
    if answered >= tried.steps:
        return ""
    why = tried.stopped or "The try has not ended."
    return f"{answered:,} of {count(tried.steps, 'step')} answered. {why}"


def unrecovered(tape: Tape) -> Step | None:
    """A step that went wrong, after which the model was asked nothing more."""
    last_asked = max(map(first_try_us, tape.model_steps), default=0)
    final = {step for step in tape.model_steps if step.call.end_us >= last_asked}
    found = []
    for step in tape.steps:
        if isinstance(step, ModelStep):
            is_final = step in final
        elif step.run:
            is_final = step.run.end_us >= last_asked and step.carrier is None
        else:
            # A try runs no tool, so it waits for no result.
            is_final = step.issuer in final and step.carrier is None and not tape.is_try
        if is_final and _trouble(tape, step):
            found.append(step)
    # One error cancels what runs beside it, and an agent's span fails with the step inside it.
    return min(found, key=lambda step: (step.kind == "agent", not step.failed), default=None)


def _trouble(tape: Tape, step: Step) -> str:
    row, name = step_row(tape, step), step_name(step)
    if isinstance(step, ModelStep):
        if row.cut:
            return f"the {row.cut} hung up before the end of the answer."
        if row.status == "error":
            status = f" with HTTP {row.http_status}" if not step.call.response.ok else ""
            return f"the call failed{status if row.http_status else ''}{_quoted(row.error)}"
        return f"the answer was {STOP_WORDS[row.stop_reason]}." if row.stop_reason else ""
    if row.status == "error":
        return f"{name} failed{_quoted(raised_by(step) or gist(step))}"
    troubles = {"cut": f"{name} was cancelled.", "pending": f"no result of {name} came back."}
    return troubles.get(row.status, "")


def _quoted(error: str | None) -> str:
    line = " ".join((error or "")[: 4 * _QUOTED].split())
    line = line if len(line) <= _QUOTED else f"{line[:_QUOTED]}…"
    return f" ({line})." if line else "."
