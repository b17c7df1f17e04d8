"""A call handed to a session's application in memory. A socket would cost more than a replay."""

from typing import Any, NamedTuple

from playhead.gateway.app import SessionApp
from playhead.gateway.session import Headers


class Answered(NamedTuple):
    status: int
    headers: Headers
    body: bytes


async def exchange(
    app: SessionApp, method: str, target: str, headers: Headers, body: bytes
) -> Answered:
    """Only for a session whose every answer comes whole and at once."""
    path, _, query = target.partition("?")
    scope = {
        "method": method,
        "query_string": query.encode("latin-1"),
        "headers": [(name.lower(), value) for name, value in headers],
    }
    sent: list[dict[str, Any]] = []

    async def receive() -> dict[str, Any]:
        return {"body": body}

    async def send(message: dict[str, Any]) -> None:
        sent.append(message)

    await app.handle(path, scope, receive, send)
    start, whole = sent
    return Answered(start["status"], start["headers"], whole["body"])
