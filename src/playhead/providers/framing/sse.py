"""Server-sent events."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain

from playhead.model.surrogates import restore_json
from playhead.model.values import JsonObject, encode, parse
from playhead.providers.framing import Framing, has_line_end

_PIECE_BYTES = 64 * 1024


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


SSE = Framing("text/event-stream; charset=utf-8", read_events, has_line_end)
