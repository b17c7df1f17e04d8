"""A call handed to a session's application in memory. A socket would cost more than a replay."""

from contextlib import suppress
from typing import Any, NamedTuple

from playhead.session.routing import Headers
from playhead.transport.app import IN_MEMORY, SessionApp


class Answered(NamedTuple):
    status: int
    headers: Headers
    body: bytes


def exchange(
    app: SessionApp, method: str, target: str, headers: Headers, body: bytes
) -> Answered | None:
    """Only for a session whose every answer comes whole and at once. None if it needs a socket."""
    headers = [(name.lower(), value) for name, value in headers]
    if any(name == b"content-encoding" for name, _ in headers):
        return None
    path, _, query = target.partition("?")
    scope = {
        "type": IN_MEMORY,
        "method": method,
        "query_string": query.encode("latin-1"),
        "headers": headers,
    }
    sent: list[dict[str, Any]] = []

    async def receive() -> dict[str, Any]:
        return {"body": body}

    async def send(message: dict[str, Any]) -> None:
        sent.append(message)

    # Nothing on this path waits, so it needs no event loop.
    with suppress(StopIteration):
        app.handle(path, scope, receive, send).send(None)
    start, whole = sent
    return Answered(start["status"], start["headers"], whole["body"])
