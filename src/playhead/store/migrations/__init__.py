"""Creating the tables, and bringing those of an older store up to date.

The module `to_version_N` has the Alembic operations that lead to version N. It spells out its
own tables and imports nothing of Playhead's, so that a later change cannot alter what it does.
"""

from importlib import import_module

from sqlalchemy import Connection, inspect, select

from playhead.store import search
from playhead.store.schema import metadata, versions

STORE_VERSION = 4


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
        _migrate(connection, version)
    else:
        metadata.create_all(connection, checkfirst=False)
        search.install(connection)
        connection.execute(versions.insert().values(format=STORE_VERSION))
    return STORE_VERSION


def _migrate(connection: Connection, version: int) -> None:
    # Alembic is slow to import, and most starts have nothing to migrate.
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    # Alembic's own version table is not used: every release reads `versions`.
    operations = Operations(MigrationContext.configure(connection))
    for target in range(version + 1, STORE_VERSION + 1):
        import_module(f"{__name__}.to_version_{target}").upgrade(operations)
    connection.execute(versions.update().values(format=STORE_VERSION))
