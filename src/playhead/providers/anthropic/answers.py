"""Reads and writes Anthropic Messages answers, whole and streamed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from playhead.model.messages import Answer, Message, Text, ToolCall, Usage
from playhead.model.values import Json, JsonObject, encode, parse
from playhead.providers.anthropic.requests import read_block
from playhead.providers.deltas import extend, settle
from playhead.providers.fields import (
    arguments_object,
    count_usage,
    new_id,
    rest,
    stated_cost,
    string,
)
from playhead.providers.framing.sse import named_event

STREAM_END = re.compile(rb'"type": ?"message_stop"')
PRICING = ("anthropic", "default", "usage")

_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_WHOLE_DELTAS = ("signature_delta", "compaction_delta")
_CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "server_timeout")
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details")


def fold(events: Iterable[JsonObject]) -> JsonObject:
    body: JsonObject = {}
    blocks: dict[int, JsonObject] = {}
    for event in events:
        match event:
            case {"type": "content_block_delta", "index": index, "delta": dict(delta)}:
                _add_delta(blocks[index], delta)
            case {"type": "content_block_start", "index": index, "content_block": dict(block)}:
                blocks[index] = block
                if block.get("type") == "fallback":
                    body["model"] = block["to"]["model"]
            case {"type": "content_block_stop", "index": index, "incomplete": True}:
                # Half a tool call must not be taken for one that the agent should run.
                blocks.pop(index, None)
            case {"type": "message_start", "message": dict(message)}:
                body = message
            case {"type": "message_delta", "delta": dict(delta)}:
                usage = (body.get("usage") or {}) | rest(event.get("usage") or {})
                body |= delta | rest(event, "type", "delta") | {"usage": usage}
            case {"type": "error", "error": error}:
                body["error"] = error
    content = settle(list(blocks.values()))
    for block in content:
        # The arguments of a stream that was cut are not JSON yet.
        with suppress(ValueError):
            block["input"] = parse(block.pop("partial_json", ""))
    return body | {"content": [*(body.get("content") or ()), *content]}


def _add_delta(block: JsonObject, delta: JsonObject) -> None:
    for name, value in delta.items():
        if name == "citation":
            block["citations"] = block.get("citations") or []
            block["citations"].append(value)
        elif name != "type" and delta.get("type") in _WHOLE_DELTAS:
            block[name] = value
        elif name != "type" and isinstance(value, str):
            extend(block, name, value)


def unfold(body: JsonObject, with_usage: bool) -> list[bytes]:
    stop = {name: body[name] for name in _STOP_FIELDS if name in body}
    usage = body.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    opening: JsonObject = body | dict.fromkeys(stop) | {"content": [], "usage": usage}
    events: list[JsonObject] = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(body.get("content") or ()):
        empty, *deltas = _split_block(block)
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return list(map(named_event, events))


def _split_block(block: JsonObject) -> Iterator[JsonObject]:
    """The block as it opens, then its deltas."""
    match block:
        case {"type": "text", "text": text}:
            citations = block.get("citations") or ()
            yield block | {"text": ""} | ({"citations": []} if citations else {})
            yield from ({"type": "citations_delta", "citation": each} for each in citations)
            yield {"type": "text_delta", "text": text}
        case {"type": "thinking", "thinking": text}:
            yield block | {"thinking": "", "signature": ""}
            yield {"type": "thinking_delta", "thinking": text}
            yield {"type": "signature_delta", "signature": block.get("signature", "")}
        case {"input": arguments}:
            yield block | {"input": {}}
            yield {"type": "input_json_delta", "partial_json": encode(arguments).decode()}
        case _:
            yield block


def _with_compactions(usage: JsonObject) -> JsonObject:
    """The API leaves what a compaction took out of its totals."""
    for each in usage.get("iterations") or ():
        if isinstance(each, dict) and each.get("type") == "compaction":
            usage = _added(usage, each)
    return usage


def _added(totals: JsonObject, more: JsonObject) -> JsonObject:
    totals = dict(totals)
    for name, value in more.items():
        if isinstance(value, int | dict):
            held: Json = totals.get(name) or type(value)()
            totals[name] = _added(held, value) if isinstance(value, dict) else held + value
    return totals


def _counted(*reports: JsonObject) -> Usage | None:
    inputs = [report.get(name) for report in reports for name in _INPUT_COUNTS]
    return count_usage(inputs, [report.get("output_tokens") for report in reports])


def _by_other_models(usage: JsonObject) -> list[JsonObject]:
    """The totals also leave out an advisor, and a model that declined before a fallback."""
    rounds = [each for each in usage.get("iterations") or () if isinstance(each, dict)]
    served = next((e.get("model") for e in rounds if e.get("type") == "fallback_message"), None)
    return [
        each
        for each in rounds
        if each.get("type") == "advisor_message"
        or (served and each.get("type") == "message" and each.get("model") not in (served, None))
    ]


def read(body: JsonObject) -> Answer:
    usage = _with_compactions(body.get("usage") or {})
    others = _by_other_models(usage)
    return Answer(
        Message("assistant", tuple([read_block(block) for block in body.get("content") or ()])),
        string(body.get("id")),
        string(body.get("model")),
        _counted(usage, *others),
        usage,
        truncated=body.get("stop_reason") in _CUT_SHORT,
        blocked=body.get("stop_reason") in ("refusal", "schema_enforcement_failed"),
        tier=string(usage.get("speed")),
        stated_usd=stated_cost(usage),
        other_models=tuple(
            Answer(model=string(each.get("model")), usage=_counted(each), billing=each)
            for each in others
        ),
    )


def write(answer: Answer) -> JsonObject:
    content: list[JsonObject] = []
    for part in answer.message.parts:
        if isinstance(part, Text):
            content.append({"type": "text", "text": part.text})
        elif isinstance(part, ToolCall):
            call = {"type": "tool_use", "id": part.id or new_id("toolu_"), "name": part.name}
            content.append(call | {"input": arguments_object(part)})
    finished = "tool_use" if answer.message.calls else "end_turn"
    if answer.blocked:
        finished = "refusal"
    usage = answer.usage or Usage(0, 0)
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": content,
        "stop_reason": "max_tokens" if answer.truncated else finished,
        "stop_sequence": None,
        "usage": {"input_tokens": usage.input, "output_tokens": usage.output},
    }
