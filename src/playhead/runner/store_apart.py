"""Keeps the usual store out of a workspace, where the agent would list it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from playhead.tape_files.locations import (
    MOVED_NOTE,
    USUAL_STORE,
    make_private_folder,
    repository_root,
    store_apart,
    store_link,
)
from playhead.workspace import places
from playhead.workspace.git import repository_at


def keep_store_out_of(workspace: Path, environment: Mapping[str, str]) -> list[str]:
    """Returns what to tell the user."""
    root = repository_root()
    is_chosen = environment.get("PLAYHEAD_STORE") or environment.get("PLAYHEAD_URL")
    store, apart = root / USUAL_STORE, store_apart(root)
    if is_chosen or not store.is_relative_to(workspace) or _is_put_there(store):
        return []
    notices = []
    if not store.exists():
        make_private_folder(apart)
    elif cause := _move(store, apart):
        return [f"the agent could see {store}, which was not moved to {apart}: {cause}."]
    else:
        notices = [f"the store has moved from {store} to {apart}, where the agent does not see it."]
    if link := store_link(root):
        with suppress(OSError):
            link.unlink(missing_ok=True)
            link.symlink_to(apart.name)
    return notices


def _is_put_there(store: Path) -> bool:
    """By the user."""
    git = repository_at(store.parent) if store.is_dir() else None
    return store.is_symlink() or store.is_file() or bool(git and git.text("ls-files", store.name))


def _move(store: Path, apart: Path) -> str:
    """Returns why not. It is one rename, so a kill leaves the store whole in either place."""
    if apart.exists():
        return "another store of this folder is there. PLAYHEAD_STORE can name either"
    try:
        # A process takes this lock to open the store, and SQLite then has `-shm` until it closes.
        with places.alone_with(store) as is_alone:
            if not is_alone or any(store.glob("*-shm")):
                return "it is in use"
            apart.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (store / MOVED_NOTE).write_bytes(os.fsencode(store) + b"\n")
            # Never a copy: another file system, such as a container's, may not last as long.
            with places.claims_following(store, apart):
                store.rename(apart)
    except OSError as error:
        with suppress(OSError):
            (store / MOVED_NOTE).unlink()
        return str(error.strerror).lower()
    return ""
