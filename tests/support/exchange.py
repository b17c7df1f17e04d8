"""The requests and replies that pass between the server and the wire formats."""

import json
import threading
from dataclasses import dataclass, field
from functools import cached_property


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def route(self):
        """The path without its query."""
        return self.path.partition("?")[0]

    @cached_property
    def json(self):
        """The parsed body, or None if it is not JSON."""
        try:
            return json.loads(self.body)
        except ValueError:
            return None


@dataclass
class Reply:
    """A list `body` is sent chunked: bytes are a chunk, a float sleeps and an Event is waited on.

    `drop` closes the socket without ending the body, and before the status line if there is no
    body. An empty `content_type` sends no such header.
    """

    body: bytes | list[bytes | float | threading.Event] = b""
    status: int = 200
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)
    drop: bool = False


class Refusal(Exception):
    """A request that a real provider would reject."""

    def __init__(self, message, status=400):
        super().__init__(message)
        self.message = message
        self.status = status


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def json_reply(value, status=200, headers=None):
    # Indented like OpenAI's and Google's, so that a recorder which re-encodes a body is caught.
    return Reply(json.dumps(value, indent=2).encode(), status, headers=headers or {})


def event_stream(frames):
    return Reply([frame.encode() for frame in frames], content_type="text/event-stream")


def named_events(events):
    return event_stream(f"event: {event['type']}\ndata: {compact(event)}\n\n" for event in events)


def deltas(text):
    """Split text into about three pieces."""
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def text_of(content):
    """The text of a string or of a list of content parts."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content or [])
