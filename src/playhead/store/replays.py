"""A server's replays as rows: each one's definition, and the events that it has claimed."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from playhead.model.errors import ApiError, RunNotFound, TooLarge
from playhead.model.limits import MIB, Limits
from playhead.replaying.events import Event
from playhead.store.database import Database
from playhead.store.removal import delete_run, storable
from playhead.store.schema import keys, records, replay_events, replays, runs

_encode_event = msgspec.msgpack.Encoder().encode
_decode_event = msgspec.msgpack.Decoder(Event).decode
# One statement checks the key and the replay and takes the number, so a call costs one commit.
_CLAIM = (
    "INSERT INTO replay_events (replay_pk, number, event) SELECT pk, :number, :event FROM replays "
    "WHERE pk = :pk AND state = 'live' "
    "AND EXISTS (SELECT 1 FROM keys WHERE id = :key AND revoked_ns IS NULL) {lock} "
    "ON CONFLICT DO NOTHING"
)


class WouldWait(Exception):
    """Something is locked, and the caller must not block."""


class ReplayRow(NamedTuple):
    id: str
    project: str
    state: Literal["live", "ended", "erased"]
    expires_ns: int
    reads_pk: int | None
    writes_pk: int | None
    tape_bytes: int
    """Counted once for all the replays that read the same tape."""
    own_bytes: int
    definition: bytes
    owner: str | None = None
    pk: int = 0


_ROWS = select(*(replays.c[name] for name in ReplayRow._fields))


class News(NamedTuple):
    """What has happened to a replay since a process last looked."""

    state: str | None
    """None if the replay is gone."""
    key_is_valid: bool
    events: list[Event]


class _Place(NamedTuple):
    project: str
    expires_ns: int
    reads_pk: int | None
    tape_bytes: int
    own_bytes: int


class Replays:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        # Each statement is then one exchange with the server, not three.
        self._direct = database.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._without_wait: Connection | None = None
        # Without the lock, an event and its text could be added behind an erasure's back.
        self._claim = text(_CLAIM.format(lock="" if database.is_sqlite else "FOR SHARE"))

    def insert(self, connection: Connection, row: ReplayRow) -> None:
        """Within `Database.alone`. No replay is ever evicted to make room."""
        if row.reads_pk and not connection.scalar(
            select(runs.c.pk).where(runs.c.pk == row.reads_pk)
        ):
            raise RunNotFound("The run was removed just now. `playhead runs` lists the others.")
        limits, now = self._limits, time.time_ns()
        held = select(*(replays.c[name] for name in _Place._fields)).where(
            replays.c.state == "live", replays.c.expires_ns > now
        )
        places = [_Place(*each) for each in connection.execute(held.order_by(replays.c.expires_ns))]
        new = _Place(row.project, row.expires_ns, row.reads_pk, row.tape_bytes, row.own_bytes)
        scopes = {
            "project": (
                [p for p in places if p.project == row.project],
                limits.project_replays,
                limits.project_replay_mib,
            ),
            "server": (places, limits.server_replays, limits.server_replay_mib),
        }
        waits = [(_room_at(new, *bounds, scope), scope) for scope, bounds in scopes.items()]
        free_ns, scope = max(waits)
        if free_ns:
            seconds = max(math.ceil((free_ns - now) / 1e9), 1)
            _, most, mib = scopes[scope]
            message = (
                f"The {scope} may hold {most:,} live replays and {mib:,} MiB of them, and has no "
                f"room for this one. DELETE a replay, or try again in {seconds} s."
            )
            raise ApiError(429, "replay_limit", message, seconds)
        connection.execute(replays.insert(), {n: v for n, v in row._asdict().items() if n != "pk"})

    def find(self, replay_id: str) -> ReplayRow | None:
        with self._database.begin() as connection:
            row = connection.execute(_ROWS.where(replays.c.id == storable(replay_id))).first()
        return ReplayRow(*row) if row else None

    def open_in(self, project: str, writes_pk: int | None = None) -> list[ReplayRow]:
        """Newest first. With `writes_pk`, only the one that writes that run."""
        query = _ROWS.where(
            replays.c.project == project,
            replays.c.state == "live",
            replays.c.expires_ns > time.time_ns(),
        )
        if writes_pk is not None:
            query = query.where(replays.c.writes_pk == writes_pk)
        with self._database.begin() as connection:
            rows = connection.execute(query.order_by(replays.c.pk.desc()))
            return [ReplayRow(*row) for row in rows]

    def has_own_writer(self, run_pk: int) -> bool:
        """Whether a process began the run for itself. A replay never writes to segment 0."""
        first = select(records.c.position).where(records.c.run_pk == run_pk, records.c.segment == 0)
        with self._database.begin() as connection:
            return connection.scalar(first.limit(1)) is not None

    def claim(self, pk: int, number: int, event: Event, key_id: str, may_wait: bool) -> bool:
        """False if the number is taken, the replay is not live or the key is revoked.

        Only the event loop's thread may decline to wait. It gets WouldWait while SQLite is locked.
        """
        values = {"pk": pk, "number": number, "event": _encode_event(event), "key": key_id}
        try:
            if not may_wait:
                return self._connection_without_wait().execute(self._claim, values).rowcount > 0
            with self._direct.connect() as connection:
                return connection.execute(self._claim, values).rowcount > 0
        except IntegrityError:
            # The replay was deleted between the statement's check and its write.
            return False
        except (DBAPIError, PoolTimeout) as error:
            raise (self._database.failure(error) if may_wait else WouldWait()) from error

    def close(self) -> None:
        if self._without_wait:
            self._without_wait.close()

    def _connection_without_wait(self) -> Connection:
        if self._without_wait is None:
            self._without_wait = self._direct.connect()
            # Out of the pool, since its settings suit only a replay that writes no run.
            self._without_wait.detach()
            for pragma in ("busy_timeout=0", "synchronous=NORMAL"):
                self._without_wait.exec_driver_sql(f"PRAGMA {pragma}")
        return self._without_wait

    def news(self, pk: int, known: int, key_id: str) -> News:
        state = select(replays.c.state).where(replays.c.pk == pk).scalar_subquery()
        valid = select(keys.c.id).where(keys.c.id == key_id, keys.c.revoked_ns.is_(None)).exists()
        later = select(replay_events.c.event).where(
            replay_events.c.replay_pk == pk, replay_events.c.number >= known
        )
        with self._database.begin() as connection:
            events = connection.scalars(later.order_by(replay_events.c.number)).all()
            now, is_valid = connection.execute(select(state, valid)).one()
        return News(now, bool(is_valid), [_decode_event(each) for each in events])

    def delete(self, row: ReplayRow) -> None:
        with self._database.alone() as connection:
            _delete(connection, [row.pk])

    def sweep(self) -> set[str]:
        """Delete what has expired. Returns the ids of the replays that are still live."""
        with self._database.begin() as connection:
            expired = connection.scalars(
                select(replays.c.pk).where(replays.c.expires_ns <= time.time_ns())
            ).all()
        if expired:
            with self._database.alone() as connection:
                _delete(connection, expired)
        with self._database.begin() as connection:
            return set(connection.scalars(select(replays.c.id).where(replays.c.state == "live")))


def _delete(connection: Connection, pks: Iterable[int]) -> None:
    for pk in pks:
        written = connection.scalar(
            replays.delete().where(replays.c.pk == pk).returning(replays.c.writes_pk)
        )
        if written and connection.scalar(select(runs.c.draft).where(runs.c.pk == written)):
            delete_run(connection, written)


def _room_at(new: _Place, held: Sequence[_Place], most: int, mib: int, scope: str) -> int:
    """When enough of `held`, which is in order of expiry, will be gone. 0 if there is room now."""
    if new.tape_bytes + new.own_bytes > mib * MIB:
        raise TooLarge(
            f"This replay needs {(new.tape_bytes + new.own_bytes) / MIB:,.1f} MiB, and a {scope} "
            f"may hold {mib:,} MiB. Raise PLAYHEAD_{scope.upper()}_REPLAY_MIB, or replay it with "
            "the command line."
        )
    tapes = Counter((place.reads_pk, place.tape_bytes) for place in (*held, new))
    size = sum(size for _, size in tapes) + sum(place.own_bytes for place in (*held, new))
    free_ns = 0
    for gone, place in enumerate(held):
        if len(held) - gone < most and size <= mib * MIB:
            break
        tape = place.reads_pk, place.tape_bytes
        tapes[tape] -= 1
        size -= place.own_bytes + (0 if tapes[tape] else place.tape_bytes)
        free_ns = place.expires_ns
    return free_ns
