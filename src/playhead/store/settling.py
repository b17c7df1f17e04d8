"""Bringing the digests of runs up to date. A run is settled once it has ended and been digested."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from playhead.model.errors import DamagedTape
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.store.database import Database
from playhead.store.digest import HAS_SUMMARY_ONLY, RECORD_COUNT, Digest
from playhead.store.lines import StoredTape, read_run
from playhead.store.run_rows import decode_info
from playhead.store.schema import runs


def digest_run(database: Database, pk: int, info: RunInfo) -> Digest:
    with database.begin() as connection:
        held = read_run(connection, pk, info, ParseCache())
    return _saved(database, pk, held)


def _saved(database: Database, pk: int, held: StoredTape) -> Digest:
    digest = Digest.of(held)
    with database.begin() as connection:
        digest.save(connection, pk)
    return digest


def settle(database: Database, project: str, most: int | None, fully: bool) -> int:
    """Digest the runs that have grown since, newest first. Returns how many there were.

    Unless `fully`, it leaves out a session whose summary `spans.tally` has kept up, and a run
    that lacks only its words.
    """
    if not runs_behind(database, project, 1, fully):
        return 0
    # Listings that come together would each read the same runs.
    with database.settling[project]:
        rows = runs_behind(database, project, most, fully)
        for pk, info in rows:
            try:
                digest_run(database, pk, decode_info(info))
            except DamagedTape:
                # It must still be listed, so that it can be removed.
                _saved(database, pk, StoredTape(Tape(decode_info(info)), {}, 0))
    return len(rows)


def runs_behind(database: Database, project: str, most: int | None, fully: bool) -> Sequence[Any]:
    is_due = runs.c.ended if fully else runs.c.ended & runs.c.span_epoch.is_(None)
    behind = select(runs.c.pk, runs.c.info).where(
        runs.c.settled.is_(False),
        runs.c.project == project,
        ~runs.c.draft,
        is_due | runs.c.digested.is_distinct_from(RECORD_COUNT),
        *([] if fully else [~HAS_SUMMARY_ONLY]),
    )
    with database.begin() as connection:
        return connection.execute(behind.order_by(runs.c.pk.desc()).limit(most)).all()


def unsettled_projects(database: Database) -> Sequence[str]:
    behind = select(runs.c.project).where(runs.c.settled.is_(False), runs.c.ended)
    with database.begin() as connection:
        return connection.scalars(behind.distinct()).all()
