"""What hosts of this API demand of tool calls that they did not make themselves."""

import re
from collections.abc import Sequence
from functools import partial

from playhead.model.messages import Message, Reasoning
from playhead.model.values import JsonObject, digest
from playhead.providers.dialect import Completion

_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
# For a host that has not yet shown what it demands.
_MISTRAL = re.compile(r"(open-)?[a-z]+[sx]tral\b")
_SIGNING_GEMINI = re.compile(r"(models/|google/)?gemini-(?![12]\b)")
# Where OpenRouter carries a signature.
_ROUTER_FIELD = "reasoning_details"
_UNSIGNED = "skip_thought_signature_validator"


def complete_calls(model: str, shown: Sequence[Message]) -> Completion:
    """`shown` are the host's own answers."""
    ids = [call.id for message in shown for call in message.calls]
    has_short_ids = _MISTRAL.match(model) or (ids and all(map(_SHORT_ID.fullmatch, ids)))
    signer = _signer(shown) or ("google" if _SIGNING_GEMINI.match(model) else None)
    has_thoughts = any(
        isinstance(part, Reasoning) and part.extra.get("field") == "reasoning_content"
        for message in shown
        for part in message.parts
    )
    return partial(_complete, bool(has_short_ids), signer, has_thoughts)


def _complete(
    has_short_ids: bool, signer: str | None, has_thoughts: bool, messages: list[JsonObject]
) -> list[str]:
    changes = []
    for message in messages:
        calls = message.get("tool_calls") or []
        if has_short_ids:
            for holder, name in [(message, "tool_call_id"), *((call, "id") for call in calls)]:
                if holder.get(name) and not _SHORT_ID.fullmatch(holder[name]):
                    holder[name] = digest(holder[name].encode()).hex()[:9]
                    changes.append("tool call ids, replaced by ids of nine characters")
        if calls and signer and not (calls[0].get("extra_content") or message.get(_ROUTER_FIELD)):
            calls[0]["extra_content"] = {signer: {"thought_signature": _UNSIGNED}}
            changes.append("the check of thought signatures, on calls that the model did not make")
        if calls and has_thoughts and message.get("reasoning_content") is None:
            message["reasoning_content"] = ""
            changes.append("the missing reasoning of a tool call, replaced by an empty one")
    return changes


def _signer(shown: Sequence[Message]) -> str | None:
    """The key under which the host puts a signature."""
    for message in shown:
        for fields in (message.extra, *(call.extra for call in message.calls)):
            extra = fields.get("extra_content")
            for name, value in extra.items() if isinstance(extra, dict) else ():
                if isinstance(value, dict) and "thought_signature" in value:
                    return str(name)
    return None
