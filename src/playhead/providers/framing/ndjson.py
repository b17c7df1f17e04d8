"""One JSON object on each line."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

from playhead.model.surrogates import restore_json
from playhead.model.values import JsonObject, encode, parse
from playhead.providers.framing import Framing, has_line_end


def read_lines(body: bytes) -> Iterator[JsonObject]:
    for line in BytesIO(body):
        event = None
        with suppress(ValueError):
            event = parse(line)
        if isinstance(event, dict):
            yield event


def event_line(event: JsonObject) -> bytes:
    return restore_json(encode(event)) + b"\n"


NDJSON = Framing("application/x-ndjson", read_lines, has_line_end)
