"""Removing one run, and erasing a run with all that descends from it."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

from sqlalchemy import Connection, literal, select, text

from playhead.model.errors import RunErased, StoreError
from playhead.model.names import session_run_name, trace_run_name, traced_run_id
from playhead.model.runs import RunInfo
from playhead.store import search
from playhead.store.database import Database
from playhead.store.digest import unindex
from playhead.store.schema import ancestry, erased, removed, replay_events, replays, runs, traces

# Any number will do, as long as every Playhead uses the same.
_ERASURE_LOCK = 0x65726173
_LOG_WAIT_S = 10
_MARKS_PER_QUERY = 10_000
_MARK = text("INSERT INTO erased VALUES (:project, :digest) ON CONFLICT DO NOTHING")
_NOTE = text("INSERT INTO removed VALUES (:project, :digest, :trace_id) ON CONFLICT DO NOTHING")
_ROWS = select(runs.c.pk, runs.c.name, runs.c.trace_id, runs.c.draft).order_by(runs.c.pk)

Check: TypeAlias = Callable[[Connection], None]
"""Runs first in the transaction that removes or erases, and stops it by raising."""


class ErasureSubject(NamedTuple):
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


def note_removal(connection: Connection, project: str, info: RunInfo) -> None:
    values = {"digest": _name_digest(info.run), "trace_id": trace_key(info.trace_id)}
    connection.execute(_NOTE, {"project": project, **values})


def session_ids(
    connection: Connection, project: str, names: Collection[str]
) -> dict[str, list[str]]:
    """For each session, the trace ids that its removed runs had, and last that of its next run.

    An id follows from the name, so that a fork's spans may come before its parent's. It is not
    used again, or a removed run's forks would pass for those of the next.
    """
    # A run that is named after its trace is the same run each time.
    digests = [_name_digest(name) for name in names if not name.startswith(trace_run_name(""))]
    theirs = removed.c.project == project, removed.c.digest.in_(digests)
    used = set(connection.scalars(select(removed.c.trace_id).where(*theirs)) if digests else ())
    by_name = {name: [traced_run_id(name)] for name in names}
    for name, ids in by_name.items():
        while ids[-1] in used:
            ids.append(traced_run_id(f"{name} {len(ids)}"))
    return by_name


def erase(
    database: Database, project: str, subject: ErasureSubject, check: Check | None = None
) -> list[str]:
    """Returns the names of the runs that went, or else the subject's if it was removed before."""
    with database.alone() as connection:
        if not database.is_sqlite:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ERASURE_LOCK})")
        if check:
            check(connection)
        ids, rows = covered_by(connection, project, subject)
        _erase(connection, project, ids, rows)
        gone = removed.delete().where(removed.c.project == project)
        if subject.kind != "project":
            gone = gone.where(removed.c.trace_id.in_(ids))
        was_removed = connection.execute(gone).rowcount and subject.kind == "session"
        search.purge(connection)
    if database.is_sqlite:
        _empty_log(database)
    names = [row.name for row in rows if not row.draft]
    return names or ([subject.id] if was_removed else [])


def erase_traces(connection: Connection, project: str, trace_ids: Collection[str]) -> None:
    """For traces that turn out to belong to an erased session, and the runs made of them so far."""
    ids = [traced_run_id(trace_run_name(each)) for each in trace_ids]
    _erase(connection, project, list(trace_ids), _rows_under(connection, project, ids))


def _erase(connection: Connection, project: str, ids: list[str], rows: Sequence[Any]) -> None:
    marked = [*ids, *(each for row in rows for each in (row.name, row.trace_id))]
    for row in rows:
        marked += connection.scalars(select(traces.c.trace_id).where(traces.c.run_pk == row.pk))
        delete_run(connection, row.pk)
    if marks := [{"project": project, "digest": each} for each in set(map(_mark, marked))]:
        connection.execute(_MARK, marks)


def covered_by(
    connection: Connection, project: str, subject: ErasureSubject
) -> tuple[list[str], Sequence[Any]]:
    """The subject's trace ids, and the rows of the runs that its erasure takes."""
    gone = select(removed.c.trace_id).where(removed.c.project == project)
    if subject.kind == "project":
        rows = connection.execute(_ROWS.where(runs.c.project == project)).all()
        return list(connection.scalars(gone)), rows
    ours = runs.c.project == project
    if subject.kind == "trace":
        key = trace_key(subject.id)
        otel_id = key.replace("-", "")
        holders = select(runs.c.trace_id).join(traces).where(ours, traces.c.trace_id == otel_id)
        ids = [key, otel_id, *connection.scalars(holders)]
    else:
        name = session_run_name(subject.id)
        # Only if no run has the name now does it mean those that had it before.
        now = select(runs.c.trace_id).where(ours, runs.c.name == name)
        before = select(ancestry.c.trace_id).join(runs).where(ours, ancestry.c.name == name)
        ids = list(connection.scalars(now)) or list(
            connection.scalars(before.union(gone.where(removed.c.digest == _name_digest(name))))
        )
        # The session's spans may still be on their way, and its removed runs' forks hold its text.
        ids += session_ids(connection, project, [name])[name]
    # A trace may have been forked under its own name, before its session was known.
    held = select(literal(trace_run_name("")) + traces.c.trace_id).join(runs)
    held = held.where(ours, runs.c.trace_id.in_(ids)).correlate(None)
    earlier = select(ancestry.c.trace_id).where(ancestry.c.name.in_(held))
    # Of a trace with several sessions, the spans that none has claimed may be the subject's.
    unclaimed = select(runs.c.trace_id).where(ours, runs.c.name.in_(held))
    ids += connection.scalars(earlier.union(unclaimed))
    return ids, _rows_under(connection, project, ids)


def _rows_under(connection: Connection, project: str, ids: list[str]) -> Sequence[Any]:
    descends = runs.c.pk.in_(select(ancestry.c.run_pk).where(ancestry.c.trace_id.in_(ids)))
    covered = runs.c.trace_id.in_(ids) | descends
    return connection.execute(_ROWS.where(runs.c.project == project, covered)).all()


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


def has_erasures(connection: Connection, project: str) -> bool:
    marks = select(erased.c.digest).where(erased.c.project == project)
    return connection.scalar(marks.limit(1)) is not None


def erased_among(connection: Connection, project: str, ids: Iterable[str]) -> set[str]:
    by_mark = {_mark(each): each for each in ids}
    marks, found = list(by_mark), set[str]()
    for at in range(0, len(marks), _MARKS_PER_QUERY):
        asked = erased.c.digest.in_(marks[at : at + _MARKS_PER_QUERY])
        query = select(erased.c.digest).where(erased.c.project == project, asked)
        found.update(by_mark[each] for each in connection.scalars(query))
    return found


def hold_off_erasures(connection: Connection) -> None:
    """Until the transaction ends, so that none misses what it adds."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock_shared({_ERASURE_LOCK})")
    elif not connection.connection.driver_connection.in_transaction:  # type: ignore[union-attr]
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def refuse_if_erased(
    connection: Connection, project: str, info: RunInfo, otel_ids: Iterable[str] = ()
) -> None:
    hold_off_erasures(connection)
    own = [trace_key(each.trace_id) for each in info.lineage]
    if erased_among(connection, project, [*own, *otel_ids]):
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


def _name_digest(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()


def _mark(identifier: str) -> bytes:
    return hashlib.sha256(identifier.lower().encode()).digest()
