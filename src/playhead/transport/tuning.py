"""Tuning of a process that does nothing but serve."""

import ctypes
import resource
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_large_buffers() -> None:
    """By default glibc maps each large request afresh, and page faults take half its time."""
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
        # Threads take turns anyway, so an arena for each would only hold more memory.
        mallopt(_M_ARENA_MAX, 1)


def allow_many_connections() -> None:
    """A live call holds two sockets, and the usual soft limit is 1,024 descriptors or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet may refuse more than 10,240.
    for wanted in (hard, 10_240):
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return
