"""A host that took no connection. A hooked client is told so, and raises its own error."""

import socket

from playhead.hooks.routing import NO_CONNECTION, REFUSED, UNRESOLVED
from playhead.model.records import Response
from playhead.transport.asgi import HANG_UP, Scope, Send
from playhead.transport.playback import send_whole


def failure_headers(error: BaseException | None) -> dict[str, str]:
    """For the stored answer, and for the agent's."""
    if isinstance(error, socket.gaierror):
        return {NO_CONNECTION: UNRESOLVED}
    return {NO_CONNECTION: REFUSED} if isinstance(error, ConnectionRefusedError) else {}


async def send_failure(headers: dict[str, str], scope: Scope, send: Send) -> None:
    """For any other client or failure, the agent's connection ends as Playhead's did."""
    if NO_CONNECTION in headers and scope.get("is_hooked"):
        await send_whole(Response(502, headers), send)
    else:
        await send(HANG_UP)
