"""Most tests begin with a new store, and making its tables takes longer than a recorded call."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from playhead.store.database import FILE_NAME, Database

_install = Database._install


def install_from_copy(database):
    """Stands in for `Database._install`, which then finds the tables that it made last time."""
    file = Path(database.name, FILE_NAME)
    if database.engine.url.database == ":memory:":
        with database.begin() as connection:
            connection.connection.deserialize(IN_MEMORY)
    elif database.is_sqlite and not database.is_read_only and not file.stat().st_size:
        file.write_bytes(ON_DISK)
    _install(database)


def _images():
    with TemporaryDirectory() as folder:
        with closing(Database(folder, create=False)) as absent, absent.begin() as connection:
            in_memory = connection.connection.serialize()
        Database(folder, create=True).close()
        return in_memory, Path(folder, FILE_NAME).read_bytes()


IN_MEMORY, ON_DISK = _images()
