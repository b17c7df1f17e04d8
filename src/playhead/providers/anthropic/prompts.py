"""Writes Anthropic Messages requests for translated calls and the playground."""

from playhead.model.errors import UsageError
from playhead.model.messages import Text, ToolCall
from playhead.model.values import JsonObject, as_text
from playhead.providers.anthropic.rules import claude_rules, fit_answer_schema, fit_tools
from playhead.providers.fields import arguments_object, rest
from playhead.providers.model_rules import ModelRules
from playhead.providers.prompt import Attachment, Piece, Prompt, PromptResult, Speech, Tuning

# The last version that takes a temperature.
_SAMPLING_VERSION = "2023-06-01"
HEADERS = {"anthropic-version": _SAMPLING_VERSION}

_DEFAULT_MAX_TOKENS = 4096


def read_options(prompt: Prompt) -> None:
    parameters = prompt.parameters
    match choice := parameters.pop("tool_choice", {}):
        case {"type": "tool", "name": name}:
            prompt.forced_tool = name
        case {"type": "any"}:
            prompt.tool_choice = "required"
        case {"type": "auto" | "none"}:
            prompt.tool_choice = choice["type"]
    if choice.get("disable_parallel_tool_use"):
        parameters["parallel_tool_calls"] = False
    parameters |= parameters.pop("output_config", {})
    for name in ("format", "output_format"):
        if "schema" in parameters.get(name, ()):
            prompt.answer_schema = parameters.pop(name)["schema"]


def write(prompt: Prompt) -> tuple[str, JsonObject]:
    fit_answer_schema(prompt)
    body: JsonObject = {
        "model": prompt.model,
        "max_tokens": _DEFAULT_MAX_TOKENS,
        "system": prompt.system or None,
        "messages": prompt.written(messages),
    }
    body |= prompt.take({"max_tokens": "max_tokens", "stop": "stop_sequences"})
    if claude_rules(prompt.model):
        body |= prompt.take({name: name for name in ("temperature", "top_p", "top_k")})
    if prompt.tools:
        body["tools"] = [
            rest(
                {
                    "name": name,
                    "description": text,
                    "input_schema": schema,
                    "strict": strict or None,
                }
            )
            for name, text, schema, strict in fit_tools(prompt)
        ]
        choice: JsonObject = {
            "type": "any" if prompt.tool_choice == "required" else prompt.tool_choice or "auto"
        }
        if prompt.forced_tool:
            choice = {"type": "tool", "name": prompt.forced_tool}
        if prompt.parameters.pop("parallel_tool_calls", True) is False and choice["type"] != "none":
            choice["disable_parallel_tool_use"] = True
        body["tool_choice"] = choice
    if prompt.answer_schema:
        body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.answer_schema}}
    elif prompt.answer_schema is not None:
        prompt.lose("JSON mode without a schema")
    return "/v1/messages", rest(body)


def messages(prompt: Prompt, speech: Speech) -> list[JsonObject]:
    blocks = [block for piece in speech.pieces if (block := _block(prompt, piece))]
    return [{"role": speech.role, "content": blocks}] if blocks else []


def _block(prompt: Prompt, piece: Piece) -> JsonObject | None:
    match piece:
        case Text(text):
            return {"type": "text", "text": text}
        case ToolCall():
            return {
                "type": "tool_use",
                "id": piece.id,
                "name": piece.name,
                "input": arguments_object(piece),
            }
        case PromptResult():
            result = {
                "type": "tool_result",
                "tool_use_id": piece.id,
                "content": as_text(piece.content),
            }
            return result | ({"is_error": True} if piece.is_error else {})
        case Attachment() if (
            piece.is_pdf or piece.is_common_image or (piece.is_image and piece.url)
        ):
            inline = {"type": "base64", "media_type": piece.media_type, "data": piece.data}
            source = {"type": "url", "url": piece.url} if piece.url else inline
            return {"type": "image" if piece.is_image else "document", "source": source}
        case _:
            prompt.lose(piece)
            return None


def tune(body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
    body |= tuning.extra or {}
    thinking = body.get("thinking") or {}
    if tuning.temperature is not None:
        if tuning.temperature > 1:
            raise UsageError("temperature: Anthropic takes at most 1.")
        if thinking.get("type") in ("enabled", "adaptive") and tuning.temperature != 1:
            raise UsageError(
                "temperature: Anthropic takes none while thinking is on. Leave it out."
            )
        check_temperature(model, claude_rules(model), tuning)
        body["temperature"] = tuning.temperature
    if tuning.temperature is not None or {"top_p", "top_k"} & set(tuning.extra or ()):
        headers["anthropic-version"] = _SAMPLING_VERSION
    if tuning.max_tokens:
        if tuning.max_tokens <= (budget := thinking.get("budget_tokens") or 0):
            raise UsageError(
                f"maxTokens: it must be above this step's thinking budget of {budget}."
            )
        body["max_tokens"] = tuning.max_tokens


def check_temperature(model: str, rules: ModelRules | None, tuning: Tuning) -> None:
    if rules and rules.sampling == "refused" and tuning.temperature not in (None, 1):
        raise UsageError(f"temperature: {model} takes none. Leave it out, or choose another model.")


def without_stream(body: JsonObject, path: str) -> str:
    if body.get("stream"):
        del body["stream"]
    return path


def echoed_answers(items: list[JsonObject]) -> JsonObject:
    lists = [item["content"] for item in items if isinstance(item.get("content"), list)]
    return {"content": [block for blocks in lists for block in blocks]}
