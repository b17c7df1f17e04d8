"""Keeping the store's files whole, and no larger than what they hold."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from playhead.model.limits import MIB
from playhead.store.database import FILE_NAME, Database
from playhead.store.schema import records

# Other writers get their turn after each 8 MiB.
_PAGES_AT_ONCE = 2048
_TURN_S = 0.02
# PostgreSQL locks a table while it writes it anew. This much takes a second or two.
_MOST_REWRITTEN = 256 * MIB
_ROW_BYTES = 100


def give_back_space(database: Database, may_rewrite: bool = False) -> None:
    """After a removal. `may_rewrite` allows for work in proportion to what is left."""
    if not (database.is_sqlite or may_rewrite):
        return
    with _outside_transactions(database) as connection:
        if database.is_sqlite:
            _shrink_file(connection, may_rewrite)
        else:
            _shrink_table(connection)


def _shrink_file(connection: Connection, may_rewrite: bool) -> None:
    free = _pragma(connection, "freelist_count")
    if _pragma(connection, "auto_vacuum"):
        for done in range(0, free, _PAGES_AT_ONCE):
            time.sleep(_TURN_S if done else 0)
            # `execute` would stop after the first page.
            driver = connection.connection.driver_connection
            assert driver is not None
            driver.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
    elif may_rewrite and free * 10 > _pragma(connection, "page_count"):
        # A file from before version 4 can shrink only once it has been written anew.
        connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
        connection.exec_driver_sql("VACUUM")
    _fold_log(connection)


def _shrink_table(connection: Connection) -> None:
    """A plain vacuum frees room for new rows, but shortens a table only at its end."""
    connection.exec_driver_sql("VACUUM (SKIP_LOCKED) records, runs, run_words")
    size = connection.scalar(select(func.pg_table_size(records.name))) or 0
    left = connection.scalar(select(func.sum(func.length(records.c.line) + _ROW_BYTES))) or 0
    if left < min(size // 2, _MOST_REWRITTEN):
        connection.exec_driver_sql("SET lock_timeout = '1s'")
        try:
            # A dump may be reading the table. The next removal tries again.
            with suppress(OperationalError):
                connection.exec_driver_sql("VACUUM FULL records")
        finally:
            connection.exec_driver_sql("RESET lock_timeout")


class IdleLog:
    """SQLite moves commits from its log to the database file only every 512 KB, or as the last
    connection closes. A copy of that file alone would lack the rest."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._path = os.path.join(database.name, f"{FILE_NAME}-wal")
        self._written_ns = 0

    def is_waiting(self) -> bool:
        """It holds something, and no process has written to it since the last look."""
        try:
            log = os.stat(self._path)
        except OSError:
            return False
        before, self._written_ns = self._written_ns, log.st_mtime_ns
        return log.st_size > 0 and log.st_mtime_ns == before and not self._database.is_read_only

    def fold(self) -> None:
        with _outside_transactions(self._database) as connection:
            _fold_log(connection)


def _fold_log(connection: Connection) -> None:
    """As far as readers allow. Waiting for one would hold up every writer."""
    patience = _pragma(connection, "busy_timeout")
    _pragma(connection, "busy_timeout=0")
    try:
        # The first does the copying, and takes no writer's lock for it.
        _pragma(connection, "wal_checkpoint(PASSIVE)")
        _pragma(connection, "wal_checkpoint(TRUNCATE)")
    finally:
        _pragma(connection, f"busy_timeout={patience}")


def _pragma(connection: Connection, pragma: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {pragma}").scalar_one())


@contextmanager
def _outside_transactions(database: Database) -> Iterator[Connection]:
    try:
        with database.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as direct:
            yield direct
    except (DBAPIError, PoolTimeout, sqlite3.Error) as error:
        raise database.failure(error) from error
