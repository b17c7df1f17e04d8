"""Reads Gemini requests into the form that is compared.

The API takes each field in camelCase or snake_case, and base64 in either alphabet.
"""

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
from playhead.providers.fields import function_tool, read_content, renamed, rest, string, tidy
from playhead.providers.gemini.enums import named

HISTORY_FIELDS: tuple[str, ...] = ("contents",)

_STRUCTURED = frozenset(
    {"generationConfig", "safetySettings", "systemInstruction", "toolConfig", "tools"}
)
_PARAMETERS = {
    "frequencyPenalty": "frequency_penalty",
    "maxOutputTokens": "max_tokens",
    "presencePenalty": "presence_penalty",
    "stopSequences": "stop",
    "topK": "top_k",
    "topP": "top_p",
}


def camel(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


def camel_keys(item: JsonObject) -> JsonObject:
    return {camel(name): value for name, value in item.items()}


def standard_base64(text: str) -> str:
    bare = text.replace("-", "+").replace("_", "/").rstrip("=")
    return bare + "=" * (-len(bare) % 4)


def read_message(item: JsonObject) -> Message:
    role = string(item.get("role")) or "user"
    parts = read_content(item.get("parts"), read_part)
    return Message("assistant" if role == "model" else role, parts, rest(item, "role", "parts"))


def read_part(wire: JsonObject) -> Part:
    part = camel_keys(rest(wire))
    if isinstance(part.get("thoughtSignature"), str):
        part["thoughtSignature"] = standard_base64(part["thoughtSignature"])
    match part:
        case {"text": str(text), "thought": True}:
            return Reasoning(text, rest(part, "text", "thought"))
        case {"text": str(text)}:
            return Text(text, rest(part, "text"))
        case {"functionCall": {"name": str(name)} as call}:
            extra = rest(part, "functionCall") | rest(call, "id", "name", "args")
            return ToolCall(string(call.get("id")), name, call.get("args"), extra)
        case {"functionResponse": {"name": str(name)} as result}:
            extra = rest(part, "functionResponse") | rest(result, "id", "name", "response")
            return ToolResult(string(result.get("id")), result.get("response"), name, extra)
        case {"inlineData": {"data": str(data)} as media}:
            inner = rest(camel_keys(media), "data")
            source = f"data:{inner.pop('mimeType', '')};base64,{standard_base64(data)}"
            return Media(source, part | {"inlineData": inner})
        case {"fileData": dict(media)}:
            inner = rest(camel_keys(media))
            return Media(string(inner.pop("fileUri", "")), part | {"fileData": inner})
        case _:
            return Other(part)


def normalise(name: str, value: Json) -> Json:
    return tidy(value) if camel(name) in _STRUCTURED else value


def read_setup(settings: JsonObject) -> Setup:
    settings = named(camel_keys(settings))
    system = settings.get("systemInstruction") or {}
    generation = camel_keys(settings.get("generationConfig") or {})
    return Setup(
        read_content(system if isinstance(system, str) else system.get("parts"), read_part),
        tuple(each for tool in settings.get("tools", ()) for each in _read_tools(tool)),
        renamed(
            settings | generation, _PARAMETERS, "systemInstruction", "generationConfig", "tools"
        ),
    )


def _read_tools(tool: JsonObject) -> list[JsonObject]:
    hosted = camel_keys(tool)
    tools = []
    for function in map(camel_keys, hosted.pop("functionDeclarations", ())):
        schema = function.get("parametersJsonSchema") or function.get("parameters")
        extra = rest(function, "name", "description", "parameters", "parametersJsonSchema")
        tools.append(
            function_tool(function.get("name"), function.get("description"), schema, extra)
        )
    return [*tools, hosted] if hosted else tools
