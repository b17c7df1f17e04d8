"""Creating the tables, and bringing those of an older store up to date."""

from collections.abc import Callable

from sqlalchemy import Connection, inspect, select

from playhead.store import search
from playhead.store.schema import metadata, runs, versions


def _add_tables_of_version_2(connection: Connection) -> None:
    connection.exec_driver_sql("ALTER TABLE runs ADD COLUMN span_epoch INTEGER")
    connection.exec_driver_sql("ALTER TABLE runs ADD COLUMN trial BOOLEAN")
    metadata.create_all(connection)
    for index in runs.indexes:
        index.create(connection, checkfirst=True)
    # The next listing digests every run again, and so learns its models.
    connection.execute(runs.update().values(settled=False, digested=None))


# The first takes a store from version 1 to version 2.
_MIGRATIONS: tuple[Callable[[Connection], None], ...] = (_add_tables_of_version_2,)
STORE_VERSION = len(_MIGRATIONS) + 1


def version_of(connection: Connection) -> int:
    """0 for a database that holds no store yet."""
    exists = inspect(connection).has_table(versions.name)
    return (connection.scalar(select(versions.c.format)) or 0) if exists else 0


def upgrade(connection: Connection) -> int:
    """Returns the version now. It all happens in the caller's transaction, so a kill undoes it."""
    # Another process may have got there first.
    version = version_of(connection)
    if version >= STORE_VERSION:
        return version
    if version:
        for migrate in _MIGRATIONS[version - 1 :]:
            migrate(connection)
        connection.execute(versions.update().values(format=STORE_VERSION))
    else:
        metadata.create_all(connection, checkfirst=False)
        search.install(connection)
        connection.execute(versions.insert().values(format=STORE_VERSION))
    return STORE_VERSION
