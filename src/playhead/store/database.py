"""Finding, creating and opening the database."""

import fcntl
import os
import re
import select
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zlib import crc32

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from playhead.model.errors import StoreError
from playhead.model.extras import require_extra
from playhead.store.migrations import STORE_VERSION, upgrade, version_of
from playhead.tape_files.locations import make_private_folder

FILE_NAME = "store.db"
_WAIT_S = 10
_MIGRATION_WAIT_S = 30
# Any number will do, as long as every Playhead uses the same.
_ADVISORY_LOCK = 0x706C6179
# A mistyped URL or a libpq string is no folder: one named after it would show its password.
_NO_FOLDER = re.compile(r"://|^postgres(ql)?:|(^|\s)password\s*=")
# The first with RETURNING.
_OLDEST_SQLITE = (3, 35)
_PRAGMAS = (
    # With these two, a commit outlasts a power cut. macOS would leave it in the drive's cache.
    "synchronous=FULL",
    "fullfsync=ON",
    # A log that is written over flushes in half the time of one that still grows.
    "wal_autocheckpoint=128",
    "foreign_keys=ON",
    "secure_delete=ON",
)


class Database:
    def __init__(self, location: str, *, create: bool) -> None:
        """Without `create`, a folder that holds no store reads as empty and gets none."""
        self.is_sqlite = not _NO_FOLDER.search(location)
        self.is_read_only = False
        self.settling: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        """By project. Held while its runs are digested."""
        self._cleanup = ExitStack()
        if self.is_sqlite:
            self._open_folder(Path(location).expanduser().absolute(), create)
        else:
            self.engine = _postgresql(location)
            self.name = self.engine.url.set(query={}).render_as_string().replace("+psycopg", "")
            self._install()

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except (DBAPIError, PoolTimeout) as error:
            raise self.failure(error) from error

    @contextmanager
    def alone(self, *kinds: str) -> Iterator[Connection]:
        """A transaction that overlaps no other of one of its kinds, on any server."""
        with self.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                for kind in kinds or [""]:
                    lock = _ADVISORY_LOCK + (crc32(kind.encode()) << 31)
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({lock})")
            yield connection

    @contextmanager
    def scratch_copy(self) -> Iterator["Database"]:
        """Of a SQLite store."""
        with TemporaryDirectory(prefix="playhead-") as folder:
            self.copy_to(Path(folder))
            with closing(Database(folder, create=False)) as copy:
                yield copy

    def copy_to(self, folder: Path) -> None:
        """A SQLite store as it is at one moment. Writers carry on meanwhile."""
        _prepare(folder)
        with self.begin() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(folder.absolute() / FILE_NAME),))

    def failure(self, error: Exception) -> StoreError:
        cause = getattr(error, "strerror", None) or " ".join(
            str(getattr(error, "orig", error)).split()
        )
        if not self.is_sqlite:
            advice = "Check that the database is up, and that PLAYHEAD_STORE is right."
        elif "locked" in cause:
            advice = "Another process is holding it. Try again when that has ended."
        else:
            advice = (
                "Check the folder's permissions and free space, or set PLAYHEAD_STORE to another"
                " folder."
            )
        return StoreError(f"Cannot use the store at {self.name}: {cause}. {advice}")

    def close(self) -> None:
        self.engine.dispose()
        self._cleanup.close()

    def _open_folder(self, folder: Path, create: bool) -> None:
        self.name = str(folder)
        _check_sqlite_version()
        try:
            file = folder / FILE_NAME
            if not (create or file.exists()):
                self.engine = _sqlite(":memory:")
                self._install()
                return
            # In this order, since another process may create the file between the two looks.
            self.is_read_only = file.exists() and not all(
                os.access(each, os.W_OK) for each in (folder, file)
            )
            _prepare(folder)
            self.engine = (
                _read_only(file)
                if self.is_read_only
                else _writable(str(file), file.stat().st_ino, os.getpid())
            )
            with _only_process_in(folder):
                self._install()
        except OSError as error:
            raise self.failure(error) from error

    def _install(self) -> None:
        with self.begin() as connection:
            version = version_of(connection)
            if not version and self.is_sqlite:
                # Without the first, the file would never shrink.
                connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        if version < STORE_VERSION and self.is_read_only:
            self._read_migrated_copy()
        elif version < STORE_VERSION:
            with self.alone() as connection:
                version = upgrade(connection)
        if version > STORE_VERSION:
            raise StoreError(
                f"The store at {self.name} has format version {version}, and this Playhead reads "
                f"up to version {STORE_VERSION}. Upgrade Playhead."
            )

    def _read_migrated_copy(self) -> None:
        """The copy is read-only too, since whatever was written to it would be lost."""
        copy = self._cleanup.enter_context(self.scratch_copy())
        copy.close()
        self.engine.dispose()
        self.engine = _read_only(Path(copy.name, FILE_NAME))


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StoreError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Playhead's store needs "
            f"{'.'.join(map(str, _OLDEST_SQLITE))} or later. Use a Python with a newer one, such "
            "as `uv python install` gives, or set PLAYHEAD_STORE to a PostgreSQL URL."
        )


def _prepare(folder: Path) -> None:
    make_private_folder(folder)
    if not (folder / FILE_NAME).exists():
        (folder / FILE_NAME).touch(mode=0o600)


@contextmanager
def _only_process_in(folder: Path) -> Iterator[None]:
    # SQLite does not wait for a lock while it switches a new file to WAL mode.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        deadline = time.monotonic() + _MIGRATION_WAIT_S
        while not _takes_lock(descriptor):
            if time.monotonic() > deadline:
                raise TimeoutError("its folder is locked")
            time.sleep(0.002)
        yield
    finally:
        os.close(descriptor)


def _takes_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@lru_cache(maxsize=8)
def _writable(path: str, _inode: int, _pid: int) -> Engine:
    """Each block opens the store anew, and a new engine would compile every statement again.

    A replaced file or a forked process must not get the old connections, so both are in the key.
    """
    return _sqlite(path)


def _read_only(file: Path) -> Engine:
    # To read in WAL mode SQLite must create the log. Where there is none, the file holds it all.
    has_log = Path(f"{file}-wal").exists()
    return _sqlite(file.as_uri(), uri="true", mode="ro", immutable="0" if has_log else "1")


def _sqlite(path: str, **query: str) -> Engine:
    url = URL.create("sqlite", database=path, query=query)
    # A connection costs next to nothing, so no thread need wait for one.
    pooling = {} if path == ":memory:" else {"max_overflow": -1}
    engine = create_engine(url, connect_args={"timeout": _WAIT_S}, hide_parameters=True, **pooling)
    event.listen(engine, "connect", _configure)
    return engine


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _postgresql(location: str) -> Engine:
    wrong = "PLAYHEAD_STORE must be a folder, or a URL such as postgresql://user@host/database."
    if not location.startswith(("postgresql://", "postgres://")):
        raise StoreError(wrong)
    try:
        url = make_url(location).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise StoreError(wrong) from None
    if "@" in f"{url.host}{url.database}":
        raise StoreError("PLAYHEAD_STORE has more than one @. In a password, write it as %40.")
    require_extra("postgres", "A PostgreSQL store")
    timeout = {} if "connect_timeout" in url.query else {"connect_timeout": _WAIT_S}
    engine = create_engine(
        url,
        connect_args=timeout,
        hide_parameters=True,
        pool_size=10,
        max_overflow=10,
        pool_timeout=_WAIT_S,
    )
    event.listen(engine, "checkout", _drop_if_closed)
    return engine


def _drop_if_closed(connection: Any, *_: object) -> None:
    """An idle connection is readable only if the database closed it. This spares a ping."""
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    if poll.poll(0):
        raise DisconnectionError
