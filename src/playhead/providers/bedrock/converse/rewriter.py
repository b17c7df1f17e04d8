"""Applies a fork's changes to Converse requests."""

from collections.abc import Iterator
from urllib.parse import quote, unquote

from playhead.model.errors import UsageError
from playhead.model.messages import ToolResult
from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.anthropic.rewriter import drop_invalid_thinking, signed_blocks, signed_for
from playhead.providers.bedrock.converse.requests import normalise, read_block
from playhead.providers.bedrock.paths import MODEL_IN_PATH
from playhead.providers.dialect import Given, Origin, Signing

_SIGNED_FIELDS = ("system", "toolConfig")


def check_overrides(body: JsonObject, model: str | None, system: str | None) -> None:
    if "promptVariables" in body and (model is not None or system is not None):
        raise UsageError(
            "This call uses a prompt that Bedrock holds, which fixes its model and system prompt."
            " Fork without those overrides."
        )


def find_result(item: JsonObject, ordinal: int) -> JsonObject:
    blocks = [each for each in item["content"] if isinstance(read_block(each), ToolResult)]
    found: JsonObject = blocks[ordinal]["toolResult"]
    return found


def set_result(item: JsonObject, ordinal: int, result: Json) -> None:
    block = find_result(item, ordinal)
    # Not every model takes JSON here, so it is sent only where the agent sent some.
    is_json = isinstance(result, dict) and any("json" in each for each in block.get("content", ()))
    block["content"] = [{"json": result} if is_json else {"text": as_text(result)}]
    if "status" in block:
        block["status"] = "success"


def set_model(body: JsonObject, path: str, model: str) -> str:
    return MODEL_IN_PATH.sub(lambda _: quote(model, safe=""), path)


def set_system(body: JsonObject, system: str) -> None:
    body["system"] = [{"text": system}]
    if not system:
        del body["system"]


def signatures(given: Given) -> Iterator[tuple[str, Origin]]:
    message = Given(given.call, given.answer.get("output", {}).get("message", {}))
    return signed_blocks(message, ("model", *_SIGNED_FIELDS), _signature)


def origin_of(body: JsonObject, path: str) -> Origin:
    named = MODEL_IN_PATH.search(path)
    fields = [normalise(name, body.get(name)) for name in _SIGNED_FIELDS]
    return signed_for([named and unquote(named[0]), *fields])


def drop_signed_reasoning(items: list[JsonObject], signing: Signing) -> list[str]:
    return drop_invalid_thinking(items, signing, _signature)


def _signature(block: JsonObject) -> str | None:
    """Reasoning with no signature is known by its text: another model may refuse it too."""
    reasoning = block.get("reasoningContent") or {}
    thought = reasoning.get("reasoningText") or {}
    return thought.get("signature") or reasoning.get("redactedContent") or thought.get("text")
