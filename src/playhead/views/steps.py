"""A step as the API, the terminal and the console present it.

Each `match` on the kind of step ends in `assert_never`, so mypy lists what a new kind needs.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias, assert_never
from weakref import WeakKeyDictionary

from msgspec import Raw, Struct, structs

from playhead.model import messages
from playhead.model.records import Call, Request, Response, Source
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import Json, JsonObject, as_text
from playhead.model.wording import value_text
from playhead.profiles.steps import sub_agent_steps
from playhead.providers.pricing import cost_usd
from playhead.providers.reader import request_body
from playhead.providers.rendering import dialect_of
from playhead.views.files import FileView, file_views
from playhead.views.outside import OutsideView, outside_views
from playhead.views.readable import unescaped_start

Status: TypeAlias = Literal["ok", "error", "cut", "pending", "lost"]
StopReason: TypeAlias = Literal["token_limit", "filtered", "refusal"]

STOP_WORDS: dict[StopReason, str] = {
    "token_limit": "cut off at the token limit",
    "filtered": "refused or filtered by the provider",
    "refusal": "refused by the model",
}
_SOURCES = ("webSearchQueries", "groundingChunks", "url_citation", "executed_tools")


class Attempt(Struct, frozen=True):
    """A try that failed, after which the request was sent again."""

    status: int | None
    cut: str | None
    duration_ns: int


class StepRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is shown of a step, without its bodies. It is cheap enough for listing a long run."""

    index: int
    kind: Literal["llm", "tool", "agent"]
    name: str
    """Of the API, the tool or the agent. People are shown `step_name`."""
    model: str | None
    tool: str | None
    status: Status
    source: Source
    tokens: int | None
    cost_usd: float | None
    start_ns: int
    duration_ns: int | None
    """Of the last try. The earlier ones are in `attempts`."""
    error: str | None
    cut: str | None
    attempts: list[Attempt]
    input_tokens: int | None = None
    output_tokens: int | None = None
    method: str | None = None
    path: str | None = None
    http_status: int | None = None
    streamed: bool | None = None
    continues: int | None = None
    dropped: tuple[str, ...] = ()
    stale: bool = False
    context: JsonObject | None = None
    """The data beside its arguments that a marked tool could read."""
    otel_trace_id: str | None = None
    stop_reason: StopReason | None = None
    """Only where the model did not finish its answer."""
    drifted: bool = False
    """The tool gave another result than in the recording, and the model saw the recorded one."""
    inside: int | None = None
    """The tool step whose sub-agent took this one."""


class StepView(StepRow, frozen=True, kw_only=True, omit_defaults=True):
    """A step with its bodies. In a fork, `request` and `response` are the provider's side."""

    request: Json
    response: Json
    output: str | None = None
    agent_request: Json = None
    agent_response: Json = None
    outside: Sequence[OutsideView] = ()
    """The calls that a tool made. It is always sent, if only as an empty list."""
    files: Sequence[FileView] = ()
    """What it changed in the workspace. It is sent only for a run that has one."""


def step_row(tape: Tape, step: Step) -> StepRow:
    match step:
        case ModelStep():
            return _model_row(tape, step)
        case ToolStep():
            return _tool_row(tape, step)
        case _:
            assert_never(step)


def step_view(tape: Tape, step: Step) -> StepView:
    match step:
        case ModelStep():
            return _model_view(tape, step)
        case ToolStep():
            return _tool_view(tape, step)
        case _:
            assert_never(step)


def step_views(tape: Tape, steps: Iterable[Step]) -> Iterator[StepView]:
    """Lazy, because each request repeats its history: together they grow quadratically."""
    return (step_view(tape, step) for step in steps)


def step_name(step: Step) -> str:
    """The model of a conversation, the API of any other model call, or the tool."""
    match step:
        case ModelStep():
            api = step.request.envelope.api
            return step.model if api.conversational and step.model else api.name
        case ToolStep():
            return step.call.name
        case _:
            assert_never(step)


def gist(step: Step) -> str:
    """The step's answer, result or error as plain text."""
    match step:
        case ModelStep():
            return _model_gist(step)
        case ToolStep():
            return _tool_gist(step)
        case _:
            assert_never(step)


def listed_gist(tape: Tape, step: Step) -> str:
    """The start of the gist. A coding agent's calls read better as commands and short paths."""
    workspace = tape.info.workspace
    if workspace and isinstance(step, ModelStep) and step.tools and not step.answer.error:
        said = [step.answer.message.text, *(_call_text(tool.call) for tool in step.tools)]
        text = " \N{MIDDLE DOT} ".join(filter(None, said))
    else:
        text = unescaped_start(gist(step))
    return text.replace(f"{workspace.root}/", "") if workspace else text


def _call_text(call: messages.ToolCall) -> str:
    given = call.arguments.values() if isinstance(call.arguments, dict) else [call.arguments]
    return f"{call.name}({', '.join(as_text(each) for each in given if each is not None)})"


def source_text(tape: Tape, step: Step) -> str:
    """Where a fork's step came from. Empty in any other run."""
    if tape.is_try and isinstance(step, ToolStep):
        return "not run"
    return step.source if tape.info.fork else ""


def output_noun(step: Step) -> str:
    """What a sentence calls the thing that the step gave back."""
    match step:
        case ModelStep():
            return "answer"
        case ToolStep():
            return "result"
        case _:
            assert_never(step)


def sources_of(step: ModelStep) -> list[Json]:
    """What the provider's own tools found, where that stands beside the answer's message."""
    response = step.call.provider_response or step.call.response
    if not any(f'"{name}"'.encode() in response.body for name in _SOURCES):
        return []
    found: list[Json] = []
    left: list[Json] = [dialect_of(step.call.sent.envelope).whole_body(response)]
    for value in left:
        if isinstance(value, dict):
            found += [value[name] for name in _SOURCES if value.get(name)]
            left += value.values()
        elif isinstance(value, list):
            left += value
    return found


def stop_reason(answer: messages.Answer) -> StopReason | None:
    if answer.refused:
        return "refusal"
    return "filtered" if answer.blocked else "token_limit" if answer.truncated else None


_owners: WeakKeyDictionary[Tape, dict[int, int]] = WeakKeyDictionary()


def _inside(tape: Tape, step: Step) -> int | None:
    if tape not in _owners:
        owners = sub_agent_steps(tape)
        marked = {tool.run.order: tool for tool in tape.tool_steps if tool.run}
        for each in tape.steps:
            record = each.call if isinstance(each, ModelStep) else each.run
            if record and record.inside is not None and (owner := marked.get(record.inside)):
                tools = each.tools if isinstance(each, ModelStep) else []
                owners |= dict.fromkeys([each, *tools], owner)
        _owners[tape] = {a.index: b.index for a, b in owners.items() if b.index < a.index}
    return _owners[tape].get(step.index)


def first_try_us(step: ModelStep) -> int:
    """When the request was first sent, since the start of the run."""
    return (step.attempts[0] if step.attempts else step.call).start_us


def raised_by(step: ToolStep) -> str | None:
    """The exception's type and message, unless an edit has replaced it with a result."""
    if step.run is None or step.run.error is None or step.edited:
        return None
    return f"{step.run.error.type.rpartition(':')[2]}: {step.run.error.message}"


def _model_row(tape: Tape, step: ModelStep) -> StepRow:
    call, answer = step.call, step.provider_answer
    envelope, usage = call.sent.envelope, answer.usage
    return StepRow(
        index=step.index,
        kind="llm",
        name=envelope.api.name,
        model=step.model or None,
        tool=None,
        status=_model_status(step),
        source=step.source,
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
        continues=step.parent.index if step.parent else None,
        dropped=call.dropped,
        stale=call.stale,
        stop_reason=stop_reason(answer),
        inside=_inside(tape, step),
        otel_trace_id=step.trace.trace_id if step.trace else None,
    )


def _model_view(tape: Tape, step: ModelStep) -> StepView:
    call = step.call
    return StepView(
        **structs.asdict(_model_row(tape, step)),
        request=_request(call.sent),
        response=_response(call.sent, call.provider_response or call.response),
        output=step.provider_answer.message.text,
        agent_request=_request(call.request) if call.provider_request else None,
        outside=[],
        files=_files(tape, step),
    )


def _model_status(step: ModelStep) -> Status:
    if step.call.response.cut and step.call.response.status:
        return "cut"
    if step.failed:
        return "error"
    return "lost" if step.call.trace_gap("answer") else "ok"


def _model_gist(step: ModelStep) -> str:
    parts = [part for part in step.answer.message.parts if not isinstance(part, messages.Reasoning)]
    # Opaque parts go last, so that the text survives when the gist is cut to one line.
    parts.sort(key=lambda part: isinstance(part, messages.Other))
    envelope, stop = step.request.envelope, stop_reason(step.answer)
    unsaid = f"({STOP_WORDS[stop]})" if stop else f"{envelope.method} {envelope.path}"
    return step.answer.error or value_text(tuple(parts)) or unsaid


def _attempt(call: Call) -> Attempt:
    return Attempt(call.response.status, call.response.cut, call.duration_us * 1000)


def _request(request: Request) -> Json:
    body = request_body(request)
    return _bytes(body) if request.envelope.blob else Raw(body)


def _response(request: Request, response: Response) -> Json:
    return dialect_of(request.envelope).whole_body(response) or _bytes(response.body)


def _bytes(body: bytes) -> str | None:
    return body.decode(errors="replace") or None


def _tool_row(tape: Tape, step: ToolStep) -> StepRow:
    run, status = step.run, _tool_status(step)
    start, duration = _tool_time_us(step)
    return StepRow(
        index=step.index,
        kind=step.kind,
        name=step.call.name,
        model=None,
        tool=step.call.name if step.kind == "tool" else None,
        status=status,
        source=step.source,
        tokens=None,
        cost_usd=None,
        start_ns=tape.info.start_ns + start * 1000,
        duration_ns=None if duration is None else duration * 1000,
        error=run.error.message if run and run.error else None,
        cut="agent" if status == "cut" else None,
        attempts=[],
        context=run.context if run and run.context else None,
        drifted=step.restored is not None and not (step.restored.is_noise or step.edited),
        inside=_inside(tape, step),
        otel_trace_id=step.trace.trace_id if step.trace else None,
    )


def _tool_view(tape: Tape, step: ToolStep) -> StepView:
    return StepView(
        **structs.asdict(_tool_row(tape, step)),
        request=step.call.arguments,
        response=step.result,
        agent_response=step.reply.content
        if step.reply and (step.edited or step.restored)
        else None,
        outside=outside_views(tape, step.outside),
        files=_files(tape, step),
    )


def _files(tape: Tape, step: Step) -> Sequence[FileView]:
    return file_views(tape, step) if tape.info.workspace else ()


def _tool_status(step: ToolStep) -> Status:
    if step.run and step.run.cancelled and not step.edited:
        return "cut"
    if step.failed:
        return "error"
    if step.has_result or step.kind == "agent":
        return "ok"
    return "lost" if step.trace else "pending"


def _tool_gist(step: ToolStep) -> str:
    if raised := raised_by(step):
        return raised
    has_output = step.has_result and not (step.kind == "agent" and step.result is None)
    return value_text(step.result) if has_output else ""


def _tool_time_us(step: ToolStep) -> tuple[int, int | None]:
    """Without a record of its own, a tool has the time between the answer and the next request."""
    if step.run:
        return step.run.start_us, step.run.duration_us
    start = step.issuer.call.end_us if step.issuer else 0
    if step.carrier is None:
        return start, None
    return start, max(first_try_us(step.carrier) - start, 0)
