"""Runs, diffs and forks in the shapes that `--json` prints and Python returns."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from msgspec import Raw, Struct

from playhead.compare.run_diff import Aligned, Comparison, Divergence
from playhead.model.gaps import GapSummary, gaps_of
from playhead.model.records import Call, Request, Response, Source
from playhead.model.runs import Origin, Outcome, Summary
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import Json
from playhead.providers.pricing import cost_usd
from playhead.providers.reader import request_body
from playhead.providers.rendering import dialect_of
from playhead.views.summary import spend, summarise

Status: TypeAlias = Literal["ok", "error", "cut", "pending", "lost"]


class Delta(Struct, frozen=True):
    """The second run less the first; None where either is unknown."""

    steps: int
    tokens: int | None
    cost_usd: float | None
    duration_ns: int
    errors: int


class Diff(Struct, frozen=True):
    a: Summary
    b: Summary
    aligned: list[Aligned]
    first_divergence: Divergence | None
    delta: Delta


class ForkView(Struct, frozen=True):
    run: str
    fork_id: str
    fork_step: int
    outcome: Outcome
    cost_usd: float | None
    """Of the live calls."""
    saved_usd: float | None
    """What the replayed calls had cost."""
    first_divergence: Divergence | None
    delta: Delta
    diverged_before_cut: bool
    passed: bool | None = None
    """The verdict on a trial that counts."""


class Forks(Struct, frozen=True):
    parent: str
    forks: list[ForkView]


class Attempt(Struct, frozen=True):
    status: int | None
    cut: str | None
    duration_ns: int


class StepView(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """In a fork, `request` and `response` are the provider's side."""

    index: int
    kind: Literal["llm", "tool", "agent"]
    name: str
    model: str | None
    tool: str | None
    status: Status
    source: Source
    request: Json
    response: Json
    tokens: int | None
    cost_usd: float | None
    start_ns: int
    duration_ns: int | None
    error: str | None
    cut: str | None
    attempts: list[Attempt]
    input_tokens: int | None = None
    output_tokens: int | None = None
    method: str | None = None
    path: str | None = None
    http_status: int | None = None
    streamed: bool | None = None
    output: str | None = None
    continues: int | None = None
    agent_request: Json = None
    agent_response: Json = None
    dropped: tuple[str, ...] = ()
    stale: bool = False
    otel_trace_id: str | None = None


class TapeView(Struct):
    run: str
    trace_id: str
    outcome: Outcome
    fork: Origin | None
    summary: Summary
    gaps: list[GapSummary]
    next_cursor: str | None
    steps: list[StepView]


def diff_view(comparison: Comparison) -> Diff:
    a, b = summarise(comparison.a), summarise(comparison.b)
    delta = Delta(
        b.steps - a.steps,
        None if a.tokens is None or b.tokens is None else b.tokens - a.tokens,
        None if a.cost_usd is None or b.cost_usd is None else round(b.cost_usd - a.cost_usd, 10),
        b.duration_ns - a.duration_ns,
        b.errors - a.errors,
    )
    return Diff(a, b, comparison.aligned, comparison.first_divergence, delta)


def fork_costs(fork: Tape) -> tuple[float | None, float | None]:
    """What a fork's live calls cost, and what its replayed ones saved."""
    live = [step for step in fork.model_steps if step.source == "live"]
    replayed = [step for step in fork.model_steps if step.source == "recorded"]
    return spend(fork, live).cost_usd, spend(fork, replayed).cost_usd


def fork_view(parent: Tape, fork: Tape) -> ForkView:
    origin = fork.info.fork
    assert origin is not None
    diff = diff_view(Comparison(parent, fork))
    first = diff.first_divergence
    parts_at = None if first is None else first.b if first.a is None else first.a
    return ForkView(
        fork.info.run,
        origin.id,
        origin.step,
        fork.info.outcome,
        *fork_costs(fork),
        diff.first_divergence,
        diff.delta,
        parts_at is not None and parts_at < origin.step,
        origin.trial.verdict.passed if origin.trial and origin.trial.verdict else None,
    )


def tape_view(tape: Tape, steps: list[StepView], next_cursor: str | None = None) -> TapeView:
    info = tape.info
    return TapeView(
        info.run,
        info.trace_id,
        info.outcome,
        info.fork,
        summarise(tape),
        gaps_of(tape),
        next_cursor,
        steps,
    )


def step_views(tape: Tape, steps: Iterable[Step]) -> Iterator[StepView]:
    """One at a time: with every history spelled out, they grow with the square of the run."""
    for step in steps:
        yield _model_view(tape, step) if isinstance(step, ModelStep) else _tool_view(tape, step)


def status_of(step: Step) -> Status:
    if isinstance(step, ModelStep) and step.call.response.cut and step.call.response.status:
        return "cut"
    if step.failed:
        return "error"
    if isinstance(step, ModelStep):
        return "lost" if step.call.trace_gap("answer") else "ok"
    return "ok" if step.has_result or step.kind == "agent" else "lost" if step.trace else "pending"


def _model_view(tape: Tape, step: ModelStep) -> StepView:
    call, answer = step.call, step.provider_answer
    envelope, usage = call.sent.envelope, answer.usage
    return StepView(
        index=step.index,
        kind="llm",
        name=envelope.api.name,
        model=step.model or None,
        tool=None,
        status=status_of(step),
        source=step.source,
        request=_request(call.sent),
        response=_response(call.sent, call.provider_response or call.response),
        tokens=usage.total if usage else None,
        cost_usd=cost_usd(step, answer, tape.info.start_ns),
        start_ns=tape.info.start_ns + call.start_us * 1000,
        duration_ns=call.duration_us * 1000,
        error=answer.error,
        cut=call.response.cut,
        attempts=[_attempt(each) for each in step.attempts],
        input_tokens=usage.input if usage else None,
        output_tokens=usage.output if usage else None,
        method=envelope.method,
        path=envelope.path,
        http_status=call.response.status,
        streamed=call.request.envelope.delivery != "whole",
        output=answer.message.text,
        continues=step.parent.index if step.parent else None,
        agent_request=_request(call.request) if call.provider_request else None,
        dropped=call.dropped,
        stale=call.stale,
        otel_trace_id=step.trace.trace_id if step.trace else None,
    )


def _attempt(call: Call) -> Attempt:
    return Attempt(call.response.status, call.response.cut, call.duration_us * 1000)


def _tool_view(tape: Tape, step: ToolStep) -> StepView:
    start, duration = tool_time_us(step)
    return StepView(
        index=step.index,
        kind=step.kind,
        name=step.call.name,
        model=None,
        tool=step.call.name if step.kind == "tool" else None,
        status=status_of(step),
        source=step.source,
        request=step.call.arguments,
        response=step.result,
        tokens=None,
        cost_usd=None,
        start_ns=tape.info.start_ns + start * 1000,
        duration_ns=None if duration is None else duration * 1000,
        error=step.run.error.message if step.run and step.run.error else None,
        cut=None,
        attempts=[],
        agent_response=step.reply.content if step.edited and step.reply else None,
        otel_trace_id=step.trace.trace_id if step.trace else None,
    )


def tool_time_us(step: ToolStep) -> tuple[int, int | None]:
    """Without a record of its own, a tool has the time between the answer and the next request."""
    if step.run:
        return step.run.start_us, step.run.duration_us
    start = step.issuer.call.end_us if step.issuer else 0
    if step.carrier is None:
        return start, None
    return start, max([*step.carrier.attempts, step.carrier.call][0].start_us - start, 0)


def _request(request: Request) -> Json:
    body = request_body(request)
    return _bytes(body) if request.envelope.blob else Raw(body)


def _response(request: Request, response: Response) -> Json:
    return dialect_of(request.envelope).whole_body(response) or _bytes(response.body)


def _bytes(body: bytes) -> str | None:
    return body.decode(errors="replace") or None
