"""How a streamed answer is cut into events. Each framing is a module here."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from playhead.model.values import JsonObject


class Framing(NamedTuple):
    content_type: str
    read: Callable[[bytes], Iterable[JsonObject]]
    """The events of a body. A last event that was cut off is left out."""
    completes_event: Callable[[bytes], bool]
    """Given the bytes after a match of `STREAM_END`, whether that event has arrived in full."""
    change_text: Callable[[bytes, Callable[[bytes], bytes]], bytes] | None = None
    """For a binary framing: applies a change to a body's events, given to it as lines of JSON."""

    def is_used_by(self, headers: Mapping[str, str]) -> bool:
        media_type = self.content_type.partition(";")[0]
        return headers.get("content-type", "").lower().startswith(media_type)


def has_line_end(data: bytes) -> bool:
    return b"\n" in data or b"\r" in data
