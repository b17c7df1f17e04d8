"""Keeps a command from writing to the user's folders, where no copy can be mounted over them."""

import os
import stat
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import ClassVar
from weakref import WeakValueDictionary

from playhead.workspace.namespaces import entering, works

_SANDBOX = "/usr/bin/sandbox-exec"
# These change while a folder is only read: by git in an editor, by Python, by the Finder.
_RESTLESS = {"__pycache__", ".DS_Store"}
_IN_GIT = {"HEAD", "config", "packed-refs", "refs", "heads", "tags", "hooks"}


def may_guard(environment: Mapping[str, str]) -> bool:
    return not is_lifted(environment) and _can_guard()


def is_lifted(environment: Mapping[str, str]) -> bool:
    return environment.get("PLAYHEAD_WRITE_GUARD") == "0"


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

    def __init__(self, paths: Sequence[Path], apart: Collection[Path] = ()) -> None:
        self._paths, self._apart = paths, apart
        self._before = dict(self._states())

    def written(self) -> list[str]:
        now = dict(self._states())
        return sorted({path for path, _ in now.items() ^ self._before.items()})

    def _states(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        own, tops = _own_output(), {*map(str, self._paths)}
        for path, status in _entries(self._paths, self._apart):
            if not stat.S_ISDIR(status.st_mode):
                if (status.st_dev, status.st_ino) not in own:
                    yield path, (status.st_mode, status.st_size, status.st_ctime_ns)
            # An agent may make its own folders, empty, on any start.
            elif path not in tops:
                yield path, (status.st_mode,)


class Modes:
    """Landlock has no rule for a change of mode, so one is undone."""

    _in_use: ClassVar["WeakValueDictionary[tuple[Path, ...], Modes]"] = WeakValueDictionary()
    _lock = threading.Lock()

    @classmethod
    def of(cls, folders: Sequence[Path], apart: Collection[Path]) -> "Modes":
        """Runs that overlap share one, or the later would keep what the earlier has changed."""
        with cls._lock:
            held = cls._in_use.get(key := tuple(folders))
            return held or cls._in_use.setdefault(key, cls(folders, apart))

    def __init__(self, folders: Sequence[Path], apart: Collection[Path]) -> None:
        entries = _entries(folders, apart, with_restless=True)
        self._before = [(path, status.st_mode, _content(status)) for path, status in entries]

    def put_back(self) -> list[str]:
        """Names each file, with the mode that it had got. A folder comes before what it holds."""
        changed = []
        for path, mode, content in self._before:
            try:
                status = os.lstat(path)
                if status.st_mode == mode or stat.S_IFMT(status.st_mode) != stat.S_IFMT(mode):
                    continue
                # The run cannot write a file, so one that was written is the user's doing.
                if _content(status) == content and not stat.S_ISLNK(mode):
                    os.chmod(path, stat.S_IMODE(mode))
                    changed.append(f"{path} (to {stat.S_IMODE(status.st_mode):o})")
            except OSError:
                continue
        return changed


def _content(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_size


def _entries(
    tops: Sequence[Path], apart: Collection[Path], with_restless: bool = False
) -> Iterator[tuple[str, os.stat_result]]:
    passed, waiting = {*map(str, apart)}, []
    for top in tops:
        with suppress(OSError, ValueError):
            yield str(top), top.stat()
            waiting.append((str(top), (top / "objects").is_dir() and (top / "HEAD").is_file()))
    while waiting:
        folder, is_git = waiting.pop()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                is_restless = entry.name in _RESTLESS or (is_git and entry.name not in _IN_GIT)
                if entry.path in passed or (is_restless and not with_restless):
                    continue
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    is_above_refs = entry.name == ".git" or (is_git and entry.name == "refs")
                    waiting.append((entry.path, is_above_refs))
                yield entry.path, status


def _own_output() -> set[tuple[int, int]]:
    """The user may have sent it to a file in the folder."""
    found = set()
    for number in (1, 2):
        with suppress(OSError):
            found.add(((status := os.fstat(number)).st_dev, status.st_ino))
    return found
