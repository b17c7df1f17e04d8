"""Makes a folder of Playhead's own equal to a recorded state."""

import os
import shutil
import stat
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from playhead.model.files import Files, GitObject, GitState, Workspace, is_safe_path
from playhead.workspace.git import Git, make_repository, object_id, repository_at
from playhead.workspace.places import keep_base, link_objects, remove

# With these a copy's git would act on the user's repository, or misread its own.
_NOT_COPIED = ("core.worktree", "core.bare", "core.repositoryformat", "core.sparse", "extensions.")


class Restorer:
    def __init__(
        self,
        workspace: Workspace,
        folder: Path,
        source: Path,
        objects: Mapping[str, GitObject],
        unmask: Callable[[bytes], bytes],
    ) -> None:
        """`source` is the user's folder, which is only read."""
        self._workspace, self._folder, self._source = workspace, folder, source
        self._objects, self._unmask = objects, unmask
        self._git = Git(folder)
        self.inexact: dict[str, None] = {}
        """The files that lack a secret which was masked, or were too large to keep."""

    def begin(self, is_repository: bool, index: Path | None = None) -> None:
        """Fills the folder with the base commit. Files that git ignores may stay.

        With the `index` that this left the last time, git rewrites only the files that differ.
        """
        folder, base = self._folder, self._workspace.base
        folder.mkdir(parents=True, exist_ok=True)
        for stale in [folder / ".git"] if base else folder.iterdir():
            remove(stale)
        if is_repository:
            self._make_repository()
        if base:
            if index and index.exists():
                os.replace(index, folder / ".git/index")
            self._git("read-tree", "--reset", "-u", base)
            self._git("clean", "-ffdq")
            if index:
                shutil.copy2(folder / ".git/index", index)
        for path in filter(is_safe_path, (p.rstrip("/") for p in self._workspace.empty_folders)):
            self._make_folders(path)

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
                os.symlink(data, os.fsencode(target))
            else:
                target.write_bytes(data)
                target.chmod(state.mode & 0o777)

    def put_git(self, state: GitState) -> None:
        git = self._git
        if not (self._folder / ".git/objects").is_dir():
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
        git("read-tree", *(("--reset", state.head) if state.head else ("--empty",)), may_fail=True)
        if state.upstream.count("/") > 2 and state.branch.startswith("refs/heads/"):
            remote, name = state.upstream.split("/", 3)[2:]
            branch = f"branch.{state.branch.removeprefix('refs/heads/')}"
            git("config", f"{branch}.remote", remote, may_fail=True)
            git("config", f"{branch}.merge", f"refs/heads/{name}", may_fail=True)
        absent = "0" * (len(state.head) or 40)
        entries = [
            os.fsencode(f"{each.mode:o} {each.id}\t{path}\0" if each else f"0 {absent}\t{path}\0")
            for path, each in state.staged.items()
        ]
        if entries:
            git("update-index", "-z", "--index-info", given=b"".join(entries))

    def stand_alone(self) -> None:
        """For a folder that must outlast the run."""
        if self._workspace.base:
            own = self._folder / ".git"
            (own / "objects/info/alternates").unlink()
            (own / "lfs").unlink(missing_ok=True)
            link_objects(keep_base(self._workspace, self._source), own)

    def _make_repository(self) -> None:
        folder, workspace = self._folder / ".git", self._workspace
        make_repository(folder, workspace.base)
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
            with suppress(OSError):
                shutil.copytree(users.common_folder / "hooks", folder / "hooks")
            with (folder / "config").open("a", errors="surrogateescape") as config:
                config.writelines(_config_lines(users.paths("config", "--local", "-z", "--list")))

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
        if os.path.realpath(target.parent) != str(target.parent):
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


def _config_lines(entries: Iterable[str]) -> Iterable[str]:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    for entry in entries:
        key, has_value, value = entry.partition("\n")
        if key.startswith((*_NOT_COPIED, "branch.")) or key.endswith(".pushurl"):
            continue
        section, *middle, name = key.split(".")
        heading = f"[{section} {quoted('.'.join(middle))}]" if middle else f"[{section}]"
        yield f"{heading}\n\t{name} = {quoted(value) if has_value else 'true'}\n"
        if section == "remote" and name == "url" and (":" not in value or value[:5] == "file:"):
            # No seal stops a push to a folder.
            yield "\tpushurl = /dev/null/withheld-by-playhead\n"
