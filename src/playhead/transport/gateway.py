"""What the handlers of a session's other traffic use of its application."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from playhead.model.limits import Limits
from playhead.session.mcp import McpRoutes
from playhead.session.outside import OutsideRoutes
from playhead.session.routing import Incoming
from playhead.session.session import Live, Reply, Session
from playhead.transport.asgi import Receive, Scope, Send

if TYPE_CHECKING:
    from playhead.transport.provider_client import ProviderClient


class Gateway(Protocol):
    session: Session
    outside: OutsideRoutes
    limits: Limits
    metered: Callable[[dict[str, str]], dict[str, str]] | None
    has_process: Callable[[int], bool]

    @property
    def deciding(self) -> AbstractContextManager[object]:
        """Held while the session decides on a call."""

    @property
    def provider_client(self) -> ProviderClient: ...

    def in_flight(self) -> AbstractContextManager[None]:
        """The end of the session cancels the current task while it is in here."""

    async def decide(self, incoming: Incoming) -> Reply | Live:
        """For a model call, which may have to wait for others. Call it `in_flight`."""

    def let_go(self) -> None:
        """The current task serves a connection that outlasts the session."""

    async def handle(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        """For a model call, by its path below the session's URL."""

    @property
    def mcp(self) -> McpRoutes: ...

    def commit_soon(self) -> None:
        """After a served call, whose copy a fork must store."""
