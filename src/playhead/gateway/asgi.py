"""The few ASGI moves that the gateway needs."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import zstandard

Scope: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[dict[str, Any]]]
Send: TypeAlias = Callable[[dict[str, Any]], Awaitable[None]]


class TooLarge(Exception):
    pass


async def read_body(receive: Receive, limit: int) -> bytes | None:
    """None if the client went away first."""
    pieces, size = [], 0
    while True:
        message = await receive()
        if "body" not in message:
            return None
        pieces.append(message["body"])
        size += len(message["body"])
        if size > limit:
            raise TooLarge
        if not message.get("more_body"):
            return b"".join(pieces)


def decompress(body: bytes, encoding: bytes, limit: int) -> bytes:
    """Raises ValueError, with the cause, for a body that is not in its stated encoding."""
    try:
        if encoding in (b"gzip", b"deflate"):
            # 47 takes either header.
            inflater = zlib.decompressobj(wbits=47)
            plain = inflater.decompress(body, limit + 1)
            if not inflater.eof and len(plain) <= limit:
                raise ValueError("it ends early")
        elif encoding == b"zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
            plain = reader.read(limit + 1)
        else:
            raise ValueError("only gzip, deflate and zstd are read")
    except (zlib.error, zstandard.ZstdError) as error:
        raise ValueError(str(error)) from error
    if len(plain) > limit:
        raise TooLarge
    return plain


def start(status: int, headers: Iterable[tuple[bytes, bytes]]) -> dict[str, Any]:
    return {"type": "http.response.start", "status": status, "headers": headers}


def chunk(data: bytes, more: bool = False) -> dict[str, Any]:
    return {"type": "http.response.body", "body": data, "more_body": more}


async def wait_for_hang_up(receive: Receive, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(receive(), seconds)
