"""Puts this run's volatile values into a recorded answer."""

from collections import defaultdict

from msgspec import structs

from playhead.compare.renaming import Renaming
from playhead.model.records import Envelope, Response
from playhead.model.surrogates import restore_json
from playhead.model.values import Json, JsonObject, encode, parse
from playhead.providers.framing.sse import SSE, data_event, read_events
from playhead.providers.rendering import deliver, dialect_of

# A date in a model's name is not today's, and the others are encoded data.
_KEPT_FIELDS = ("model", "modelVersion", "data", "b64_json", "signature", "thoughtSignature")
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning")


def renamed(response: Response, asked: Envelope, renaming: Renaming) -> Response:
    """The very same response if it holds no value that has changed."""
    if not renaming.changes_any or not response.ok or response.cut:
        return response
    if asked.api.conversational and asked.delivery != "whole":
        # A value may be split across deltas, so the stream is put together and sent anew.
        body = dialect_of(asked).whole_body(response)
        changed = _renamed(body, renaming)
        return response if changed == body else deliver(changed, asked)
    if SSE.is_used_by(response.headers):
        events = _with_whole_texts(list(read_events(response.body)))
        changed = [_renamed(event, renaming) for event in events]
        data = b"".join(map(data_event, changed)) + b"data: [DONE]\n\n"
        return response if changed == events else structs.replace(response, body=data, chunks=())
    try:
        body = parse(response.body, exact=True)
    except ValueError:
        return response
    changed = _renamed(body, renaming)
    if changed == body:
        return response
    return structs.replace(response, body=restore_json(encode(changed)))


def _with_whole_texts(events: list[JsonObject]) -> list[JsonObject]:
    """Each choice's text, or a transcript, is moved into the event that has its first piece."""
    holders: defaultdict[tuple[str, str], list[JsonObject]] = defaultdict(list)
    for event in events:
        choices = event.get("choices")
        for holder in choices if isinstance(choices, list) else [event]:
            name = "delta" if holder is event else "text"
            if isinstance(holder, dict) and isinstance(holder.get(name), str):
                holders[name, str(holder.get("index", holder.get("type")))].append(holder)
    for (name, _), pieces in holders.items():
        whole = "".join([piece[name] for piece in pieces])
        for piece in pieces:
            piece[name], whole = whole, ""
    return events


def _renamed(value: Json, renaming: Renaming) -> Json:
    if isinstance(value, list):
        return [_renamed(inner, renaming) for inner in value]
    if not isinstance(value, dict):
        return renaming.apply(value) if isinstance(value, str) else value
    if _is_reasoning(value):
        return value
    return {name: _field(name, inner, renaming) for name, inner in value.items()}


def _field(name: str, value: Json, renaming: Renaming) -> Json:
    if name == "arguments" and isinstance(value, str):
        return renaming.apply_inside(value)
    if name in ("args", "input"):
        return renaming.apply(value)
    return value if name in _KEPT_FIELDS else _renamed(value, renaming)


def _is_reasoning(part: JsonObject) -> bool:
    """A provider that signed it would refuse it back with one character changed."""
    if "reasoningContent" in part:
        return True
    return part.get("type") in _REASONING_TYPES or part.get("thought") is True
