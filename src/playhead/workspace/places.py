"""What this machine keeps of a workspace beside the store: its base commit, and spare copies."""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import IO

from playhead.model.files import Workspace
from playhead.model.runs import Summary
from playhead.model.values import digest
from playhead.tape_files.locations import store_location, user_folder

_KEPT_S = 7 * 86_400


def copies_folder(workspace: Workspace | None = None) -> Path:
    """The runs of one folder share their copies, which then differ by little."""
    folder = user_folder("XDG_CACHE_HOME", ".cache") / "copies"
    return folder / digest(os.fsencode(workspace.root)).hex()[:12] if workspace else folder


def base_folder(workspace: Workspace) -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "bases" / workspace.key


def bases_in(store: Path) -> Path:
    """Where a backup has them, and so a store that was restored from one."""
    return store / "bases"


def take_slot(workspace: Workspace) -> tuple[IO[str], Path]:
    """A lock ends with its process, so the copy of a killed command is free for the next."""
    pool = copies_folder(workspace)
    pool.mkdir(mode=0o700, parents=True, exist_ok=True)
    for lock in pool.parent.glob("*/*.lock"):
        with suppress(OSError):
            is_old = lock.stat().st_mtime < time.time() - _KEPT_S
            if is_old or not (lock.with_suffix("") / "note").exists():
                _empty_slot(lock)
    slots = ((_locked(pool / f"{n}.lock"), pool.resolve() / str(n)) for n in count())
    return next((lock, folder) for lock, folder in slots if lock)


def _empty_slot(lock: Path) -> None:
    if lock.with_suffix("").exists() and (held := _locked(lock)):
        with held:
            remove(lock.with_suffix(""))


def _locked(path: Path) -> IO[str] | None:
    file = path.open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


@cache
def hold(base: Path) -> None:
    """No other process drops it for as long as this one lives."""
    fcntl.flock(os.open(base, os.O_RDONLY), fcntl.LOCK_SH)


def claim(workspace: Workspace, trace_id: str, environment: Mapping[str, str]) -> Path:
    """Makes the file which says that a run, while it is stored, needs what is kept for it."""
    _claims().mkdir(mode=0o700, parents=True, exist_ok=True)
    parts = copies_folder(workspace).name, workspace.key, _store(environment), trace_id
    (file := _claims() / "_".join(parts)).touch()
    return file


def drop_unneeded(
    stored: Callable[[list[str]], Iterable[Summary]], environment: Mapping[str, str], erase: bool
) -> None:
    """Of up to 100 trace ids, `stored` gives the runs that the environment's store still has.

    `erase` also drops the copies that a run which has gone shared, since they hold its files.
    """
    claims = {file: file.name.split("_", 3) for file in _claims().glob("*_*_*_*")}
    store = _store(environment)
    own = {file: parts[3] for file, parts in claims.items() if parts[2] == store}
    ids = list(own.values())
    found = {run.trace_id for at in range(0, len(ids), 100) for run in stored(ids[at : at + 100])}
    gone = {file for file, id in own.items() if id not in found}
    needed = {part for file in claims.keys() - gone for part in claims[file]}
    for base in _claims().with_name("bases").glob("?" * 16):
        if base.name not in needed:
            _drop_unless_held(base)
    for file in gone:
        if (pool := claims[file][0]) not in needed or erase:
            for lock in (copies_folder() / pool).glob("*.lock"):
                _empty_slot(lock)
        remove(file)


def _drop_unless_held(base: Path) -> None:
    with suppress(OSError):
        handle = os.open(base, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(base)
        finally:
            os.close(handle)


def _claims() -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "claims"


def _store(environment: Mapping[str, str]) -> str:
    store = os.path.realpath(store_location(environment))
    if url := environment.get("PLAYHEAD_URL"):
        # The key stands for the project.
        store = f"{url.rstrip('/')} {environment.get('PLAYHEAD_API_KEY')}"
    return digest(os.fsencode(store)).hex()[:16]


def remove(path: Path) -> None:
    """Whatever it is, and also where an agent has left it read-only. A link is not followed."""
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for inner in path.iterdir():
            remove(inner)
        path.rmdir()
