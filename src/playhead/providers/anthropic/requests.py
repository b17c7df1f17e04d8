"""Reads Anthropic Messages requests into the form that is compared."""

from playhead.model.messages import (
    Media,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from playhead.model.records import Setup
from playhead.model.values import Json, JsonObject
from playhead.providers.fields import (
    function_tool,
    read_content,
    read_other,
    read_result,
    renamed,
    rest,
    string,
    tidy,
)

HISTORY_FIELDS: tuple[str, ...] = ("messages",)

_STRUCTURED = frozenset(
    {
        "container",
        "context_management",
        "mcp_servers",
        "output_config",
        "output_format",
        "thinking",
        "tool_choice",
        "tools",
    }
)


def read_message(item: JsonObject) -> Message:
    parts = read_content(item.get("content"), read_block)
    return Message(string(item.get("role")), parts, rest(item, "role", "content"))


def read_block(block: JsonObject) -> Part:
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text, tidy(rest(block, "type", "text")) if len(block) > 2 else {})
        case {"type": "tool_use", "name": str(name)}:
            extra = rest(block, "type", "id", "name", "input")
            return ToolCall(string(block.get("id")), name, block.get("input"), extra)
        case {"type": "tool_result"}:
            content = read_result(block.get("content"), read_block)
            extra = rest(block, "type", "tool_use_id", "content")
            return ToolResult(string(block.get("tool_use_id")), content, "", extra)
        case {"type": "thinking", "thinking": str(text)}:
            return Reasoning(text, rest(block, "type", "thinking"))
        case {"type": "redacted_thinking"}:
            return Reasoning("", rest(block))
        case {"source": {"type": "base64", "media_type": str(kind), "data": str(data)} as source}:
            inner = rest(source, "media_type", "data")
            return Media(f"data:{kind};base64,{data}", rest(block) | {"source": inner})
        case {"source": {"url": str(place)} | {"file_id": str(place)} as source}:
            inner = {name: value for name, value in rest(source).items() if value != place}
            return Media(place, rest(block) | {"source": inner})
        case _:
            return read_other(block)


def normalise(name: str, value: Json) -> Json:
    if name != "system":
        return tidy(value) if name in _STRUCTURED else value
    match tidy(value):
        case [{"type": "text", "text": str(text), **others}] if not others:
            return text
        case blocks:
            return blocks


def read_setup(settings: JsonObject) -> Setup:
    return Setup(
        read_content(settings.get("system"), read_block),
        tuple(map(_read_tool, settings.get("tools", ()))),
        renamed(settings, {"stop_sequences": "stop"}, "system", "tools"),
    )


def _read_tool(tool: JsonObject) -> JsonObject:
    if tool.get("input_schema") is None:
        return tool
    extra = rest(tool, "type", "name", "description", "input_schema")
    return function_tool(tool.get("name"), tool.get("description"), tool["input_schema"], extra)
