"""A tool run's part of a record's line."""

from typing import Literal

from msgspec import Raw, Struct

from playhead.model.records import (
    ToolError,
    ToolRun,
)
from playhead.model.values import Json, JsonObject, parse
from playhead.tape_files.wire import CommonFields


class WireTool(Struct, forbid_unknown_fields=True):
    name: str
    arguments: Raw
    result: Raw
    error: ToolError | None = None
    kind: Literal["tool", "agent"] = "tool"
    call_id: str = ""
    context: Raw = Raw()
    cancelled: bool = False
    result_types: Json = None


def encode_tool_run(record: ToolRun) -> JsonObject:
    tool = {"name": record.name, "arguments": record.arguments, "result": record.result}
    if record.context is not None:
        tool["context"] = record.context
    kind = record.kind != "tool" and record.kind
    optional: JsonObject = {"error": record.error, "kind": kind, "call_id": record.call_id}
    optional |= {"cancelled": record.cancelled, "result_types": record.result_types}
    return {"tool": tool | {name: value for name, value in optional.items() if value}}


def decode_tool_run(line: CommonFields, tool: WireTool) -> ToolRun:
    start, duration = line.time_us
    arguments = parse(bytes(tool.arguments))
    context = parse(bytes(tool.context)) if len(tool.context) else None
    if not isinstance(arguments, dict) or not isinstance(context, dict | None):
        raise ValueError("a tool's `arguments` and `context` must be objects")
    return ToolRun(
        order=line.n,
        start_us=start,
        duration_us=duration,
        name=tool.name,
        arguments=arguments,
        result=parse(bytes(tool.result), exact=True),
        error=tool.error,
        source=line.source,
        kind=tool.kind,
        call_id=tool.call_id,
        inside=line.inside,
        context=context,
        cancelled=tool.cancelled,
        result_types=tool.result_types,
        trace=line.trace,
    )
