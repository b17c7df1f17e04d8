"""Makes a folder of Playhead's own equal to a recorded state."""

import os
import shutil
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from playhead.model.files import Files, GitObject, GitState, Workspace, is_safe_path
from playhead.workspace.git import Git, make_repository, object_id, repository_at
from playhead.workspace.ignored import Mirror
from playhead.workspace.moving import Move
from playhead.workspace.places import keep_base, link_objects, remove
from playhead.workspace.rules import is_real_folder

# With these a copy's git would act on the user's repository, or misread its own.
_NOT_COPIED = (
    "core.worktree",
    "core.bare",
    "core.repositoryformat",
    "core.sparse",
    "extensions.",
    "lfs.storage",
    "core.splitindex",
    "branch.",
)
# A snapshot has a file's own bytes wherever they are not the commit's.
_AS_COMMITTED = "* -text -ident -working-tree-encoding\n"


class Restorer:
    def __init__(
        self,
        workspace: Workspace,
        folder: Path,
        source: Path,
        objects: Mapping[str, GitObject],
        unmask: Callable[[bytes], bytes],
        move: Move | None = None,
    ) -> None:
        """`source` is the user's folder, which is only read."""
        self._workspace, self._folder, self._source = workspace, folder, source
        self._objects, self._unmask, self._move = objects, unmask, move
        self._converted: list[str] = []
        """Files that git may hold with other line ends."""
        self._git = Git(folder)
        self.inexact: dict[str, None] = {}
        """The files that lack a secret which was masked, or were too large to keep."""

    def begin(self, is_repository: bool) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if is_repository or self._workspace.base:
            self._make_repository()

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
            self._git("read-tree", "--reset", "-u", self._workspace.base)
        attributes.unlink()
        if index:
            shutil.copy2(own, index)

    def put_empty_folders(self) -> list[str]:
        paths = [*filter(is_safe_path, (p.rstrip("/") for p in self._workspace.empty_folders))]
        # By a later step, a file or a link may be where one was.
        paths = [path for path in paths if is_real_folder(self._folder, path)]
        for path in paths:
            with suppress(FileExistsError, NotADirectoryError):
                (self._folder / path).mkdir(parents=True)
        return paths

    def move_links(self, paths: Iterable[str]) -> list[str]:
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
        if moved:
            self._git.paths("update-index", "--assume-unchanged", "-z", "--stdin", given=moved)
        return moved

    def put_files(self, files: Files) -> None:
        for path in (path for path, state in files.items() if state is None):
            self._delete(path)
        present = {path: state for path, state in files.items() if state}
        unheld = {state.id for state in present.values()} - self._objects.keys()
        in_base = dict(self._git.objects(unheld)) if self._workspace.base else {}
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

    def put_git(self, state: GitState, is_index_of: str = "") -> None:
        """`is_index_of` is a commit that the index is known to be equal to."""
        git = self._git
        if (self._folder / ".git").is_symlink() or not (self._folder / ".git/objects").is_dir():
            remove(self._folder / ".git")
            self._make_repository()
        self._write_objects(state)
        (self._folder / ".git/index.lock").unlink(missing_ok=True)
        refs = {
            name: at
            for name, at in state.refs.items()
            if is_safe_path(name) and name[:5] == "refs/"
        }
        if state.head and is_safe_path(state.branch) and state.branch.startswith("refs/"):
            refs[state.branch] = state.head
        asked = "".join(f"{at}\n" for at in refs.values() if at.isalnum()).encode()
        known = git("cat-file", "--batch-check", given=asked).decode().splitlines()
        commits = {line.split()[0] for line in known if " commit " in line}
        remove(self._folder / ".git/refs/heads")
        (self._folder / ".git/packed-refs").unlink(missing_ok=True)
        for name, at in refs.items():
            if at in commits or at in refs:
                (ref := self._folder / ".git" / name).parent.mkdir(parents=True, exist_ok=True)
                ref.write_text(f"{at}\n" if at in commits else f"ref: {at}\n")
        (self._folder / ".git/HEAD").write_text(
            f"ref: {state.branch}\n" if state.branch else f"{state.head}\n"
        )
        if not state.head:
            git("read-tree", "--empty")
        elif state.head != is_index_of:
            git("read-tree", "--reset", state.head, may_fail=True)
        if state.upstream.count("/") > 2 and state.branch.startswith("refs/heads/"):
            remote, name = state.upstream.split("/", 3)[2:]
            branch = f"branch.{state.branch.removeprefix('refs/heads/')}"
            git("config", f"{branch}.remote", remote, may_fail=True)
            git("config", f"{branch}.merge", f"refs/heads/{name}", may_fail=True)
        absent = "0" * len(self._like)
        entries = [
            os.fsencode(f"{each.mode:o} {each.id}\t{path}\0" if each else f"0 {absent}\t{path}\0")
            for path, each in state.staged.items()
        ]
        if converted := set(self._converted).difference(state.staged):
            # Git takes a file of another size for changed, unless its entry has no size.
            listed = git.paths("ls-files", "-z", "--stage")
            entries += [os.fsencode(f"{e}\0") for e in listed if e.split("\t", 1)[1] in converted]
        if entries:
            git("update-index", "-z", "--index-info", given=b"".join(entries))

    def stand_alone(self) -> None:
        """For a folder that must outlast the run."""
        if self._workspace.base:
            own = self._folder / ".git"
            (own / "objects/info/alternates").unlink()
            (own / "lfs").unlink(missing_ok=True)
            link_objects(keep_base(self._workspace, self._source), own)

    @property
    def _like(self) -> str:
        """An id of the repository's kind."""
        return self._workspace.base or next(iter(self._objects), "0" * 40)

    def _make_repository(self) -> None:
        folder, workspace = self._folder / ".git", self._workspace
        make_repository(folder, self._like)
        if workspace.base:
            kept = keep_base(workspace, self._source)
            (folder / "objects/info/alternates").write_text(f"{kept / 'objects'}\n")
            with suppress(FileNotFoundError):
                shutil.copy(kept / "shallow", folder)
            if (kept / "lfs").is_dir():
                (folder / "lfs").symlink_to(kept / "lfs")
        if users := repository_at(self._source):
            with suppress(OSError):
                shutil.copy(users.common_folder / "info/exclude", folder / "info")
            hooks = Mirror(users.common_folder, folder, self._move, (0, 0))
            hooks.copy((users.common_folder / "hooks").resolve(), folder / "hooks")
            entries = users.paths("config", "--local", "-z", "--list")
            with (folder / "config").open("a", errors="surrogateescape") as config:
                config.writelines(
                    _config_lines(map(self._move.text, entries) if self._move else entries)
                )

    def _write_objects(self, state: GitState) -> None:
        if state.head == self._workspace.base and not state.staged:
            return
        for id, (kind, masked) in self._objects.items():
            file = self._folder / ".git/objects" / id[:2] / id[2:]
            data = self._unmask(masked)
            if not file.exists() and object_id(data, id, kind) == id:
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(zlib.compress(b"%b %d\0%b" % (kind.encode(), len(data), data), 1))

    def _content(self, path: str, id: str, in_base: Mapping[str, GitObject]) -> bytes:
        held = self._objects.get(id) or in_base.get(id)
        data = held.data if held else b""
        if object_id(data, id) == id or object_id(data := self._unmask(data), id) == id:
            return data
        with suppress(OSError):
            if object_id(own := (self._source / path).read_bytes(), id) == id:
                return own
        self.inexact[path] = None
        return data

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


def _config_lines(entries: Iterable[str]) -> Iterator[str]:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    for entry in entries:
        key, has_value, value = entry.partition("\n")
        if key.startswith(_NOT_COPIED) or key.endswith(".pushurl"):
            continue
        section, *middle, name = key.split(".")
        heading = f"[{section} {quoted('.'.join(middle))}]" if middle else f"[{section}]"
        yield f"{heading}\n\t{name} = {quoted(value) if has_value else 'true'}\n"
        if section == "remote" and name == "url" and _is_folder(value):
            # No seal stops a push to a folder.
            yield "\tpushurl = /dev/null/withheld-by-playhead\n"


def _is_folder(url: str) -> bool:
    """To git, a colon makes a host's name only before the first slash."""
    return ":" not in url.partition("/")[0] or url.startswith("file:")
