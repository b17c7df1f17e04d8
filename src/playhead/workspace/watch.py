"""Learns from Linux which paths have changed, so that a snapshot need not look at the others."""

import ctypes
import errno
import os
import struct
from contextlib import suppress

_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
"""Written, given a mode, closed, moved away, moved here, made, deleted."""
_ONLY_REAL_FOLDERS = 0x1000000 | 0x2000000
_OVERFLOW, _IS_FOLDER, _ATTRIBUTES = 0x4000, 0x40000000, 0x4
_EVENT = struct.Struct("iIII")


class Watch:
    """The kernel queues an event before the call that caused it returns, so none is late."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._folders: dict[int, str] = {}
        self._queue = -1
        self.touched: set[str] | None = set()
        """Each path that any event has named. None once an event may have been missed."""
        if hasattr(self._libc, "inotify_init1"):
            self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def works(self) -> bool:
        return self._queue >= 0

    def add(self, location: str, prefix: str) -> None:
        """Each name in the folder is reported with `prefix` before it."""
        if self.works:
            mask = _CHANGES | _ONLY_REAL_FOLDERS
            number = self._libc.inotify_add_watch(self._queue, os.fsencode(location), mask)
            if number >= 0:
                self._folders[number] = prefix
            elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR):
                self.close()

    def changed(self) -> set[str] | None:
        """Since the last look; a folder's path ends in a slash. None if anything may have."""
        if not self.works:
            self.touched = None
            return None
        paths, modes, is_whole = set[str](), set[str](), True
        with suppress(BlockingIOError):
            while events := os.read(self._queue, 1 << 18):
                at = 0
                while at < len(events):
                    number, mask, _, size = _EVENT.unpack_from(events, at)
                    at += _EVENT.size + size
                    name = os.fsdecode(events[at - size : at].rstrip(b"\0"))
                    is_whole = is_whole and not mask & _OVERFLOW
                    if name and number in self._folders:
                        path = self._folders[number] + name + "/" * bool(mask & _IS_FOLDER)
                        (modes if mask == _IS_FOLDER | _ATTRIBUTES else paths).add(path)
        if not is_whole:
            self.touched = None
        elif self.touched is not None:
            self.touched |= paths | modes
        return paths if is_whole else None

    def close(self) -> None:
        if self.works:
            os.close(self._queue)
            self._queue = -1
