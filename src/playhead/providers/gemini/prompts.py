"""Writes Gemini requests for translated calls and the playground."""

import re
from urllib.parse import quote

from playhead.compare.plain import as_json
from playhead.model.errors import UsageError
from playhead.model.messages import Text, ToolCall
from playhead.model.values import JsonObject
from playhead.providers.fields import arguments_object, rest
from playhead.providers.gemini.answers import UNSIGNED
from playhead.providers.gemini.requests import camel, camel_keys
from playhead.providers.model_rules import rules_of
from playhead.providers.prompt import Attachment, Piece, Prompt, PromptResult, Speech, Tuning

HEADERS: dict[str, str] = {}

_TOP_LEVEL = (
    "cachedContent",
    "generationConfig",
    "labels",
    "safetySettings",
    "serviceTier",
    "toolConfig",
    "tools",
)
_PARAMETERS = {
    "frequency_penalty": "frequencyPenalty",
    "max_tokens": "maxOutputTokens",
    "presence_penalty": "presencePenalty",
    "seed": "seed",
    "stop": "stopSequences",
    "temperature": "temperature",
    "top_k": "topK",
    "top_p": "topP",
}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def read_options(prompt: Prompt) -> None:
    parameters = prompt.parameters
    config = camel_keys(parameters.pop("toolConfig", {}))
    calling = camel_keys(config.pop("functionCallingConfig", {}))
    parameters |= config
    mode, names = str(calling.get("mode", "")).upper(), calling.get("allowedFunctionNames") or []
    if mode == "ANY" and len(names) == 1:
        prompt.forced_tool = names[0]
    elif mode:
        prompt.tool_choice = "required" if mode == "ANY" else "none" if mode == "NONE" else "auto"
        if names and set(names) != {tool.name for tool in prompt.tools}:
            prompt.lose("the list of allowed tools")
    if parameters.get("responseMimeType") == "application/json":
        del parameters["responseMimeType"]
        prompt.answer_schema = parameters.pop("responseJsonSchema", None) or parameters.pop(
            "responseSchema", {}
        )
    if parameters.get("responseModalities") == ["TEXT"]:
        del parameters["responseModalities"]


def write(prompt: Prompt) -> tuple[str, JsonObject]:
    generation = prompt.take(_PARAMETERS)
    if prompt.answer_schema is not None:
        generation |= rest(
            {
                "responseMimeType": "application/json",
                "responseJsonSchema": prompt.answer_schema or None,
            }
        )
    body: JsonObject = {
        "contents": prompt.written(messages),
        "generationConfig": generation or None,
    }
    if prompt.system:
        body["systemInstruction"] = {"parts": [{"text": prompt.system}]}
    if prompt.tools:
        functions = [
            rest({"name": name, "description": text}) | {"parametersJsonSchema": schema}
            for name, text, schema in prompt.loose_tools()
        ]
        body["tools"] = [{"functionDeclarations": functions}]
    if prompt.forced_tool:
        body["toolConfig"] = {
            "functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [prompt.forced_tool]}
        }
    elif prompt.tool_choice:
        body["toolConfig"] = {"functionCallingConfig": {"mode": _MODES[prompt.tool_choice]}}
    return (
        f"/v1beta/models/{quote(prompt.model.removeprefix('models/'), safe='')}:generateContent",
        rest(body),
    )


def messages(prompt: Prompt, speech: Speech) -> list[JsonObject]:
    parts = [_part(piece) for piece in speech.pieces]
    if first_call := next((part for part in parts if "functionCall" in part), None):
        first_call["thoughtSignature"] = UNSIGNED
    return [{"role": "model" if speech.role == "assistant" else "user", "parts": parts}]


def _part(piece: Piece) -> JsonObject:
    match piece:
        case Text(text):
            return {"text": text}
        case ToolCall():
            return {
                "functionCall": {
                    "id": piece.id,
                    "name": piece.name,
                    "args": arguments_object(piece),
                }
            }
        case PromptResult():
            value = as_json(piece.content)
            wrapped = (
                value
                if isinstance(value, dict) and not piece.is_error
                else {"error" if piece.is_error else "result": value}
            )
            return {"functionResponse": {"id": piece.id, "name": piece.name, "response": wrapped}}
        case Attachment() if piece.url:
            media_type = None if piece.media_type.endswith("/*") else piece.media_type
            return {"fileData": rest({"fileUri": piece.url, "mimeType": media_type})}
        case Attachment():
            return {"inlineData": {"mimeType": piece.media_type, "data": piece.data}}


def tune(body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
    rules = rules_of(model)
    if tuning.temperature is not None and rules and rules.sampling == "ignored":
        raise UsageError(f"temperature: {model} ignores it. Leave it out, or choose another model.")
    extra = camel_keys(tuning.extra or {})
    changes = extra.pop("generationConfig", {}) | {
        n: v for n, v in extra.items() if n not in _TOP_LEVEL
    }
    changes |= rest({"temperature": tuning.temperature, "maxOutputTokens": tuning.max_tokens})
    top_level = {name: value for name, value in extra.items() if name in _TOP_LEVEL}
    if changes:
        top_level["generationConfig"] = (
            camel_keys(camel_keys(body).get("generationConfig") or {}) | changes
        )
    for name in [name for name in body if camel(name) in top_level]:
        del body[name]
    body |= top_level


def without_stream(body: JsonObject, path: str) -> str:
    path = path.replace(":streamGenerateContent", ":generateContent")
    return re.sub(r"(?<=[?&])alt=sse&?", "", path).rstrip("?&")


def echoed_answers(items: list[JsonObject]) -> JsonObject:
    return {"candidates": [{"content": item} for item in items]}
