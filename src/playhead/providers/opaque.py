"""Any route that is not a conversation: compared as it is, and served as it was recorded."""

import re
from collections.abc import Iterable

from playhead.model.messages import Answer, Message, Other, Text
from playhead.model.records import Setup
from playhead.model.surrogates import joined
from playhead.model.values import Json, JsonObject
from playhead.providers.fields import choice_error, count_usage, renamed, stated_cost, string

# An API that Playhead does not know may resend a history too, which should be stored once.
HISTORY_FIELDS: tuple[str, ...] = ("messages", "contents", "input")
STREAM_END = re.compile(rb'data: ?\[DONE\]|"(event_)?type": ?"\w+\.completed?"')
PRICING = ("", "", "usage")


def read_message(item: JsonObject) -> Message:
    return Message("", (Other(item),))


def normalise(name: str, value: Json) -> Json:
    return value


def read_setup(settings: JsonObject) -> Setup:
    return Setup(parameters=renamed(settings, {}))


def fold(events: Iterable[JsonObject]) -> JsonObject:
    body: JsonObject = {}
    texts = []
    ending: JsonObject = {}
    for event in events:
        body |= {name: value for name, value in event.items() if value}
        texts.append(_completion_text(event))
        match event:
            case {"choices": [{"finish_reason": str(reason)}, *_]}:
                ending = {"finish_reason": reason}
    return body | {"choices": [{"text": joined("".join(texts)), **ending}]} if any(texts) else body


def unfold(body: JsonObject, with_usage: bool) -> list[bytes]:
    raise TypeError("an opaque call is served only as it was recorded")


def read(body: JsonObject) -> Answer:
    usage = body.get("usage") or {}
    text = _completion_text(body)
    return Answer(
        Message("assistant", (Text(text),) if text else ()),
        string(body.get("id")),
        string(body.get("model")),
        count_usage(
            [usage.get("prompt_tokens") or usage.get("input_tokens") or usage.get("total_tokens")],
            [usage.get("completion_tokens") or usage.get("output_tokens")],
        ),
        error=choice_error(body),
        stated_usd=stated_cost(usage),
    )


def write(answer: Answer) -> JsonObject:
    raise TypeError("an opaque call is served only as it was recorded")


def _completion_text(body: JsonObject) -> str:
    match body:
        case {"choices": [{"text": str(text)}, *_]}:
            return text
        case _:
            return ""
