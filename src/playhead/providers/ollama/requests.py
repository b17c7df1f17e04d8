"""Reads Ollama chat requests into the form that is compared. An empty field means the default."""

from playhead.model.messages import Media, Message, Part, Reasoning, Text, ToolCall, ToolResult
from playhead.model.records import Setup
from playhead.model.values import Json, JsonObject
from playhead.providers.fields import function_tool, read_call, renamed, rest, string

HISTORY_FIELDS: tuple[str, ...] = ("messages",)

_EMPTY: tuple[Json, ...] = ("", [], {})
# An image comes with no type, so the start of its base64 has to tell.
_IMAGE_TYPES = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}


def read_message(item: JsonObject) -> Message:
    role, text = string(item.get("role")), string(item.get("content"))
    read = ["role", "content", "images", "thinking", "tool_calls"]
    parts: list[Part] = [Reasoning(string(item["thinking"]))] if item.get("thinking") else []
    if role == "tool":
        call_id, name = string(item.get("tool_call_id")), string(item.get("tool_name"))
        parts.append(ToolResult(call_id, text, name))
        read += ["tool_call_id", "tool_name"]
    elif text:
        parts.append(Text(text))
    for data in item.get("images") or ():
        parts.append(Media(f"data:image/{_IMAGE_TYPES.get(data[:4], 'png')};base64,{data}"))
    parts += map(_read_call, item.get("tool_calls") or ())
    return Message(role, tuple(parts), rest(item, *read))


def _read_call(call: JsonObject) -> ToolCall:
    function = call["function"]
    return read_call(call.get("id"), function.get("name"), function.get("arguments"), {})


def normalise(name: str, value: Json) -> Json:
    if name == "options" and isinstance(value, dict):
        value = rest(value)
    return None if value in _EMPTY or (name == "raw" and value is False) else value


def read_setup(settings: JsonObject) -> Setup:
    system = settings.get("system")
    flat = settings | (settings.get("options") or {})
    return Setup(
        (Text(string(system)),) if system else (),
        tuple(map(_read_tool, settings.get("tools", ()))),
        renamed(flat, {"num_predict": "max_tokens"}, "options", "system", "tools"),
    )


def _read_tool(tool: JsonObject) -> JsonObject:
    function = tool["function"]
    extra = rest(function, "name", "description", "parameters")
    return function_tool(
        function.get("name"), function.get("description"), function.get("parameters"), extra
    )
