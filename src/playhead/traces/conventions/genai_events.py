"""GenAI content in events: the legacy one per message, and the current one per call.

Either may come as log records, which join their span later, or as events of the span.
"""

import re

from msgspec import structs

from playhead.model.records import LOST, LOST_MESSAGES
from playhead.model.values import Json, JsonObject, encode
from playhead.traces.conventions import exchanges, genai, remedies
from playhead.traces.conventions.attributes import load_list, load_object
from playhead.traces.conventions.cuts import marked_alone, read_alone
from playhead.traces.conventions.exchanges import CUT, NOT_CAPTURED
from playhead.traces.conventions.transcript import Transcript
from playhead.traces.decoded import DETAILS, STATUS_ERROR, RawEvent, RawSpan, whole_number
from playhead.traces.spans import Events, Exchange

_CHOICE = "gen_ai.choice"
_MESSAGE = re.compile(r"gen_ai\.(system|developer|user|assistant|tool|function)\.message")
_TOO_MANY = "because the span had too many events", remedies.EVENT_COUNT


def is_legacy(event: RawEvent) -> bool:
    return event.name == _CHOICE or _MESSAGE.fullmatch(event.name) is not None


def read_details(record: RawEvent) -> Exchange:
    """The record repeats its span's attributes, and adds the content."""
    span = RawSpan(
        trace_id=record.trace_id,
        span_id=record.span_id,
        start_ns=record.time_ns,
        status=STATUS_ERROR if "error.type" in record.attributes else 0,
        attributes=record.attributes,
        scope=record.scope,
    )
    return read_alone(span, genai.read_chat)


def read_records(records: list[RawEvent]) -> Events:
    """Each is read by itself, so that it comes out the same in whichever batch it arrives."""
    messages, choices = [], []
    for record in records:
        span = RawSpan(
            trace_id=record.trace_id, span_id=record.span_id, attributes={}, events=[record]
        )
        # No limit applies to a record's body.
        span = span if record.body else marked_alone(span)
        request = exchanges.transcript(span, "request")
        answer = exchanges.transcript(span, "answer")
        for choice in _read_legacy(span.events, request, answer):
            if answer.gaps:
                choice["message"] = {"role": "assistant", "content": LOST}
            choices.append(choice)
        for message in request.messages:
            if message["content"] == LOST_MESSAGES:
                message["content"] = LOST
            messages.append((record.time_ns, encode(message)))
    return Events(messages=messages, choices=choices)


def read_span(span: RawSpan) -> Exchange | None:
    """None unless the span is a model call whose events hold its content."""
    if span.text("gen_ai.operation.name") not in ("", *genai.CONVERSATIONS):
        return None
    # The system text, the messages and the answer may each have an event of their own.
    if details := [event.attributes for event in span.events if event.name == DETAILS]:
        merged = {name: each for held in (*details, span.attributes) for name, each in held.items()}
        return genai.read_chat(structs.replace(span, attributes=merged))
    events = [e for e in span.events if is_legacy(e)]
    if not events or genai.INPUT in span.attributes:
        return None
    request = exchanges.transcript(span, "request")
    answer = exchanges.transcript(span, "answer")
    # An SDK drops either the oldest events or the newest, and the answer is the newest.
    answered = any(event.name == _CHOICE for event in events)
    if span.dropped_events and answered:
        request.lose(*_TOO_MANY)
    choices = _read_legacy(events, request, answer)
    if span.dropped_events and not answered:
        request.lose(*_TOO_MANY)
        answer.lose(*_TOO_MANY)
    if not request.messages:
        request.lose(NOT_CAPTURED)
    return exchanges.chat(span, genai.read_facts(span), request, [], answer, choices)


def _read_legacy(events: list[RawEvent], request: Transcript, answer: Transcript) -> list[Json]:
    choices = []
    for event in events:
        body = _body(event)
        if event.name == _CHOICE:
            message = load_object(body.get("message"))
            if not message and type(body.get("message")) is str:
                message = {"content": body["message"]}
            calls = message.get("tool_calls") or body.get("tool_calls")
            output = _message("assistant", message.get("content"), calls)
            output["finish_reason"] = body.get("finish_reason", "stop")
            for choice in answer.choices([output], *CUT):
                choices.append(choice | {"index": whole_number(body.get("index")) or 0})
        elif named := _MESSAGE.fullmatch(event.name):
            role = body.get("role") or named[1]
            message = _message(role, body.get("content"), body.get("tool_calls"))
            request.add(message | {"tool_call_id": body.get("id") or body.get("tool_call_id")})
    return choices


def _body(event: RawEvent) -> JsonObject:
    """An event of a span has no body, and keeps its fields in attributes."""
    body = event.body or event.attributes.get("gen_ai.event.content")
    return load_object(body) if body else event.attributes


def _message(role: Json, content: Json, calls: Json) -> JsonObject:
    if content is None and not calls and role != "tool":
        content = [{"type": "text"}]
    return {
        "role": role,
        "content": content,
        "tool_calls": load_list(calls) if calls else None,
    }
