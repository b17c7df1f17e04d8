"""Applies a fork's changes to Anthropic Messages requests."""

from collections.abc import Callable, Sequence

from playhead.model.errors import UsageError
from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.anthropic.requests import normalise
from playhead.providers.dialect import Given

# A thinking block's signature covers these, and every message before the block.
_SIGNED_FIELDS = ("model", "system", "tools")


def inline_state(body: JsonObject, given: Sequence[Given]) -> None:
    """A request of this API holds its whole history, unless it continues a thread."""
    is_changed = any(each.call.source == "edited" or each.call.stale for each in given)
    if is_changed and (body.get("thread") or {}).get("previous_message_id"):
        raise UsageError(
            "This call continues a thread that Anthropic holds, which lacks the fork's edits. Fork"
            " with no edit before this step, or have the agent send its whole history."
        )


def check_overrides(body: JsonObject, model: str | None, system: str | None) -> None:
    """Any request of this API can take them."""


def find_result(item: JsonObject, ordinal: int) -> JsonObject:
    blocks: list[JsonObject] = [b for b in item["content"] if b.get("type") == "tool_result"]
    return blocks[ordinal]


def set_result(item: JsonObject, ordinal: int, result: Json) -> None:
    block = find_result(item, ordinal)
    block["content"] = as_text(result)
    block.pop("is_error", None)
    if block.get("status") == "failed":
        del block["status"]


def set_model(body: JsonObject, path: str, model: str) -> str:
    body["model"] = model
    return path


def set_system(body: JsonObject, system: str) -> None:
    body["system"] = system
    if not system:
        del body["system"]


def drop_signed_reasoning(body: JsonObject, path: str, given: Sequence[Given]) -> list[str]:
    now = {name: normalise(name, body.get(name)) for name in _SIGNED_FIELDS}
    return drop_invalid_thinking(body, now, given, _signature)


def drop_invalid_thinking(
    body: JsonObject,
    now: JsonObject,
    given: Sequence[Given],
    signature_of: Callable[[JsonObject], str | None],
) -> list[str]:
    """`now` has the signed fields of this request, in the form that is compared."""
    invalid: dict[str | None, bool] = {}
    for each in given:
        if each.call.source != "live":
            then = each.call.sent.envelope.compared
            changed = any(now[n] != (then[n].value if n in then else None) for n in now)
            for block in each.answer.get("content") or ():
                invalid[signature_of(block)] = changed or each.call.stale
    invalid.pop(None, None)
    dropping = False
    for message in body["messages"]:
        if isinstance(message.get("content"), list):
            signatures = [
                signature
                for signature in map(signature_of, message["content"])
                if signature in invalid
            ]
            # Dropping one block changes the prefix that every later one was signed over.
            dropping = dropping or any(invalid[signature] for signature in signatures)
            if dropping:
                message["content"] = [
                    b for b in message["content"] if signature_of(b) not in invalid
                ]
    body["messages"] = [each for each in body["messages"] if each.get("content") != []]
    return ["thinking blocks signed for another model or history"] if dropping else []


def _signature(block: JsonObject) -> str | None:
    if block.get("type") in ("thinking", "redacted_thinking"):
        return block.get("signature") or block.get("data")
    return None
