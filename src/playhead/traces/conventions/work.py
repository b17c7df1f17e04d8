"""Puts the span of a tool or an agent together as a step."""

from contextlib import suppress
from typing import Literal

from playhead.model.records import LOST, Gap, ToolError
from playhead.model.values import Json, JsonObject
from playhead.traces.conventions import remedies
from playhead.traces.conventions.attributes import REDACTED, is_cut_json, load
from playhead.traces.conventions.exchanges import error_of
from playhead.traces.decoded import RawSpan
from playhead.traces.spans import Work


def work(
    span: RawSpan,
    kind: Literal["tool", "agent"],
    name: str,
    arguments: Json,
    result: Json,
    *,
    call_id: str = "",
    is_json: bool = False,
) -> Work:
    """`arguments` and `result` are attributes. `is_json`: even a plain result is in JSON."""
    gaps = []
    if loss := _loss(span, "request", arguments):
        if arguments is not None:
            gaps.append(Gap("request", f"the tool's arguments, which were {loss[0]}", loss[1]))
        arguments = None
    if loss := _loss(span, "result", result, is_json):
        if not span.failed:
            gaps.append(Gap("result", f"the tool's result, which was {loss[0]}", loss[1]))
        result = None
    result, inner_id = _unwrap(_structure(result, is_json))
    error = None
    if span.failed:
        raised, message = error_of(span)
        module, _, qualified = raised.rpartition(".")
        error = ToolError(f"{module or 'builtins'}:{qualified}", message)
    return Work(
        kind=kind,
        name=name or span.name,
        call_id=call_id or inner_id,
        arguments=_named(_structure(arguments, is_json)),
        result=result,
        error=error,
        gaps=tuple(gaps) if kind == "tool" else (),
    )


def _loss(span: RawSpan, part: str, value: Json, is_json: bool = False) -> tuple[str, str] | None:
    """What became of a value that is not whole, and the remedy."""
    if part == "result" and span.attributes.get("anthropic.content.truncated"):
        return "cut", remedies.ANTHROPIC_SIZE
    if value is None and span.dropped_attributes:
        return "dropped", remedies.COUNT
    if value is None or value == REDACTED:
        return "not captured" if value is None else "redacted", remedies.capture(span, part)
    if type(value) is str and (value.endswith(LOST) or is_cut_json(value)):
        return "cut", remedies.LENGTH
    if is_json and _structure(value, is_json) is value and type(value) is str:
        return "cut", remedies.LENGTH
    return None


def _structure(value: Json, is_json: bool) -> Json:
    if type(value) is str and (is_json or value.startswith(("{", "["))):
        with suppress(ValueError):
            return load(value)
    return value


def _named(arguments: Json) -> JsonObject:
    match arguments:
        case {"args": list(positional), "kwargs": dict(named)} if len(arguments) == 2:
            return {"args": positional, **named} if positional else named
        case {"input_str": _, "inputs": dict(named)}:
            return named
        case dict():
            return arguments
    return {} if arguments in (None, "") else {"input": arguments}


def _unwrap(result: Json) -> tuple[Json, str]:
    """LangChain's tools give a message, which holds the result and the id of its call."""
    match result:
        case (
            {"type": "tool", "content": content, "tool_call_id": str(call_id)}
            | {"type": "tool", "data": {"content": content, "tool_call_id": str(call_id)}}
            | {"output": {"lc": 1, "kwargs": {"content": content, "tool_call_id": str(call_id)}}}
        ):
            return _structure(content, is_json=False), call_id
    return result, ""
