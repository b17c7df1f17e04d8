"""Where the store's folder is, and writing files safely. It needs no database."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from uuid import uuid4

from playhead.model.errors import PlayheadError, UsageError
from playhead.model.values import digest


def store_location(environment: Mapping[str, str]) -> str:
    if named := environment.get("PLAYHEAD_STORE"):
        return named
    usual, apart = repository_root() / ".playhead", store_apart()
    return str(apart if not usual.exists() and apart.exists() else usual)


def keep_store_out_of(workspace: Path, environment: Mapping[str, str]) -> None:
    """An agent would see a new store in its workspace, so that one is made in the user's home."""
    store = Path(store_location(environment))
    is_chosen = environment.get("PLAYHEAD_STORE") or environment.get("PLAYHEAD_URL")
    if not (is_chosen or store.exists()) and store.resolve().is_relative_to(workspace):
        make_private_folder(store_apart())


def store_apart() -> Path:
    root = repository_root()
    name = f"{root.name}-{digest(os.fsencode(root)).hex()[:8]}"
    return user_folder("XDG_DATA_HOME", ".local/share") / "stores" / name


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
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise PlayheadError(f"Cannot write {path}: {error.strerror}.") from error
