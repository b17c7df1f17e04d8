"""Reads chat completions requests into the form that is compared."""

from playhead.model.messages import (
    Media,
    Message,
    Other,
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
    read_call,
    read_content,
    read_result,
    renamed,
    rest,
    string,
    tidy,
)

HISTORY_FIELDS: tuple[str, ...] = ("messages",)

_STRUCTURED = frozenset(
    {
        "audio",
        "function_call",
        "functions",
        "prediction",
        "reasoning",
        "response_format",
        "tool_choice",
        "tools",
        "web_search_options",
    }
)
_REASONING_FIELDS = ("reasoning", "reasoning_content")
_MEDIA_SOURCES = ("url", "file_data", "file_id", "data")


def read_message(item: JsonObject) -> Message:
    role, content = string(item.get("role")), item.get("content")
    if role == "tool":
        extra = rest(item, "role", "content", "tool_call_id")
        call_id = string(item.get("tool_call_id"))
        return Message(role, (ToolResult(call_id, read_result(content, _read_part), "", extra),))
    if role == "function":
        extra = rest(item, "role", "content", "name")
        return Message(role, (ToolResult("", content, string(item.get("name")), extra),))
    parts = read_content(content, _read_part)
    extra = rest(item, "role", "content")
    if not extra:
        return Message(role, parts)
    for name in _REASONING_FIELDS:
        if isinstance(extra.get(name), str):
            parts = (Reasoning(extra.pop(name), {"field": name}), *parts)
    if isinstance(extra.get("tool_calls"), list):
        parts += tuple([_read_tool_call(call) for call in extra.pop("tool_calls")])
    if isinstance(legacy := extra.get("function_call"), dict) and legacy.get("name"):
        del extra["function_call"]
        others = {"type": "function_call", **rest(legacy, "name", "arguments")}
        parts += (read_call("", legacy["name"], legacy.get("arguments"), others),)
    return Message(role, parts, extra)


def _read_tool_call(call: JsonObject) -> ToolCall:
    if call.get("type") == "custom":
        custom = call["custom"]
        extra = rest(call, "id", "index", "custom") | rest(custom, "name", "input")
        return ToolCall(string(call.get("id")), string(custom["name"]), custom.get("input"), extra)
    function = call["function"]
    extra = rest(call, "id", "index", "function") | rest(function, "name", "arguments")
    if extra.get("type") == "function":
        del extra["type"]
    return read_call(call.get("id"), function.get("name"), function.get("arguments"), extra)


def _read_part(part: JsonObject) -> Part:
    match part:
        case {"type": "text", "text": str(text)}:
            return Text(text, rest(part, "type", "text"))
        case {"type": "thinking", "thinking": list(thoughts)}:
            texts = [each.get("text") for each in thoughts]
            plain = all(each.keys() == {"type", "text"} for each in thoughts)
            return Reasoning("".join(texts), rest(part, "thinking")) if plain else Other(rest(part))
        case {"type": str(kind)} if isinstance(media := part.get(kind), dict):
            for name in _MEDIA_SOURCES:
                if isinstance(media.get(name), str):
                    inner = {"as": name, **rest(media, name)}
                    return Media(media[name], rest(part, kind) | {kind: inner})
    return Other(rest(part))


def normalise(name: str, value: Json) -> Json:
    return tidy(value) if name in _STRUCTURED else value


def read_setup(settings: JsonObject) -> Setup:
    return Setup(
        tools=tuple(map(_read_tool, settings.get("tools", ()))),
        parameters=renamed(settings, {"max_completion_tokens": "max_tokens"}, "tools"),
    )


def _read_tool(tool: JsonObject) -> JsonObject:
    if not isinstance(function := tool.get("function"), dict):
        return tool
    extra = rest(function, "name", "description", "parameters") | rest(tool, "type", "function")
    return function_tool(
        function.get("name"), function.get("description"), function.get("parameters"), extra
    )
