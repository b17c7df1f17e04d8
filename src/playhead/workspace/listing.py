"""Which paths of a folder belong to the workspace, and which of them may have changed."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from playhead.workspace.git import Git, GitFailed, is_repository
from playhead.workspace.rules import Rules, is_real_folder
from playhead.workspace.watch import Watch

# File systems round their times.
_CLOCK_SLACK_NS = 10**9


class Listing:
    """Left out are what git ignores, the folders `.git`, and `apart`."""

    def __init__(self, root: Path, source: Path, apart: Collection[str]) -> None:
        """`root` is the user's folder `source`, or a copy of it."""
        self.root, self.source, self._prefix = root, source, f"{root}/"
        self._apart = {".git", *(path.rstrip("/") for path in apart)}
        self._watch = Watch()
        self._scanned_ns = time.time_ns()
        self._inodes: dict[str, int] = {}
        """By folder. A file keeps its times when its folder is renamed over another's place."""
        self.repositories: dict[str, Git] = {}
        """By prefix: those that have been met, and are still there."""
        self._rules = Rules(root, source, self.repositories)
        self.add_repository("")

    def add_repository(self, prefix: str) -> None:
        """If the folder is one."""
        if prefix in self.repositories or not self._is_repository(prefix):
            return
        git = Git(self.root / prefix)
        if not git.own_folder.is_absolute():
            return  # Its `.git` leads nowhere.
        self.repositories[prefix] = git
        self._watch.add(str(git.own_folder), f"{prefix}.git/")
        # A worktree inside the workspace shares its branches with a repository that is watched.
        if not prefix or git.common_folder == git.own_folder.resolve():
            self._watch.add(str(git.common_folder / "refs/heads"), f"{prefix}.git/")

    def add_submodules(self) -> None:
        """Git tracks one even in a folder that it ignores."""
        waiting = list(self.repositories)
        while waiting:
            git = self.repositories.get(prefix := waiting.pop())
            if git and (git.root / ".gitmodules").exists():
                with suppress(GitFailed):
                    found = {f"{prefix}{path}/" for path in git.submodules()}
                    waiting += (new := found.difference(self.repositories))
                    for each in new:
                        self.add_repository(each)

    def _is_repository(self, prefix: str) -> bool:
        return is_repository(self._prefix + prefix) and is_real_folder(self.root, prefix[:-1])

    def close(self) -> None:
        self._watch.close()
        self._rules.close()

    def untracked(self) -> list[str]:
        """All files but the ignored ones."""
        files, done = [], set[str]()
        while waiting := {"", *self.repositories} - done:
            for path in (path for prefix in waiting for path in self._rules.kept_in(prefix)):
                if self._is_apart(path):
                    continue
                if path[-1] == "/":
                    self.add_repository(path)
                else:
                    files.append(path)
            done |= waiting
        return files

    def watch_all(self) -> list[str]:
        """Returns the empty folders."""
        walked = self._walk(["", *filter(None, self.repositories)])
        return [folder for folder, names in walked if folder and not names]

    def watch(self, folders: Iterable[str]) -> None:
        """Each ends in a slash. An ignored one is watched too."""
        for folder in folders:
            self._watch.add(location := self._prefix + folder, folder)
            if folder not in self._inodes:
                try:
                    self._inodes[folder] = os.lstat(location).st_ino
                except OSError:
                    continue

    def watch_holding(self, files: Iterable[str]) -> None:
        # Through a link, the watch of the folder behind it would get another name.
        self.watch(each for each in folders_holding(files) if is_real_folder(self.root, each[:-1]))

    def touched(self) -> set[str] | None:
        """Each entry of a watched folder that has ever changed. None if that is not known."""
        self._watch.changed()
        return self._watch.touched

    def changed(self, known: Collection[str], whole: bool = False) -> tuple[set[str], set[str]]:
        """The files to look at, and the prefixes of the repositories that may have changed too."""
        events = self._watch.changed()
        if events is None or whole or self._changes_rules(events):
            inner = list(filter(None, self.repositories))
            for prefix in inner:
                del self.repositories[prefix]
                self.add_repository(prefix)
            changed = self._scan(known)
            if self._watch.works and not whole:
                self.watch_all()
                self.watch_holding(known)
                # For what was written before its folder was watched.
                changed |= self._scan(known)
            return changed, set(self.repositories)
        before = set(self.repositories)
        in_git = (f"/{path}".partition("/.git/") for path in events if ".git/" in path)
        moved = {f"{at}/"[1:] for at, found, name in in_git if found and name != "index.lock"}
        events = {path for path in events if not self._is_apart(path)}
        folders = tuple(path for path in events if path.endswith("/"))
        files = events.difference(folders)
        if folders:
            inside = [path for path in known if path.startswith(folders)]
            self.watch_holding(inside)
            files.update(inside)
            for folder, names in self._walk(self._kept(folders)):
                files.update(folder + name for name in names if not name.endswith("/"))
        new = [path for path in files if path not in known and os.path.lexists(self._prefix + path)]
        changed = {path for path in files if path in known}.union(self._kept(new))
        return changed, moved | (self.repositories.keys() - before)

    def _changes_rules(self, events: set[str]) -> bool:
        """As a repository does that comes, goes or moves."""
        folders = tuple(path for path in events if path.endswith("/"))
        return any(path.endswith((".gitignore", "/.git", "/.git/")) for path in events) or any(
            prefix.startswith(folders) for prefix in self.repositories
        )

    def _scan(self, known: Collection[str]) -> set[str]:
        since, self._scanned_ns = self._scanned_ns - _CLOCK_SLACK_NS, time.time_ns()
        changed = {path for path in self.untracked() if path not in known}
        before, self._inodes = self._inodes, {}
        for folder in folders_holding([*known, *changed]):
            with suppress(OSError):
                self._inodes[folder] = os.lstat(self._prefix + folder[:-1]).st_ino
        moved = tuple(folder for folder, n in self._inodes.items() if before.get(folder) != n)
        for path in known:
            try:
                if os.lstat(self._prefix + path).st_ctime_ns >= since or path.startswith(moved):
                    changed.add(path)
            except OSError:
                changed.add(path)
        return changed

    def _walk(self, folders: list[str]) -> Iterator[tuple[str, list[str]]]:
        """Level by level, so that git is asked once for each. Each folder is watched first."""
        seen: set[str] = set()
        while folders := [each for each in folders if each not in seen]:
            seen.update(folders)
            below: list[str] = []
            for folder in folders:
                location = self._prefix + folder
                if folder and os.path.islink(location[:-1]):
                    continue
                self.watch([folder])
                with suppress(OSError), os.scandir(location) as entries:
                    names = [e.name + "/" * e.is_dir(follow_symlinks=False) for e in entries]
                    if folder and (".git" in names or ".git/" in names):
                        self.add_repository(folder)
                    below += [folder + name for name in names if name[-1] == "/"]
                    yield folder, names
            folders = self._kept(below)

    def _kept(self, paths: Iterable[str]) -> list[str]:
        asked = [path for path in paths if not self._is_apart(path)]
        ignored = self._rules.ignored(asked)
        return [path for path in asked if path not in ignored]

    def _is_apart(self, path: str) -> bool:
        while path:
            if path in self._apart or path.endswith("/.git"):
                return True
            path = path.rpartition("/")[0]
        return False


def folders_holding(paths: Iterable[str]) -> set[str]:
    """At any depth below the root, each with a slash at its end."""
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and f"{path}/" not in folders:
            folders.add(f"{path}/")
    return folders
