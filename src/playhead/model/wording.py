"""Messages and values as plain text, as both the terminal and the console show them."""

from playhead.model import messages
from playhead.model.messages import Message, Part
from playhead.model.values import Json, as_text


def value_text(value: Json) -> str:
    if isinstance(value, Message):
        return value_text(value.parts)
    return "\n".join(map(_part_text, value)) if isinstance(value, tuple) else as_text(value)


def _part_text(part: Part) -> str:
    match part:
        case messages.Text(text):
            return text
        case messages.Reasoning(text):
            return f"[reasoning] {text}"
        case messages.Media(source) if source.startswith("data:") or len(source) > 500:
            kind = source[5:60].partition(";")[0] if source.startswith("data:") else "inline"
            return f"[media: {kind}, {len(source) * 3 // 4:,} bytes]"
        case messages.Media(source):
            return f"[media: {source}]"
        case messages.ToolCall(name=name, arguments=arguments):
            return f"{name}({'' if arguments is None else as_text(arguments)})"
        case messages.ToolResult(content=content):
            return value_text(content)
        case messages.Reference(item):
            return f"[reference to {item}]"
        case messages.Other(value):
            return as_text(value)
