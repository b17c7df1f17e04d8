"""Lets days pass for stored runs."""

from contextlib import closing

from playhead.store.database import Database
from playhead.store.schema import runs

DAY_NS = 86_400 * 10**9


def backdate(store, project, days_by_name):
    with closing(Database(str(store), create=False)) as database, database.begin() as connection:
        for name, days in days_by_name.items():
            named = runs.update().where(runs.c.project == project, runs.c.name == name)
            connection.execute(named.values(written_ns=runs.c.written_ns - days * DAY_NS))
