"""A private copy of a workspace's recorded start. Copies are used again, which makes them cheap."""

import fcntl
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

from playhead.model.errors import UsageError
from playhead.model.file_history import FileHistory
from playhead.model.files import Workspace
from playhead.workspace.git import repository_at
from playhead.workspace.ignored import bring_ignored, ignored_in
from playhead.workspace.places import copies_folder, remove
from playhead.workspace.restore import Restorer

_KEPT_S = 7 * 86_400


class PrivateCopy:
    def __init__(
        self,
        workspace: Workspace,
        history: FileHistory,
        source: Path,
        store: Path,
        may_mount: bool,
        unmask: Callable[[bytes], bytes],
    ) -> None:
        """`source` is the user's folder. A `store` inside it is not copied."""
        self.source = source
        try:
            self._lock, self.scratch = _take_slot(copies_folder(workspace))
        except OSError as error:
            raise UsageError(f"Cannot make a copy of the workspace: {error}.") from error
        # Agents show the folder's name to the model.
        self.folder = self.scratch / "files" / (Path(workspace.root).name or "root")
        self.restorer = Restorer(workspace, self.folder, source, history.objects, unmask)
        try:
            self._fill(history, store, may_mount)
        except BaseException as error:
            remove(self.scratch / "files")
            self.release()
            if isinstance(error, OSError):
                raise UsageError(f"Cannot make a copy of the workspace: {error}.") from error
            raise

    def _fill(self, history: FileHistory, store: Path, may_mount: bool) -> None:
        files, git = history.files(0), history.git(0)
        remove(self.scratch / "overlays")
        self.restorer.begin(git is not None, self.scratch / "files" / ".index")
        wanted = ignored_in(self.source) if self.source.is_dir() else []
        if git and (own := repository_at(self.folder)):
            tracked = set(own.paths("ls-files", "-z", "--", *wanted[:1000])) if wanted else set()
            held = tracked | files.keys()
            folders = {str(parent) for path in held for parent in Path(path).parents}
            is_submodule = {path for path in tracked if (self.source / path / ".git").exists()}
            wanted = [p for p in wanted if p in is_submodule or not (p in held or p in folders)]
            for path in set(ignored_in(self.folder)).difference(wanted, tracked):
                remove(self.folder / path)
        self.restorer.put_files(files)
        if git:
            self.restorer.put_git(git)
        self.apart = [path for path in wanted if path not in files]
        """What is there as it is now, and so is no part of the recorded files."""
        modules = [".git/modules"] * (git is not None and (self.source / ".git/modules").is_dir())
        self.mounted = bring_ignored(
            self.source, self.folder, [*self.apart, *modules], store, may_mount
        )

    def release(self) -> None:
        remove(self.scratch / "overlays")
        self._lock.close()


def _take_slot(pool: Path) -> tuple[IO[str], Path]:
    """A lock ends with its process, so the copy of a killed command is free for the next."""
    pool.mkdir(mode=0o700, parents=True, exist_ok=True)
    for lock in pool.parent.glob("*/*.lock"):
        with suppress(OSError):
            if lock.stat().st_mtime < time.time() - _KEPT_S and (held := _locked(lock)):
                with held:
                    remove(lock.with_suffix(""))
    slots = ((_locked(pool / f"{n}.lock"), pool.resolve() / str(n)) for n in count())
    return next((lock, folder) for lock, folder in slots if lock)


def _locked(path: Path) -> IO[str] | None:
    file = path.open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
