"""Reads Responses requests into the form that is compared."""

from playhead.model.messages import (
    Media,
    Message,
    Part,
    Reasoning,
    Reference,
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
    read_other,
    read_result,
    renamed,
    rest,
    string,
    tidy,
)

HISTORY_FIELDS: tuple[str, ...] = ("input",)

_STRUCTURED = frozenset(
    {"context_management", "prompt", "reasoning", "text", "tool_choice", "tools"}
)
_MEDIA_SOURCES = ("image_url", "file_data", "file_url", "file_id")
# The field in which each kind of call that the agent itself runs has its arguments.
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")


def read_message(item: JsonObject) -> Message:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    match kind, item:
        case "message", _:
            parts = read_content(item.get("content"), _read_part)
            return Message(string(item.get("role")), parts, rest(item, "type", "role", "content"))
        case "item_reference", {"id": str(item_id)}:
            return Message("assistant", (Reference(item_id),), rest(item, "type", "id"))
        case "reasoning", _:
            texts = [each["text"] for each in item.get("content") or item.get("summary") or ()]
            return Message("assistant", (Reasoning("\n\n".join(texts), rest(item, "type")),))
        case _, {"call_id": str()} if kind.endswith("_call") and _run_by_agent(item):
            return Message("assistant", (_read_call(kind, item),))
        case _, {"call_id": str(call_id)} if kind.endswith("_output") and _run_by_agent(item):
            extra = rest(item, "id", "call_id", "output")
            if kind == "function_call_output":
                del extra["type"]
            content = read_result(item.get("output"), _read_part)
            return Message("tool", (ToolResult(call_id, content, "", extra),))
        case _:
            role = item.get("role") or ("user" if kind.endswith("_response") else "assistant")
            return Message(string(role), (read_other(item),))


def _run_by_agent(item: JsonObject) -> bool:
    return item.get("execution") != "server"


def _read_call(kind: str, item: JsonObject) -> ToolCall:
    if kind == "function_call":
        extra = rest(item, "type", "id", "call_id", "name", "arguments")
        return read_call(item["call_id"], item.get("name"), item.get("arguments"), extra)
    field = next((name for name in _ARGUMENTS if item.get(name) is not None), "")
    name = string(item.get("name")) or kind.removesuffix("_call")
    return ToolCall(item["call_id"], name, item.get(field), rest(item, "id", "call_id", field))


def _read_part(part: JsonObject) -> Part:
    match part:
        case {"type": "input_text" | "output_text", "text": str(text)}:
            extra = rest(part, "type", "text")
            return Text(text, {name: tidy(value) for name, value in extra.items() if value != []})
        case {"type": "refusal", "refusal": str(text)}:
            return Text(text, rest(part, "refusal"))
    for name in _MEDIA_SOURCES:
        if isinstance(part.get(name), str):
            return Media(part[name], {"as": name, **rest(part, name)})
    return read_other(part)


def normalise(name: str, value: Json) -> Json:
    if name == "conversation" and isinstance(value, dict) and value.keys() == {"id"}:
        return value["id"]
    return tidy(value) if name in _STRUCTURED else value


def read_setup(settings: JsonObject) -> Setup:
    held = ("previous_response_id", "conversation")
    return Setup(
        read_content(settings.get("instructions"), _read_part),
        tuple(map(_read_tool, settings.get("tools", ()))),
        renamed(settings, {"max_output_tokens": "max_tokens"}, "instructions", "tools", *held),
    )


def _read_tool(tool: JsonObject) -> JsonObject:
    if tool.get("type") != "function":
        return tool
    extra = rest(tool, "type", "name", "description", "parameters")
    return function_tool(tool.get("name"), tool.get("description"), tool.get("parameters"), extra)
