"""Takes snapshots of a folder. Each holds only what has changed since the last."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from playhead.model.errors import UsageError
from playhead.model.file_history import patch_of
from playhead.model.files import (
    FileChange,
    Files,
    FileState,
    GitObject,
    GitState,
    Workspace,
    is_safe_path,
    is_same,
)
from playhead.model.limits import MIB, Limits
from playhead.model.records import Snapshot
from playhead.workspace.git import SUBMODULE, Git, GitFailed, object_hash, object_id, repository_at
from playhead.workspace.listing import Listing
from playhead.workspace.moving import Move
from playhead.workspace.places import base_folder

LARGEST_FILE = 32 * MIB
"""A snapshot has only the id of a larger one, since it must fit in one request to a server."""
_RECORD_BYTES = 4 * MIB
_RECORD_FILES = 5000
_MOST_PATCHES = 200


class Tracker:
    def __init__(
        self, listing: Listing, workspace: Workspace, limits: Limits, back: Move | None = None
    ) -> None:
        """`back` turns a copy's own path into the recorded one."""
        base = workspace.base
        self._kept = Git(listing.root, base_folder(workspace))
        """It has the base commit, whatever the agent does to its repository."""
        self.root, self._base, self._limits = listing.root, base, limits
        self.listing, self._back = listing, back
        self._git = repository_at(self.root)
        self._like = base or (self._git.text("hash-object", "--stdin") if self._git else "")
        """An id of the repository's kind."""
        self.files: Files = {}
        """Those that have ever differed from the base commit."""
        self.git: GitState | None = None
        self.objects: dict[str, GitObject] = {}
        """Those that the run has."""
        self._commits = {base} if base else set()
        self._looked_at: set[str] | None = None
        self._room = limits.max_snapshot_mib * MIB
        self.left_out: dict[str, None] = {}
        """The files whose content was too large to keep."""

    @cached_property
    def base_files(self) -> Mapping[str, FileState]:
        return self._kept.tree(self._base) if self._base else {}

    @cached_property
    def _base_ids(self) -> set[str]:
        return {state.id for state in self.base_files.values()}

    @cached_property
    def _now(self) -> dict[str, FileState]:
        now = {**self.base_files, **self.files}
        return {path: state for path, state in now.items() if state}

    @cached_property
    def _known(self) -> set[str]:
        """A file that was once part of the workspace stays so, even where git ignores its name."""
        return {*self.base_files, *self.files}

    @cached_property
    def _has_filters(self) -> bool:
        ids = {s.id for path, s in self.base_files.items() if path.endswith(".gitattributes")}
        return any(b"filter=" in held.data for _, held in self._kept.objects(ids))

    def prepare(self) -> None:
        """Does now what would delay the first snapshot."""
        _ = self._now, self._known, self._base_ids, self._has_filters

    def start(self) -> tuple[list[Snapshot], list[str]]:
        """How the folder differs from the base commit, and the folders that hold none of it."""
        empty = self.listing.watch_all()
        self.listing.watch_holding(self._now)
        listed = self.listing.untracked()
        empty += [path for path in listed if path[-1] == "/"]
        sizes = self._sizes({path for path in listed if path[-1] != "/"}.union(self._now))
        paths = sizes.keys() - self._now.keys()
        if git := self._git:
            changed = ("diff", "--name-only", "--no-renames", "--ignore-submodules", "-z")
            paths.update(git.paths(*changed, self._base or "--cached"))
            # Git calls a file unchanged if it was told to, or if only its line ends differ.
            paths.update(each[2:] for each in git.paths("ls-files", "-vz") if each[0] != "H")
            in_base = git.sizes(self._base) if self._base else {}
            others = [path for path, size in in_base.items() if sizes.get(path) != size]
            paths.update(set(others) - self._filtered(others))
        self._check_size(sizes, self._limits.max_workspace_mib, "WORKSPACE")
        self._check_size(self._sizes(paths), self._limits.max_snapshot_mib, "SNAPSHOT")
        snapshots = self._take(paths, True, is_start=True)
        for path in self.left_out:
            raise UsageError(
                f"{path} is larger than {LARGEST_FILE // MIB} MiB, which a snapshot cannot hold."
                " Commit it, or let git ignore it."
            )
        return snapshots or [Snapshot(order=0, start_us=0, is_start=True)], empty

    def resume(self, files: Files, git: GitState | None, objects: dict[str, GitObject]) -> None:
        """For a copy that is known to be in this state."""
        self.files, self.git, self.objects = dict(files), git, dict(objects)

    def take(self, whole: bool = False) -> list[Snapshot]:
        """With `whole`, it looks at every file, as for a write that the kernel does not report."""
        paths, is_git = self.listing.changed(self._known, whole)
        looked_at, self._looked_at = self._looked_at, None
        return self._take(paths | (looked_at or set()), is_git or looked_at is not None)

    def look(self) -> tuple[Files, GitState | None]:
        """The state now, which no snapshot will have if it is changed before the next."""
        paths, _ = self.listing.changed(self._known)
        self._looked_at = paths = paths | (self._looked_at or set())
        files = self.files | {path: state for path, state, _ in self._read_all(paths)}
        with suppress(GitFailed):
            return files, self._git.state() if self._git else None
        return files, None

    def _take(self, paths: Iterable[str], is_git: bool, is_start: bool = False) -> list[Snapshot]:
        changes: dict[str, FileChange] = {}
        new: dict[str, GitObject] = {}
        earlier = self.git
        git = self._git_change(new) if is_git else None
        if git:
            paths = {*paths, *self._added_to_git(earlier, git)}
        for path, state, data in self._read_all(paths):
            if is_same(state, before := self._now.get(path)):
                continue
            changes[path] = FileChange(before, state)
            is_new = state and state.id not in self._base_ids
            if state and is_new and not self._keep(state.id, GitObject("blob", data), new):
                self.left_out[path] = None
        self._note({path: change.after for path, change in changes.items()})
        if not is_start:
            changes = self._with_patches(changes)
        return list(_as_records(changes, new, git, is_start))

    def _note(self, files: Files) -> None:
        self.files |= files
        self._known.update(files)
        for path, state in files.items():
            if state:
                self._now[path] = state
            else:
                self._now.pop(path, None)

    def _added_to_git(self, before: GitState | None, after: GitState) -> list[str]:
        """Git tracks an ignored file that was added by force."""
        paths = [path for path, state in after.staged.items() if state]
        if self._git and before and after.head and before.head != after.head:
            since = before.head or self._git.text("hash-object", "-t", "tree", "--stdin")
            listing = ("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A")
            with suppress(GitFailed):
                paths += self._git.paths(*listing, since, after.head)
        added = [path for path in paths if path not in self._known]
        self._known.update(added)
        self.listing.watch_holding(added)
        return added

    def _filtered(self, paths: list[str]) -> set[str]:
        """Those that git keeps in another form, as with LFS."""
        if not (self._git and paths and self._has_filters):
            return set()
        found = self._git.paths("check-attr", "-z", "--stdin", "filter", given=paths)
        pairs = zip(found[::3], found[2::3], strict=True)
        return {path for path, value in pairs if value not in ("unspecified", "unset")}

    def _read_all(self, paths: Iterable[str]) -> Iterator[tuple[str, FileState | None, bytes]]:
        listed = sorted(filter(is_safe_path, paths))
        filtered = self._filtered([path for path in listed if path in self.base_files])
        for path in listed:
            state, data = self._read(path)
            if self._git and state and path in filtered:
                id = self._git.text("hash-object", "--", path)
                state = state._replace(id=id) if id == self.base_files[path].id else state
            yield path, state, data

    def _read(self, path: str) -> tuple[FileState | None, bytes]:
        location = self.root / path
        try:
            status = location.lstat()
            if "/" in path and os.path.realpath(location.parent) != str(location.parent):
                return None, b""  # Its folder has become a link.
            if stat.S_ISLNK(status.st_mode):
                mode, data = stat.S_IFLNK, os.readlink(os.fsencode(location))
            elif not stat.S_ISREG(status.st_mode):
                return None, b""
            elif status.st_size > LARGEST_FILE:
                id = _id_of_large(location, status.st_size, self._like)
                return FileState(status.st_mode, id), bytes(LARGEST_FILE + 1)
            else:
                mode, data = status.st_mode, location.read_bytes()
        except PermissionError:
            return self._now.get(path), b""
        except OSError:
            return None, b""
        data = self._back(data) if self._back else data
        return FileState(mode, object_id(data, self._like)), data

    def _keep(self, id: str, held: GitObject, new: dict[str, GitObject]) -> bool:
        if id not in self.objects:
            if len(held.data) > min(LARGEST_FILE, self._room):
                return False
            self._room -= len(held.data)
            self.objects[id] = new[id] = held
        return True

    def _git_change(self, new: dict[str, GitObject]) -> GitState | None:
        # The agent may have broken its repository, and its files are still worth having.
        with suppress(GitFailed):
            if self._git is None or (state := self._git.state()) == self.git:
                return None
            self.git = state
            ids = [each.id for each in state.staged.values() if each and each.mode != SUBMODULE]
            if state.head and state.head not in self._commits:
                since = (f"^{commit}" for commit in self._commits)
                listing = ("rev-list", "--objects", "--no-object-names", state.head, *since)
                ids += self._git.text(*listing).split()
                self._commits.add(state.head)
            for id, held in self._git.objects(id for id in ids if id not in self.objects):
                self._keep(id, held, new)
            return state
        return None

    def _with_patches(self, changes: dict[str, FileChange]) -> dict[str, FileChange]:
        # A file that has only moved has no new line to show.
        gone = {each.before for each in changes.values() if each.after is None}
        moved = gone.intersection(each.after for each in changes.values() if each.before is None)
        edited = [
            (path, each)
            for path, each in changes.items()
            if each.kind == "changed" or (each.before or each.after) not in moved
        ]
        shown = dict(edited[:_MOST_PATCHES])
        ids = {side.id for change in shown.values() for side in change[:2] if side}
        held = {id: self.objects[id] for id in ids if id in self.objects}
        with suppress(GitFailed):
            held |= self._kept.objects(ids - held.keys()) if self._base else ()
        for path, (before, after, _) in shown.items():
            sides = [
                held.get(side.id) if side else GitObject("blob", b"") for side in (before, after)
            ]
            if sides[0] and sides[1]:
                changes[path] = FileChange(before, after, patch_of(sides[0].data, sides[1].data))
        return changes

    def _sizes(self, paths: Iterable[str]) -> dict[str, int]:
        sizes = {}
        for path in paths:
            with suppress(OSError):
                sizes[path] = os.lstat(f"{self.root}/{path}").st_size
        return sizes

    def _check_size(self, files: Mapping[str, int], most_mib: int, variable: str) -> None:
        sizes: Counter[str] = Counter()
        for path, size in files.items():
            sizes[path.partition("/")[0]] += size
        if sizes.total() > most_mib * MIB:
            what = "" if variable == "WORKSPACE" else " that no commit holds"
            largest = ", ".join(f"{name} ({n / MIB:.0f} MiB)" for name, n in sizes.most_common(3))
            raise UsageError(
                f"{self.root} has more than {most_mib} MiB of files{what}. The largest: {largest}."
                f" List what the agent does not change in .gitignore, or raise"
                f" PLAYHEAD_MAX_{variable}_MIB."
            )


def _id_of_large(location: Path, size: int, like: str) -> str:
    with location.open("rb") as file:
        return str(hashlib.file_digest(file, lambda: object_hash(size, like)).hexdigest())


def _as_records(
    changes: dict[str, FileChange], new: dict[str, GitObject], git: GitState | None, is_start: bool
) -> Iterator[Snapshot]:
    """Objects come first, so that a run that is cut short lacks none that it refers to."""
    batch: dict[str, GitObject] = {}
    size = 0
    for id, held in new.items():
        if batch and (size + len(held.data) > _RECORD_BYTES or len(batch) == _RECORD_FILES):
            yield Snapshot(order=0, start_us=0, objects=batch, is_start=is_start)
            batch, size = {}, 0
        batch[id], size = held, size + len(held.data)
    listed = list(changes.items())
    for at in range(0, max(len(listed), bool(git)), _RECORD_FILES):
        part = dict(listed[at : at + _RECORD_FILES])
        yield Snapshot(order=0, start_us=0, changes=part, objects=batch, git=git, is_start=is_start)
        batch, git = {}, None
