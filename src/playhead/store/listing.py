"""Lists of runs, read from what is derived beside them, and never from their records."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from playhead.model.runs import TRY_NAME, RunInfo, Summary
from playhead.store import search
from playhead.store.database import Database
from playhead.store.digest import decode_summary
from playhead.store.removal import storable, trace_key
from playhead.store.run_rows import decode_info
from playhead.store.schema import ancestry, goldens, run_models, runs
from playhead.views.summary import Page

_MOST_MODELS = 1000
_RECENT_RUNS = 200


class Filter(NamedTuple):
    words: str = ""
    outcome: str | None = None
    model: str = ""
    golden: bool | None = None
    trials: bool = True
    trace_ids: Sequence[str] = ()
    tries: bool = True


class Listed(NamedTuple):
    pk: int
    summary: Summary
    ended: bool
    golden: bool


class Listing(NamedTuple):
    rows: list[Listed]
    next_cursor: str | None

    @property
    def page(self) -> Page:
        return Page([row.summary for row in self.rows], self.next_cursor)


def newest(
    connection: Connection, project: str, kept: Filter, limit: int | None, cursor: int | None
) -> Listing:
    marked = runs.c.pk.in_(select(goldens.c.run_pk))
    query = select(runs.c.pk, runs.c.summary, runs.c.ended, marked).where(_listed(project))
    # Going by the order of the index that narrows most lets the database stop at the limit.
    order: ColumnElement[int] = runs.c.pk
    if kept.outcome:
        query = query.where(runs.c.outcome == kept.outcome)
    if not kept.trials:
        query = query.where(runs.c.trial.is_not(True))
    if not kept.tries:
        query = query.where(runs.c.parent_trace_id.is_(None) | ~runs.c.name.regexp_match(TRY_NAME))
    if kept.trace_ids:
        # Asked directly, SQLite would go through the project's runs in order.
        theirs = select(runs.c.pk).where(runs.c.trace_id.in_(list(map(trace_key, kept.trace_ids))))
        query = query.where(runs.c.pk.in_(theirs.correlate(None)))
    if kept.golden is not None:
        query = query.where(marked if kept.golden else ~marked)
    if kept.model:
        called = (run_models.c.project == project) & (run_models.c.model == storable(kept.model))
        query, order = query.join(run_models).where(called), run_models.c.run_pk
    if kept.words.strip():
        filtered = bool(kept.outcome or kept.model or kept.golden)
        query, indexed = search.narrow(connection, query, kept.words, filtered=filtered)
        order = order if indexed is None else indexed
    if cursor is not None:
        query = query.where(order < cursor)
    found = connection.execute(query.order_by(order.desc()).limit(limit and limit + 1)).all()
    rows = [Listed(pk, decode_summary(data), *flags) for pk, data, *flags in found[:limit]]
    return Listing(rows, str(rows[-1].pk) if len(found) > len(rows) else None)


def models_of(connection: Connection, rows: list[Listed]) -> dict[int, list[str]]:
    """By each run's key."""
    query = select(run_models.c.run_pk, run_models.c.model).where(
        run_models.c.run_pk.in_([row.pk for row in rows])
    )
    models = defaultdict(list)
    for pk, model in connection.execute(query.order_by(run_models.c.run_pk, run_models.c.model)):
        models[pk].append(model)
    return models


def recent_traces(connection: Connection, project: str) -> tuple[int, int]:
    """Of the project's latest runs, how many were built from spans, and how many have a step."""
    ours = select(runs.c.span_epoch, runs.c.draft).where(runs.c.project == project)
    latest = connection.execute(ours.order_by(runs.c.pk.desc()).limit(_RECENT_RUNS))
    drafts = [draft for epoch, draft in latest if epoch is not None]
    return len(drafts), drafts.count(False)


def all_models(connection: Connection, project: str) -> list[str]:
    """One seek for each model, where DISTINCT would read a row for each run."""
    least = select(func.min(run_models.c.model)).where(run_models.c.project == project)
    seen = select(least.scalar_subquery().label("name")).cte(recursive=True)
    following = least.where(run_models.c.model > seen.c.name).scalar_subquery()
    seen = seen.union_all(select(following).where(seen.c.name.is_not(None)))
    query = select(seen.c.name).where(seen.c.name.is_not(None)).limit(_MOST_MODELS)
    return list(connection.scalars(query))


def descendants(
    connection: Connection, project: str, ancestor: RunInfo
) -> list[tuple[RunInfo, Summary | None]]:
    """Oldest first. A run that has not been digested yet has no summary."""
    query = select(runs.c.info, runs.c.summary, runs.c.project, runs.c.draft).join(ancestry)
    query = query.where(ancestry.c.trace_id == trace_key(ancestor.trace_id))
    return [
        (decode_info(row.info), row.summary and decode_summary(row.summary))
        for row in connection.execute(query.order_by(ancestry.c.run_pk))
        # Told the project, SQLite would go through all of its runs.
        if row.project == project and not row.draft
    ]


def is_golden(connection: Connection, pk: int) -> bool:
    return connection.scalar(select(goldens.c.run_pk).where(goldens.c.run_pk == pk)) is not None


def still_stored(database: Database, pks: list[int]) -> set[int]:
    with database.begin() as connection:
        return set(connection.scalars(select(runs.c.pk).where(runs.c.pk.in_(pks))))


def _listed(project: str) -> ColumnElement[bool]:
    return (runs.c.project == project) & ~runs.c.draft & runs.c.summary.is_not(None)
