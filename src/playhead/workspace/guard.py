"""Keeps a command from writing to the user's folders, where no copy can be mounted over them."""

import os
import stat
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from playhead.workspace.namespaces import entering, works

_SANDBOX = "/usr/bin/sandbox-exec"
# These change while a folder is only read: by git in an editor, by Python, by the Finder.
_RESTLESS = {"__pycache__", ".DS_Store"}
_IN_GIT = {"HEAD", "config", "packed-refs", "refs", "heads", "tags", "hooks"}


def may_guard(environment: Mapping[str, str]) -> bool:
    return environment.get("PLAYHEAD_WRITE_GUARD") != "0" and _can_guard()


def sandboxed(folders: Sequence[Path]) -> list[str]:
    """What to put before a command on macOS. On Linux, `enter` does this."""
    if sys.platform != "darwin" or not folders:
        return []
    # As parameters, so that no path is read as a rule.
    rules = "".join(f'(deny file-write* (subpath (param "P{n}")))' for n in range(len(folders)))
    named = (word for n, folder in enumerate(folders) for word in ("-D", f"P{n}={folder}"))
    return [_SANDBOX, *named, "-p", f"(version 1)(allow default){rules}"]


def locked(folders: Sequence[Path]) -> list[str]:
    """The `read_only` of a plan for `enter`."""
    return [*map(str, folders)] if sys.platform == "linux" else []


@cache
def _can_guard() -> bool:
    here = [Path(__file__).parent]
    if sys.platform == "darwin":
        return works([*sandboxed(here), "/usr/bin/true"])
    return bool(locked(here)) and works(entering({"read_only": locked(here)}))


class Witness:
    """Where nothing can stop a write, it is at least noticed."""

    def __init__(self, folders: Sequence[Path], apart: Collection[Path]) -> None:
        self._folders, self._apart = folders, {*map(str, apart)}
        self._before = dict(self._entries())

    def written(self) -> list[str]:
        now = dict(self._entries())
        return sorted({path for path, _ in now.items() ^ self._before.items()})

    def _entries(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        waiting = [
            (str(folder), (folder / "objects").is_dir() and (folder / "HEAD").is_file())
            for folder in self._folders
        ]
        own = _own_output()
        while waiting:
            folder, is_git = waiting.pop()
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    is_passed = entry.name in _RESTLESS or entry.path in self._apart
                    if is_passed or (is_git and entry.name not in _IN_GIT):
                        continue
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        is_above_refs = entry.name == ".git" or (is_git and entry.name == "refs")
                        waiting.append((entry.path, is_above_refs))
                        yield entry.path, (status.st_mode,)
                    elif (status.st_dev, status.st_ino) not in own:
                        yield entry.path, (status.st_mode, status.st_size, status.st_ctime_ns)


def _own_output() -> set[tuple[int, int]]:
    """The user may have sent it to a file in the folder."""
    found = set()
    for number in (1, 2):
        with suppress(OSError):
            found.add(((status := os.fstat(number)).st_dev, status.st_ino))
    return found
