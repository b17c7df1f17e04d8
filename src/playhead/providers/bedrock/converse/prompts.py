"""Writes Converse requests for translated calls and the playground."""

from urllib.parse import quote

from playhead.model.errors import UsageError
from playhead.model.messages import Text, ToolCall
from playhead.model.values import JsonObject, as_text, digest, parse
from playhead.providers.anthropic.prompts import check_temperature
from playhead.providers.anthropic.rules import claude_rules, fit_answer_schema
from playhead.providers.bedrock.converse.answers import call_block
from playhead.providers.bedrock.converse.requests import PARAMETERS
from playhead.providers.bedrock.converse.rules import open_with_user
from playhead.providers.bedrock.paths import whole_path
from playhead.providers.fields import rest
from playhead.providers.model_rules import converse_rules
from playhead.providers.prompt import Attachment, Piece, Prompt, PromptResult, Speech, Tuning

HEADERS: dict[str, str] = {}

_INFERENCE = {shared: own for own, shared in PARAMETERS.items()} | {"temperature": "temperature"}

_TOP_LEVEL = (
    *("additionalModelRequestFields", "additionalModelResponseFieldPaths", "guardrailConfig"),
    *("outputConfig", "performanceConfig", "requestMetadata", "serviceTier", "toolConfig"),
)


def read_options(prompt: Prompt) -> None:
    match prompt.parameters.pop("toolChoice", {}):
        case {"tool": {"name": name}}:
            prompt.forced_tool = name
        case {"any": _}:
            prompt.tool_choice = "required"
        case {"auto": _}:
            prompt.tool_choice = "auto"
    match prompt.parameters.get("outputConfig"):
        case {"textFormat": {"structure": {"jsonSchema": {"schema": str(schema)}}}}:
            prompt.answer_schema = parse(schema)
            del prompt.parameters["outputConfig"]


def write(prompt: Prompt) -> tuple[str, JsonObject]:
    if claude_rules(prompt.model):
        fit_answer_schema(prompt)
    body: JsonObject = {
        "messages": prompt.written(messages),
        "system": [{"text": prompt.system}] if prompt.system else None,
        "inferenceConfig": prompt.take(_INFERENCE) or None,
        "toolConfig": _tool_config(prompt) if prompt.tools else None,
    }
    for change in open_with_user(body["messages"]):
        prompt.lose(change)
    if prompt.answer_schema:
        schema = {"name": "answer", "schema": as_text(prompt.answer_schema)}
        text_format = {"type": "json_schema", "structure": {"jsonSchema": schema}}
        body["outputConfig"] = {"textFormat": text_format}
    elif prompt.answer_schema is not None:
        prompt.lose("JSON mode without a schema")
    return f"/model/{quote(prompt.model, safe='')}/converse", rest(body)


def _tool_config(prompt: Prompt) -> JsonObject:
    tools = [
        {
            "toolSpec": rest(
                {"name": name, "description": text or None, "inputSchema": {"json": schema}}
            )
        }
        for name, text, schema in prompt.loose_tools()
    ]
    if prompt.forced_tool:
        return {"tools": tools, "toolChoice": {"tool": {"name": prompt.forced_tool}}}
    if prompt.tool_choice == "none":
        prompt.lose("the choice of no tool")
    return {"tools": tools} | (
        {"toolChoice": {"any": {}}} if prompt.tool_choice == "required" else {}
    )


def messages(prompt: Prompt, speech: Speech) -> list[JsonObject]:
    blocks = [block for piece in speech.pieces if (block := _block(prompt, piece))]
    return [{"role": speech.role, "content": blocks}] if blocks else []


def _block(prompt: Prompt, piece: Piece) -> JsonObject | None:
    match piece:
        case Text(text):
            return {"text": text}
        case ToolCall() | PromptResult() if not prompt.tools:
            # Converse refuses these blocks in a request that declares no tool.
            prompt.lose("the form of earlier tool calls and results, which are sent as text")
            said = piece.arguments if isinstance(piece, ToolCall) else piece.content
            kind = "Call" if isinstance(piece, ToolCall) else "Result"
            return {"text": f"{kind} of {piece.name}: {as_text(said)}"}
        case ToolCall():
            return call_block(piece)
        case PromptResult():
            result = {"toolUseId": piece.id, "content": [{"text": as_text(piece.content)}]}
            return {"toolResult": result | ({"status": "error"} if piece.is_error else {})}
        case Attachment() if piece.data and piece.is_common_image:
            form = piece.media_type.removeprefix("image/")
            return {"image": {"format": form, "source": {"bytes": piece.data}}}
        case Attachment() if piece.data and piece.is_pdf:
            # Each document needs a name of its own.
            name = f"Document {digest(piece.data.encode()).hex()[:6]}"
            return {"document": {"format": "pdf", "name": name, "source": {"bytes": piece.data}}}
        case _:
            prompt.lose(piece)
            return None


def tune(body: JsonObject, model: str, tuning: Tuning, headers: dict[str, str]) -> None:
    if tuning.temperature is not None and tuning.temperature > 1:
        raise UsageError("temperature: Bedrock takes at most 1.")
    check_temperature(model, claude_rules(model) or converse_rules(model), tuning)
    inference = rest({"temperature": tuning.temperature, "maxTokens": tuning.max_tokens})
    of_model: JsonObject = {}
    for name, value in (tuning.extra or {}).items():
        if name in _TOP_LEVEL:
            body[name] = value
        elif name == "inferenceConfig":
            inference = value | inference
        elif name in _INFERENCE or name in PARAMETERS:
            inference[_INFERENCE.get(name, name)] = value
        else:
            of_model[name] = value
    for name, added in (("inferenceConfig", inference), ("additionalModelRequestFields", of_model)):
        if added:
            body[name] = (body.get(name) or {}) | added


def without_stream(body: JsonObject, path: str) -> str:
    # Only a stream's guardrail takes this.
    (body.get("guardrailConfig") or {}).pop("streamProcessingMode", None)
    return whole_path(path)


def echoed_answers(items: list[JsonObject]) -> JsonObject:
    content = [block for item in items for block in item.get("content") or ()]
    return {"output": {"message": {"content": content}}}
