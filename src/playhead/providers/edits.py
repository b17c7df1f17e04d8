"""Reads the answer that a user writes for a fork, in whichever shape they know."""

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.messages import Answer, Message, Part, Reasoning, Text, ToolCall, Usage
from playhead.model.surrogates import mend
from playhead.model.values import Json, as_text
from playhead.providers.dialect import MISSHAPEN
from playhead.providers.fields import new_id, read_call
from playhead.providers.registry import PROVIDERS

_EXAMPLE = '{"content": "Checking.", "tool_calls": [{"name": "get_weather", "arguments": {}}]}'
_MESSAGE_FIELDS = {"role", "content", "tool_calls", "function_call", "parts"}
_ITEM_TYPES = ("function_call", "message", "reasoning", "text", "tool_use")


def looks_like_message(value: Json) -> bool:
    """Whether JSON is meant as a message, and not as the text of a structured answer."""
    if isinstance(value, list):
        return bool(value) and all(
            isinstance(item, dict) and item.get("type") in _ITEM_TYPES for item in value
        )
    return isinstance(value, dict) and (
        value.get("role") in ("assistant", "model")
        or value.get("type") in ("function_call", "tool_use")
        or value.get("object") in ("response", "chat.completion")
        or "tool_calls" in value
        or (bool(value) and value.keys() <= _MESSAGE_FIELDS)
    )


def read_edit(value: Json) -> Answer:
    """The answer to serve, with new ids and zero usage. Reasoning is left out: it is signed."""
    try:
        parts = [part for part in _read_parts(mend(value)) if not isinstance(part, Reasoning)]
    except MISSHAPEN:
        parts = []
    if not parts or not all(map(_is_renderable, parts)):
        raise UsageError(
            f"A response must be text, or an assistant message with text and tool calls, such as "
            f"{_EXAMPLE}. Tool arguments must be a JSON object. Got: {as_text(value)[:200]}"
        )
    if len(parts) > 1:
        parts = [part for part in parts if part != Text("")]
    named = [
        structs.replace(part, id=part.id or new_id("call_")) if isinstance(part, ToolCall) else part
        for part in parts
    ]
    return Answer(Message("assistant", tuple(named)), new_id(""), usage=Usage(0, 0))


def _is_renderable(part: Part) -> bool:
    if isinstance(part, ToolCall):
        return bool(part.name) and isinstance(part.arguments, dict | None)
    return isinstance(part, Text)


def _read_parts(value: Json) -> tuple[Part, ...]:
    if isinstance(value, str):
        return (Text(value),)
    if isinstance(value, list):
        return tuple(part for item in value for part in _read_parts(item))
    if value.get("role", "assistant") not in ("assistant", "model"):
        return ()
    for provider in PROVIDERS:
        if (parts := provider.read_edit(value)) is not None:
            return parts
    match value:
        case {"output": list(items)}:
            return _read_parts(items)
        case {"function": dict(function)}:
            return _read_parts({"id": value.get("id"), **function})
        case {"name": name} if "content" not in value and "tool_calls" not in value:
            call_id = value.get("call_id") or value.get("id")
            arguments = value.get("arguments", value.get("args", value.get("input")))
            return (read_call(call_id, name, arguments, {}),)
        case _:
            pieces = [value.get(name) for name in ("content", "tool_calls", "function_call")]
            return _read_parts([piece for piece in pieces if piece is not None])
