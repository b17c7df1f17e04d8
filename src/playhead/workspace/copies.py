"""A private copy of a workspace's recorded start. Copies are used again, which makes them cheap.

A copy that is given back has a note of what its run left. One without a note is made anew.
"""

import json
import os
import stat
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from playhead.model.errors import UsageError
from playhead.model.file_history import FileHistory
from playhead.model.files import Workspace
from playhead.secrets.masker import Masker
from playhead.workspace.around import holder_of, put_around
from playhead.workspace.git import Git, states_in
from playhead.workspace.ignored import Mirror, ignored_of, outermost, untracked_in
from playhead.workspace.listing import folders_holding
from playhead.workspace.moving import Move
from playhead.workspace.places import remove, take_slot
from playhead.workspace.restore import Restorer
from playhead.workspace.rules import Rules, is_real_folder


class _Note(Struct):
    folder: str = ""
    base: str = ""
    folders: list[str] = []
    """The base commit's, each with a slash at its end."""
    submodules: list[str] = []
    links: list[str] = []
    left: list[str] = []
    """To be removed."""
    lost: list[str] = []
    """The base commit's files that are then missing."""
    apart: list[str] = []
    mirrored_from: str = ""
    mirrored_ns: tuple[int, int] = (0, 0)


class PrivateCopy:
    def __init__(
        self,
        workspace: Workspace,
        history: FileHistory,
        source: Path,
        hidden: Collection[str],
        may_mount: bool,
        masker: Masker,
        outer: Git | None,
    ) -> None:
        """`source` is the user's folder, in any `outer` repository. `hidden` is not copied."""
        self.source = source
        try:
            self._lock, self.scratch = take_slot(workspace)
        except OSError as error:
            raise UsageError(f"Cannot make a copy of the workspace: {error}.") from error
        holder = holder_of(workspace, source, outer)
        around = workspace.around if holder else None
        self.top = self.scratch / "files"
        """Has the `.git` of the recorded repository around the folder, if there is one."""
        # Agents show the folder's name to the model.
        self.folder = self.top / (around.way if around else Path(workspace.root).name)
        self._move = None if may_mount else Move([source, workspace.root], self.folder)
        self._repositories = list(states_in(history.git(0)))
        try:
            self.restorer = Restorer(
                workspace, self.folder, source, history.objects, masker, self._move
            )
            with ThreadPoolExecutor(1) as pool:
                untracked = pool.submit(untracked_in, source, self._repositories)
                self._note = self._reset()
                self._fill(history, untracked.result, hidden)
            if around and outer and holder:
                put_around(around, self.top, outer, holder, self._move)
        except BaseException as error:
            self._lock.close()
            if isinstance(error, OSError):
                raise UsageError(f"Cannot make a copy of the workspace: {error}.") from error
            raise

    def _reset(self) -> _Note:
        """Leaves the base commit's files, and what was brought the last time."""
        folder, base, file = self.folder, self.restorer.base, self.scratch / "note"
        note = _Note()
        with suppress(OSError, ValueError):
            note = msgspec.convert(json.loads(file.read_bytes()), _Note)
        remove(file)
        remove(self.scratch / "overlays")
        if note.folder != str(folder) or (note.base and len(note.base) != len(base)):
            note = _Note(folder=str(folder))
            remove(self.scratch)
        folder.parent.mkdir(parents=True, exist_ok=True)
        for way in (each for each in (folder, *folder.parents) if self.top in each.parents):
            for each in set(way.parent.iterdir()) - {way}:
                remove(each)
        for path in note.left:
            remove(folder / path)
        self.restorer.begin()
        if base == note.base:
            if base:
                self.restorer.put_base(self.scratch / "index", note.lost)
            return note
        listed = [each.split("\t", 1) for each in Git(folder).paths("ls-tree", "-rtz", base)]
        note.folders = [f"{path}/" for entry, path in listed if entry[:2] in ("04", "16")]
        note.submodules = [path for entry, path in listed if entry[:2] == "16"]
        note.links = [path for entry, path in listed if entry[:2] == "12"]
        tracked, folders = {path for _, path in listed}, set(note.folders)
        stale = {p for p in note.apart if p in tracked or _first_outside(p, folders) != p}
        for path in stale:
            remove(folder / path)
        note.base, note.apart = base, [path for path in note.apart if path not in stale]
        self.restorer.put_base(self.scratch / "index")
        return note

    def _fill(
        self, history: FileHistory, untracked: Callable[[], list[str]], hidden: Collection[str]
    ) -> None:
        note, folder, source = self._note, self.folder, self.source
        files, git = history.files(0), history.git(0)
        self.restorer.put_files(files)
        bare = [*self.restorer.put_empty_folders(), *note.submodules]
        self.restorer.put_first_git(git, is_index_of=note.base)
        gits = [f"{prefix}.git" for prefix in self._repositories]
        self._put = [
            *files,
            *bare,
            *gits,
            *self.restorer.move_links(note.links, self._repositories),
        ]
        folders = folders_holding([*files, *gits, *(f"{path}/" for path in bare)])
        folders.update(note.folders)

        rules = Rules(folder, source, self._repositories)
        self.apart = [
            path
            for path in ignored_of(untracked(), source, rules, folders, hidden)
            if path not in files and (path in note.apart or not os.path.lexists(folder / path))
        ]
        """What is there as it is now, and so is no part of the recorded files."""
        for path in set(note.apart).difference(self.apart, files):
            if is_real_folder(folder, path.rpartition("/")[0]):
                self._clear(path, folders)
        for path in note.submodules:
            if is_real_folder(folder, path) and path not in files:
                with suppress(FileExistsError, NotADirectoryError):
                    (folder / path).mkdir(parents=True)
        origin, began = f"{source} {self._move is None}", self._now_ns()
        last = note.mirrored_ns if note.mirrored_from == origin else (0, 0)
        self.mounted = Mirror(source, folder, self._move, last).bring(self.apart)
        note.apart, note.mirrored_from = self.apart, origin
        note.mirrored_ns = began, self._now_ns()
        self.folders = {"", *folders, *folders_holding(self.apart)}
        """All but those in what is `apart`, each with a slash at its end."""

    def _clear(self, path: str, folders: set[str]) -> None:
        """What was brought the last time may be a folder of this run's start."""
        if f"{path}/" not in folders:
            remove(self.folder / path)
        elif (self.folder / path).is_dir():
            for name in os.listdir(self.folder / path):
                if f"{path}/{name}" not in self._put:
                    self._clear(f"{path}/{name}", folders)

    def _now_ns(self) -> int:
        """By the file system's clock, which lags."""
        (clock := self.scratch / "clock").touch()
        return clock.stat().st_ctime_ns

    def release(
        self, touched: Iterable[str] | None, moved: Iterable[str], base_files: Collection[str]
    ) -> None:
        """`touched` has each entry of `folders` that has changed. None if that is not known.

        `moved` are files that may differ though their own times do not show it.
        """
        # Without its note, the copy is only slower to use again.
        with self._lock, suppress(OSError):
            remove(self.scratch / "overlays")
            note, folders = self._note, set(self._note.folders)
            if self.folder.lstat().st_mode != self.folder.parent.lstat().st_mode:
                return
            found = [*moved, *(self._scan(base_files) if touched is None else touched)]
            paths = {_first_outside(path, folders) for path in (*found, *self._put, *self.apart)}
            note.left = outermost(paths.difference(self.apart) | {".git"})
            gone = tuple(f"{path}/" for path in note.left if f"{path}/" in folders)
            note.lost = [path for path in note.left if path in base_files]
            note.lost += [path for path in base_files if path.startswith(gone)] if gone else []
            note.apart = [path for path in self.apart if path in paths]
            note.apart = [path for path in note.apart if not path.startswith(gone)]
            # The standard encoder, since a path need not be UTF-8.
            (self.scratch / "note").write_text(json.dumps(msgspec.structs.asdict(note)))

    def _scan(self, base_files: Collection[str]) -> set[str]:
        since, folders = self._note.mirrored_ns[1], set(self._note.folders)
        usual, changed = self.folder.lstat().st_mode, set(base_files)
        waiting = [""]
        while waiting:
            with os.scandir(self.folder / (folder := waiting.pop())) as entries:
                for entry in entries:
                    path, status = folder + entry.name, entry.stat(follow_symlinks=False)
                    if status.st_mode == usual and f"{path}/" in folders:
                        waiting.append(f"{path}/")
                    elif path not in changed or stat.S_ISDIR(status.st_mode):
                        changed.add(path)
                    elif status.st_ctime_ns < since:
                        changed.remove(path)
        return changed


def _first_outside(path: str, folders: set[str]) -> str:
    """The path, or the outermost of its folders that is not one of these."""
    end = 0
    while (end := path.find("/", end) + 1) and path[:end] in folders:
        pass
    return (path[:end] if end else path).rstrip("/")
