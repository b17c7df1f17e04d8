"""Brings into a copy what no snapshot has, such as installed packages, as it is now."""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from playhead.workspace.git import GitFailed, repository_at
from playhead.workspace.moving import Move
from playhead.workspace.places import remove
from playhead.workspace.rules import Rules, is_real_folder

_MOST_COPIED = 200
"""A folder with more entries is mounted as an overlay, where that is allowed."""
_LARGEST_SCRIPT = 256 * 1024


def untracked_in(root: Path, repositories: Iterable[str]) -> list[str]:
    """Ignored or not. A whole folder is one path, which ends in a slash."""
    found = []
    for prefix in dict.fromkeys(["", *repositories]):
        if not is_real_folder(root, prefix[:-1]):
            continue
        if git := repository_at(root / prefix):
            with suppress(GitFailed):
                listed = git.paths("ls-files", "-z", "--others", "--directory")
                found += [prefix + path for path in listed]
        elif not prefix:
            found += _entries(root, "")
    return found


def ignored_of(
    paths: list[str], source: Path, rules: Rules, recorded: Collection[str], hidden: Collection[str]
) -> list[str]:
    """Those of the user's `paths` that the rules of the recorded start ignore.

    `recorded` are the copy's folders, each with a slash at its end.
    """
    found: list[str] = []
    with closing(rules):
        while paths := [path for path in paths if path.rstrip("/") not in hidden]:
            ignored, below = rules.ignored(paths), []
            for path in paths:
                is_folder = path[-1] == "/"
                if path in recorded:
                    below += [] if (source / path / ".git").exists() else _entries(source, path)
                elif path in ignored or (is_folder and _ignores_itself(source / path)):
                    found.append(path.rstrip("/"))
                elif is_folder and not (source / path / ".git").exists():
                    # It is new, or held only ignored files, as a folder of logs does.
                    below += _entries(source, path)
            paths = below
    return found


def _entries(root: Path, folder: str) -> list[str]:
    with suppress(OSError), os.scandir(root / folder) as entries:
        named = (each for each in entries if each.name != ".git")
        return [folder + each.name + "/" * each.is_dir(follow_symlinks=False) for each in named]
    return []


def _ignores_itself(folder: Path) -> bool:
    """As a virtual environment or a tool's cache does."""
    with suppress(OSError):
        return b"*" in (folder / ".gitignore").read_bytes().splitlines()
    return False


def outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(path.rstrip("/") + "/" for path in paths):
        if not (kept and path.startswith(kept[-1])):
            kept.append(path)
    return [path[:-1] for path in kept]


class Mirror:
    def __init__(self, source: Path, copy: Path, move: Move | None, last: tuple[int, int]) -> None:
        """Without a `move`, folders can be mounted. `last` is when it last began and ended."""
        self._source, self._copy, self._move = source, copy, move
        self._began_ns, self._ended_ns = last

    def bring(self, paths: Iterable[str]) -> list[str]:
        """Returns the folders that are left empty, to be mounted."""
        mounted = []
        for path in paths:
            origin, target = self._source / path, self._copy / path
            if not is_real_folder(self._copy, path.rpartition("/")[0]):
                continue
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
            except (FileExistsError, NotADirectoryError):
                continue
            if self._move is None and _is_large(origin):
                remove(target)
                target.mkdir()
                mounted.append(path)
            else:
                self.copy(origin, target)
        return mounted

    def copy(self, origin: Path, target: Path) -> None:
        try:
            wanted = origin.lstat()
        except OSError:
            remove(target)
            return
        had = target.lstat() if os.path.lexists(target) else None
        if stat.S_ISDIR(wanted.st_mode):
            if not (had and stat.S_ISDIR(had.st_mode)):
                remove(target)
                target.mkdir()
            target.chmod(stat.S_IMODE(wanted.st_mode) | stat.S_IRWXU)
            names = set(os.listdir(origin) if os.access(origin, os.R_OK) else ())
            for name in set(os.listdir(target)) - names:
                remove(target / name)
            for name in names:
                self.copy(origin / name, target / name)
        elif not (had and self._is_current(wanted, had)):
            remove(target)
            if stat.S_ISLNK(wanted.st_mode):
                link = os.readlink(origin)
                target.symlink_to(self._move.text(link) if self._move else link)
            elif stat.S_ISREG(wanted.st_mode) and os.access(origin, os.R_OK):
                if self._move and wanted.st_size <= _LARGEST_SCRIPT:
                    # An installed script, an editable install or a worktree's `.git` has a path.
                    target.write_bytes(self._move(origin.read_bytes()))
                    shutil.copystat(origin, target)
                else:
                    shutil.copy2(origin, target)

    def _is_current(self, wanted: os.stat_result, had: os.stat_result) -> bool:
        is_alike = (wanted.st_mode, wanted.st_mtime_ns) == (had.st_mode, had.st_mtime_ns)
        is_untouched = wanted.st_ctime_ns < self._began_ns and had.st_ctime_ns < self._ended_ns
        return is_alike and is_untouched


def _is_large(path: Path) -> bool:
    if path.is_symlink():
        return False
    entries = (name for _, folders, files in os.walk(path) for name in (*folders, *files))
    return next(islice(entries, _MOST_COPIED, None), None) is not None
