"""Writes Responses requests for translated calls and the playground."""

from playhead.model.errors import UsageError
from playhead.model.messages import Text, ToolCall
from playhead.model.values import JsonObject, as_text
from playhead.providers.fields import arguments_text, rest
from playhead.providers.model_rules import rules_of
from playhead.providers.openai.chat import prompts as chat
from playhead.providers.prompt import Attachment, Prompt, PromptResult, Speech, Tuning

HEADERS: dict[str, str] = {}
without_stream = chat.without_stream

_FEWEST_TOKENS = 16


def read_options(prompt: Prompt) -> None:
    chat.read_options(prompt)
    text = prompt.parameters.get("text")
    if isinstance(text, dict) and chat.read_format(prompt, text.get("format")):
        del prompt.parameters["text"]
        prompt.parameters |= rest(text, "format")


def write(prompt: Prompt) -> tuple[str, JsonObject]:
    items = prompt.written(messages)
    # `instructions` are not searched for the word.
    if sentence := chat.json_request(prompt, ""):
        items.insert(0, {"role": "system", "content": sentence})
    body: JsonObject = {
        "model": prompt.model,
        "instructions": prompt.system or None,
        "input": items,
        # Unlike the other APIs, this one keeps what it is sent unless told not to.
        "store": prompt.parameters.pop("store", False),
    }
    body |= prompt.take({name: name for name in ("temperature", "top_p")})
    body["reasoning"] = prompt.take({"reasoning_effort": "effort"}) or None
    if prompt.parameters.get("service_tier") in ("flex", "priority"):
        body |= prompt.take({"service_tier": "service_tier"})
    if limit := prompt.parameters.pop("max_tokens", None):
        body["max_output_tokens"] = max(limit, _FEWEST_TOKENS)
    if prompt.tools:
        # Unless told otherwise, this API holds a schema to rules that the others do not have.
        body["tools"] = [
            {"type": "function", "strict": False} | it for it in chat.functions(prompt)
        ]
        body |= prompt.take({"parallel_tool_calls": "parallel_tool_calls"})
    forced = prompt.forced_tool and {"type": "function", "name": prompt.forced_tool}
    body["tool_choice"] = forced or prompt.tool_choice
    if prompt.answer_schema:
        wanted = {"type": "json_schema", "strict": False} | chat.answer_format(prompt)
        body["text"] = {"format": wanted}
    elif prompt.answer_schema is not None:
        body["text"] = {"format": {"type": "json_object"}}
    return "/responses", rest(body)


def messages(prompt: Prompt, speech: Speech) -> list[JsonObject]:
    items: list[JsonObject] = []
    content: list[JsonObject] = []
    for piece in speech.pieces:
        match piece:
            case Text(text) if speech.role == "assistant":
                items.append({"role": "assistant", "content": text})
            case Text(text):
                content.append({"type": "input_text", "text": text})
            case ToolCall():
                call = {"call_id": piece.id, "name": piece.name, "arguments": arguments_text(piece)}
                items.append({"type": "function_call", **call})
            case PromptResult():
                items.append(
                    {
                        "type": "function_call_output",
                        "call_id": piece.id,
                        "output": as_text(piece.content),
                    }
                )
            case Attachment(is_image=True):
                content.append({"type": "input_image", "image_url": piece.source, "detail": "auto"})
            case Attachment(is_pdf=True):
                inline = {"filename": "document.pdf", "file_data": piece.source}
                content.append(
                    {"type": "input_file", **({"file_url": piece.url} if piece.url else inline)}
                )
            case Attachment() if rules_of(prompt.model) and (
                audio := chat.audio_part(piece, prompt.model, "responses_audio")
            ):
                content.append(audio)
            case _:
                prompt.lose(piece)
    return [*items, {"role": "user", "content": content}] if content else items


def tune(body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
    body |= tuning.extra or {}
    # The step may have been a chat completion, which its new model needs on this API.
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = (body.get("reasoning") or {}) | {"effort": effort}
    chat.set_temperature(body, model, tuning, (body.get("reasoning") or {}).get("effort"))
    if tuning.max_tokens:
        if tuning.max_tokens < _FEWEST_TOKENS:
            raise UsageError(f"maxTokens: the Responses API takes no fewer than {_FEWEST_TOKENS}.")
        body["max_output_tokens"] = tuning.max_tokens


def echoed_answers(items: list[JsonObject]) -> JsonObject:
    return {"output": [item for item in items if item.get("type") != "item_reference"]}
