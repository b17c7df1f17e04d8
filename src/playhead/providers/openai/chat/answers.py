"""Reads and writes chat completions answers, whole and streamed."""

import re
import time
from collections.abc import Iterable

from playhead.model.messages import Answer, Message, Text, Usage
from playhead.model.values import Json, JsonObject
from playhead.providers.deltas import extend, settle
from playhead.providers.fields import (
    arguments_text,
    choice_error,
    count_usage,
    new_id,
    rest,
    stated_cost,
    string,
)
from playhead.providers.framing.sse import data_event
from playhead.providers.openai.chat.requests import read_message

# A line of `data: [DONE]`. A pattern that starts with plain text is thirty times quicker to find.
STREAM_END = re.compile(
    rb"\[DONE\](?:(?<=data:.{6})(?<![^\r\n].{11})|(?<=data: .{6})(?<![^\r\n].{12}))"
)
PRICING = ("openai", "chat", "usage")

# The strings that arrive in pieces. Any other is repeated whole.
_GROWING = frozenset(
    {
        "arguments",
        "content",
        "data",
        "input",
        "reasoning",
        "reasoning_content",
        "refusal",
        "summary",
        "text",
        "transcript",
    }
)


class _Items(list[Json]):
    """A growing list, which finds a tool call by its index without a search."""

    def __init__(self, items: list[Json]) -> None:
        super().__init__(items)
        self.latest: dict[Json, JsonObject] = {}


def fold(events: Iterable[JsonObject]) -> JsonObject:
    body: JsonObject = {}
    choices: dict[int, JsonObject] = {}
    for event in events:
        # Azure opens with empty values, and Groq gives each chunk an id of its own.
        for name, value in event.items():
            if value and (name not in body or name not in ("id", "created")):
                body[name] = value
        for piece in event.get("choices") or ():
            index = piece.get("index") or 0
            if index not in choices:
                message = {"role": "assistant", "content": None}
                choices[index] = {"index": index, "message": message, "finish_reason": None}
            _merge(choices[index]["message"], piece.get("delta") or {})
            if len(piece) > 2:
                _merge(choices[index], {k: v for k, v in piece.items() if v and k != "delta"})
    if "usage" not in body and "usage" in body.get("x_groq", ()):
        body["usage"] = body["x_groq"]["usage"]
    for choice in choices.values():
        for call in choice["message"].get("tool_calls", ()):
            call.pop("index", None)
    body.pop("obfuscation", None)
    return body | {"object": "chat.completion", "choices": settle(list(choices.values()))}


def _merge(target: JsonObject, delta: JsonObject) -> None:
    for name, value in delta.items():
        held = target.get(name)
        if isinstance(value, str) and name in _GROWING:
            if type(held) is list:
                held = target[name] = _Items(held)
            if type(held) is _Items:
                _add_items(held, name, _as_parts(value))
            else:
                extend(target, name, value)
        elif isinstance(value, list):
            if type(held) is not _Items:
                # Mistral switches between a string and a list of parts within one answer.
                held = target[name] = _Items(_as_parts(settle(held)))
            _add_items(held, name, value)
        elif isinstance(value, dict):
            if not isinstance(held, dict):
                held = target[name] = {}
            _merge(held, value)
        elif value or (value is not None and held is None):
            target[name] = value


def _as_parts(content: Json) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _add_items(items: _Items, name: str, deltas: list[Json]) -> None:
    for delta in deltas:
        same = _continued_item(items, name, delta) if isinstance(delta, dict) else None
        if same is None:
            items.append(delta)
            if name == "tool_calls":
                items.latest[delta.get("index")] = delta
        else:
            _merge(same, delta)


def _continued_item(items: _Items, name: str, delta: JsonObject) -> JsonObject | None:
    if name == "tool_calls":
        same = items.latest.get(delta.get("index"))
        # Some hosts give every call the same index, or none.
        opens = delta.get("id") or (delta.get("function") or {}).get("name")
        fresh = same and opens and (not delta.get("id") or delta["id"] != same.get("id"))
        return same if same and not (fresh and _is_whole(same, delta)) else None
    last = items[-1] if items else {}
    grows = name in ("content", "thinking", "reasoning_details") and "type" in delta
    alike = all(last.get(key) == delta.get(key) for key in ("type", "index"))
    return last if grows and alike and "data" not in delta else None


def _is_whole(call: JsonObject, delta: JsonObject) -> bool:
    named = (call.get("function") or {}).get("name") and (delta.get("function") or {}).get("name")
    return bool(named and (delta.get("id") or delta.get("index") is None))


def unfold(body: JsonObject, with_usage: bool) -> list[bytes]:
    head = rest(body, "choices", "usage") | {"object": "chat.completion.chunk"}
    chunks = []
    for index, choice in enumerate(body.get("choices") or ()):
        message = choice.get("message") or {}
        deltas = [{"role": "assistant"} | rest(message, "tool_calls")]
        for position, call in enumerate(message.get("tool_calls") or ()):
            deltas.append({"tool_calls": [{**call, "index": position}]})
        pieces = [{"index": index, "delta": delta, "finish_reason": None} for delta in deltas]
        pieces.append(rest(choice, "message") | {"index": index, "delta": {}})
        chunks += [head | {"choices": [piece]} for piece in pieces]
    # A chunk with no choices breaks the readers that did not ask for it.
    if body.get("usage") and (with_usage or not chunks):
        chunks.append(head | {"choices": [], "usage": body["usage"]})
    elif body.get("usage"):
        chunks[-1]["usage"] = body["usage"]
    return [*map(data_event, chunks), b"data: [DONE]\n\n"]


def read(body: JsonObject) -> Answer:
    choice = (body.get("choices") or [{}])[0]
    wire = choice.get("message") or {}
    parts = read_message(wire).parts
    if not wire.get("content") and wire.get("refusal"):
        parts = (Text(string(wire["refusal"])), *parts)
    usage = _with_thinking(body.get("usage") or {})
    return Answer(
        Message("assistant", tuple([p for p in parts if type(p) is not Text or p.text])),
        string(body.get("id")),
        string(body.get("model")),
        count_usage([usage.get("prompt_tokens")], [usage.get("completion_tokens")]),
        usage,
        truncated=choice.get("finish_reason") in ("length", "model_length"),
        blocked=choice.get("finish_reason") == "content_filter",
        refused=bool(wire.get("refusal")),
        error=choice_error(body),
        tier=string(body.get("service_tier")),
        stated_usd=stated_cost(usage),
    )


def _with_thinking(usage: JsonObject) -> JsonObject:
    """Gemini's compatible endpoint bills thinking as output, but counts it only in the total."""
    sent, said, total = map(usage.get, ("prompt_tokens", "completion_tokens", "total_tokens"))
    if type(sent) is int and type(said) is int and type(total) is int and total > sent + said:
        return usage | {"completion_tokens": total - sent}
    return usage


def write(answer: Answer) -> JsonObject:
    calls = [
        {
            "id": call.id or new_id("call_"),
            "type": "function",
            "function": {"name": call.name, "arguments": arguments_text(call)},
        }
        for call in answer.message.calls
    ]
    text = answer.message.text
    message: JsonObject = {"role": "assistant", "content": text or (None if calls else "")}
    if calls:
        message["tool_calls"] = calls
    finish = "length" if answer.truncated else "tool_calls" if calls else "stop"
    if answer.blocked:
        finish = "content_filter"
    usage = answer.usage or Usage(0, 0)
    return {
        "id": f"chatcmpl-{answer.id}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": answer.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.total,
        },
    }
