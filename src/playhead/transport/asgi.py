"""The parts of ASGI that the gateway uses."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias

from playhead.model.encodings import decompress
from playhead.model.errors import ApiError
from playhead.model.limits import MIB
from playhead.providers.headers import RETRY_COUNT

_RETRY_COUNT = RETRY_COUNT.encode()

Scope: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[dict[str, Any]]]
Send: TypeAlias = Callable[[dict[str, Any]], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]


class Received(NamedTuple):
    body: bytes
    """Decompressed."""
    content_type: str
    retry: bool
    websocket: bool


def header(scope: Scope, name: bytes) -> bytes:
    return next((value for each, value in scope["headers"] if each == name), b"")


async def read_request(
    scope: Scope, receive: Receive, limit: int, unpack: bool = True
) -> Received | None:
    """None if the client went away first. Raises ApiError for a body that cannot be taken."""
    content_type = encoding = upgrade = b""
    retry = False
    for name, value in scope["headers"]:
        if name == b"content-length":
            _check_size(int(value), limit)
        elif name == b"content-type":
            content_type = value
        elif name == _RETRY_COUNT:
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
    if unpack and encoding and encoding != b"identity":
        body = await asyncio.to_thread(_decompress, body, encoding, limit)
        _check_size(len(body), limit)
    return Received(body, content_type.decode("latin-1"), retry, upgrade == b"websocket")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise too_large(limit)


def too_large(limit: int) -> ApiError:
    message = (
        f"A request's body is larger than {limit // MIB} MiB. PLAYHEAD_MAX_BODY_MIB raises the"
        " limit."
    )
    return ApiError(413, "too_large", message)


def _decompress(body: bytes, encoding: bytes, limit: int) -> bytes:
    try:
        return decompress(body, encoding.decode("latin-1"), limit)
    except ValueError as error:
        message = f"A request's body cannot be read in its Content-Encoding: {error}."
        raise ApiError(400, "invalid_request", message) from error


def start(status: int, headers: Iterable[tuple[bytes, bytes]]) -> dict[str, Any]:
    return {"type": "http.response.start", "status": status, "headers": headers}


def chunk(data: bytes, more: bool = False) -> dict[str, Any]:
    return {"type": "http.response.body", "body": data, "more_body": more}


async def send_nowhere(message: dict[str, Any]) -> None:
    """For a request of Playhead's own, which no client waits for."""


HANG_UP = {"type": "playhead.hang_up"}
"""Ends the connection with no reply."""


@contextmanager
def until_hang_up(receive: Receive) -> Iterator[None]:
    """Cancels the current task if the agent hangs up meanwhile."""
    task = asyncio.current_task()
    assert task is not None

    async def watch() -> None:
        while "body" in await receive():
            pass
        task.cancel()

    watcher = asyncio.ensure_future(watch())
    try:
        yield
    finally:
        watcher.cancel()


async def wait_for_hang_up(receive: Receive, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(receive(), seconds)
