"""Finds where a `connect` went, for a process whose memory Linux keeps from Playhead.

The connection has to begin, and then stands in a table that anyone may read. Nothing is sent
meanwhile: a client first asks whether it has connected, and the filter holds that question too.
Only one that blocks in `connect` need not ask.
"""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

from playhead.transport import process_table as table

# By the length of the address. That of a Unix socket is almost always another.
_TABLES = {16: ("tcp",), 24: ("tcp6",), 28: ("tcp6",), 128: ("tcp", "tcp6")}
_TICK_S, _LONGEST_WAIT_S, _TICKS_OF_WORK = 0.0002, 1, 2


def begun(
    thread: int, descriptor: int, size: int, go_on: Callable[[], object]
) -> tuple[table.Peer, Callable[[], bool]] | None:
    """Calls `go_on`. Gives the peer, and a slow check that the connection is this process's."""
    try:
        tables, inode, before = _TABLES.get(size, ()), None, set[int]()
        with suppress(PermissionError):
            inode = table.socket_at(thread, descriptor)
        if tables and inode is None:
            before.update(table.connections_around(thread, tables))
    finally:
        go_on()
    if not tables:
        return None
    _let_run(thread)
    made = table.connections_around(thread, tables)
    if inode is not None:
        return (made[inode], lambda: True) if inode in made else None

    def unclaimed(inodes: set[int]) -> set[int]:
        # One that has been closed meanwhile is in no process's hands either.
        return (inodes - table.readable_sockets()) & table.connections_around(thread, tables).keys()

    if len(new := made.keys() - before) > 1:
        new = unclaimed(new)
    # It made only one. If that may be a local one, the rest are another unreadable program's.
    likeliest = max(new, key=lambda each: made[each].is_local, default=None)
    return None if likeliest is None else (made[likeliest], lambda: bool(unclaimed({likeliest})))


def _let_run(thread: int) -> None:
    """Until it is past its `connect`: it waits for something, or has done other work."""
    deadline, (is_running, before) = monotonic() + _LONGEST_WAIT_S, table.activity_of(thread)
    ticks = before
    while is_running and ticks < before + _TICKS_OF_WORK and monotonic() < deadline:
        sleep(_TICK_S)
        is_running, ticks = table.activity_of(thread)
