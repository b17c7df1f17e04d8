"""Reads Converse requests into the form that is compared. A cache point is only a hint."""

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
    read_content,
    read_result,
    renamed,
    rest,
    string,
)

HISTORY_FIELDS: tuple[str, ...] = ("messages",)
PARAMETERS = {"maxTokens": "max_tokens", "stopSequences": "stop", "topP": "top_p"}

_MEDIA = ("audio", "document", "image", "video")
_DOCUMENT_TYPES = {"pdf": "application/pdf", "md": "text/markdown", "txt": "text/plain"}


def read_message(item: JsonObject) -> Message:
    parts = read_content(_without_cache_points(item.get("content")), read_block)
    return Message(string(item.get("role")), parts, rest(item, "role", "content"))


def read_block(block: JsonObject) -> Part:
    # A tool with a type is one that Bedrock runs itself.
    match block:
        case {"text": str(text)}:
            return Text(text, rest(block, "text"))
        case {"citationsContent": {"content": [{"text": str(text)}]} as cited}:
            return Text(text, rest(cited, "content"))
        case {"toolUse": {"name": str(name)} as call} if call.get("type") in (None, "tool_use"):
            extra = rest(call, "toolUseId", "name", "input", "type")
            return ToolCall(string(call.get("toolUseId")), name, call.get("input"), extra)
        case {"toolResult": dict(result)} if result.get("type") is None:
            return _read_result(result)
        case {"reasoningContent": {"reasoningText": {"text": str(text)} as thought}}:
            return Reasoning(text, rest(thought, "text"))
        case {"reasoningContent": dict(redacted)}:
            return Reasoning("", redacted)
        case _:
            return _read_media(block) or Other(block)


def _read_result(result: JsonObject) -> ToolResult:
    extra = rest(result, "toolUseId", "content")
    if extra.get("status") in ("success", "error") and extra.pop("status") == "error":
        extra["is_error"] = True
    match result.get("content"):
        case [{"json": content} as only] if len(only) == 1:
            pass
        case blocks:
            content = read_result(blocks, read_block)
    return ToolResult(string(result.get("toolUseId")), content, "", extra)


def _read_media(block: JsonObject) -> Media | None:
    kind = next((name for name in _MEDIA if name in block), "")
    match block.get(kind):
        case {"format": str(form), "source": {"bytes": str(data)}}:
            media_type = f"{kind}/{form}"
            if kind == "document":
                media_type = _DOCUMENT_TYPES.get(form, f"application/{form}")
            return Media(
                f"data:{media_type};base64,{data}", block | {kind: rest(block[kind], "source")}
            )
        case {"source": {"s3Location": {"uri": str(uri)}}}:
            return Media(uri, block)
        case _:
            return None


def _without_cache_points(blocks: Json) -> Json:
    if not isinstance(blocks, list):
        return blocks
    return [each for each in blocks if not (isinstance(each, dict) and "cachePoint" in each)]


def normalise(name: str, value: Json) -> Json:
    if name == "system":
        return _without_cache_points(value) or None
    if name == "toolConfig" and isinstance(value, dict) and "tools" in value:
        return value | {"tools": _without_cache_points(value["tools"])}
    return (value or None) if name in ("additionalModelRequestFields", "inferenceConfig") else value


def read_setup(settings: JsonObject) -> Setup:
    tools = settings.get("toolConfig") or {}
    flat = settings | (settings.get("inferenceConfig") or {}) | rest(tools, "tools")
    return Setup(
        read_content(settings.get("system"), read_block),
        tuple(map(_read_tool, tools.get("tools", ()))),
        renamed(flat, PARAMETERS, "inferenceConfig", "system", "toolConfig"),
    )


def _read_tool(tool: JsonObject) -> JsonObject:
    match tool:
        case {"toolSpec": {"inputSchema": {"json": schema}} as spec}:
            extra = rest(spec, "name", "description", "inputSchema")
            return function_tool(spec.get("name"), spec.get("description"), schema, extra)
        case _:
            return tool
