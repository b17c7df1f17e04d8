"""Answers of InvokeModel, which are in each model's own format."""

import re
from base64 import b64encode
from collections.abc import Iterable

from playhead.model.values import JsonObject
from playhead.providers import opaque
from playhead.providers.anthropic import answers
from playhead.providers.fields import rest
from playhead.providers.framing.event_stream import event_frame
from playhead.providers.framing.sse import read_events

_METRICS = "amazon-bedrock-invocationMetrics"


class ClaudeAnswers:
    STREAM_END = re.compile(b64encode(b'{"type":"message_stop'))
    PRICING = answers.PRICING

    fold = staticmethod(answers.fold)
    read = staticmethod(answers.read)
    write = staticmethod(answers.write)

    def unfold(self, body: JsonObject, with_usage: bool) -> list[bytes]:
        *events, stop = read_events(b"".join(answers.unfold(body, with_usage)))
        usage = body.get("usage") or {}
        # LangChain takes the counts from here.
        stop[_METRICS] = {
            "inputTokenCount": usage.get("input_tokens", 0),
            "outputTokenCount": usage.get("output_tokens", 0),
        }
        return [event_frame("chunk", event) for event in (*events, stop)]


class OtherAnswers:
    STREAM_END = opaque.STREAM_END
    PRICING = opaque.PRICING

    read = staticmethod(opaque.read)
    write = staticmethod(opaque.write)
    unfold = staticmethod(opaque.unfold)

    def fold(self, events: Iterable[JsonObject]) -> JsonObject:
        """The metrics hold a latency, which would make any two answers differ."""
        listed = [rest(event, _METRICS) for event in events]
        return {"events": listed} | (rest(listed[-1], "type") if "error" in listed[-1] else {})
