"""Writing HTTP/1.1 messages, for the server and the client alike."""

from collections.abc import Iterable

LAST_CHUNK = b"0\r\n\r\n"


def head_of(first_line: bytes, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    lines = [first_line, *[name + b": " + value for name, value in headers], b""]
    head = b"\r\n".join(lines) + b"\r\n"
    # A line break in a header would start another header, or another message.
    if head.count(b"\n") != len(lines) or head.count(b"\r") != len(lines) or b"\0" in head:
        raise ValueError("A header holds a control character.")
    return head


def as_chunk(data: bytes) -> list[bytes]:
    """Nothing for no data, since an empty chunk would end the body."""
    return [b"%x\r\n" % len(data), data, b"\r\n"] if data else []
