"""Removing a project's old runs, on request or by its setting."""

import time
from collections.abc import Sequence

from sqlalchemy import ColumnElement, and_, select, text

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
# An open run's agent may only be waiting. After this long it is taken for killed.
_ABANDONED_S = 7 * 86_400
_SET = text(
    "INSERT INTO projects (project, retention_ns) VALUES (:project, :ns) "
    "ON CONFLICT (project) DO UPDATE SET retention_ns = :ns"
)


class Retention:
    """A run ages from when this store last took a part of it. Ages are in seconds."""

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
        self._runs.settle(fully=False)
        query = select(runs.c.pk, runs.c.summary).where(
            self._is_removable(age_s), runs.c.summary.is_not(None)
        )
        if cursor:
            query = query.where(runs.c.pk < int(cursor))
        with self._database.begin() as connection:
            rows = connection.execute(query.order_by(runs.c.pk.desc()).limit(limit)).all()
        found = [decode_summary(row.summary) for row in rows]
        return Page(found, str(rows[-1].pk) if len(rows) == limit else None)

    def remove_old_runs(self, age_s: int, names: Sequence[str]) -> list[str]:
        """Each is looked at again, since it may have grown or become golden. Returns who went."""
        project, gone = self._runs.project, []
        for at in range(0, len(names), _RUNS_PER_COMMIT):
            time.sleep(_TURN_S if at else 0)
            named = [removal.storable(name) for name in names[at : at + _RUNS_PER_COMMIT]]
            query = select(runs.c.pk, runs.c.name, runs.c.info).where(
                self._is_removable(age_s), runs.c.name.in_(named)
            )
            with self._database.alone(spans_lock(project), "") as connection:
                # The lock waits for a step that is on its way in.
                for pk, name, info in connection.execute(query.with_for_update(of=runs)).all():
                    removal.delete_run(connection, pk)
                    removal.note_removal(connection, project, decode_info(info))
                    gone.append(name)
        if gone:
            with self._database.begin() as connection:
                search.purge(connection)
            self._runs.after_removal(may_rewrite=True)
        return gone

    def _is_removable(self, age_s: int) -> ColumnElement[bool]:
        now = time.time_ns()
        live = select(replays.c.pk).where(replays.c.state == "live", replays.c.expires_ns > now)
        return and_(
            runs.c.project == self._runs.project,
            runs.c.written_ns < now - age_s * 10**9,
            runs.c.ended | (runs.c.written_ns < now - _ABANDONED_S * 10**9),
            ~runs.c.draft,
            runs.c.pk.not_in(select(goldens.c.run_pk)),
            ~live.where(replays.c.reads_pk == runs.c.pk).exists(),
            ~live.where(replays.c.writes_pk == runs.c.pk).exists(),
        )


def retentions(database: Database) -> dict[str, int]:
    """In seconds, for each project that has one."""
    with database.begin() as connection:
        rows = connection.execute(select(projects.c.project, projects.c.retention_ns))
        return {project: ns // 10**9 for project, ns in rows if ns}
