"""AWS's binary event stream.

A frame is its length, its headers' length and a checksum of the two, then the headers, a JSON
payload and a checksum of all that. A `chunk` event wraps a model's own event in base64.
"""

import re
import struct
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

from playhead.model.surrogates import restore_json
from playhead.model.values import JsonObject, encode, parse
from playhead.providers.framing import Framing

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_STRING = 7
_WRAPPED = rb'"bytes": ?"([A-Za-z0-9+/]*+={0,2})"'


class _Frame(NamedTuple):
    headers: bytes
    payload: bytes

    def __bytes__(self) -> bytes:
        size = _PRELUDE.size + len(self.headers) + len(self.payload) + _CHECKSUM_BYTES
        lengths = struct.pack(">II", size, len(self.headers))
        data = lengths + crc32(lengths).to_bytes(4) + self.headers + self.payload
        return data + crc32(data).to_bytes(4)

    def header(self, name: bytes) -> str:
        _, _, value = self.headers.partition(_header_start(name))
        return value[2 : 2 + int.from_bytes(value[:2])].decode(errors="replace")

    @property
    def is_chunk(self) -> bool:
        return self.header(b":event-type") == "chunk"

    @property
    def text(self) -> bytes:
        """The event's JSON, on one line."""
        text = self.payload
        if self.is_chunk and (wrapped := re.search(_WRAPPED, text)):
            with suppress(ValueError):
                text = b64decode(wrapped[1])
        return text.replace(b"\n", b" ")

    def with_text(self, text: bytes) -> "_Frame":
        payload = b'{"bytes":"%b"}' % b64encode(text) if self.is_chunk else text
        return _Frame(self.headers, payload)


def _header_start(name: bytes) -> bytes:
    return bytes([len(name), *name, _STRING])


def _split(body: bytes) -> tuple[list[_Frame], bytes]:
    """The whole frames, and what follows them if that is not the start of another."""
    frames: list[_Frame] = []
    at = 0
    while len(body) - at >= _PRELUDE.size:
        size, header_size, checksum = _PRELUDE.unpack_from(body, at)
        start, end = at + _PRELUDE.size, at + size - _CHECKSUM_BYTES
        if checksum != crc32(body[at : at + 8]) or end < start + header_size:
            return frames, body[at:]
        if at + size > len(body):
            break
        frames.append(_Frame(body[start : start + header_size], body[start + header_size : end]))
        at += size
    return frames, b""


def read_frames(body: bytes) -> Iterator[JsonObject]:
    """Each event under its type, as boto3 gives it. A chunk is the event that it wraps."""
    for frame in _split(body)[0]:
        event = None
        with suppress(ValueError):
            event = parse(frame.text)
        if failure := frame.header(b":exception-type") or frame.header(b":error-code"):
            said = event.get("message") if isinstance(event, dict) else None
            message = f"{failure}: {said or frame.header(b':error-message')}"
            yield {"type": "error", "error": {"type": failure, "message": message}}
        elif isinstance(event, dict) and frame.is_chunk:
            yield event
        elif isinstance(event, dict):
            # `p` pads a frame, so that its length does not give the text away.
            event.pop("p", None)
            yield {frame.header(b":event-type"): event}


def event_frame(kind: str, event: JsonObject) -> bytes:
    headers = {
        b":event-type": kind.encode(),
        b":content-type": b"application/json",
        b":message-type": b"event",
    }
    lines = [_header_start(name) + len(text).to_bytes(2) + text for name, text in headers.items()]
    return bytes(_Frame(b"".join(lines), b"").with_text(restore_json(encode(event))))


def _change_text(body: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """A last frame that was cut off is dropped: no client reads it, and it cannot be searched."""
    frames, rest = _split(body)
    texts = [frame.text for frame in frames]
    *changed, rest = change(b"\n".join([*texts, rest])).split(b"\n", len(frames))
    pieces = [
        bytes(frame if new == old else frame.with_text(new))
        for frame, old, new in zip(frames, texts, changed, strict=True)
    ]
    rebuilt = b"".join([*pieces, rest])
    return body if rebuilt == body else rebuilt


def _ends_frame(data: bytes) -> bool:
    return data[-_CHECKSUM_BYTES - 1 : -_CHECKSUM_BYTES] == b"}"


EVENT_STREAM = Framing("application/vnd.amazon.eventstream", read_frames, _ends_frame, _change_text)
