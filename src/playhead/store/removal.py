"""Removing one run, and erasing a run with all that descends from it."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, select, true

from playhead.core.calls import RunInfo
from playhead.core.errors import RunErased, StoreError
from playhead.store import search
from playhead.store.database import Database
from playhead.store.digest import unindex
from playhead.store.schema import ancestry, erased, replay_events, replays, runs

# Any number will do, as long as every Playhead uses the same.
_ERASURE_LOCK = 0x65726173
_LOG_WAIT_S = 10


class Subject(NamedTuple):
    kind: Literal["session", "trace", "project"]
    id: str = ""


def delete_run(connection: Connection, pk: int) -> None:
    """Every replay that holds the run is withdrawn, and loses the text that it had kept."""
    holds = (replays.c.reads_pk == pk) | (replays.c.writes_pk == pk)
    withdraw = replays.update().where(holds).values(state="erased", definition=b"")
    withdrawn = connection.execute(withdraw.returning(replays.c.pk, replays.c.writes_pk)).all()
    drafts = select(runs.c.pk).where(
        runs.c.draft, runs.c.pk.in_([row.writes_pk for row in withdrawn])
    )
    for row in withdrawn:
        connection.execute(replay_events.delete().where(replay_events.c.replay_pk == row.pk))
    gone = runs.delete().where((runs.c.pk == pk) | runs.c.pk.in_(drafts))
    for each, words in connection.execute(gone.returning(runs.c.pk, runs.c.words)).all():
        unindex(connection, each, words)


def erase(database: Database, project: str, subject: Subject) -> list[str]:
    """Returns the names of the runs that went."""
    with database.alone() as connection:
        if not database.is_sqlite:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ERASURE_LOCK})")
        traces, rows = covered_by(connection, project, subject)
        marks = {_mark(each) for row in rows for each in (row.name, row.trace_id)}
        marks.update(map(_mark, traces))
        marks -= set(connection.scalars(select(erased.c.digest).where(erased.c.project == project)))
        if marks:
            connection.execute(
                erased.insert(), [{"project": project, "digest": each} for each in marks]
            )
        for row in rows:
            delete_run(connection, row.pk)
        search.purge(connection)
    if database.is_sqlite:
        _empty_log(database)
    return [row.name for row in rows if not row.draft]


def covered_by(
    connection: Connection, project: str, subject: Subject
) -> tuple[list[str], Sequence[Any]]:
    """The subject's trace ids, and the rows of the runs that its erasure takes."""
    ours = runs.c.project == project
    traces = _traces(connection, ours, subject)
    descends = runs.c.pk.in_(select(ancestry.c.run_pk).where(ancestry.c.trace_id.in_(traces)))
    covered = true() if subject.kind == "project" else runs.c.trace_id.in_(traces) | descends
    found = select(runs.c.pk, runs.c.name, runs.c.trace_id, runs.c.draft).where(ours, covered)
    rows = connection.execute(found.order_by(runs.c.pk)).all()
    return traces, rows


def _traces(connection: Connection, ours: ColumnElement[bool], subject: Subject) -> list[str]:
    if subject.kind != "session":
        return [trace_key(subject.id)] if subject.kind == "trace" else []
    name = storable(subject.id)
    # Only if no run has the name now does it mean those that had it before.
    now = select(runs.c.trace_id).where(ours, runs.c.name == name)
    before = select(ancestry.c.trace_id).join(runs).where(ours, ancestry.c.name == name).distinct()
    return list(connection.scalars(now)) or list(connection.scalars(before))


def _empty_log(database: Database) -> None:
    # The write-ahead log still has the pages as they were before.
    deadline = time.monotonic() + _LOG_WAIT_S
    while time.monotonic() < deadline:
        with database.begin() as connection:
            if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                return
        # SQLite waits for readers and writers by itself, but not for another checkpoint.
        time.sleep(0.01)
    raise StoreError(
        f"The runs are gone, but another process is reading the store at {database.name}, so "
        "their text may remain in its log file. Repeat the erasure when that process is done."
    )


def was_erased(connection: Connection, project: str, ids: Iterable[str]) -> bool:
    marked = erased.c.digest.in_([_mark(each) for each in ids])
    return (
        connection.scalar(
            select(erased.c.digest).where(erased.c.project == project, marked).limit(1)
        )
        is not None
    )


def refuse_if_erased(connection: Connection, project: str, info: RunInfo) -> None:
    """Also holds off erasures until the transaction ends, so that none misses what it adds."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock_shared({_ERASURE_LOCK})")
    elif not connection.connection.driver_connection.in_transaction:  # type: ignore[union-attr]
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    ancestors = info.fork.ancestors if info.fork else ()
    traces = [info.trace_id, *(each.trace_id for each in ancestors)]
    if was_erased(connection, project, map(trace_key, traces)):
        raise RunErased(
            f"The run {info.run!r}, or one that it descends from, was erased from this store, so "
            "it cannot be added again."
        )


def trace_key(trace_id: str) -> str:
    """One spelling for each id, since a tape file may have any."""
    try:
        return str(UUID(trace_id))
    except ValueError:
        return storable(trace_id).lower()


def storable(name: str) -> str:
    """A driver cannot take every string that a command line or a URL can hold; no run has those."""
    return name if name.isprintable() else ""


def _mark(identifier: str) -> bytes:
    return hashlib.sha256(identifier.lower().encode()).digest()
