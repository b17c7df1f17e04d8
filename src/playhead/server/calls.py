"""The data path: an SDK's call to a replay. No framework sits on it."""

import asyncio
import logging

from playhead.model.errors import ApiError, UsageError
from playhead.model.limits import MIB
from playhead.providers.headers import UPLOAD_URL
from playhead.server.access import require, require_owner
from playhead.server.host import Host
from playhead.server.hosted import HostedReplay
from playhead.session.holding import once_decided
from playhead.session.routing import Incoming
from playhead.session.session import Live, Reply
from playhead.store.keys import Key
from playhead.store.replays import ReplayRow, WouldWait
from playhead.transport.app import provider_call, upstream_base
from playhead.transport.asgi import Receive, Scope, Send
from playhead.transport.playback import play
from playhead.transport.provider_client import ProviderClient
from playhead.transport.relay import relay

# A larger body takes long enough to read that other replays should not wait for it.
_INLINE_BYTES = MIB

_log = logging.getLogger("playhead.server")


class Calls:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.client = ProviderClient(host.settings.environment)
        self._relaying: set[asyncio.Task[object]] = set()

    async def close(self) -> None:
        # A stop that has run out of time cancels these, and each then stores what it has.
        if self._relaying:
            await asyncio.wait(self._relaying)
        await self.client.close()
        await asyncio.to_thread(self._host.retry_writes)

    async def handle(
        self, secret: str, replay_id: str, path: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        host = self._host
        key = host.access.remembered(secret, replay_id)
        # Only the row: a call that waits for room must not keep a tape in memory.
        row = host.held_row(key, replay_id) if key and key.scope != "ingest" else None
        if key is None or row is None:
            key, row = await asyncio.to_thread(self._find, secret, replay_id)
        scope["state"]["key"] = key
        try:
            require_owner(key, row.owner, "replay")
            # An SDK soon gives up on a 429, so its call waits for as long as it takes.
            received = await host.memory.read(scope, receive, None, _INLINE_BYTES)
            if received is None:
                return
            if (hosted := host.held(key, replay_id)) is None:
                await host.make_room_to_open(scope, key, replay_id, None)
                hosted = await asyncio.to_thread(host.open_replay, key, replay_id)
            incoming = provider_call(hosted.session.routing.upstreams, path, scope, received)
            if not incoming:
                return
            outcome = await self._decide(key, hosted, incoming)
            host.memory.end_work(scope)
        except (ApiError, UsageError):
            # The key came from a cache. If it is revoked, that error must replace this one.
            await asyncio.to_thread(host.access.check, secret, replay_id=replay_id)
            raise
        if isinstance(outcome, Live):
            task = asyncio.current_task()
            assert task is not None
            self._relaying.add(task)
            task.add_done_callback(self._relaying.discard)
            base = _base(scope, replay_id, path, incoming)
            hosted.relaying += 1
            try:
                await relay(self.client, hosted.session, outcome, base, receive, send)
            finally:
                hosted.relaying -= 1
            if failure := hosted.write_failure:
                _log.error(
                    {
                        "event": "step_not_stored",
                        "replay": replay_id,
                        "cause": type(failure).__name__,
                    }
                )
        else:
            base = (
                _base(scope, replay_id, path, incoming)
                if UPLOAD_URL in outcome.response.headers
                else ""
            )
            await play(outcome, receive, send, base=base)
        host.note_request(replay_id, len(incoming.body))

    def _find(self, secret: str, replay_id: str) -> tuple[Key, ReplayRow]:
        key = self._host.access.check(secret, replay_id=replay_id)
        require(key, "read")
        return key, self._host.row(key, replay_id)

    async def _decide(self, key: Key, hosted: HostedReplay, incoming: Incoming) -> Reply | Live:
        # On SQLite a replayed call takes less time than the hop to a thread would.
        if (
            self._host.database.is_sqlite
            and not hosted.spec.writes
            and len(incoming.body) < _INLINE_BYTES
        ):
            try:
                return hosted.receive(key, incoming, may_wait=False)
            except WouldWait:
                pass
        return await once_decided(lambda: asyncio.to_thread(hosted.receive, key, incoming))


def _base(scope: Scope, replay_id: str, path: str, incoming: Incoming) -> str:
    host = dict(scope["headers"]).get(b"host", b"").decode("latin-1")
    return upstream_base(f"{scope['scheme']}://{host}/v1/replays/{replay_id}", path, incoming)
