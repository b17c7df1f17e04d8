"""Runs, steps and forks as a terminal shows them."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import assert_never

from playhead.cli.file_listing import file_lines, file_rows
from playhead.cli.outside_listing import outside_rows, outside_sections
from playhead.cli.terminal import (
    Cell,
    count,
    dollars,
    duration,
    emit,
    paragraphs,
    say,
    table,
    tokens,
)
from playhead.cli.text import Text
from playhead.model.gaps import GapSummary, gaps_of
from playhead.model.messages import Message, ToolResult
from playhead.model.runs import Cost, Summary
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import as_text, printable
from playhead.model.wording import value_text
from playhead.profiles.steps import labels
from playhead.providers.reader import request_body
from playhead.session.edited_media import media_beside
from playhead.views.diffs import ForkView, divergence_step
from playhead.views.ending import Ending
from playhead.views.files import file_views
from playhead.views.readable import unescaped
from playhead.views.runs import costs_text, kinship, run_view
from playhead.views.steps import (
    STOP_WORDS,
    StepRow,
    gist,
    listed_gist,
    source_text,
    step_name,
    step_row,
    stop_reason,
)
from playhead.views.summary import cost_text, extent

_COLOURS = {
    "success": "green",
    "failure": "red",
    "error": "red",
    "cut": "yellow",
    "lost": "yellow",
    "edited": "magenta",
    "live": "cyan",
}
_NUMBERS = ("STEP", "STEPS", "TOKENS", "COST", "SAVED", "TIME", "CUT")
_BYTES_SHOWN = 2_000
_OUTSIDE_LISTED = 10


def _coloured(word: str) -> Cell:
    return word, _COLOURS.get(word, "")


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def print_runs(runs: Sequence[Summary], filtered: bool, more: bool) -> None:
    if not runs:
        say(
            "no run matches."
            if filtered
            else "no runs yet. Record one with `playhead record -- CMD`."
        )
        return
    rows = [
        [
            (printable(run.run), "bold"),
            datetime.fromtimestamp(run.start_ns // 10**9).strftime("%Y-%m-%d %H:%M")
            if run.start_ns
            else "-",
            _coloured(run.outcome),
            _number(run.steps),
            _number(run.tokens),
            cost_text(run.paid or run, "-", brief=True),
            duration(run.duration_ns),
            f"({kinship(run)} of {run.parent}) {run.input}" if run.parent else run.input,
        ]
        for run in runs
    ]
    table(["RUN", "STARTED", "OUTCOME", "STEPS", "TOKENS", "COST", "TIME", "INPUT"], rows, _NUMBERS)
    if more:
        say(f"these are the newest {len(runs)}. `--limit 0` lists all.")


def print_forks(parent: str, forks: Sequence[ForkView]) -> None:
    if not forks:
        say(
            f"{parent} has no forks. Make one with `playhead fork {shlex.quote(parent)} --at STEP"
            " -- CMD`."
        )
        return
    rows: list[list[Cell]] = []
    for fork in forks:
        first = fork.first_divergence
        where = f"step {divergence_step(first)}, {first.kind}" if first else "none"
        rows.append(
            [
                (printable(fork.run), "bold"),
                str(fork.fork_step),
                _fork_outcome(fork),
                cost_text(Cost(fork.cost_usd, fork.at_least), "-", brief=True),
                cost_text(Cost(fork.saved_usd, fork.saved_at_least), "-", brief=True),
                where + " (diverged before the cut)" * fork.diverged_before_cut,
            ]
        )
    table(["FORK", "CUT", "OUTCOME", "COST", "SAVED", "FIRST DIVERGENCE"], rows, _NUMBERS)


def _fork_outcome(fork: ForkView) -> Cell:
    if fork.passed in (None, fork.outcome == "success"):
        return _coloured(fork.outcome)
    return f"{fork.outcome}, check {'passed' if fork.passed else 'failed'}", "yellow"


def print_tape(tape: Tape, ending_first: bool = False) -> None:
    """A terminal shows the last lines, and a reader of pages the first."""
    view = run_view(tape)
    summary, fork = view.summary, view.fork
    facts = [
        extent(summary),
        tokens(summary.tokens),
        costs_text(summary),
        duration(summary.duration_ns),
    ]
    if fork:
        facts.append(f"{kinship(summary)} of {printable(fork.parent)} at step {fork.step}")
    if stale := summary.stale_steps:
        facts.append(f"{count(stale, 'step')} answered before a change to the question")
    outcome = summary.outcome, _COLOURS.get(summary.outcome, "")
    emit(
        [Text.assemble((printable(summary.run), "bold"), "  ", outcome, "  ", ", ".join(facts)), ""]
    )
    if view.ending and ending_first:
        emit([*_ending_lines(view.ending), ""])
    header = [
        "STEP",
        "KIND",
        "NAME",
        *(["SOURCE"] if fork else []),
        "STATUS",
        "TOKENS",
        "COST",
        "TIME",
        "OUTPUT",
    ]
    rows: list[list[Cell]] = []
    names = labels(tape, step_name)
    for step in tape.steps:
        row = step_row(tape, step)
        source = [_coloured(source_text(tape, step))] if fork else []
        name = printable(names[step])
        rows.append(
            [
                str(row.index),
                row.kind,
                name,
                *source,
                _status(row),
                *_measures(row),
                listed_gist(tape, step),
            ]
        )
        if isinstance(step, ToolStep):
            rows += outside_rows(tape, step.outside, _OUTSIDE_LISTED)
        rows += file_rows(file_views(tape, step), len(header))
    own, own_files = tape.outside_of_run, file_views(tape, None)
    if own or own_files:
        rows.append(["", "run", ("in no tool step:", "dim"), *[""] * (len(header) - 3)])
        rows += [*outside_rows(tape, own), *file_rows(own_files, len(header))]
    table(header, rows, _NUMBERS)
    if view.gaps:
        emit(["", *map(_gap_line, view.gaps)])
    if view.ending and not ending_first:
        emit(["", *_ending_lines(view.ending)])


def _ending_lines(ending: Ending) -> Iterator[Text | str]:
    yield Text(printable(ending.text), "red")
    if ending.error_output:
        yield from (Text("last error output", "cyan"), paragraphs(ending.error_output, "  "))


def _gap_line(gap: GapSummary) -> Text:
    return Text(printable(str(gap)), "yellow")


def _status(row: StepRow) -> tuple[str, str]:
    last_try = f" (try {len(row.attempts) + 1})" if row.attempts else ""
    if note := "drifted" if row.drifted else row.stop_reason:
        word = note.replace("_", " ")
        if row.status == "ok":
            return word + last_try, "yellow"
        last_try += f" ({word})"
    return row.status + last_try, _COLOURS.get(row.status, "")


def _measures(row: StepRow) -> list[str]:
    """Tokens, cost and time. A dash is an unknown figure, and a blank one that does not apply."""
    billed = [_number(row.tokens), dollars(row.cost_usd)] if row.kind == "llm" else ["", ""]
    return [*billed, "" if row.duration_ns is None else duration(row.duration_ns)]


def print_step(tape: Tape, step: Step, history: bool) -> None:
    row = step_row(tape, step)
    facts = [
        "" if row.tokens is None else f"{row.tokens:,} tokens",
        dollars(row.cost_usd, ""),
        "" if row.duration_ns is None else duration(row.duration_ns),
        source_text(tape, step),
    ]
    title = f"{printable(tape.info.run)}, step {row.index}: {printable(step_name(step))}"
    lines: list[Text | str] = [
        Text.assemble((title, "bold"), "  ", _status(row), "  ", ", ".join(filter(None, facts)))
    ]
    match step:
        case ModelStep():
            sections = _model_sections(step, history)
        case ToolStep():
            sections = _tool_sections(tape, step, row)
        case _:
            assert_never(step)
    for heading, body in sections:
        lines += ["", Text(printable(heading), "cyan"), *([paragraphs(body, "  ")] if body else [])]
    if files := file_views(tape, step):
        lines += ["", *file_lines(files, in_full=True)][:-1]
    for gap in gaps_of(tape):
        if row.index in gap.steps:
            lines += ["", _gap_line(gap)]
    emit(lines)


def _tool_sections(tape: Tape, step: ToolStep, row: StepRow) -> Iterator[tuple[str, str]]:
    yield "arguments", unescaped(as_text(step.call.arguments))
    if row.context:
        yield "context", as_text(row.context)
    yield from outside_sections(tape, step.outside)
    result = "\n".join(filter(None, [unescaped(gist(step)), value_text(media_beside(step))]))
    yield "result", result if step.has_result else "(no later request carried one)"
    if step.reply and (step.edited or step.restored):
        yield "result that the agent sent", unescaped(value_text(step.reply.content))


def _model_sections(step: ModelStep, history: bool) -> Iterator[tuple[str, str]]:
    call, request = step.call, step.call.sent
    envelope = request.envelope
    route = f"{envelope.method} {envelope.path}"
    if not envelope.api.conversational or envelope.blob:
        yield route, _excerpt(request_body(request))
    else:
        setup = envelope.setup()
        tools = ", ".join(
            as_text(tool.get("name") or tool.get("type") or tool) for tool in setup.tools
        )
        settings = [f"{name}: {as_text(value)}" for name, value in setup.parameters.items()]
        yield route, "\n".join(settings + [f"tools: {tools}"] * bool(tools))
        skipped = 0 if history or step.parent is None else _earlier_messages(step)
        if setup.system and not skipped:
            yield "system", value_text(setup.system)
        if skipped:
            yield f"{count(skipped, 'earlier message')} (--history shows them)", ""
        for index, entry in enumerate(request.history.entries(skipped), skipped):
            yield f"message {index} ({entry.message.role})", _message_text(entry.message)
    for number, attempt in enumerate(step.attempts, 1):
        yield f"try {number}: {attempt.response.status or 'no answer'}", ""
    if call.dropped:
        yield "dropped from the request", "\n".join(call.dropped)
    heading = "answer" + (f" (cut by the {call.response.cut})" if call.response.cut else "")
    heading += " (given before its question changed)" * call.stale
    answer = step.provider_answer
    heading += f" ({STOP_WORDS[stop]})" if (stop := stop_reason(answer)) else ""
    if answer.message.parts or answer.error is None:
        yield heading, value_text(answer.message) or _excerpt(call.response.body)
    if answer.error is not None:
        yield (
            f"error (HTTP {call.response.status})" if call.response.status else "error",
            answer.error,
        )


def _message_text(message: Message) -> str:
    texts = ((part, value_text((part,))) for part in message.parts)
    return "\n".join(unescaped(t) if isinstance(p, ToolResult) else t for p, t in texts if t)


def _earlier_messages(step: ModelStep) -> int:
    """How many of a step's messages come before the answer that it continues."""
    turns = [turn for turn in step.call.sent.history.recent if turn.entries[0].from_model]
    return turns[-1].start if turns else 0


def _excerpt(body: bytes) -> str:
    more = f"… ({len(body):,} bytes in all; --json has them)" if len(body) > _BYTES_SHOWN else ""
    return body[:_BYTES_SHOWN].decode(errors="replace") + more
