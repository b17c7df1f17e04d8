"""Runs, steps and forks as a terminal shows them."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.text import Text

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
from playhead.model.gaps import gaps_of
from playhead.model.runs import Summary
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import as_text, printable
from playhead.model.wording import gist, step_name, value_text
from playhead.providers.pricing import cost_usd
from playhead.providers.reader import request_body
from playhead.views.runs import ForkView, status_of, tool_time_us
from playhead.views.summary import stale_steps, summarise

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
            dollars(run.cost_usd),
            duration(run.duration_ns),
            f"(fork of {run.parent}) {run.input}" if run.parent else run.input,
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
        where = f"step {first.b if first.a is None else first.a}, {first.kind}" if first else "none"
        rows.append(
            [
                (printable(fork.run), "bold"),
                str(fork.fork_step),
                _fork_outcome(fork),
                dollars(fork.cost_usd),
                dollars(fork.saved_usd),
                where + " (diverged before the cut)" * fork.diverged_before_cut,
            ]
        )
    table(["FORK", "CUT", "OUTCOME", "COST", "SAVED", "FIRST DIVERGENCE"], rows, _NUMBERS)


def _fork_outcome(fork: ForkView) -> Cell:
    if fork.passed in (None, fork.outcome == "success"):
        return _coloured(fork.outcome)
    return f"{fork.outcome}, check {'passed' if fork.passed else 'failed'}", "yellow"


def print_tape(tape: Tape) -> None:
    summary, fork = summarise(tape), tape.info.fork
    facts = [
        count(summary.steps, "step"),
        tokens(summary.tokens),
        dollars(summary.cost_usd, "unknown cost"),
        duration(summary.duration_ns),
    ]
    if fork:
        facts.append(f"fork of {printable(fork.parent)} at step {fork.step}")
    if stale := stale_steps(tape):
        facts.append(f"{count(stale, 'step')} answered before a change to the question")
    outcome = summary.outcome, _COLOURS.get(summary.outcome, "")
    emit(
        [Text.assemble((printable(summary.run), "bold"), "  ", outcome, "  ", ", ".join(facts)), ""]
    )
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
    rows = []
    for step in tape.steps:
        source = [_coloured(step.source)] if fork else []
        rows.append(
            [
                str(step.index),
                step.kind,
                printable(step_name(step)),
                *source,
                _status(step),
                *_measures(tape, step),
                gist(step),
            ]
        )
    table(header, rows, _NUMBERS)
    if lacks := gaps_of(tape):
        emit(["", *(Text(printable(str(lack)), "yellow") for lack in lacks)])


def _status(step: Step) -> Cell:
    status = status_of(step)
    tries = len(step.attempts) + 1 if isinstance(step, ModelStep) else 1
    return status + (f" (try {tries})" if tries > 1 else ""), _COLOURS.get(status, "")


def _measures(tape: Tape, step: Step) -> list[str]:
    if isinstance(step, ToolStep):
        _, took = tool_time_us(step)
        return ["", "", "" if took is None else duration(took * 1000)]
    answer = step.provider_answer
    cost = cost_usd(step, answer, tape.info.start_ns)
    return [
        _number(answer.usage.total if answer.usage else None),
        dollars(cost),
        duration(step.call.duration_us * 1000),
    ]


def print_step(tape: Tape, step: Step, history: bool) -> None:
    status = _status(step)
    assert isinstance(status, tuple)
    used, cost, took = _measures(tape, step)
    facts = [
        f"{used} tokens" if used.strip("-") else "",
        cost.strip("-"),
        took,
        step.source if tape.info.fork else "",
    ]
    title = f"{printable(tape.info.run)}, step {step.index}: {printable(step_name(step))}"
    lines: list[Text | str] = [
        Text.assemble((title, "bold"), "  ", status, "  ", ", ".join(filter(None, facts)))
    ]
    sections = (
        _model_sections(step, history) if isinstance(step, ModelStep) else _tool_sections(step)
    )
    for heading, body in sections:
        lines += ["", Text(printable(heading), "cyan"), *([paragraphs(body, "  ")] if body else [])]
    for lack in gaps_of(tape):
        if step.index in lack.steps:
            lines += ["", Text(printable(str(lack)), "yellow")]
    emit(lines)


def _tool_sections(step: ToolStep) -> Iterator[tuple[str, str]]:
    yield "arguments", as_text(step.call.arguments)
    yield "result", gist(step) if step.has_result else "(no later request carried one)"
    if step.edited and step.reply:
        yield "result that the agent sent", value_text(step.reply.content)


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
        known = 0 if history or step.parent is None else _known(step)
        if setup.system and not known:
            yield "system", value_text(setup.system)
        if known:
            yield f"{count(known, 'earlier message')} (--history shows them)", ""
        for index, entry in enumerate(request.history.entries(known), known):
            yield f"message {index} ({entry.message.role})", value_text(entry.message)
    for number, attempt in enumerate(step.attempts, 1):
        yield f"try {number}: {attempt.response.status or 'no answer'}", ""
    if call.dropped:
        yield "dropped from the request", "\n".join(call.dropped)
    heading = "answer" + (f" (cut by the {call.response.cut})" if call.response.cut else "")
    heading += " (given before its question changed)" * call.stale
    answer = step.provider_answer
    if answer.message.parts or answer.error is None:
        yield heading, value_text(answer.message) or _excerpt(call.response.body)
    if answer.error is not None:
        yield (
            f"error (HTTP {call.response.status})" if call.response.status else "error",
            answer.error,
        )


def _known(step: ModelStep) -> int:
    """How many of a step's messages come before the answer that it continues."""
    turns = [turn for turn in step.call.sent.history.recent if turn.entries[0].from_model]
    return turns[-1].start if turns else 0


def _excerpt(body: bytes) -> str:
    more = f"… ({len(body):,} bytes in all; --json has them)" if len(body) > _BYTES_SHOWN else ""
    return body[:_BYTES_SHOWN].decode(errors="replace") + more
