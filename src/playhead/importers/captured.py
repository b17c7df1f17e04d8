"""HTTP traffic that another tool captured, in terms that every file format is read into."""

import re
from typing import Literal, TypeAlias

from msgspec import Struct

from playhead.hooks.routing import NO_CONNECTION
from playhead.model.encodings import decompress
from playhead.model.errors import PlayheadError
from playhead.model.records import Response

Headers: TypeAlias = dict[str, str]
"""By lower-case name. A header that came several times has one value a line."""

_METHOD = re.compile(r"[A-Z_-]*")
_REPEATED_HEADER_BYTES = 256 * 1024
_MAGIC = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")


class UnreadableFile(PlayheadError):
    """A file cannot be imported. The message gives the cause, and not the file's name."""


class OtherFormat(UnreadableFile):
    """A file only resembles one of the formats."""


class CapturedMessage(Struct):
    """A request or an answer."""

    headers: Headers
    body: bytes = b""
    is_partial: bool = False
    """The file says that the body was longer."""

    @property
    def content_type(self) -> str:
        # JSON can spell half a surrogate pair, which cannot be stored.
        first = self.headers.get("content-type", "").partition("\n")[0]
        return first.encode(errors="replace").decode()

    def plain_body(self, limit: int) -> bytes:
        """Soon after `limit` bytes it stops. Raises ValueError, with the cause."""
        encodings = self.headers.get("content-encoding")
        if not encodings or not self.body:
            return self.body
        try:
            return decompress(self.body, encodings, limit)
        except ValueError as error:
            # Most tools save the body decoded, and still keep the header.
            is_text = "json" in self.content_type or self.content_type.startswith("text/")
            if _is_utf8(self.body) or not (is_text or self.body.startswith(_MAGIC)):
                return self.body
            raise ValueError(f"a body cannot be read in its Content-Encoding: {error}") from error


class Captured(Struct, kw_only=True):
    place: str
    """Where it is in its file, for messages."""
    method: str
    url: str
    request: CapturedMessage
    status: int | None
    """None if the connection ended before a status arrived."""
    response: CapturedMessage
    start_us: int = 0
    """Since 1970; 0 if the file does not tell."""
    duration_us: int = 0
    broken_by: Literal["agent", "provider"] | None = None

    def __post_init__(self) -> None:
        if not _METHOD.fullmatch(self.method):
            raise ValueError(f"{self.method[:20]!r} is not an HTTP method")

    @property
    def is_plain_call(self) -> bool:
        """Not a tunnel, a WebSocket, or a page or an image that a browser asks for by itself."""
        return (
            self.method != "CONNECT"
            and self.status != 101
            and self.request.headers.get("sec-fetch-dest", "empty") == "empty"
        )

    @property
    def failure(self) -> Response:
        """For a call that has no status."""
        cause = {name: v for name, v in self.response.headers.items() if name == NO_CONNECTION}
        return Response(None, cause, cut=self.broken_by or "provider")


def add_header(headers: Headers, name: str, value: str) -> None:
    name = name.lower()
    if len(headers.get(name, "")) > _REPEATED_HEADER_BYTES:
        raise ValueError(f"the repeats of a header pass {_REPEATED_HEADER_BYTES // 1024} KiB")
    headers[name] = f"{headers[name]}\n{value}" if name in headers else value


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
