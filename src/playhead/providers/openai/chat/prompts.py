"""Writes chat completions requests for translated calls and the playground."""

import re

from playhead.model.errors import UsageError
from playhead.model.messages import Text, ToolCall
from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.fields import arguments_text, rest
from playhead.providers.prompt import Attachment, Prompt, PromptResult, Speech, Tuning

HEADERS: dict[str, str] = {}

_OPENAI_MODEL = re.compile(r"gpt-|chatgpt|o\d")
# Later models reason only when asked to.
_ALWAYS_REASONS = re.compile(r"o\d|gpt-5(?!\.|-chat)")
_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def read_options(prompt: Prompt) -> None:
    parameters = prompt.parameters
    match parameters.get("tool_choice"):
        case "auto" | "none" | "required":
            prompt.tool_choice = parameters.pop("tool_choice")
        case {"type": "function", "function": {"name": name}} | {"type": "function", "name": name}:
            prompt.forced_tool = name
            del parameters["tool_choice"]
    if read_format(prompt, parameters.get("response_format")):
        del parameters["response_format"]
    if parameters.get("n") == 1:
        del parameters["n"]


def read_format(prompt: Prompt, wanted: Json) -> bool:
    match wanted:
        case {"json_schema": {"schema": dict(schema)}} | {
            "type": "json_schema",
            "schema": dict(schema),
        }:
            prompt.answer_schema = schema
        case {"type": "json_object"}:
            prompt.answer_schema = {}
        case {"type": "text"}:
            pass
        case _:
            return False
    return True


def sampling(prompt: Prompt, names: tuple[str, ...]) -> JsonObject:
    """Left in the prompt, and so reported as lost, where the model would refuse them."""
    return (
        {} if _ALWAYS_REASONS.match(prompt.model) else prompt.take({name: name for name in names})
    )


def write(prompt: Prompt) -> tuple[str, JsonObject]:
    messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
    for speech in prompt.speeches:
        messages += _messages(prompt, speech)
    body: JsonObject = {"model": prompt.model, "messages": messages}
    body |= prompt.take({"max_tokens": "max_completion_tokens", "seed": "seed"})
    body |= sampling(prompt, (*_SAMPLING, "stop"))
    if prompt.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": rest({"name": name, "description": text}) | {"parameters": schema},
            }
            for name, text, schema in prompt.tools
        ]
        body |= prompt.take({"parallel_tool_calls": "parallel_tool_calls"})
    forced = prompt.forced_tool and {"type": "function", "function": {"name": prompt.forced_tool}}
    body["tool_choice"] = forced or prompt.tool_choice
    if prompt.answer_schema is not None:
        schema = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": prompt.answer_schema},
        }
        body["response_format"] = schema if prompt.answer_schema else {"type": "json_object"}
    return "/chat/completions", rest(body)


def _messages(prompt: Prompt, speech: Speech) -> list[JsonObject]:
    messages: list[JsonObject] = []
    content: list[JsonObject] = []
    calls = []
    for piece in speech.pieces:
        match piece:
            case Text(text):
                content.append({"type": "text", "text": text})
            case ToolCall():
                function = {"name": piece.name, "arguments": arguments_text(piece)}
                calls.append({"id": piece.id, "type": "function", "function": function})
            case PromptResult():
                messages.append(
                    {"role": "tool", "tool_call_id": piece.id, "content": as_text(piece.content)}
                )
            case Attachment() if part := _media(piece):
                content.append(part)
            case _:
                prompt.lose(piece)
    if content or calls:
        plain = len(content) == 1 and content[0].get("text")
        messages.append(
            rest(
                {
                    "role": speech.role,
                    "content": plain or content or None,
                    "tool_calls": calls or None,
                }
            )
        )
    return messages


def _media(media: Attachment) -> JsonObject | None:
    if media.is_image:
        return {"type": "image_url", "image_url": {"url": media.source}}
    if media.is_pdf and media.data:
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": media.source}}
    if media.data and (audio := _AUDIO_FORMATS.get(media.media_type)):
        return {"type": "input_audio", "input_audio": {"data": media.data, "format": audio}}
    return None


def tune(body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
    body |= tuning.extra or {}
    set_temperature(body, model, tuning, body.get("reasoning_effort"))
    # Compatible hosts may know only the older name, and OpenAI's reasoning models refuse it.
    if "max_tokens" in body and not _OPENAI_MODEL.match(model):
        body["max_tokens"] = tuning.max_tokens or body["max_tokens"]
    elif tuning.max_tokens:
        body.pop("max_tokens", None)
        body["max_completion_tokens"] = tuning.max_tokens
    elif (
        "max_tokens" in body and re.match(r"o\d|gpt-([5-9]|\d\d\b)", model) and tuning.is_new_model
    ):
        body["max_completion_tokens"] = body.pop("max_tokens")


def set_temperature(body: JsonObject, model: str, tuning: Tuning, effort: Json) -> None:
    if tuning.temperature is None:
        return
    reasons = _ALWAYS_REASONS.match(model) or (
        _OPENAI_MODEL.match(model) and effort not in (None, "none")
    )
    if reasons and tuning.temperature != 1:
        raise UsageError(
            f"temperature: {model} takes none while it reasons. Leave it out, or choose another"
            " model."
        )
    body["temperature"] = tuning.temperature


def without_stream(body: JsonObject, path: str) -> str:
    if body.get("stream"):
        del body["stream"]
        body.pop("stream_options", None)
    return path


def echoed_answers(items: list[JsonObject]) -> JsonObject:
    return {"choices": [{"message": item} for item in items]}
