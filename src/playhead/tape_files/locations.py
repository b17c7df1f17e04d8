"""Where the store's folder is, and writing files safely. It needs no database."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from uuid import uuid4

from playhead.model.errors import PlayheadError, UsageError
from playhead.model.values import digest

USUAL_STORE = ".playhead"
MOVED_NOTE = "moved-from"


def store_location(environment: Mapping[str, str]) -> str:
    if not (named := environment.get("PLAYHEAD_STORE")):
        root = repository_root()
        return str(_rather(store_apart(root), root / USUAL_STORE))
    # A script may still name a store that Playhead has moved.
    if (usual := Path(os.path.abspath(os.path.expanduser(named)))).name == USUAL_STORE:
        apart = store_apart(usual.parent.resolve())
        if os.path.exists(apart / MOVED_NOTE) and _rather(apart, usual) == apart:
            return str(apart)
    return named


def _rather(apart: Path, usual: Path) -> Path:
    """A folder that has come back empty must not hide the runs."""
    if not apart.exists() or (usual.exists() and not any(apart.glob("*.db"))):
        return usual
    return usual if any(usual.glob("*.db")) else apart


def store_apart(root: Path) -> Path:
    """Where the store of a folder is, once it may not be in that folder."""
    apart = _stores() / f"{root.name}-{digest(os.fsencode(root)).hex()[:8]}"
    link = None if apart.exists() else store_link(root)
    return link.with_name(os.readlink(link)) if link and link.exists() else apart


def store_link(root: Path) -> Path | None:
    """Leads to a repository's store after its folder has been renamed."""
    git = root / ".git"
    try:
        # Git writes either file once. A time alone is kept by a copy, and an inode is used again.
        made = os.stat(git / "description" if git.is_dir() else git)
    except OSError:
        return None
    return _stores() / f".{made.st_ino}-{made.st_mtime_ns}"


def _stores() -> Path:
    return user_folder("XDG_DATA_HOME", ".local/share") / "stores"


def user_folder(variable: str, usual: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{usual}"), "playhead")


def repository_root() -> Path:
    """Outside a repository, the current folder."""
    roots = (each for each in folders_above(".") if os.path.exists(os.path.join(each, ".git")))
    return Path(next(roots, os.getcwd()))


def folders_above(start: str | Path) -> Iterator[str]:
    """From `start` itself to the root. Each tape test looks there, and pathlib would be slow."""
    folder, below = os.path.abspath(start), None
    while folder != below:
        yield folder
        folder, below = os.path.dirname(folder), folder


def tape_in(folder: str | os.PathLike[str], node_id: str) -> Path:
    """The hash keeps apart tests whose names differ only in case or in unsafe characters."""
    module, _, name = node_id.partition("::")
    readable = re.sub(r"[^\w.\[\]-]+", "_", name, flags=re.ASCII)[:100]
    whole = f"{os.path.basename(module)}::{name}".encode(errors="replace")
    return Path(folder, f"{readable}-{digest(whole).hex()[:8]}.jsonl")


def make_private_folder(folder: Path) -> None:
    # A folder that already exists may hold the user's own files, so its mode and rules stay.
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def replace_file(path: Path, pieces: Iterable[bytes], mode: int = 0o666) -> None:
    """The file is replaced whole or not at all. `mode` is for one that is new."""
    if os.path.isdir(path):
        raise UsageError(f"Cannot write {path}: it is a folder. Name a file.")
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".playhead-{uuid4().hex[:8]}")
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device must be written to, not replaced.
            with path.open("wb") as file:
                file.writelines(pieces)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(mode)
        try:
            with draft.open("wb") as file:
                file.writelines(pieces)
                # Else a power cut could leave an empty file in the place of the old one.
                file.flush()
                os.fsync(file)
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise PlayheadError(f"Cannot write {path}: {error.strerror}.") from error
