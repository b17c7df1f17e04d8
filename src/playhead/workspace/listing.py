"""Which paths of a folder belong to the workspace, and which of them may have changed."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from playhead.workspace.git import repository_at
from playhead.workspace.rules import Rules, is_real_folder
from playhead.workspace.watch import Watch

# File systems round their times.
_CLOCK_SLACK_NS = 10**9
_GIT = ".git/"


class Listing:
    """Left out are what git ignores, other repositories inside this one, and `apart`."""

    def __init__(self, root: Path, source: Path, apart: Collection[str]) -> None:
        """`root` is the user's folder `source`, or a copy of it."""
        self.root, self._prefix = root, f"{root}/"
        self._apart = {".git", *(path.rstrip("/") for path in apart)}
        self._watch = Watch()
        self._scanned_ns = time.time_ns()
        self._inodes: dict[str, int] = {}
        """By folder. A file keeps its times when its folder is renamed over another's place."""
        self._rules = Rules(root, source)
        if git := repository_at(root):
            for place in (git.own_folder, git.common_folder / "refs/heads"):
                self._watch.add(str(place), _GIT)

    def close(self) -> None:
        self._watch.close()
        self._rules.close()

    def untracked(self) -> list[str]:
        """All files but the ignored ones. A repository is one path, which ends in a slash."""
        listed = self._rules.git.paths("ls-files", "-z", "--others", "--exclude-standard")
        return [path for path in listed if not self._is_apart(path)]

    def watch_all(self) -> list[str]:
        """Returns the empty folders."""
        return [folder for folder, names in self._walk([""]) if folder and not names]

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

    def changed(self, known: Collection[str], whole: bool = False) -> tuple[set[str], bool]:
        """The files to look at, and whether the repository may have changed too."""
        events = self._watch.changed()
        if events is None or whole or any(path.endswith(".gitignore") for path in events):
            changed = self._scan(known)
            if self._watch.works and not whole:
                self.watch_all()
                self.watch_holding(known)
                # For what was written before its folder was watched.
                changed |= self._scan(known)
            return changed, True
        is_git = any(path.startswith(_GIT) and path != f"{_GIT}index.lock" for path in events)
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
        return {path for path in files if path in known}.union(self._kept(new)), is_git

    def _scan(self, known: Collection[str]) -> set[str]:
        since, self._scanned_ns = self._scanned_ns - _CLOCK_SLACK_NS, time.time_ns()
        changed = {path for path in self.untracked() if path not in known and path[-1] != "/"}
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
        while folders:
            below: list[str] = []
            for folder in folders:
                location = self._prefix + folder
                if folder and (os.path.islink(location[:-1]) or os.path.lexists(location + ".git")):
                    continue
                self.watch([folder])
                with suppress(OSError), os.scandir(location) as entries:
                    names = [e.name + "/" * e.is_dir(follow_symlinks=False) for e in entries]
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
