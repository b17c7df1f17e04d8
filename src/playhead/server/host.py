"""What one server process holds, and the replays that it has been asked about."""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Collection

from playhead.secrets.masker import Masker
from playhead.server.access import Access, require, require_owner
from playhead.server.definitions import Definitions, decode_spec
from playhead.server.errors import no_replay
from playhead.server.event_log import check_state
from playhead.server.hosted import HostedReplay
from playhead.server.memory import Memory, cache_bytes
from playhead.server.settings import ServerSettings
from playhead.server.tapes import TapeCache
from playhead.store.appending import Appender
from playhead.store.database import Database
from playhead.store.keys import Key
from playhead.store.replays import ReplayRow, Replays
from playhead.store.runs import Runs
from playhead.store.settling import unsettled_projects
from playhead.store.sizes import size_of
from playhead.store.spans.ingest import SpanStore
from playhead.transport.asgi import Scope

_SETTLED_AT_ONCE = 200


class Host:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.database = Database(settings.store, create=True)
        self.access = Access(self.database, settings.limits)
        self.replays = Replays(self.database, settings.limits)
        self.memory = Memory(settings.limits)
        self._cache_bytes = cache_bytes(settings.limits)
        self.appender = Appender(self.database, settings.limits, 2 * self._cache_bytes)
        self.spans = SpanStore(self.database, settings.limits, self._cache_bytes)
        self.tapes = TapeCache(self._cache_bytes)
        self.definitions = Definitions(settings, self.replays, self.tapes)
        self._held: dict[str, HostedReplay] = {}
        self._buffers: OrderedDict[str, int] = OrderedDict()
        self._buffered = 0
        self._sweeping = threading.Lock()

    def runs(self, key: Key) -> Runs:
        return Runs(self.database, key.project, _SETTLED_AT_ONCE)

    async def make_room(
        self, scope: Scope, key: Key, names: Collection[str], keep: bool = False
    ) -> None:
        """Waits until the request may read these runs. `keep` is for one that calls a provider."""
        if names:
            size = await asyncio.to_thread(size_of, self.runs(key), names)
            await self.memory.make_room_for_runs(scope, size, keep)

    async def make_room_to_open(
        self, scope: Scope, key: Key, replay_id: str, patience_s: float | None
    ) -> None:
        """Waits until the request may read the replay's tape, unless this process has it."""
        if self.held(key, replay_id) is None:
            row = await asyncio.to_thread(self.replays.find, replay_id)
            if row and _is_open_to(row, key) and _tape_of(row) not in self._held_tapes():
                await self.memory.make_room_for_runs(scope, row.tape_bytes, False, patience_s)

    def masker(self, key: Key, secret: str) -> Masker:
        """For what a client uploads."""
        return Masker(self.settings.provider_keys(key.project) | {"PLAYHEAD_API_KEY": secret})

    def settle(self, fully: bool = False) -> bool:
        """Digest some of the runs that spans have added to. Returns whether more are waiting."""
        counts = [
            Runs(self.database, project).settle(_SETTLED_AT_ONCE, fully)
            for project in unsettled_projects(self.database)
        ]
        return _SETTLED_AT_ONCE in counts

    def row(self, key: Key, replay_id: str) -> ReplayRow:
        row = self.replays.find(replay_id)
        if row is None or not _is_open_to(row, key):
            raise no_replay()
        return row

    def held(self, key: Key, replay_id: str) -> HostedReplay | None:
        hosted = self._held.get(replay_id)
        if hosted is None or not _is_open_to(hosted.row, key):
            return None
        hosted.used_at = time.monotonic()
        return hosted

    def held_row(self, key: Key, replay_id: str) -> ReplayRow | None:
        hosted = self.held(key, replay_id)
        return hosted.row if hosted else None

    def open_replay(self, key: Key, replay_id: str) -> HostedReplay:
        if hosted := self.held(key, replay_id):
            return hosted
        row = self.row(key, replay_id)
        check_state(row.state)
        hosted = HostedReplay(row, self.runs(key), self.replays, self.tapes, self.settings)
        hosted = self._held.setdefault(replay_id, hosted)
        self._unload_least_used()
        return hosted

    def _held_tapes(self) -> set[tuple[int | None, int]]:
        return {_tape_of(hosted.row) for hosted in dict(self._held).values()}

    def _unload_least_used(self) -> None:
        """They stay live: the next call reads the tape and the events again."""
        size, counted = 0, set()
        for hosted in sorted(dict(self._held).values(), key=lambda each: -each.used_at):
            row = hosted.row
            more = row.own_bytes + (0 if _tape_of(row) in counted else row.tape_bytes)
            if size and size + more > self._cache_bytes and hosted.may_unload:
                self.forget(row.id)
            else:
                size += more
                counted.add(_tape_of(row))

    def delete_replay(self, key: Key, replay_id: str) -> None:
        row = self.row(key, replay_id)
        require_owner(key, row.owner, "replay")
        if row.definition and decode_spec(row.definition).kept:
            require(key, "full")
        self.replays.delete(row)
        # The sweep lets go of one that has steps to store.
        if not (hosted := self._held.get(replay_id)) or not hosted.retry_writes():
            self.forget(replay_id)

    def note_request(self, replay_id: str, size: int) -> None:
        """The most recently called replays keep their last request, to compare the next with."""
        self._buffered += size - self._buffers.pop(replay_id, 0)
        self._buffers[replay_id] = size
        while self._buffered > self._cache_bytes:
            oldest, freed = self._buffers.popitem(last=False)
            self._buffered -= freed
            if hosted := self._held.get(oldest):
                hosted.drop_buffers()

    def forget(self, replay_id: str) -> None:
        self._held.pop(replay_id, None)

    def after_removal(self) -> None:
        self.sweep()
        self.spans.forget(everything=True)

    def retry_writes(self) -> set[str]:
        """Returns the replays that still hold steps which the store has not taken."""
        return {name for name, hosted in dict(self._held).items() if hosted.retry_writes()}

    def sweep(self) -> None:
        """Let go of what has expired, ended or been withdrawn, here or on another server."""
        with self._sweeping:
            before = dict(self._held)
            live = self.replays.sweep()
            owing = self.retry_writes()
            for replay_id in before.keys() - live - owing:
                self.forget(replay_id)
            self.tapes.forget_unused(self.database)
            self.appender.sweep()
            self.spans.sweep()
            self.access.sweep()


def _tape_of(row: ReplayRow) -> tuple[int | None, int]:
    """The same for the replays that share a tape."""
    return row.reads_pk, row.tape_bytes


def _is_open_to(row: ReplayRow, key: Key) -> bool:
    return row.project == key.project and row.expires_ns > time.time_ns()
