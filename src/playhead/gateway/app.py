"""The ASGI application for one session. No framework sits on this path."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from playhead.core.calls import Response
from playhead.gateway.asgi import Receive, Scope, Send, TooLarge, decompress, read_body
from playhead.gateway.playback import play
from playhead.gateway.refusals import error_response
from playhead.gateway.session import Incoming, Reply, Session
from playhead.gateway.tool_routes import ToolRoutes

if TYPE_CHECKING:
    from playhead.gateway.relay import ProviderClient

_MIB = 1024 * 1024
# Replayed steps are safe in the parent run, so a fork's copies of them are written in batches.
_COPY_DELAY_S = 0.25


class SessionApp:
    def __init__(self, session: Session, base_url: str, max_body_mib: int) -> None:
        self.session = session
        self.tools = ToolRoutes(session)
        self._base_url = base_url
        self._limit = max_body_mib * _MIB
        self._client: ProviderClient | None = None
        self._in_flight: set[asyncio.Task[object]] = set()
        self._copy_timer: asyncio.TimerHandle | None = None

    async def handle(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        """`path` is what follows the session's base URL, still percent-encoded."""
        session = self.session
        content_type = encoding = upgrade = b""
        length, retry = 0, False
        for name, value in scope["headers"]:
            if name == b"content-length":
                length = int(value)
            elif name == b"content-type":
                content_type = value
            elif name == b"x-stainless-retry-count":
                retry = value != b"0"
            elif name == b"content-encoding":
                encoding = value.lower()
            elif name == b"upgrade":
                upgrade = value.lower()
        try:
            if length > self._limit:
                raise TooLarge
            body = await read_body(receive, self._limit)
            if body is None:
                return
            if encoding and encoding != b"identity":
                body = decompress(body, encoding, self._limit)
        except (TooLarge, ValueError) as error:
            await play(Reply(self._unreadable(error)), receive, send)
            return
        segment, slash, below = path[1:].partition("/")
        upstream, below = session.upstreams.get(segment), slash + below
        if upstream is None or upgrade == b"websocket":
            await play(Reply(self._other_route(segment, below, body, upgrade)), receive, send)
            return
        if upstream.suffix and below.startswith(f"{upstream.suffix}/"):
            below = below[len(upstream.suffix) :]
        if query := scope["query_string"]:
            below = f"{below}?{query.decode('latin-1')}"
        incoming = Incoming(
            upstream,
            scope["method"],
            below,
            scope["headers"],
            body,
            content_type.decode("latin-1"),
            retry,
        )
        outcome = session.receive(incoming)
        base = f"{self._base_url}/{segment}{upstream.suffix}"
        task = asyncio.current_task()
        assert task is not None
        self._in_flight.add(task)
        try:
            if type(outcome) is Reply:
                self._commit_soon()
                await play(outcome, receive, send, session.paced, base)
            else:
                assert not isinstance(outcome, Reply)
                await self._provider_client().relay(session, outcome, base, receive, send)
        except asyncio.CancelledError:
            pass  # The session has ended, and the connection ends with it.
        finally:
            self._in_flight.discard(task)

    async def close(self) -> None:
        """Cut what is still open, so that it is recorded as cut and reaches no later session."""
        for task in self._in_flight:
            task.cancel()
        if self._in_flight:
            await asyncio.wait(self._in_flight)
        if self._copy_timer:
            self._copy_timer.cancel()
        if self.session.journal:
            self.session.journal.close()
        if self._client:
            await self._client.http.close()

    def _provider_client(self) -> ProviderClient:
        if self._client is None:
            from playhead.gateway.relay import ProviderClient

            self._client = ProviderClient()
        return self._client

    def _commit_soon(self) -> None:
        if self.session.journal and self._copy_timer is None:
            self._copy_timer = asyncio.get_running_loop().call_later(_COPY_DELAY_S, self._commit)

    def _commit(self) -> None:
        self._copy_timer = None
        if self.session.journal:
            self.session.journal.writer.commit()

    def _other_route(self, segment: str, below: str, body: bytes, upgrade: bytes) -> Response:
        if upgrade == b"websocket":
            message = "Playhead cannot record or replay a WebSocket. Use the SDK's HTTP transport."
            return self.session.turn_away(400, "not_recorded", message)
        if segment == "tools":
            self._commit_soon()
            return self.tools.answer(below, body)
        if segment == "discard":
            return Response(204)
        return error_response(404, "not_found", "No provider is behind this path.")

    def _unreadable(self, error: Exception) -> Response:
        if isinstance(error, TooLarge):
            message = (
                f"A request is larger than {self._limit // _MIB} MiB, and was not sent. "
                "Raise PLAYHEAD_MAX_BODY_MIB to allow it."
            )
            return self.session.turn_away(413, "too_large", message)
        message = f"A request is not in its Content-Encoding, and was not sent: {error}."
        return self.session.turn_away(400, "invalid_request", message)
