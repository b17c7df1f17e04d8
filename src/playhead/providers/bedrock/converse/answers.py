"""Reads and writes Converse answers, whole and streamed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from playhead.model.messages import Answer, Message, Text, ToolCall, Usage
from playhead.model.values import JsonObject, encode, parse
from playhead.providers.bedrock.converse.requests import read_block
from playhead.providers.deltas import extend, settle
from playhead.providers.fields import arguments_object, count_usage, ended_with, new_id, rest
from playhead.providers.framing.event_stream import event_frame

STREAM_END = re.compile(rb":event-type\x07\x00\x0bmessageStop")
PRICING = ("aws", "default", "usage")

_INPUT_COUNTS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_STOP_FIELDS = ("stopReason", "additionalModelResponseFields")


def fold(events: Iterable[JsonObject]) -> JsonObject:
    body: JsonObject = {}
    blocks: dict[int, JsonObject] = {}
    for event in events:
        match event:
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": dict(delta)}}:
                _add_delta(blocks.setdefault(index, {}), delta)
            case {"contentBlockStart": {"contentBlockIndex": index, "start": dict(start)}}:
                blocks[index] = start
            case {"messageStop": dict(fields)} | {"metadata": dict(fields)}:
                body |= fields
            case {"error": error}:
                body["error"] = error
    content = [_finished(block) for block in settle(list(blocks.values())) if block]
    return {"output": {"message": {"role": "assistant", "content": content}}} | body


def _add_delta(block: JsonObject, delta: JsonObject) -> None:
    match delta:
        case {"text": str(text)}:
            extend(block, "text", text)
        case {"toolUse": {"input": str(piece)}}:
            extend(block.setdefault("toolUse", {}), "input", piece)
        case {"toolResult": list(content)}:
            block.setdefault("toolResult", {}).setdefault("content", []).extend(content)
        case {"citation": citation}:
            block.setdefault("citations", []).append(citation)
        case {"reasoningContent": {"redactedContent": _}}:
            block |= delta
        case {"reasoningContent": dict(pieces)}:
            thought = block.setdefault("reasoningContent", {"reasoningText": {"text": ""}})
            for name, piece in pieces.items():
                extend(thought["reasoningText"], name, piece)
        case _:
            block |= delta


def _finished(block: JsonObject) -> JsonObject:
    if call := block.get("toolUse"):
        # The arguments of a stream that was cut are not JSON yet.
        with suppress(ValueError):
            call["input"] = parse(call.get("input") or "{}")
    if "citations" not in block:
        return block
    content = [{"text": block.get("text", "")}]
    return {"citationsContent": {"content": content, "citations": block["citations"]}}


def unfold(body: JsonObject, with_usage: bool) -> list[bytes]:
    frames = [event_frame("messageStart", {"role": "assistant"})]
    for index, block in enumerate(body["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        for field, value in _block_events(block):
            frames.append(event_frame(f"contentBlock{field.title()}", place | {field: value}))
        frames.append(event_frame("contentBlockStop", place))
    return [
        *frames,
        event_frame("messageStop", {name: body[name] for name in _STOP_FIELDS if name in body}),
        event_frame("metadata", rest(body, "output", *_STOP_FIELDS)),
    ]


def _block_events(block: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    match block:
        case {"toolUse": dict(call)}:
            yield "start", {"toolUse": rest(call, "input")}
            yield "delta", {"toolUse": {"input": encode(call.get("input", {})).decode()}}
        case {"toolResult": dict(result)}:
            yield "start", {"toolResult": rest(result, "content")}
            yield "delta", {"toolResult": result.get("content", [])}
        case {"reasoningContent": {"reasoningText": dict(thought)}}:
            # A delta holds the text or the signature, and never both.
            for name in ("text", "signature"):
                if name in thought:
                    yield "delta", {"reasoningContent": {name: thought[name]}}
        case {"citationsContent": dict(cited)}:
            yield from (("delta", each) for each in cited.get("content", ()))
            yield from (("delta", {"citation": each}) for each in cited.get("citations", ()))
        case _:
            yield "delta", block


def read(body: JsonObject) -> Answer:
    content = ((body.get("output") or {}).get("message") or {}).get("content") or ()
    usage, reason = body.get("usage") or {}, body.get("stopReason") or ""
    return Answer(
        Message("assistant", tuple([read_block(block) for block in content])),
        usage=count_usage([usage.get(name) for name in _INPUT_COUNTS], [usage.get("outputTokens")]),
        billing=usage,
        truncated=reason in ("max_tokens", "model_context_window_exceeded"),
        blocked=reason in ("content_filtered", "guardrail_intervened"),
        error=ended_with(reason) if reason.startswith("malformed_") else None,
    )


def write(answer: Answer) -> JsonObject:
    content: list[JsonObject] = []
    for part in answer.message.parts:
        if isinstance(part, Text):
            content.append({"text": part.text})
        elif isinstance(part, ToolCall):
            content.append(call_block(part))
    finished = "tool_use" if answer.message.calls else "end_turn"
    if answer.blocked:
        finished = "content_filtered"
    usage = answer.usage or Usage(0, 0)
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "max_tokens" if answer.truncated else finished,
        "usage": {
            "inputTokens": usage.input,
            "outputTokens": usage.output,
            "totalTokens": usage.total,
        },
        "metrics": {"latencyMs": 0},
    }


def call_block(call: ToolCall) -> JsonObject:
    named = {"toolUseId": call.id or new_id("tooluse_"), "name": call.name}
    return {"toolUse": named | {"input": arguments_object(call)}}
