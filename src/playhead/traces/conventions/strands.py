"""Strands Agents uses GenAI's names, but puts Converse's blocks in them, for every provider."""

from msgspec import structs

from playhead.model.values import Json, JsonObject, as_text, encode
from playhead.providers.pricing import vendor_of
from playhead.traces.conventions import genai
from playhead.traces.conventions.attributes import load_list
from playhead.traces.decoded import RawEvent, RawSpan

_ARGUMENTS, _RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system")
_CHOICE, _TOOL_MESSAGE = "gen_ai.choice", "gen_ai.tool.message"


def respelled(span: RawSpan) -> RawSpan:
    """As the conventions have it. Any other span comes back as it is."""
    if not span.scope.startswith("strands."):
        return span
    if span.text("gen_ai.operation.name") == "execute_tool":
        return structs.replace(span, attributes=_tool_attributes(span))
    events = [_event(event) for event in span.events]
    # It names itself as the provider.
    vendor = vendor_of(span.text("gen_ai.request.model"))
    attributes = _with_results(span.attributes) | dict.fromkeys(_PROVIDER, vendor)
    return structs.replace(span, attributes=attributes, events=events)


def _tool_attributes(span: RawSpan) -> JsonObject:
    events = {event.name: event.attributes for event in span.events}
    held = {
        _ARGUMENTS: events.get(_TOOL_MESSAGE, {}).get("content"),
        _RESULT: events.get(_CHOICE, {}).get("message"),
    } | span.attributes
    if held[_RESULT] and None not in (blocks := load_list(held[_RESULT])):
        held[_RESULT] = _result(blocks)
    elif held[_RESULT] == "[REDACTED]":
        held[_RESULT] = None
    return held


def _event(event: RawEvent) -> RawEvent:
    name, attributes = event.name, _with_results(event.attributes)
    if name == _CHOICE:
        attributes = attributes | {"message": {"content": _parts(attributes.get("message"))}}
    elif name.endswith(".message"):
        attributes = {"content": _parts(attributes.get("content"))}
    # One such message holds the results of several calls.
    name = "gen_ai.user.message" if name == _TOOL_MESSAGE else name
    return structs.replace(event, name=name, attributes=attributes)


def _parts(blocks: Json) -> list[Json]:
    return [_part(block) for block in load_list(blocks)]


def _part(block: Json) -> Json:
    """None for one that was cut."""
    match block:
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"toolUse": dict(call)}:
            return call | {"type": "tool_call", "id": call.get("toolUseId")}
        case {"toolResult": {"toolUseId": call_id, "content": list(blocks)}}:
            return {"type": "tool_result", "id": call_id, "result": _result(blocks)}
        case {"reasoningContent": _}:
            return {"type": "reasoning"}
        case dict() if block:
            # The bytes of an image or a document are never recorded.
            return {"type": next(iter(block))}
    return None


def _result(blocks: list[Json]) -> Json:
    parts = [
        {"type": "text", "text": as_text(block["json"])}
        if type(block) is dict and "json" in block
        else _part(block)
        for block in blocks
    ]
    match parts:
        case [{"type": "text", "text": text}]:
            return text
    return parts


def _with_results(attributes: JsonObject) -> JsonObject:
    """In the current conventions, only a tool's result and media are still Converse's."""
    messages = load_list(attributes.get(genai.INPUT))
    if None in messages:
        return attributes
    for message in messages:
        match message:
            case {"parts": list(parts)}:
                message["parts"] = [_current_part(part) for part in parts]
    return attributes | {genai.INPUT: encode(messages).decode()}


def _current_part(part: Json) -> Json:
    match part:
        case {"type": "tool_call_response", "response": list(blocks)}:
            return part | {"response": _result(blocks)}
        case {"type": "image" | "document" as kind}:
            return {"type": kind}
    return part
