"""Which paths of a folder belong to the workspace, and which of them may have changed."""

import os
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from playhead.workspace.git import Git, make_repository, repository_at
from playhead.workspace.watch import Watch

# File systems round their times.
_CLOCK_SLACK_NS = 10**9
_GIT = ".git/"


class Listing:
    """Left out are what git ignores, other repositories inside this one, and `apart`."""

    def __init__(self, root: Path, apart: Collection[str] = ()) -> None:
        self._root, self._prefix = root, f"{root}/"
        self._apart = {".git", *(path.rstrip("/") for path in apart)}
        self._scratch = TemporaryDirectory(prefix="playhead-")
        self._watch = Watch()
        self._watch_repository: list[Path] = []
        self._scanned_ns = time.time_ns()
        # An empty repository knows the rules alone, whatever the agent does to the real one.
        make_repository(rules := Path(self._scratch.name))
        if git := repository_at(root):
            with suppress(OSError):
                shutil.copy(git.common_folder / "info/exclude", rules / "info/exclude")
            self._watch_repository = [git.own_folder, git.common_folder / "refs/heads"]
        self._rules = Git(root, rules)

    def close(self) -> None:
        self._watch.close()
        self._scratch.cleanup()

    def untracked(self) -> list[str]:
        """All files but the ignored ones. A repository is one path, which ends in a slash."""
        listed = self._rules.paths("ls-files", "-z", "--others", "--exclude-standard")
        return [path for path in listed if not self._is_apart(path)]

    def watch(self, known: Iterable[str] = ()) -> list[str]:
        """Starts watching. Returns the empty folders. `known` files may be in ignored folders."""
        for place in self._watch_repository:
            self._watch.add(str(place), _GIT)
        empty = [folder for folder, names in self._walk([""]) if folder and not names]
        for folder in {path[: path.rfind("/") + 1] for path in known}:
            self._watch.add(self._prefix + folder, folder)
        return empty

    def changed(self, known: Collection[str], whole: bool = False) -> tuple[set[str], bool]:
        """The files to look at, and whether the repository may have changed too."""
        events = self._watch.changed()
        if events is None or whole or any(path.endswith(".gitignore") for path in events):
            if self._watch.works and not whole:
                self.watch()
            return self._scan(known), True
        is_git = any(path.startswith(_GIT) for path in events)
        events = {path for path in events if not self._is_apart(path)}
        folders = tuple(path for path in events if path.endswith("/"))
        files = events.difference(folders)
        if folders:
            files.update(path for path in known if path.startswith(folders))
            for folder, names in self._walk(self._kept(folders)):
                files.update(folder + name for name in names if not name.endswith("/"))
        new = [path for path in files if path not in known and os.path.lexists(self._prefix + path)]
        return {path for path in files if path in known}.union(self._kept(new)), is_git

    def _scan(self, known: Collection[str]) -> set[str]:
        since, self._scanned_ns = self._scanned_ns - _CLOCK_SLACK_NS, time.time_ns()
        changed = {path for path in self.untracked() if path not in known and path[-1] != "/"}
        # A file keeps its times when its folder is renamed over another's place.
        moved: dict[str, bool] = {"": False}

        def has_moved(folder: str) -> bool:
            if folder not in moved:
                status = os.lstat(self._prefix + folder)
                is_new = status.st_ctime_ns >= since and status.st_ctime_ns > status.st_mtime_ns
                moved[folder] = is_new or has_moved(folder.rpartition("/")[0])
            return moved[folder]

        for path in known:
            try:
                is_new = os.lstat(self._prefix + path).st_ctime_ns >= since
                if is_new or has_moved(path.rpartition("/")[0]):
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
                self._watch.add(location, folder)
                with suppress(OSError), os.scandir(location) as entries:
                    names = [e.name + "/" * e.is_dir(follow_symlinks=False) for e in entries]
                    below += [folder + name for name in names if name[-1] == "/"]
                    yield folder, names
            folders = self._kept(below)

    def _kept(self, paths: Iterable[str]) -> list[str]:
        asked = [path for path in paths if not self._is_apart(path)]
        if not asked:
            return []
        # The prefix keeps a name that starts with a colon from being read as a pattern.
        given = [f"./{path}" for path in asked]
        ignored = set(self._rules.paths("check-ignore", "-z", "--stdin", given=given))
        return [path for path in asked if f"./{path}" not in ignored]

    def _is_apart(self, path: str) -> bool:
        while path:
            if path in self._apart or path.endswith("/.git"):
                return True
            path = path.rpartition("/")[0]
        return False
