"""Reads and writes Ollama answers. A chat's has a `message`, and a generation's a `response`."""

import re
import time
from collections.abc import Iterable

from playhead.model.messages import Answer, Message, Usage
from playhead.model.values import JsonObject
from playhead.providers.deltas import extend, settle
from playhead.providers.fields import arguments_object, count_usage, rest, string
from playhead.providers.framing.ndjson import event_line
from playhead.providers.ollama.requests import read_message

STREAM_END = re.compile(rb'"done": ?true')
PRICING = ("", "", "usage")

_TEXTS = ("content", "response", "thinking")
_LISTS = ("logprobs", "tool_calls")


def fold(events: Iterable[JsonObject]) -> JsonObject:
    body: JsonObject = {}
    for event in events:
        _add(body, event)
    whole: JsonObject = settle(body)
    return whole


def _add(whole: JsonObject, piece: JsonObject) -> None:
    for name, value in rest(piece).items():
        if name == "message":
            _add(whole.setdefault(name, {}), value)
        elif name in _TEXTS:
            extend(whole, name, value)
        elif name in _LISTS:
            whole.setdefault(name, []).extend(value)
        else:
            whole[name] = value


def unfold(body: JsonObject, with_usage: bool) -> list[bytes]:
    """Some clients take no text from the last line."""
    said = ("message", *_TEXTS, *_LISTS)
    first = {name: body[name] for name in ("model", "created_at", *said) if name in body}
    nothing = (
        {"message": {"role": "assistant", "content": ""}} if "message" in body else {"response": ""}
    )
    return [event_line(first | {"done": False}), event_line(rest(body, *said) | nothing)]


def read(body: JsonObject) -> Answer:
    said = body.get("message") or body | {"content": body.get("response")}
    return Answer(
        Message("assistant", read_message(said).parts),
        model=string(body.get("model")),
        usage=count_usage([body.get("prompt_eval_count")], [body.get("eval_count")]),
        truncated=body.get("done_reason") == "length",
    )


def write(answer: Answer) -> JsonObject:
    message: JsonObject = {"role": "assistant", "content": answer.message.text}
    if calls := answer.message.calls:
        functions = [{"name": call.name, "arguments": arguments_object(call)} for call in calls]
        message["tool_calls"] = [{"function": function} for function in functions]
    usage = answer.usage or Usage(0, 0)
    return {
        "model": answer.model,
        "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "message": message,
        "done": True,
        "done_reason": "length" if answer.truncated else "stop",
        "prompt_eval_count": usage.input,
        "eval_count": usage.output,
    }
