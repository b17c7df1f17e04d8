"""Keeps the clients that no hook reaches away from the providers during a replay."""

import _socket
from functools import cache, wraps
from typing import Any
from urllib.parse import urlsplit

from playhead.sdk import redirect
from playhead.session.upstreams import is_loopback


@cache
def guard_providers() -> None:
    # Test tools replace and restore the function in `socket`, which calls this one.
    look_up = _socket.getaddrinfo

    @wraps(look_up)
    def getaddrinfo(host: Any, *arguments: Any, **options: Any) -> Any:
        name = host.decode("latin-1") if isinstance(host, bytes) else host
        capture = redirect.active
        if capture and not capture.is_live and name and _is_provider(capture, name.lower()):
            raise _socket.gaierror(
                _socket.EAI_FAIL,
                f"Playhead cannot replay this client's calls to {name}, and did not let it connect."
                " Run it under `playhead replay`, or use httpx, aiohttp, requests or urllib.",
            )
        return look_up(host, *arguments, **options)

    _socket.getaddrinfo = getaddrinfo


def _is_provider(capture: redirect.Capture, host: str) -> bool:
    if host in capture.passed or is_loopback(host):
        return False
    return any(
        urlsplit(f"//{each.host}").hostname == host for each in [*capture.upstreams.values()]
    )
