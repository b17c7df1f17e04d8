"""Which run takes the spans of a session.

It is the run of that name, unless that is golden or another key's. The spans then go to a run
that continues it, named `NAME.later`.
"""

from collections.abc import Collection
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, func, select

from playhead.model.names import LONGEST_NAME
from playhead.store.keys import Key, may_change
from playhead.store.removal import session_ids
from playhead.store.schema import goldens, runs

SESSION_NAME = func.coalesce(runs.c.continues, runs.c.name)
IS_GOLDEN = select(goldens).where(goldens.c.run_pk == runs.c.pk).exists().label("is_golden")


class Run(NamedTuple):
    pk: int
    epoch: int


class Targets(NamedTuple):
    """All by the session's name."""

    known: dict[str, Run]
    taken: set[str]
    """Names in use by a run that was not built from spans."""
    closed: set[str]
    """Those whose own run does not take these spans, for any reason."""
    later_names: dict[str, str]
    ids: dict[str, str]
    """The trace id that the session's run has, or would get. See `add_ids`."""


def is_foreign(key: Key | None, run: "Row[*tuple[Any, ...]]") -> bool:
    """The key is None in a local import. A run has no owner until it has a step."""
    return key is not None and not run.draft and not may_change(key, run.owner)


def find_targets(
    connection: Connection, project: str, key: Key | None, names: Collection[str]
) -> Targets:
    columns = runs.c["pk", "name", "trace_id", "span_epoch", "draft", "owner", "continues"]
    query = select(*columns, IS_GOLDEN).where(runs.c.project == project)
    targets = Targets({}, set(), set(), {}, {})
    for run in connection.execute(query.where(runs.c.name.in_(names))):
        if run.span_epoch is None:
            targets.taken.add(run.name)
        elif not run.continues:
            targets.ids[run.name] = run.trace_id
        if run.span_epoch is None or run.continues or run.is_golden or is_foreign(key, run):
            targets.closed.add(run.name)
        else:
            targets.known[run.name] = Run(run.pk, run.span_epoch)
    if targets.closed:
        add_ids(connection, project, targets, targets.closed)
        ids = [targets.ids[name] for name in targets.closed]
        later = query.where(runs.c.trace_id.in_(ids), runs.c.continues.is_not(None))
        for run in connection.execute(later.order_by(runs.c.pk.desc())):
            if not (run.is_golden or is_foreign(key, run)):
                targets.known[run.continues] = Run(run.pk, run.span_epoch)
                targets.later_names[run.continues] = run.name
    return targets


def add_ids(connection: Connection, project: str, targets: Targets, names: Collection[str]) -> None:
    """Only for the sessions that get spans, as most traces never have a run of their own."""
    for name, ids in session_ids(connection, project, set(names) - targets.ids.keys()).items():
        targets.ids[name] = ids[-1]


def free_later_name(
    connection: Connection, project: str, name: str, reserved: Collection[str]
) -> str:
    numbers, ending = count(2), ".later"
    while True:
        later = name[: LONGEST_NAME - len(ending)] + ending
        holder = select(runs.c.pk).where(runs.c.project == project, runs.c.name == later)
        if later not in reserved and connection.scalar(holder) is None:
            return later
        ending = f".later-{next(numbers)}"
