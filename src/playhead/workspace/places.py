"""What this machine keeps of a workspace beside the store: its base commit, and spare copies."""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

from playhead.model.files import Workspace
from playhead.model.values import digest
from playhead.tape_files.locations import store_location, user_folder

_KEPT_S = 7 * 86_400


def copies_folder(workspace: Workspace | None = None) -> Path:
    """The runs of one folder share their copies, which then differ by little."""
    folder = user_folder("XDG_CACHE_HOME", ".cache") / "copies"
    return folder / digest(os.fsencode(workspace.root)).hex()[:12] if workspace else folder


def base_folder(workspace: Workspace) -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "bases" / workspace.key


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


def claim(workspace: Workspace, run: str, environment: Mapping[str, str]) -> Path:
    """Makes the file which says that a stored run needs what is kept of its workspace."""
    name = f"{copies_folder(workspace).name}-{workspace.key}-{_run_id(run, environment)}"
    _claims().mkdir(mode=0o700, parents=True, exist_ok=True)
    (file := _claims() / name).touch()
    return file


def forget(runs: Iterable[str], environment: Mapping[str, str], erase: bool) -> None:
    """Drops what only these runs needed. `erase` drops shared copies too, which hold files."""
    claims, ids = _claims(), {_run_id(run, environment) for run in runs}
    found = [file.name.split("-") for file in claims.glob("*-*-*")]
    needed = {part for parts in found if parts[2] not in ids for part in parts}
    for pool, key, id in (parts for parts in found if parts[2] in ids):
        if key not in needed:
            remove(claims.with_name("bases") / key)
        if erase or pool not in needed:
            for lock in (copies_folder() / pool).glob("*.lock"):
                _empty_slot(lock)
        remove(claims / f"{pool}-{key}-{id}")


def _claims() -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "claims"


def _run_id(run: str, environment: Mapping[str, str]) -> str:
    store = os.path.realpath(store_location(environment))
    if url := environment.get("PLAYHEAD_URL"):
        # The key stands for the project.
        store = f"{url.rstrip('/')} {environment.get('PLAYHEAD_API_KEY')}"
    return digest(os.fsencode(f"{store} {run}")).hex()[:16]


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
