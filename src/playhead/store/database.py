"""Finding, creating and opening the database."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, select
from sqlalchemy.exc import DBAPIError

from playhead.core.errors import StoreError
from playhead.store import search
from playhead.store.codec import FORMAT_VERSION
from playhead.store.schema import metadata, versions

_FILE_NAME = "store.db"
_BUSY_TIMEOUT_S = 10


def store_location(environment: Mapping[str, str]) -> str:
    if chosen := environment.get("PLAYHEAD_STORE"):
        return chosen
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return str(root / ".playhead")


class Database:
    def __init__(self, location: str, *, create: bool) -> None:
        """Without `create`, a store that does not exist reads as empty and leaves no trace."""
        if "://" in location:
            raise StoreError("PLAYHEAD_STORE must be a folder. This Playhead has no other store.")
        folder = Path(location).expanduser().absolute()
        self.name = str(folder)
        try:
            if create or (folder / _FILE_NAME).exists():
                _prepare(folder)
                self.engine = _sqlite(str(folder / _FILE_NAME))
                with _alone_in(folder):
                    self._install()
            else:
                self.engine = _sqlite(":memory:")
                self._install()
        except OSError as error:
            raise self.failure(error.strerror or str(error)) from error

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except DBAPIError as error:
            raise self.failure(str(error.orig)) from error

    def failure(self, cause: str) -> StoreError:
        return StoreError(
            f"Cannot use the store at {self.name}: {cause}. Check the folder's permissions and "
            "free space, or set PLAYHEAD_STORE to another folder."
        )

    def close(self) -> None:
        self.engine.dispose()

    def _install(self) -> None:
        with self.begin() as connection:
            exists = inspect(connection).has_table(versions.name)
            version = connection.scalar(select(versions.c.format)) if exists else None
            if version is None:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN")
                metadata.create_all(connection)
                search.install(connection)
                connection.execute(versions.insert().values(format=FORMAT_VERSION))
        if version is not None and version > FORMAT_VERSION:
            raise StoreError(
                f"The store at {self.name} has format version {version}, and this Playhead reads "
                f"up to version {FORMAT_VERSION}. Upgrade Playhead."
            )


def _prepare(folder: Path) -> None:
    # A folder that already exists may hold the user's own files, so its mode and rules stay.
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    if not (folder / _FILE_NAME).exists():
        (folder / _FILE_NAME).touch(mode=0o600)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    # SQLite does not wait for a lock while it switches a new file to WAL mode.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _sqlite(path: str) -> Engine:
    url = URL.create("sqlite", database=path)
    engine = create_engine(url, connect_args={"timeout": _BUSY_TIMEOUT_S})
    event.listen(engine, "connect", _configure)
    return engine


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # In WAL mode, NORMAL loses no commit when a process dies, and spares each one an fsync.
    for pragma in ("synchronous=NORMAL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")
