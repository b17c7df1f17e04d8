"""Server-sent events, and strings that arrive in pieces."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from playhead.core.values import Json, JsonObject, encode, parse


def is_event_stream(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith("text/event-stream")


def read_events(body: bytes) -> Iterator[JsonObject]:
    """The events whose data is a JSON object. That leaves out `[DONE]` and a cut last event."""
    data: list[bytes] = []
    for line in [*body.splitlines(), b""]:
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif data and not line:
            event = None
            with suppress(ValueError):
                event = parse(b"\n".join(data))
            if isinstance(event, dict):
                yield event
            data = []


def data_event(data: JsonObject) -> bytes:
    return b"data: %b\n\n" % encode(data)


def named_event(data: JsonObject) -> bytes:
    return b"event: %b\n%b" % (data["type"].encode(), data_event(data))


class _Pieces(list[str]):
    """A growing string. Adding to a `str` would copy it on every delta."""


def extend(target: JsonObject, name: str, piece: str) -> None:
    pieces = target.get(name)
    if not isinstance(pieces, _Pieces):
        pieces = target[name] = _Pieces([pieces] if isinstance(pieces, str) else [])
    pieces.append(piece)


def settle(value: Json) -> Json:
    """`value` with each string that `extend` grew joined."""
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {name: settle(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [settle(inner) for inner in value]
    return value
