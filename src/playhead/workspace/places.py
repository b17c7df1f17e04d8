"""What this machine keeps of a workspace beside the store: its base commit, and spare copies."""

import fcntl
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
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


def restored_base(workspace: Workspace) -> Path:
    return bases_in(Path(store_location(os.environ)).expanduser()) / workspace.key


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
    if _takes_lock((file := path.open("w")).fileno()):
        return file
    file.close()
    return None


def _takes_lock(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@cache
def hold(base: Path) -> None:
    """No other process drops it for as long as this one lives."""
    fcntl.flock(os.open(base, os.O_RDONLY), fcntl.LOCK_SH)


@contextmanager
def alone_with(path: Path) -> Iterator[bool]:
    """False if another has it locked."""
    handle = os.open(path, os.O_RDONLY)
    try:
        yield _takes_lock(handle)
    finally:
        os.close(handle)


def claim(workspace: Workspace, trace_id: str, environment: Mapping[str, str]) -> Path | None:
    """Makes the file which says that a run, while it is stored, needs what is kept for it."""
    if not (store := _store(environment)):
        return None
    parts = copies_folder(workspace).name, workspace.key, store, trace_id
    # A tape from elsewhere may have an id that no file can be named by.
    with suppress(OSError, ValueError):
        _claims().mkdir(mode=0o700, parents=True, exist_ok=True)
        (file := _claims() / "_".join(parts)).touch()
        return file
    return None


@contextmanager
def claims_following(store: Path, place: Path) -> Iterator[None]:
    """Around the move of a store."""
    old = _folder_id(store)
    yield
    for file in _claims().glob(f"*_*_{old}_*"):
        # One that stays only keeps a base for longer.
        with suppress(OSError):
            file.rename(file.with_name(file.name.replace(old, _folder_id(place))))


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
    with suppress(OSError), alone_with(base) as is_alone:
        if is_alone:
            # What a kill leaves must not pass for the base. Nothing claims the new name.
            remove(base.rename(base.with_name(secrets.token_hex(8))))


def _claims() -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "claims"


def _store(environment: Mapping[str, str]) -> str:
    """Empty if there is none."""
    location = store_location(environment)
    if url := environment.get("PLAYHEAD_URL"):
        # The key stands for the project.
        return _id(f"{url.rstrip('/')} {environment.get('PLAYHEAD_API_KEY')}")
    return _id(location) if "://" in location else _folder_id(Path(location).expanduser())


def _folder_id(store: Path) -> str:
    """One that takes another's place, as a restored backup does, cannot release its claims."""
    return _id(f"{store.resolve()} {store.stat().st_ino}") if store.exists() else ""


def _id(text: str) -> str:
    return digest(os.fsencode(text)).hex()[:16]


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
