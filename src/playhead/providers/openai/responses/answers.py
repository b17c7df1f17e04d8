"""Reads and writes Responses answers, whole and streamed."""

import re
import time
from collections.abc import Iterable, Iterator

from playhead.model.messages import Answer, Message, Text, ToolCall, Usage
from playhead.model.values import JsonObject
from playhead.providers.deltas import extend, settle
from playhead.providers.fields import (
    arguments_text,
    count_usage,
    ended_with,
    new_id,
    stated_cost,
    string,
)
from playhead.providers.framing.sse import named_event
from playhead.providers.openai.responses.requests import read_message

STREAM_END = re.compile(rb'"type": ?"response\.(completed|failed|incomplete)"')
PRICING = ("openai", "responses", "usage")


def fold(events: Iterable[JsonObject]) -> JsonObject:
    body: JsonObject = {}
    done: dict[int, JsonObject] = {}
    unfinished: dict[int, JsonObject] = {}
    for event in events:
        index = event.get("output_index", 0)
        match event:
            case {"type": "response.output_text.delta", "delta": str(text)} if index in unfinished:
                item = unfinished[index]
                item["content"] = item.get("content") or [{"type": "output_text"}]
                extend(item["content"][0], "text", text)
            case {"type": "response.output_item.added", "item": dict(item)}:
                unfinished[index] = item
            case {"type": "response.output_item.done", "item": dict(item)}:
                unfinished.pop(index, None)
                done[index] = item
            case {"response": dict(response)}:
                body = response
            case {"type": "error"}:
                body["error"] = event.get("error") or event
    # The last event can disagree with the items before it. Those are what clients build their
    # history from, and only they have the whole of `encrypted_content`.
    final = body.get("output") or []
    if len(final) > len(done):
        by_id = {item.get("id"): item for item in done.values() if item.get("id")}
        return body | {"output": [by_id.get(item.get("id"), item) for item in final]}
    items = settle(unfinished) | done
    return body | {"output": [items[index] for index in sorted(items)]}


def unfold(body: JsonObject, with_usage: bool) -> list[bytes]:
    opening: JsonObject = body | {"status": "in_progress", "output": [], "usage": None}
    events: list[tuple[str, JsonObject]] = [
        ("created", {"response": opening}),
        ("in_progress", {"response": opening}),
    ]
    for index, item in enumerate(body.get("output") or ()):
        events += [(kind, {"output_index": index, **data}) for kind, data in _item_events(item)]
    status = body.get("status")
    events.append(
        (status if status in ("incomplete", "failed") else "completed", {"response": body})
    )
    return [
        named_event({"type": f"response.{kind}", "sequence_number": number, **data})
        for number, (kind, data) in enumerate(events)
    ]


def _item_events(item: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    owner = {"item_id": item.get("id", "")}
    match item:
        case {"type": "message", "content": list(parts)}:
            yield "output_item.added", {"item": item | {"content": [], "status": "in_progress"}}
            for index, part in enumerate(parts):
                for kind, data in _part_events(part):
                    yield kind, {**owner, "content_index": index, **data}
        case {"type": "function_call", "arguments": arguments}:
            yield "output_item.added", {"item": item | {"arguments": "", "status": "in_progress"}}
            yield "function_call_arguments.delta", {**owner, "delta": arguments}
            finished = {"name": item.get("name"), "arguments": arguments}
            yield "function_call_arguments.done", owner | finished
        case {"type": "reasoning", "summary": list(parts)}:
            yield "output_item.added", {"item": item | {"summary": []}}
            for index, part in enumerate(parts):
                place = {**owner, "summary_index": index}
                yield "reasoning_summary_part.added", {**place, "part": part | {"text": ""}}
                yield "reasoning_summary_text.delta", {**place, "delta": part["text"]}
                yield "reasoning_summary_text.done", {**place, "text": part["text"]}
                yield "reasoning_summary_part.done", {**place, "part": part}
        case _:
            yield "output_item.added", {"item": item}
    yield "output_item.done", {"item": item}


def _part_events(part: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    kind, field = ("refusal", "refusal") if "refusal" in part else ("output_text", "text")
    text = part.get(field, "")
    yield "content_part.added", {"part": part | {field: ""}}
    yield f"{kind}.delta", {"delta": text, "logprobs": []}
    yield f"{kind}.done", {field: text, "logprobs": []}
    yield "content_part.done", {"part": part}


def read(body: JsonObject) -> Answer:
    parts = [part for item in body.get("output") or () for part in read_message(item).parts]
    usage = body.get("usage") or {}
    reason = (body.get("incomplete_details") or {}).get("reason")
    return Answer(
        Message("assistant", tuple(parts)),
        string(body.get("id")),
        string(body.get("model")),
        count_usage([usage.get("input_tokens")], [usage.get("output_tokens")]),
        usage,
        truncated=reason not in (None, "content_filter"),
        blocked=reason == "content_filter",
        refused=any(type(part) is Text and part.extra.get("type") == "refusal" for part in parts),
        error=ended_with('the status "failed"') if body.get("status") == "failed" else None,
        tier=string(body.get("service_tier")),
        stated_usd=stated_cost(usage),
        pending=body.get("status") in ("queued", "in_progress"),
    )


def write(answer: Answer) -> JsonObject:
    output: list[JsonObject] = []
    for index, part in enumerate(answer.message.parts):
        if isinstance(part, Text):
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            item = {"id": f"msg_{answer.id}{index}", "type": "message", "role": "assistant"}
            output.append(item | {"status": "completed", "content": content})
        elif isinstance(part, ToolCall):
            item = {"id": f"fc_{answer.id}{index}", "type": "function_call", "status": "completed"}
            call = {"call_id": part.id or new_id("call_"), "name": part.name}
            output.append(item | call | {"arguments": arguments_text(part)})
    reason = "max_output_tokens" if answer.truncated else "content_filter" if answer.blocked else ""
    usage = answer.usage or Usage(0, 0)
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": answer.model,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total,
        },
    }
