"""A copy of a SQLite store that is in use, with the commits that its snapshots start from."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import func, select

from playhead.model.errors import PlayheadError, StoreError, UsageError
from playhead.model.files import Workspace
from playhead.store.database import FILE_NAME, Database
from playhead.store.run_rows import decode_info
from playhead.store.schema import runs
from playhead.tape_files.locations import make_private_folder
from playhead.workspace.bases import base_commits
from playhead.workspace.places import base_folder, bases_in, remove

_DRAFT = ".playhead-draft"
_LENDERS = "info/alternates"


class Backup(NamedTuple):
    runs: int
    projects: int
    without_base: list[str]
    """The runs whose starting commit this machine does not keep."""


def back_up(database: Database, folder: Path) -> Backup:
    """The folder becomes a store. Its database file appears last, so a cut backup has none."""
    if not database.is_sqlite:
        raise UsageError(
            "This copies a SQLite store, and PLAYHEAD_STORE names a PostgreSQL database. Use "
            '`pg_dump --format=custom --file FILE "$PLAYHEAD_STORE"`.'
        )
    try:
        if not Path(database.name, FILE_NAME).exists():
            raise UsageError(f"There is no store at {database.name}. PLAYHEAD_STORE names one.")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{folder} is in use. Name a new or an empty folder.")
        make_private_folder(folder)
        make_private_folder(draft := folder / _DRAFT)
        try:
            made = _write(database, draft)
            for each in (bases_in(draft), draft / FILE_NAME):
                if each.exists():
                    each.rename(folder / each.name)
            _sync(folder)
            return made
        finally:
            remove(draft)
            if not (folder / FILE_NAME).exists():
                # The folder can be named again.
                remove(folder / ".gitignore")
    except (OSError, StoreError) as error:
        # A store's error would send the user to the wrong folder.
        cause = getattr(error, "strerror", None) or getattr(error.__cause__, "orig", error)
        raise PlayheadError(f"Cannot back up to {folder}: {cause}.") from error


def _write(database: Database, folder: Path) -> Backup:
    database.copy_to(folder)
    with closing(Database(str(folder), create=False)) as copy:
        with copy.begin() as connection:
            # SQLite's copy does not keep the mode.
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            counts = select(func.count(), func.count(runs.c.project.distinct()))
            count, projects = connection.execute(counts.where(~runs.c.draft)).one()
        workspaces = _workspaces(copy)
    copier, without_base, lacking = _Copier(), [], set()
    for name, workspace in workspaces:
        places = base_folder(workspace), bases_in(Path(database.name)) / workspace.key
        if (source := next(filter(Path.is_dir, places), None)) is None:
            without_base.append(name)
        elif not (target := bases_in(folder) / workspace.key).exists():
            bases_in(folder).mkdir(mode=0o700, exist_ok=True)
            shutil.copytree(source, target, copy_function=copier.copy)
            if not copier.take_borrowed(source / "objects", target / "objects"):
                lacking.add(workspace.key)
        if workspace.key in lacking:
            without_base.append(name)
    _sync(folder / FILE_NAME)
    return Backup(count, projects, without_base)


class _Copier:
    """The runs of one repository share its objects, and still do in the backup."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, ...], str] = {}

    def take_borrowed(self, source: Path, target: Path) -> bool:
        """A clone made with `--shared` or `--reference` has only the paths of some objects.

        Returns False if one of those folders is gone.
        """
        (target / _LENDERS).unlink(missing_ok=True)
        folders = [source.resolve()]
        # These describe one folder's objects, and would be wrong of several together.
        lists = shutil.ignore_patterns("info", "multi-pack-index*")
        for each in folders:
            folders += [lender for lender in _lenders(each) if lender not in folders]
        for each in filter(Path.is_dir, folders[1:]):
            shutil.copytree(each, target, ignore=lists, copy_function=self.copy, dirs_exist_ok=True)
        return all(map(Path.is_dir, folders))

    def copy(self, source: str, target: str) -> None:
        # An object's name follows from what it holds.
        if os.path.exists(target):
            return
        found = os.stat(source)
        identity = found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns
        try:
            os.link(self._copies[identity], target)
        except (KeyError, OSError):
            self._copies[identity] = shutil.copy(source, target)
            _sync(target)


def _lenders(objects: Path) -> list[Path]:
    file = objects / _LENDERS
    lines = os.fsdecode(file.read_bytes()).splitlines() if file.exists() else []
    return [(objects / line).resolve() for line in lines if line and not line.startswith("#")]


def drop_unused_bases(database: Database) -> None:
    """Of those that a restored store has brought along."""
    if database.is_sqlite and (bases := bases_in(Path(database.name))).is_dir():
        needed = {workspace.key for _, workspace in _workspaces(database)}
        # The folder may hold the user's own files too.
        for each in bases.glob("[0-9a-f]" * 16):
            if each.name not in needed:
                remove(each)


def _workspaces(database: Database) -> list[tuple[str, Workspace]]:
    """Those that start from a commit, each with its run's name."""
    with database.begin() as connection:
        infos = map(decode_info, connection.scalars(select(runs.c.info).order_by(runs.c.pk)))
        held = ((info.run, info.workspace) for info in infos if info.workspace)
        return [(name, each) for name, each in held if base_commits(each) or each.around]


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
