"""Puts the wrapper in front of each stdio server that the `mcp` package, 1.x or 2.x, starts."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from typing import Any

_WRAPPER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "mcp_wrapper.py")


def wrapped_command(command: Sequence[str], name: str = "") -> list[str]:
    return [sys.executable, "-I", "-S", _WRAPPER, name, *command]


def wrap(module: Any) -> None:
    """`module` is `mcp.client.stdio`. Its public function has been imported by name elsewhere."""
    from playhead.hooks.children import is_mcp_server
    from playhead.hooks.mcp_unwrapped import is_wrapped
    from playhead.hooks.routing import session_url

    start = module._create_platform_compatible_process

    @functools.wraps(start)
    async def start_wrapped(
        command: str, args: list[str], env: dict[str, str] | None = None, *more: Any, **named: Any
    ) -> Any:
        if url := session_url():
            env = {**(os.environ if env is None else env), "PLAYHEAD_CAPTURE_URL": url}
            if not is_wrapped([command, *args]):
                command, *args = wrapped_command([command, *args])
        token = is_mcp_server.set(True)
        try:
            process = await start(command, args, env, *more, **named)
        finally:
            is_mcp_server.reset(token)
        process.playhead_session = url
        return process

    module._create_platform_compatible_process = start_wrapped
