"""Removing a project's old runs, on request or by its setting."""

import time
from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, Select, select, text, true

from playhead.model.runs import Summary
from playhead.store import removal, search
from playhead.store.database import Database
from playhead.store.digest import decode_summary
from playhead.store.run_rows import decode_info
from playhead.store.runs import Runs
from playhead.store.schema import goldens, projects, replays, runs
from playhead.store.spans.ingest import spans_lock
from playhead.views.summary import Page

# SQLite has one writer, and recordings wait for it.
_RUNS_PER_COMMIT = 20
_TURN_S = 0.01
_SET = text(
    "INSERT INTO projects (project, retention_ns) VALUES (:project, :ns) "
    "ON CONFLICT (project) DO UPDATE SET retention_ns = :ns"
)


class Retention:
    """A run is as old as its last step. Ages are in seconds."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._database = runs.database

    def retention(self) -> int | None:
        return retentions(self._database).get(self._runs.project)

    def set_retention(self, age_s: int | None) -> None:
        with self._database.begin() as connection:
            values = {"project": self._runs.project, "ns": age_s and age_s * 10**9}
            connection.execute(_SET, values)

    def old_runs(self, age_s: int, limit: int | None = None, cursor: str | None = None) -> Page:
        """Newest first. Those that `remove_old_runs` would take."""
        self._runs.settle()
        query = self._removable(true()).order_by(runs.c.pk.desc())
        if cursor:
            query = query.where(runs.c.pk < int(cursor))
        found: list[Summary] = []
        with self._database.begin() as connection:
            for pk, summary, _ in _old(connection, query, age_s):
                found.append(summary)
                if len(found) == limit:
                    return Page(found, str(pk))
        return Page(found, None)

    def remove_old_runs(self, age_s: int, names: Sequence[str]) -> list[str]:
        """Each is looked at again, since it may have grown or become golden. Returns who went."""
        project, gone = self._runs.project, []
        for at in range(0, len(names), _RUNS_PER_COMMIT):
            time.sleep(_TURN_S if at else 0)
            named = [removal.storable(name) for name in names[at : at + _RUNS_PER_COMMIT]]
            query = self._removable(runs.c.name.in_(named))
            with self._database.alone(spans_lock(project), "") as connection:
                for pk, summary, info in list(_old(connection, query, age_s)):
                    removal.delete_run(connection, pk)
                    removal.note_removal(connection, project, decode_info(info))
                    gone.append(summary.run)
        if gone:
            with self._database.begin() as connection:
                search.purge(connection)
            self._runs.after_removal(may_rewrite=True)
        return gone

    def _removable(self, among: ColumnElement[bool]) -> Select[int, bytes, bytes]:
        """Only a run that has ended is ever settled."""
        replayed = select(replays.c.pk).where(
            replays.c.reads_pk == runs.c.pk,
            replays.c.state == "live",
            replays.c.expires_ns > time.time_ns(),
        )
        return select(runs.c.pk, runs.c.summary, runs.c.info).where(
            runs.c.project == self._runs.project,
            among,
            # Asked directly, SQLite would go through all of the settled runs to find a few names.
            runs.c.settled.is_distinct_from(False),
            ~runs.c.draft,
            runs.c.pk.not_in(select(goldens.c.run_pk)),
            ~replayed.exists(),
        )


def _old(
    connection: Connection, query: Select[int, bytes, bytes], age_s: int
) -> Iterator[tuple[int, Summary, bytes]]:
    before_ns = time.time_ns() - age_s * 10**9
    with connection.execute(query.execution_options(yield_per=1000)) as rows:
        for pk, data, info in rows:
            summary = decode_summary(data)
            # An imported run may have no date.
            if summary.start_ns > 0 and summary.start_ns + summary.duration_ns < before_ns:
                yield pk, summary, info


def retentions(database: Database) -> dict[str, int]:
    """In seconds, for each project that has one."""
    with database.begin() as connection:
        rows = connection.execute(select(projects.c.project, projects.c.retention_ns))
        return {project: ns // 10**9 for project, ns in rows if ns}
