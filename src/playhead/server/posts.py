"""Takes a POST to a route that has replies of its own, and so lies outside the management API."""

import asyncio
from typing import Literal, NamedTuple

from playhead.model.errors import ApiError
from playhead.server.access import offered_key, require
from playhead.server.host import Host
from playhead.store.keys import Key
from playhead.transport.asgi import Receive, Scope


class Post(NamedTuple):
    key: Key
    secret: str
    body: bytes


async def read_post(
    host: Host, scope: Scope, receive: Receive, needs: Literal["ingest", "full"], secret: str = ""
) -> Post | None:
    """None if the client went away first. The body is read only for a key that may send it."""
    secret = secret or offered_key(scope["headers"], from_sdk=False)
    key = scope["state"]["key"] = await asyncio.to_thread(host.access.check, secret, True)
    if scope["method"] != "POST":
        raise ApiError(405, "method_not_allowed", "This route takes POST.")
    require(key, needs)
    received = await host.memory.read(scope, receive)
    return received and Post(key, secret, received.body)
