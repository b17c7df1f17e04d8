"""Wraps client libraries, so that their calls reach the session whatever they were told.

This package also runs in an agent's own Python, from 3.9 on, where Playhead is not installed. So
it imports only the standard library, and each wrapper is loaded only when its library is.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

# By library, the module here whose `wrap(module)` takes it.
WRAPPERS = {
    "aiohttp": "aiohttp_client",
    "dspy._vendor.lm15.transports": "lm15_client",
    "http.client": "http_client",
    "httpx": "httpx_client",
    "httpx2": "httpx_client",
    "lm15.transports": "lm15_client",
    "mcp.client.stdio": "mcp_stdio",
    "ssl": "client_certificates",
    "subprocess": "children",
    "urllib3": "urllib3_client",
    "websockets.asyncio.client": "websocket_clients",
    "websockets.legacy.client": "websocket_clients",
    "websockets.sync.client": "websocket_clients",
}
# Those through which a client with no wrapper writes.
_WRITERS = ("socket", "ssl", "uvloop", "trio", "gevent.socket", "gevent.ssl", "OpenSSL.SSL")

SESSION = "PLAYHEAD_CAPTURE_URL"
WATCHED = "PLAYHEAD_CAPTURE_WATCHED"
BYPASSED = "PLAYHEAD_CAPTURE_BYPASSED"
TOOL = "PLAYHEAD_TOOL_URL"
"""The session's URL with the mark of the tool that started this process."""
STANDBY = "PLAYHEAD_CAPTURE_STANDBY"
"""In place of the others, as `standby.py` says."""
ASK_UNHOOKED, ASK_IN_DOUBT = "/unhooked", "/maybe-unhooked"
"""Where `unhooked.py` asks the session: of HTTP, and of what matters only if it is a provider's."""
WEB_PORTS = (80, 443, 8000, 8080, 8443, 50051)
"""The last is gRPC's."""
SOCKET_MARK = getattr(os, "O_NOATIME", 0)
"""The flag of a socket whose writes the hooks see. Only Linux has it."""
# Read at the start, because an agent may clear or overwrite its environment.
INHERITED = {name: os.environ.get(name, "") for name in (SESSION, WATCHED, BYPASSED, TOOL, STANDBY)}
if INHERITED[SESSION]:
    INHERITED[STANDBY] = ""

_waiting: dict[str, dict[object, Callable[[Any], None]]] = {}


def install() -> None:
    for name in WRAPPERS:
        when_imported(name, _wrap)
    for name in _WRITERS:
        when_imported(name, _watch_writes)
    if pipe := os.environ.get("PLAYHEAD_CAPTURE_UNCAUGHT"):
        import atexit

        from playhead.hooks.uncaught import report

        atexit.register(report, pipe)


def when_imported(name: str, wrap: Callable[[Any], None]) -> None:
    """Only the first call with a function counts."""
    if _WrapOnImport not in sys.meta_path:
        sys.meta_path.insert(0, _WrapOnImport)
    wraps = _waiting.setdefault(name, {})
    if wrap.__code__ not in wraps:
        wraps[wrap.__code__] = wrap
        if sys.modules.get(name):
            # This waits for an import that another thread has begun.
            wrap(__import__(name, fromlist=["__name__"]))


def _wrap(module: Any) -> None:
    __import__(f"{__name__}.{WRAPPERS[module.__name__]}", fromlist=["wrap"]).wrap(module)


def _watch_writes(module: Any) -> None:
    from playhead.hooks.socket_writes import wrap

    wrap(module)


class _WrapOnImport:
    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        from copy import copy

        finders = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        found = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if spec and spec.loader:
            loader: Any = copy(spec.loader)
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                for wrap in [*_waiting[name].values()]:
                    wrap(module)

            loader.exec_module, spec.loader = exec_module, loader
        return spec
