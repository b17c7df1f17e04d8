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
from playhead.workspace.bases import base_commits, keep_base
from playhead.workspace.git import (
    SUBMODULE,
    Git,
    GitFailed,
    by_repository,
    joined_state,
    object_hash,
    object_id,
    states_in,
)
from playhead.workspace.listing import Listing
from playhead.workspace.moving import Move
from playhead.workspace.places import base_folder

LARGEST_FILE = 32 * MIB
"""A snapshot has only the id of a larger one, since it must fit in one request to a server."""
_RECORD_BYTES = 4 * MIB
_RECORD_FILES = 5000
_MOST_PATCHES = 200
_CLONED_COMMITS = 20
"""What is kept of the history of a repository that appears during the run."""


class Tracker:
    def __init__(
        self, listing: Listing, workspace: Workspace, limits: Limits, back: Move | None = None
    ) -> None:
        """`back` turns a copy's own path into the recorded one."""
        self._kept = Git(listing.root, base_folder(workspace))
        """It has the base commit, whatever the agent does to its repository."""
        self.root, self._limits = listing.root, limits
        self._bases = base_commits(workspace)
        self._base = keep_base(workspace, listing.source)
        """The files of the base commits, as one tree."""
        self.listing, self._back, self._gits = listing, back, listing.repositories
        outer = self._gits.get("")
        self._like = self._base or (outer.text("hash-object", "--stdin") if outer else "")
        """An id of the repository's kind."""
        self.files: Files = {}
        """Those that have ever differed from the base commit."""
        self.git: GitState | None = None
        self.objects: dict[str, GitObject] = {}
        """Those that the run has."""
        self._commits = set(self._bases.values())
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

    def start(self) -> list[Snapshot]:
        """How the folder differs from the base commits. Its folders are being watched."""
        self.listing.watch_holding(self._now)
        sizes = self._sizes({*self.listing.untracked(), *self._now})
        paths = sizes.keys() - self._now.keys()
        for prefix, git in self._gits.items():
            base = self._bases.get(prefix, "")
            changed = ("diff", "--name-only", "--no-renames", "--ignore-submodules", "-z")
            found = git.paths(*changed, base or "--cached")
            # Git calls a file unchanged if it was told to, or if only its line ends differ.
            found += (each[2:] for each in git.paths("ls-files", "-vz") if each[0] != "H")
            paths.update(prefix + path for path in found)
            in_base = git.sizes(base).items() if base else ()
            others = [prefix + path for path, size in in_base if sizes.get(prefix + path) != size]
            paths.update(set(others) - self._filtered(others).keys())
        self._check_size(sizes, self._limits.max_workspace_mib, "WORKSPACE")
        self._check_size(self._sizes(paths), self._limits.max_snapshot_mib, "SNAPSHOT")
        snapshots = self._take(paths, set(self._gits), is_start=True)
        for path in self.left_out:
            raise UsageError(
                f"{path} is larger than {LARGEST_FILE // MIB} MiB, which a snapshot cannot hold."
                " Commit it, or let git ignore it."
            )
        return snapshots or [Snapshot(order=0, start_us=0, is_start=True)]

    def resume(self, files: Files, git: GitState | None, objects: dict[str, GitObject]) -> None:
        """For a copy that is known to be in this state."""
        self.files, self.git, self.objects = dict(files), git, dict(objects)
        for prefix, state in states_in(git).items():
            self.listing.add_repository(prefix)
            self._commits.update(filter(None, [state.head]))

    def take(self, whole: bool = False) -> list[Snapshot]:
        """With `whole`, it looks at every file, as for a write that the kernel does not report."""
        paths, moved = self.listing.changed(self._known, whole)
        looked_at, self._looked_at = self._looked_at, None
        moved = moved if looked_at is None else set(self._gits)
        return self._take(paths | (looked_at or set()), moved)

    def look(self) -> tuple[Files, GitState | None]:
        """The state now, which no snapshot will have if it is changed before the next."""
        paths, _ = self.listing.changed(self._known)
        self._looked_at = paths = paths | (self._looked_at or set())
        files = self.files | {path: state for path, state, _ in self._read_all(paths)}
        return files, joined_state(self._states(self._gits))

    def _take(
        self, paths: Iterable[str], moved: set[str], is_start: bool = False
    ) -> list[Snapshot]:
        """`moved` are the repositories that may have changed."""
        changes: dict[str, FileChange] = {}
        new: dict[str, GitObject] = {}
        earlier = states_in(self.git)
        states, git = self._states(moved, earlier), None
        if states != earlier:
            git = self.git = joined_state(states)
            for prefix, each in states.items():
                if each != earlier.get(prefix):
                    self._keep_git_objects(prefix, each, prefix in earlier, new)
                    paths = {*paths, *self._added_to_git(prefix, earlier.get(prefix), each)}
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

    def _added_to_git(self, prefix: str, before: GitState | None, after: GitState) -> list[str]:
        """Git tracks an ignored file that was added by force."""
        git, paths = self._gits[prefix], [path for path, state in after.staged.items() if state]
        if after.head and after.head != (
            since := before.head if before else self._bases.get(prefix)
        ):
            since = since or git.text("hash-object", "-t", "tree", "--stdin")
            listing = ("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A")
            with suppress(GitFailed):
                paths += git.paths(*listing, since, after.head)
        paths = [prefix + path for path in paths]
        added = [path for path in paths if path not in self._known]
        self._known.update(added)
        self.listing.watch_holding(added)
        return added

    def _filtered(self, paths: list[str]) -> dict[str, Git]:
        """Those that git keeps in another form, as with LFS, each with its repository."""
        filtered: dict[str, Git] = {}
        grouped = by_repository(paths, self._gits) if paths and self._has_filters else {}
        for prefix, inside in grouped.items():
            if git := self._gits.get(prefix):
                found = git.paths("check-attr", "-z", "--stdin", "filter", given=inside)
                pairs = zip(found[::3], found[2::3], strict=True)
                filtered |= {prefix + p: git for p, v in pairs if v not in ("unspecified", "unset")}
        return filtered

    def _read_all(self, paths: Iterable[str]) -> Iterator[tuple[str, FileState | None, bytes]]:
        listed = sorted(filter(is_safe_path, paths))
        filtered = self._filtered([path for path in listed if path in self.base_files])
        for path in listed:
            state, data = self._read(path)
            if state and path in filtered:
                id = filtered[path].text("hash-object", "--", str(self.root / path))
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

    def _states(
        self, moved: Iterable[str], earlier: Mapping[str, GitState] | None = None
    ) -> dict[str, GitState]:
        """Of the repositories that are there now. Only the `moved` ones are read."""
        states = {p: each for p, each in (earlier or {}).items() if not p or p in self._gits}
        for prefix in self._gits.keys() & moved:
            # The agent may have broken its repository, and its files are still worth having.
            with suppress(GitFailed):
                state = self._gits[prefix].state()
                # One with another kind of id cannot share the run's objects.
                if len(state.head) in (0, len(self._like) or 40):
                    states[prefix] = state
        return states

    def _keep_git_objects(
        self, prefix: str, state: GitState, is_known: bool, new: dict[str, GitObject]
    ) -> None:
        git = self._gits[prefix]
        ids = [each.id for each in state.staged.values() if each and each.mode != SUBMODULE]
        if state.head and state.head not in self._commits:
            since = (f"^{commit}" for commit in self._commits)
            most = [] if is_known else [f"--max-count={_CLONED_COMMITS}"]
            listing = ("rev-list", "--objects", "--no-object-names", "--ignore-missing", *most)
            ids += git.text(*listing, state.head, *since).split()
            self._commits.add(state.head)
        with suppress(GitFailed):
            for id, held in git.objects(id for id in ids if id not in self.objects):
                self._keep(id, held, new)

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
