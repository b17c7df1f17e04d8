"""Writes Ollama chat requests for translated calls and the playground."""

from playhead.model.messages import Text, ToolCall
from playhead.model.values import JsonObject, as_text
from playhead.providers.fields import arguments_object, rest
from playhead.providers.prompt import Attachment, Prompt, PromptResult, Speech, Tuning

HEADERS: dict[str, str] = {}

_OPTIONS = {"max_tokens": "num_predict"} | {
    name: name
    for name in (
        *("frequency_penalty", "presence_penalty", "seed", "stop"),
        *("temperature", "top_k", "top_p"),
    )
}
_TOP_LEVEL = ("format", "keep_alive", "logprobs", "think", "tools", "top_logprobs")


def read_options(prompt: Prompt) -> None:
    if (wanted := prompt.parameters.pop("format", None)) is not None:
        prompt.answer_schema = wanted if isinstance(wanted, dict) else {}
    # A negative limit is none.
    if prompt.parameters.get("max_tokens", 0) < 0:
        del prompt.parameters["max_tokens"]


def write(prompt: Prompt) -> tuple[str, JsonObject]:
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    listed = system + prompt.written(messages)
    body: JsonObject = {"model": prompt.model, "messages": listed, "stream": False}
    if options := prompt.take(_OPTIONS):
        body["options"] = options
    if prompt.tools and prompt.tool_choice != "none":
        functions = [
            rest({"name": name, "description": text, "parameters": schema})
            for name, text, schema in prompt.loose_tools()
        ]
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    if prompt.forced_tool or prompt.tool_choice == "required":
        prompt.lose("the demand for a tool call")
    if prompt.answer_schema is not None:
        body["format"] = prompt.answer_schema or "json"
    return "/api/chat", body


def messages(prompt: Prompt, speech: Speech) -> list[JsonObject]:
    results: list[JsonObject] = []
    texts: list[str] = []
    others: JsonObject = {}
    for piece in speech.pieces:
        match piece:
            case Text(text):
                texts.append(text)
            case ToolCall():
                function = {"name": piece.name, "arguments": arguments_object(piece)}
                others.setdefault("tool_calls", []).append({"function": function})
            case PromptResult():
                text = as_text(piece.content)
                results.append({"role": "tool", "tool_name": piece.name, "content": text})
            case Attachment() if piece.is_image and piece.data:
                others.setdefault("images", []).append(piece.data)
            case _:
                prompt.lose(piece)
    said = {"role": speech.role, "content": "\n\n".join(texts), **others}
    return [*results, said] if texts or others else results


def tune(body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
    extra = tuning.extra or {}
    options = extra.get("options", {}) | rest(extra, "options", *_TOP_LEVEL)
    options |= rest({"temperature": tuning.temperature, "num_predict": tuning.max_tokens})
    body |= {name: extra[name] for name in _TOP_LEVEL if name in extra}
    if options:
        body["options"] = (body.get("options") or {}) | options


def without_stream(body: JsonObject, path: str) -> str:
    body["stream"] = False
    return path


def echoed_answers(items: list[JsonObject]) -> JsonObject:
    return {}
