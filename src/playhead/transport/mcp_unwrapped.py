"""The session's answer to `hooks/mcp_unwrapped.py`."""

from contextlib import suppress

import msgspec
import psutil

from playhead.hooks.mcp_unwrapped import REFUSED, is_wrapped
from playhead.model.errors import ApiError
from playhead.model.records import Response
from playhead.session.mcp_servers import program_name
from playhead.transport.gateway import Gateway
from playhead.transport.unreadable import admit_older

_CAUSE = (
    "it was started with no wrapper. Start it during the run, with an MCP SDK or behind"
    " `playhead mcp wrap` (which needs PLAYHEAD_CAPTURE_URL)"
)


class _Server(msgspec.Struct):
    pid: int
    command: list[str]
    folder: str


def admit_unwrapped(app: Gateway, body: bytes) -> Response:
    try:
        server = msgspec.json.decode(body, type=_Server)
    except msgspec.DecodeError as error:
        raise ApiError(400, "invalid_request", str(error)) from None
    name = program_name(server.command or ["server"], server.folder)
    is_free = app.outside.passes(name) or _has_wrapper(server.pid)
    refusal = None if is_free else admit_older(app, name, f"the MCP server {name}", False, _CAUSE)
    return Response(REFUSED if refusal else 200, {}, (refusal or "").encode())


def _has_wrapper(pid: int) -> bool:
    """A script or a coding agent's settings may have put it there."""
    with suppress(psutil.Error, ValueError):
        tree = [root := psutil.Process(pid), *root.children(recursive=True)]
        commands = (process.cmdline() for process in tree)
        return any(is_wrapped(words) and "-I" in words for words in commands)
    return False
