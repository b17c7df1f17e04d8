"""Brings into a copy what no snapshot has, such as installed packages, as it is now."""

import os
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from playhead.workspace.git import SUBMODULE, Git, make_repository, repository_at
from playhead.workspace.places import remove

_MOST_COPIED = 200
"""A folder with more entries is mounted as an overlay, where that is allowed."""


def ignored_in(root: Path) -> list[str]:
    """Also other repositories inside this one. A whole folder is one path."""
    with TemporaryDirectory(prefix="playhead-") as scratch:
        if (git := repository_at(root)) is None:
            make_repository(Path(scratch))
            git = Git(root, Path(scratch))
        others = ("ls-files", "-z", "--others", "--exclude-standard")
        paths = git.paths(*others, "--ignored", "--directory")
        paths += [path for path in git.paths(*others) if path.endswith("/")]
        if (root / ".gitmodules").exists():
            staged = git.paths("ls-files", "-z", "--stage")
            paths += [each.split("\t", 1)[1] for each in staged if int(each[:6], 8) == SUBMODULE]
    # Git lists a folder that holds only ignored files, and then those too.
    outermost: list[str] = []
    for path in sorted(path.rstrip("/") + "/" for path in paths):
        if not (outermost and path.startswith(outermost[-1])):
            outermost.append(path)
    return [path[:-1] for path in outermost]


def bring_ignored(
    source: Path, copy: Path, paths: Collection[str], hidden: Path, may_mount: bool
) -> list[str]:
    """Returns the folders that are left empty, to be mounted. `hidden` stays empty too."""
    mounted = []
    for path in paths:
        origin, target = source / path, copy / path
        with suppress(FileExistsError, NotADirectoryError):
            target.parent.mkdir(parents=True, exist_ok=True)
        if not target.parent.is_dir() or os.path.realpath(target.parent) != str(target.parent):
            continue
        if origin == hidden or (may_mount and _is_large(origin)):
            remove(target)
            target.mkdir()
            mounted += [path] * (origin != hidden)
        else:
            _mirror(origin, target, source, None if may_mount else copy)
    return mounted


def _is_large(path: Path) -> bool:
    if path.is_symlink():
        return False
    entries = (name for _, folders, files in os.walk(path) for name in (*folders, *files))
    return next(islice(entries, _MOST_COPIED, None), None) is not None


def _mirror(origin: Path, target: Path, source: Path, moved_to: Path | None) -> None:
    try:
        wanted = origin.lstat()
    except OSError:
        return
    had = target.lstat() if os.path.lexists(target) else None
    if stat.S_ISDIR(wanted.st_mode):
        if not (had and stat.S_ISDIR(had.st_mode)):
            remove(target)
            target.mkdir()
        with suppress(PermissionError):
            names = set(os.listdir(origin))
            for name in set(os.listdir(target)) - names:
                remove(target / name)
            for name in names:
                _mirror(origin / name, target / name, source, moved_to)
    elif stat.S_ISLNK(wanted.st_mode):
        link = origin.readlink()
        if moved_to and link.is_relative_to(source):
            link = moved_to / link.relative_to(source)
        remove(target)
        target.symlink_to(link)
    elif stat.S_ISREG(wanted.st_mode) and not (had and _signature(had) == _signature(wanted)):
        remove(target)
        with suppress(PermissionError):
            shutil.copy2(origin, target)


def _signature(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mode, status.st_size, status.st_mtime_ns
