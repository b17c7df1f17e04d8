"""The messages of the Responses API's WebSocket, as the streamed HTTP calls that they stand for."""

from typing import NamedTuple

import msgspec

from playhead.model.surrogates import mend_json, restore_json
from playhead.model.values import JsonObject, encode, parse

LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "error")

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Head(msgspec.Struct):
    type: str = ""
    stream_id: str | None = None
    """The lane. Calls of one lane take turns, and those of several overlap."""
    status: object = None


_head = msgspec.json.Decoder(Head).decode


def head_of_message(message: bytes) -> Head:
    try:
        return _head(mend_json(message).decode())
    except (msgspec.DecodeError, ValueError, RecursionError):
        return Head()


class Create(NamedTuple):
    """A `response.create`. Its lane is no part of the question, so no run stores it."""

    message: bytes
    lane: str | None
    body: bytes

    @classmethod
    def of(cls, message: bytes, lane: str | None) -> "Create":
        return cls(message, lane, _changed(message, type=None, stream_id=None, stream=True))

    def message_with(self, body: bytes) -> bytes:
        """`body` is this call's own, or what a fork has made of it."""
        if body is self.body:
            return self.message
        return _changed(body, type="response.create", stream_id=self.lane, stream=None)


def without_lane(message: bytes, head: Head) -> bytes:
    return message if head.stream_id is None else _changed(message, stream_id=None)


def with_lane(message: bytes, lane: str | None) -> bytes:
    if lane is None or not head_of_message(message).type:
        return message
    return _changed(message, stream_id=lane)


def as_event(message: bytes, kind: str) -> bytes:
    # In JSON, a line break can only be white space.
    name, data = (b" ".join(text.splitlines()) for text in (kind.encode(), message))
    return b"event: %b\ndata: %b\n\n" % (name, data)


class EventSplitter:
    """Takes server-sent events in pieces, and gives each one's data."""

    def __init__(self) -> None:
        self._rest = b""
        self._data: list[bytes] = []

    def feed(self, piece: bytes) -> list[bytes]:
        *lines, self._rest = (self._rest + piece).split(b"\n")
        messages = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif self._data and not line.strip():
                messages.append(b"\n".join(self._data))
                self._data = []
        return [message for message in messages if message != b"[DONE]"]


def error_event(status: int, body: bytes) -> bytes:
    """For an answer that is no stream."""
    if (head := head_of_message(body)).type == "error" and head.status:
        return body
    try:
        error: JsonObject = dict(parse(body)["error"])
    except (ValueError, LookupError, TypeError):
        error = {"type": "api_error", "message": body.decode(errors="replace")}
    return encode({"type": "error", "status": status, "error": error})


def _changed(message: bytes, **changes: str | bool | None) -> bytes:
    """None removes a field. The other fields keep their bytes."""
    fields = {**_fields(mend_json(message)), **changes}
    return restore_json(msgspec.json.encode({n: v for n, v in fields.items() if v is not None}))
