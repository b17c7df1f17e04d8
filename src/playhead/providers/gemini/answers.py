"""Reads and writes Gemini answers, whole and streamed."""

import re
from base64 import b64encode
from collections.abc import Iterable

from playhead.model.messages import Answer, Message, Text, ToolCall, Usage
from playhead.model.values import JsonObject
from playhead.providers.deltas import extend, settle
from playhead.providers.fields import arguments_object, count_usage, ended_with, rest, string
from playhead.providers.framing.sse import data_event
from playhead.providers.gemini.enums import named
from playhead.providers.gemini.requests import read_part

STREAM_END = re.compile(rb'"finishReason": ?("[A-Z]|[1-9])')
PRICING = ("google", "default", "usageMetadata")

_CUT_SHORT = ("MAX_TOKENS", "CONTINUATION", "TOO_MANY_TOOL_CALLS")
_FAILED = (
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "MISSING_THOUGHT_SIGNATURE",
    "NO_IMAGE",
    "UNEXPECTED_TOOL_CALL",
)
_OWN_ENDINGS = (None, "", 0, "FINISH_REASON_UNSPECIFIED", "STOP", *_CUT_SHORT, *_FAILED)

# The value that the API takes in place of a signature on a call that no model made.
UNSIGNED = b64encode(b"skip_thought_signature_validator").decode()


def fold(events: Iterable[JsonObject]) -> JsonObject:
    body: JsonObject = {}
    candidates: dict[int, JsonObject] = {}
    for event in events:
        body |= event
        for piece in event.get("candidates") or ():
            candidate = candidates.setdefault(piece.get("index", 0), {})
            candidate |= rest(piece, "content")
            for part in (piece.get("content") or {}).get("parts") or ():
                content = candidate.setdefault("content", {"role": "model", "parts": []})
                _add_part(content["parts"], part)
    return body | {"candidates": settle(list(candidates.values()))} if candidates else body


def _add_part(parts: list[JsonObject], part: JsonObject) -> None:
    last = parts[-1] if parts else {}
    continues = "text" in part and "text" in last and part.get("thought") == last.get("thought")
    if continues and "thoughtSignature" not in last:
        extend(last, "text", part["text"])
        last |= rest(part, "text")
    elif part != {"text": ""}:
        parts.append(part)


def unfold(body: JsonObject, with_usage: bool) -> list[bytes]:
    return [data_event(body)]


def _tier(usage: JsonObject) -> str:
    """Vertex AI says ON_DEMAND_FLEX where the Gemini API says flex."""
    tier = string(usage.get("serviceTier") or usage.get("trafficType"))
    return tier.lower().removeprefix("on_demand_")


def read(body: JsonObject) -> Answer:
    candidate = (body.get("candidates") or [{}])[0]
    parts = (candidate.get("content") or {}).get("parts") or ()
    usage = named(body.get("usageMetadata") or {})
    reason = named(candidate.get("finishReason"), "finishReason")
    return Answer(
        Message("assistant", tuple([read_part(part) for part in parts])),
        string(body.get("responseId")),
        string(body.get("modelVersion")),
        count_usage(
            [usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")],
            [usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount")],
        ),
        usage,
        tier=_tier(usage),
        truncated=reason in _CUT_SHORT,
        blocked=reason not in _OWN_ENDINGS
        or bool((body.get("promptFeedback") or {}).get("blockReason")),
        error=ended_with(reason, candidate.get("finishMessage")) if reason in _FAILED else None,
    )


def write(answer: Answer) -> JsonObject:
    parts: list[JsonObject] = []
    signature = {"thoughtSignature": UNSIGNED}
    for part in answer.message.parts:
        if isinstance(part, Text):
            parts.append({"text": part.text})
        elif isinstance(part, ToolCall):
            call = {"id": part.id or None, "name": part.name, "args": arguments_object(part)}
            parts.append({"functionCall": rest(call), **signature})
            signature = {}
    finish = "MAX_TOKENS" if answer.truncated else "SAFETY" if answer.blocked else "STOP"
    usage = answer.usage or Usage(0, 0)
    return {
        "candidates": [
            {"content": {"role": "model", "parts": parts}, "finishReason": finish, "index": 0}
        ],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.total,
        },
        "modelVersion": answer.model,
        "responseId": answer.id,
    }
