"""Writes chat completions requests for translated calls and the playground."""

from playhead.model.errors import UsageError
from playhead.model.messages import Text, ToolCall
from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.fields import arguments_text, rest
from playhead.providers.fit import json_instruction
from playhead.providers.model_rules import rules_of
from playhead.providers.openai.rules import refuses_sampling
from playhead.providers.prompt import Attachment, Prompt, PromptResult, Speech, Tuning
from playhead.providers.schemas import strict_for_openai

HEADERS: dict[str, str] = {}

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
            prompt.is_strict = bool(wanted.get("json_schema", wanted).get("strict"))
        case {"type": "json_object"}:
            prompt.answer_schema = {}
        case {"type": "text"}:
            pass
        case _:
            return False
    return True


def functions(prompt: Prompt) -> list[JsonObject]:
    return [
        rest({"name": tool.name, "description": tool.description})
        | _held_to(prompt, "parameters", tool.schema, tool.strict)
        for tool in prompt.tools
    ]


def answer_format(prompt: Prompt) -> JsonObject:
    assert prompt.answer_schema
    return {"name": "answer"} | _held_to(prompt, "schema", prompt.answer_schema, prompt.is_strict)


def _held_to(prompt: Prompt, field: str, schema: JsonObject, is_strict: bool) -> JsonObject:
    if not is_strict:
        return {field: schema}
    if closed := strict_for_openai(schema):
        return {field: closed, "strict": True}
    prompt.lose("the strictness of a schema that OpenAI's strict mode refuses")
    return {field: schema}


def json_request(prompt: Prompt, system: str) -> str:
    """JSON mode is refused unless the word is said. Returns what must be added, if anything."""
    if prompt.answer_schema != {} or prompt.says_json or "json" in system.lower():
        return ""
    prompt.lose("JSON mode alone, replaced by JSON mode and a sentence that asks for JSON")
    return json_instruction(None)


def write(prompt: Prompt) -> tuple[str, JsonObject]:
    if sentence := json_request(prompt, prompt.system):
        prompt.instruct(sentence)
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    body: JsonObject = {"model": prompt.model, "messages": system + prompt.written(messages)}
    body |= prompt.take({"max_tokens": "max_completion_tokens"})
    body |= prompt.take({name: name for name in (*_SAMPLING, "seed", "stop")})
    if prompt.tools:
        body["tools"] = [{"type": "function", "function": each} for each in functions(prompt)]
        body |= prompt.take({"parallel_tool_calls": "parallel_tool_calls"})
    forced = prompt.forced_tool and {"type": "function", "function": {"name": prompt.forced_tool}}
    body["tool_choice"] = forced or prompt.tool_choice
    if prompt.answer_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": answer_format(prompt)}
    elif prompt.answer_schema is not None:
        body["response_format"] = {"type": "json_object"}
    return "/chat/completions", rest(body)


def messages(prompt: Prompt, speech: Speech) -> list[JsonObject]:
    listed: list[JsonObject] = []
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
                listed.append(
                    {"role": "tool", "tool_call_id": piece.id, "content": as_text(piece.content)}
                )
            case Attachment() if part := _media(piece, prompt.model):
                content.append(part)
            case _:
                prompt.lose(piece)
    if content or calls:
        plain = len(content) == 1 and content[0].get("text")
        listed.append(
            rest(
                {
                    "role": speech.role,
                    "content": plain or content or None,
                    "tool_calls": calls or None,
                }
            )
        )
    return listed


def _media(media: Attachment, model: str) -> JsonObject | None:
    if media.is_image:
        return {"type": "image_url", "image_url": {"url": media.source}}
    if media.is_pdf and media.data:
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": media.source}}
    return audio_part(media, model, "chat_audio")


def audio_part(media: Attachment, model: str, ability: str) -> JsonObject | None:
    rules = rules_of(model)
    if rules and rules.maker == "openai" and ability not in rules.takes:
        return None
    if media.data and (audio := _AUDIO_FORMATS.get(media.media_type)):
        return {"type": "input_audio", "input_audio": {"data": media.data, "format": audio}}
    return None


def tune(body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
    body |= tuning.extra or {}
    set_temperature(body, model, tuning, body.get("reasoning_effort"))
    # Compatible hosts may know only the older name, and OpenAI's reasoning models refuse it.
    if tuning.max_tokens:
        rules = rules_of(model)
        is_older = "max_tokens" in body and not (rules and rules.maker == "openai")
        body.pop("max_tokens", None)
        body["max_tokens" if is_older else "max_completion_tokens"] = tuning.max_tokens


def set_temperature(body: JsonObject, model: str, tuning: Tuning, effort: Json) -> None:
    if tuning.temperature is None:
        return
    if refuses_sampling(rules_of(model), effort) and tuning.temperature != 1:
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
