"""Server-sent events, and strings that arrive in pieces."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import chain

from playhead.model.surrogates import joined, restore_json
from playhead.model.values import Json, JsonObject, encode, parse

_PIECE_BYTES = 64 * 1024


def is_event_stream(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith("text/event-stream")


def read_events(body: bytes) -> Iterator[JsonObject]:
    """The events whose data is a JSON object. That leaves out `[DONE]` and a cut last event."""
    data: list[bytes] = []
    for line in chain(_lines(body.removeprefix(BOM_UTF8)), [b""]):
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif data and not line:
            event = None
            if b"{" in (text := b"\n".join(data)):
                with suppress(ValueError):
                    event = parse(text)
            if isinstance(event, dict):
                yield event
            data = []


def _lines(body: bytes) -> Iterator[bytes]:
    """Some at a time, as a list of all would take many times the body's size."""
    file = BytesIO(body)
    pieces = iter(lambda: file.read(_PIECE_BYTES) + file.readline(), b"")
    return chain.from_iterable(map(bytes.splitlines, pieces))


def data_event(data: JsonObject) -> bytes:
    return b"data: %b\n\n" % restore_json(encode(data))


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
        return joined("".join(value))
    if isinstance(value, dict):
        return {name: settle(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [settle(inner) for inner in value]
    return value
