"""The few ASGI moves that the gateway needs."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import zstandard

from playhead.core.errors import ApiError
from playhead.core.limits import MIB

Scope: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[dict[str, Any]]]
Send: TypeAlias = Callable[[dict[str, Any]], Awaitable[None]]


class Received(NamedTuple):
    body: bytes
    """Decompressed."""
    content_type: str
    retry: bool
    websocket: bool


async def read_request(scope: Scope, receive: Receive, limit: int) -> Received | None:
    """None if the client went away first. Raises ApiError for a body that cannot be taken."""
    content_type = encoding = upgrade = b""
    retry = False
    for name, value in scope["headers"]:
        if name == b"content-length":
            _check_size(int(value), limit)
        elif name == b"content-type":
            content_type = value
        elif name == b"x-stainless-retry-count":
            retry = value != b"0"
        elif name == b"content-encoding":
            encoding = value.lower()
        elif name == b"upgrade":
            upgrade = value.lower()
    pieces, size, more = [], 0, True
    while more:
        message = await receive()
        if "body" not in message:
            return None
        pieces.append(message["body"])
        size += len(message["body"])
        _check_size(size, limit)
        more = message.get("more_body", False)
    body = b"".join(pieces)
    if encoding and encoding != b"identity":
        body = await asyncio.to_thread(_decompress, body, encoding, limit)
        _check_size(len(body), limit)
    return Received(body, content_type.decode("latin-1"), retry, upgrade == b"websocket")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        message = (
            f"A request's body is larger than {limit // MIB} MiB. PLAYHEAD_MAX_BODY_MIB raises the"
            " limit."
        )
        raise ApiError(413, "too_large", message)


def _decompress(body: bytes, encoding: bytes, limit: int) -> bytes:
    """At most one byte past `limit`."""
    try:
        if encoding == b"zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
            return reader.read(limit + 1)
        if encoding not in (b"gzip", b"deflate"):
            raise ValueError("only gzip, deflate and zstd are read")
        # 47 takes either header.
        inflater = zlib.decompressobj(wbits=47)
        plain = inflater.decompress(body, limit + 1)
        if not inflater.eof and len(plain) <= limit:
            raise ValueError("it ends early")
    except (ValueError, zlib.error, zstandard.ZstdError) as error:
        message = f"A request's body cannot be read in its Content-Encoding: {error}."
        raise ApiError(400, "invalid_request", message) from error
    return plain


def start(status: int, headers: Iterable[tuple[bytes, bytes]]) -> dict[str, Any]:
    return {"type": "http.response.start", "status": status, "headers": headers}


def chunk(data: bytes, more: bool = False) -> dict[str, Any]:
    return {"type": "http.response.body", "body": data, "more_body": more}


async def wait_for_hang_up(receive: Receive, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(receive(), seconds)
