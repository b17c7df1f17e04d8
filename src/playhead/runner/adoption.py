"""Adopts the orphans of a filtered run, since Yama shows a process's memory only to its ancestors.

Linux gives them to the main thread, and then nothing tells them from its own children, whose exit
status is for others to take. So each process that starts under a filter is noted as such a child.
"""

import ctypes
import os
from _thread import RLock, get_native_id, start_new_thread
from contextlib import suppress
from posix import getsid, listdir, waitpid
from time import sleep

from playhead.transport import process_table as table

_SET_SUBREAPER, _GET_SUBREAPER, _TICK_S = 36, 37, 0.02

_libc = ctypes.CDLL(None)


class _Adoption:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._runs: set[object] = set()
        self._own: set[int] = set()
        self._adopted: set[int] = set()
        self._before_fork: set[int] = set()
        self._lock, self._has_thread = RLock(), False

    def begin(self, run: object) -> None:
        with self._lock, suppress(OSError):
            if not self._runs:
                if not _is_needed():
                    return
                self._own = _all_children() - self._adopted
                _set_subreaper(True)
            self._runs.add(run)
            if not self._has_thread:
                self._has_thread = True
                start_new_thread(self._keep_reaping, ())

    def end(self, run: object) -> None:
        with self._lock:
            if self._runs == {run}:
                _set_subreaper(False)
                self._reap()
            self._runs.discard(run)

    def note_children(self) -> None:
        """Those of a thread that is about to end, and so to leave them to the main one."""
        with self._lock:
            self._own |= self._children()

    def before_fork(self) -> None:
        self._lock.acquire()
        self._before_fork = self._children()

    def after_fork(self) -> None:
        self._own |= self._children() - self._before_fork
        self._lock.release()

    def _children(self) -> set[int]:
        with suppress(OSError):
            return table.children_of(get_native_id()) if self._runs else set()
        return set()

    def _keep_reaping(self) -> None:
        while True:
            sleep(_TICK_S)
            with self._lock:
                self._reap()
                if not (self._runs or self._adopted):
                    self._has_thread = False
                    return

    def _reap(self) -> None:
        with suppress(OSError):
            for pid in table.children_of(os.getpid()) - self._own if self._runs else ():
                with suppress(OSError):
                    if pid not in self._adopted and _is_orphan(pid):
                        self._adopted.add(pid)
        for pid in [*self._adopted]:
            with suppress(ChildProcessError):
                if not waitpid(pid, os.WNOHANG)[0]:
                    continue
            self._adopted.remove(pid)


def _all_children() -> set[int]:
    found: set[int] = set()
    # The main thread comes last, since it gets those of any thread that ends meanwhile.
    for thread in (*map(int, listdir("/proc/self/task")), os.getpid()):
        with suppress(OSError):
            found |= table.children_of(thread)
    return found


def _is_orphan(pid: int) -> bool:
    """A child that native code has started has no filter, and this session or one of its own."""
    is_filtered = table.filters_of(pid) > table.filters_of(os.getpid())
    return is_filtered or getsid(pid) not in (pid, getsid(0))


def _is_needed() -> bool:
    """Not if this process adopts them anyway, and so has its own plans for them."""
    _libc.prctl(_GET_SUBREAPER, ctypes.byref(is_subreaper := ctypes.c_int()))
    return table.shows_only_descendants() and not is_subreaper.value


def _set_subreaper(is_on: bool) -> None:
    _libc.prctl(_SET_SUBREAPER, ctypes.c_ulong(is_on))


adoption = _Adoption()
