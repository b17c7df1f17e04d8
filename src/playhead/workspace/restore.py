"""Makes a folder of Playhead's own equal to a recorded state."""

import os
import shutil
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from playhead.model.files import (
    Files,
    FileState,
    GitObject,
    GitState,
    Workspace,
    is_safe_path,
    is_same,
)
from playhead.secrets.finding_again import find_in_files
from playhead.secrets.masker import MARKER_START, Masker
from playhead.workspace.bases import base_commits, keep_base, link_objects
from playhead.workspace.git import (
    Git,
    by_repository,
    make_repository,
    object_id,
    repository_at,
    states_in,
)
from playhead.workspace.moving import Move
from playhead.workspace.places import base_folder, remove
from playhead.workspace.repositories import copy_settings, put_state, write_objects
from playhead.workspace.rules import is_real_folder

# A snapshot has a file's own bytes wherever they are not the commit's.
_AS_COMMITTED = "* -text -ident -working-tree-encoding\n"


class Restorer:
    def __init__(
        self,
        workspace: Workspace,
        folder: Path,
        source: Path,
        objects: Mapping[str, GitObject],
        masker: Masker,
        move: Move | None = None,
    ) -> None:
        """`source` is the user's folder, which is only read."""
        self._workspace, self._folder, self._source = workspace, folder, source
        self._objects, self._masker, self._move = objects, masker, move
        self._has_searched = False
        self._converted: list[str] = []
        """Files that git may hold with other line ends."""
        self._git, self._kept = Git(folder), base_folder(workspace)
        self.base = keep_base(workspace, source)
        """The files of the base commits, as one tree."""
        self.inexact: dict[str, None] = {}
        """The files that lack a secret which was masked, or were too large to keep."""

    def begin(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if self.base:
            self._make_repository("")

    def put_base(self, index: Path | None = None, lost: list[str] | None = None) -> None:
        """Fills the folder with the base commit.

        With the `index` that this left the last time, git writes only the files that differ.
        If they are known, they are `lost`.
        """
        own, attributes = self._folder / ".git/index", self._folder / ".git/info/attributes"
        if index and index.exists():
            shutil.copy2(index, own)
        if lost == []:
            return
        attributes.write_text(_AS_COMMITTED)
        if lost:
            given = b"".join([os.fsencode(path) + b"\0" for path in lost])
            self._git("checkout-index", "-fuz", "--stdin", given=given)
        else:
            self._git("read-tree", "--reset", "-u", self.base)
        attributes.unlink()
        if index:
            shutil.copy2(own, index)

    def put_empty_folders(self) -> list[str]:
        return self._put_folders(path.rstrip("/") for path in self._workspace.empty_folders)

    def _put_folders(self, wanted: Iterable[str]) -> list[str]:
        # By a later step, a file or a link may be where one was.
        paths = [
            path for path in wanted if is_safe_path(path) and is_real_folder(self._folder, path)
        ]
        for path in paths:
            with suppress(FileExistsError, NotADirectoryError):
                (self._folder / path).mkdir(parents=True)
        return paths

    def move_links(self, paths: Iterable[str], repositories: Collection[str]) -> list[str]:
        """Of the base commit's links, returns those that led to the user's folder."""
        moved = []
        for path in paths if self._move else ():
            link = self._folder / path
            if self._move and is_real_folder(self._folder, os.path.dirname(path)):
                target = os.readlink(link) if link.is_symlink() else ""
                if self._move.text(target) != target:
                    link.unlink()
                    link.symlink_to(self._move.text(target))
                    moved.append(path)
        for prefix, inside in by_repository(moved, repositories).items():
            git = Git(self._folder / prefix)
            git.paths("update-index", "--assume-unchanged", "-z", "--stdin", given=inside)
        return moved

    def put_files(self, files: Files) -> None:
        for path in (path for path, state in files.items() if state is None):
            self._delete(path)
        present = {path: state for path, state in files.items() if state}
        unheld = {state.id for state in present.values()} - self._objects.keys()
        in_base = dict(Git(self._folder, self._kept).objects(unheld)) if self.base else {}
        for path, state in present.items():
            data = self._content(path, state.id, in_base)
            self._make_folders(path.rpartition("/")[0])
            remove(target := self._folder / path)
            if stat.S_ISLNK(state.mode):
                link = data.partition(b"\0")[0] or b"."
                os.symlink(self._move(link) if self._move else link, os.fsencode(target))
            else:
                self._converted += [path] * (b"\r\n" in data)
                target.write_bytes(data)
                target.chmod(state.mode & 0o777)

    def put_first_git(self, state: GitState | None, is_index_of: str = "") -> None:
        """After `put_base`. `is_index_of` is a commit that the index is known to be equal to."""
        states = states_in(state)
        if "" not in states:
            remove(self._folder / ".git")
        for prefix, each in states.items():
            self._put_repository(prefix, each, "" if prefix else is_index_of)

    def put_git(self, state: GitState, now: GitState | None) -> None:
        wanted, had = states_in(state), states_in(now)
        for prefix in filter(None, had.keys() - wanted.keys()):
            if is_real_folder(self._folder, prefix[:-1]):
                remove(self._folder / prefix / ".git")
                self._delete(f"{prefix}.git")
        for prefix, each in wanted.items():
            if each != had.get(prefix):
                self._put_repository(prefix, each)

    def stand_alone(self, state: GitState | None) -> None:
        """For a folder that must outlast the run."""
        holder = self._kept
        for prefix in states_in(state) if self.base else ():
            own = self._folder / prefix / ".git"
            (own / "objects/info/alternates").unlink()
            (own / "lfs").unlink(missing_ok=True)
            link_objects(holder, own)
            # From here, links can be made even if this is another file system.
            holder = own

    def _put_repository(self, prefix: str, state: GitState, is_index_of: str = "") -> None:
        self._make_folders(prefix)
        folder = self._folder / prefix / ".git"
        if folder.is_symlink() or not (folder / "objects").is_dir():
            remove(folder)
            self._make_repository(prefix)
        if state.staged or state.head not in base_commits(self._workspace).values():
            write_objects(folder, self._objects, self._unmask)
        converted = [path[len(prefix) :] for path in self._converted if path.startswith(prefix)]
        put_state(folder.parent, state, is_index_of, converted, self._like)
        # Git takes a submodule that is not checked out for deleted, unless it has a folder.
        if (folder.parent / ".gitmodules").exists():
            self._put_folders(prefix + path for path in Git(folder.parent).submodules())

    @property
    def _like(self) -> str:
        """An id of the repository's kind."""
        return self.base or next(iter(self._objects), "0" * 40)

    def _make_repository(self, prefix: str) -> None:
        make_repository(folder := self._folder / prefix / ".git", self._like)
        if self.base:
            (folder / "objects/info/alternates").write_text(f"{self._kept / 'objects'}\n")
            with suppress(FileNotFoundError):
                shutil.copy(self._kept / "shallow", folder)
            if (self._kept / "lfs").is_dir():
                (folder / "lfs").symlink_to(self._kept / "lfs")
        if users := repository_at(self._source / prefix):
            copy_settings(users, folder, self._move)

    def _content(self, path: str, id: str, in_base: Mapping[str, GitObject]) -> bytes:
        held = self._objects.get(id) or in_base.get(id)
        data = held.data if held else b""
        if object_id(data, id) == id or object_id(data := self._masker.restored(data), id) == id:
            return data
        with suppress(OSError):
            if object_id(own := (self._source / path).read_bytes(), id) == id:
                return own
        if object_id(data := self._unmask(data), id) != id:
            self.inexact[path] = None
        return data

    def is_with_markers(self, recorded: FileState | None, now: FileState | None) -> bool:
        """The agent has written the same file, with the markers that it was given for secrets."""
        if not (recorded and now and (held := self._objects.get(recorded.id))):
            return False
        as_given = object_id(self._masker.restored(held.data), recorded.id)
        return is_same(recorded._replace(id=as_given), now)

    def _unmask(self, data: bytes) -> bytes:
        """A password that stood in a file before the agent edited it may still be there."""
        start = MARKER_START.encode()
        if start in self._masker.restored(data) and not self._has_searched:
            self._has_searched = True
            masked = (each.data for each in self._objects.values() if start in each.data)
            find_in_files(self._masker, masked, self._lines_with)
        return self._masker.restored(data)

    def _lines_with(self, words: Collection[str]) -> str:
        """In the base commit, and in the user's files that git does not ignore."""
        places = [(self._folder, [self.base])] if self.base else []
        if self._source.is_dir():
            places.append((self._source, ["--no-index", "--exclude-standard"]))
        given = "\n".join(words).encode()
        return b"".join(
            Git(root, self._kept)("grep", "-hIF", "-f-", *where, given=given, may_fail=True)
            for root, where in places
        ).decode(errors="replace")

    def _delete(self, path: str) -> None:
        target = self._folder / path
        if not is_real_folder(self._folder, os.path.dirname(path)):
            return
        if target.is_symlink() or not target.is_dir():
            remove(target)
        with suppress(OSError):
            while (target := target.parent) != self._folder:
                target.rmdir()

    def _make_folders(self, path: str) -> None:
        """A link in the way is replaced, since it could lead out of the copy."""
        folder = self._folder
        for name in filter(None, path.split("/")):
            folder /= name
            if folder.is_symlink() or not folder.is_dir():
                remove(folder)
                folder.mkdir()
