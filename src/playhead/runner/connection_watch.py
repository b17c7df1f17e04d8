"""Follows an agent's processes, and notes the connections that no hook has seen.

A connection counts only if it is seen in the hands of such a process. A closed one has no owner,
and may have been any program's. `connect_filter` misses none, but would break `sudo` in a
recording. So a process is looked at often while it is new or has just had work.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from time import monotonic, sleep

from playhead import hooks
from playhead.hooks.standby import BARS_HOOKS, RUNS_HOOKS
from playhead.transport import process_table as table
from playhead.transport.process_table import Peer

# A program takes about this long to load, so it is found before it connects.
_TICK_S = 0.005
_BUSY_S, _USUAL_S, _IDLE_S, _LISTING_S = 0.001, 0.01, 0.1, 0.5
_BUSY_FOR_S, _PAUSE_PER_FILE_S = 0.2, 0.0002
_MOST_NEW_PIDS, _TRIES = 4096, 20
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_ONLY_WAITS = r"(ba|da|z|k)?sh|uvx?|pixi|make|just|time(out)?|xargs"


def runs_hooks(program: str, words: Sequence[str]) -> bool:
    """If its variables ask for them."""
    options = takewhile(lambda word: word.startswith("-"), words[1:])
    is_isolated = any(re.match(BARS_HOOKS, option) for option in options)
    return not is_isolated and bool(re.fullmatch(RUNS_HOOKS, os.path.basename(program)))


def _only_starts(words: Sequence[str]) -> bool:
    """It is about to become another program, as the script that enters a workspace is."""
    return os.path.basename(words[0]) == "env" or any(w.startswith(_PACKAGE) for w in words[1:4])


def _passing(
    test: Callable[[int, int], bool], pid: int, sockets: Mapping[Hashable, int]
) -> Iterator[Hashable]:
    for name, descriptor in sockets.items():
        # It may have been closed.
        with suppress(OSError):
            if test(pid, descriptor):
                yield name


def _is_native(pid: int, descriptor: int) -> bool:
    return not table.is_shown_to_hooks(pid, descriptor)


class Followed:
    """A process, while it runs one program."""

    def __init__(self, pid: int, parent: Followed | None, older: str = "") -> None:
        self.pid, self.parent = pid, parent
        self.older: str = older or (parent.older if parent else "")
        """The name of the process that it is or descends from, if that is older than the block."""
        self.program = ""
        self.words: list[str] = []
        self.variables: dict[str, str] = {}
        self.has_hooks = self.only_waits = False
        self.known: set[Hashable] = set()
        """The sockets that need no further look."""
        self.unconnected: dict[Hashable, float] = {}
        """The others, each with when it was first seen."""
        self.busy_until, self.next_look, self.next_listing = monotonic() + _BUSY_FOR_S, 0.0, 0.0

    @property
    def lineage(self) -> Iterator[Followed]:
        each: Followed | None = self
        while each:
            yield each
            each = each.parent

    @property
    def marks_sockets(self) -> bool:
        """Any other socket of it is native code's. A block watches its own process more closely."""
        is_python = self.has_hooks and not os.path.basename(self.program).startswith("node")
        return is_python and bool(hooks.SOCKET_MARK) and self.pid != os.getpid()

    @property
    def is_copy(self) -> bool:
        """It has been forked, and may be about to run another program."""
        parent = self.parent
        return bool(parent and (parent.program, parent.words) == (self.program, self.words))


class ConnectionWatch:
    """Any thread may call it. Its own starts with the first process that it is given."""

    def __init__(self, own_port: int) -> None:
        self._own_port = own_port
        self._followed: dict[int, Followed] = {}
        self._found: dict[tuple[Followed, Peer], None] = {}
        self.privileged: set[str] = set()
        """The programs that have gained rights."""
        self.unhooked: set[str] = set()
        """Those whose calls only a filter or a seal could hold back."""
        self._awaited: list[Followed] = []
        self._mark = ""
        self._listed: set[int] = set()
        self._unread: dict[int, int] = {}
        """A process shows no variables while it becomes another program. With the tries left."""
        self._sessions: set[int] = set()
        self._newest, self._next_listing, self._next_look = 0, 0.0, 0.0
        self._lock = threading.Lock()
        self._has_begun = self._has_ended = False

    def follow_agent(self, pid: int, mark: str) -> None:
        """By the variable `mark`, a process whose parent has ended is known as the agent's."""
        with self._lock:
            if not self._has_begun:
                self._mark = mark
                self._add(Followed(pid, None))
                self._begin(after=pid)

    def follow_new_children(self) -> None:
        """Those that this process starts from now on."""
        with self._lock, suppress(OSError):
            if (pid := os.getpid()) not in self._followed:
                this = Followed(pid, None)
                this.program, this.words = table.program_of(pid), table.command_of(pid)
                this.has_hooks, this.busy_until = True, 0
                self._begin()
                self._add(this)

    def follow_older(self, name: str, tree: Iterable[int]) -> list[tuple[Followed, Peer]]:
        """Gives the connections that these processes have already, which are not noted."""
        held: list[tuple[Followed, Peer]] = []
        with self._lock:
            self._begin()
            for pid in tree:
                with suppress(OSError):
                    parent = self._followed.get(table.parent_of(pid) or 0)
                    self._add(each := self._described(Followed(pid, parent, name)))
                    held += [(each, peer) for peer in self._new_peers(each)[0]]
        return held

    def is_new_child(self, pid: int) -> bool:
        with self._lock:
            if os.getpid() in self._followed:
                self._discover_all()
            return pid in self._followed and not self._followed[pid].older

    def described(self, pid: int) -> Followed:
        """A process that is known to be the agent's, whether it has been found yet or not."""
        with self._lock:
            return self._known(pid)

    def _known(self, pid: int) -> Followed:
        self._discover(pid, is_agents=True)
        process = self._followed[pid] = self._described(self._followed[pid])
        return process

    def expect_calls(self, older: str) -> None:
        """That process is about to be given work."""
        with self._lock:
            for each in self._followed.values():
                if each.older == older:
                    each.busy_until, each.next_look = monotonic() + _BUSY_FOR_S, 0
            self._next_look = 0

    def take_found(self) -> list[tuple[Followed, Peer]]:
        with self._lock:
            found, self._found = self._found, {}
        return [*found]

    def end(self) -> None:
        with self._lock:
            if self._has_begun and not self._has_ended:
                self._discover_all()
                for each in [*self._followed.values()]:
                    each.next_listing = 0
                    self._look_at(each)
            self._has_ended = True

    def _begin(self, after: int | None = None) -> None:
        if self._has_begun or self._has_ended:
            return
        self._has_begun, newest = True, table.NewestPid()
        self._newest = after or newest.read()
        with suppress(OSError):
            self._listed = {pid for pid in table.pids() if after is None or pid <= after}
        self._next_listing = monotonic() + _LISTING_S
        threading.Thread(None, self._run, "playhead-watch", [newest], daemon=True).start()

    def _run(self, newest: table.NewestPid) -> None:
        while not self._has_ended:
            latest, now = newest.read(), monotonic()
            is_due = latest != self._newest or now >= self._next_look or self._unread
            if is_due or self._is_awaited_gone():
                with self._lock:
                    self._look(latest, now)
            sleep(max(_BUSY_S, min(_TICK_S, self._next_look - monotonic())))
        newest.close()

    def _is_awaited_gone(self) -> bool:
        """A shell may become its last command, with no new process to show it."""
        for each in self._awaited:
            try:
                os.getsid(each.pid)
            except ProcessLookupError:
                each.next_look = 0
                return True
        return False

    def _look(self, latest: int, now: float) -> None:
        unread, self._unread = self._unread, {}
        for pid, tries in unread.items():
            with suppress(OSError):
                self._discover(pid, tries)
        if now >= self._next_listing or not 0 <= latest - self._newest <= _MOST_NEW_PIDS:
            self._discover_all()
            self._next_listing = now + (_LISTING_S if latest else _IDLE_S / 2)
        else:
            for pid in range(self._newest + 1, latest + 1):
                with suppress(OSError):
                    # The quickest way to pass over the rest of a busy machine.
                    if (session := os.getsid(pid)) == pid or session in self._sessions:
                        self._discover(pid)
        self._newest = latest
        if due := [each for each in self._followed.values() if each.next_look <= now]:
            for each in due:
                self._look_at(each)
            self._awaited = [f for f in self._followed.values() if f.parent and f.parent.only_waits]
        self._next_look = min([self._next_listing, *(f.next_look for f in self._followed.values())])

    def _discover_all(self) -> None:
        with suppress(OSError):
            before, self._listed = self._listed, table.pids()
            for pid in sorted(self._listed - before):
                with suppress(OSError):
                    self._discover(pid)

    def _discover(self, pid: int, tries: int = _TRIES, *, is_agents: bool = False) -> None:
        if pid in self._followed or (parent := table.parent_of(pid)) is None:
            return
        if is_agents and parent != os.getpid():
            with suppress(OSError):
                # What else adopts an orphan is older than this process, and none of the agent's.
                if parent in self._followed or table.is_newer(parent, os.getpid()):
                    self._known(parent)
        if is_agents or parent in self._followed:
            self._add(Followed(pid, self._followed.get(parent)))
        elif self._mark and self._mark in (variables := table.variables_of(pid)):
            self._add(Followed(pid, None))
        elif self._mark and not variables and tries:
            self._unread[pid] = tries - 1

    def _add(self, process: Followed) -> None:
        self._followed[process.pid], self._next_look = process, 0
        with suppress(OSError):
            self._sessions.add(os.getsid(process.pid))

    def _look_at(self, process: Followed) -> None:
        files = 0
        try:
            process = self._followed[process.pid] = self._described(process)
            is_harmless = process.has_hooks or process.only_waits or process.is_copy
            if process.words and not (is_harmless or _only_starts(process.words)):
                self.unhooked.add(os.path.basename(process.program))
            if process.words and (not process.has_hooks or process.marks_sockets):
                peers, files = self._new_peers(process)
                self._found |= {(process, peer): None for peer in peers}
        except OSError:
            del self._followed[process.pid]
            with suppress(OSError):
                self.privileged |= {*filter(None, [table.privileged_name(process.pid)])}
            for each in process.lineage:
                if each.only_waits:
                    each.busy_until, each.next_look = monotonic() + _BUSY_FOR_S, 0
        process.next_look = monotonic() + self._pause_for(process, files)

    def _pause_for(self, process: Followed, files: int) -> float:
        is_busy = monotonic() < process.busy_until
        if is_busy and (process.is_copy or not process.words):
            return _BUSY_S
        if process.has_hooks:
            return max(_IDLE_S, files * _PAUSE_PER_FILE_S)
        if process.only_waits:
            children = (each for each in self._followed.values() if each is not process)
            if any(each.pid == process.pid for child in children for each in child.lineage):
                return _LISTING_S
        return _BUSY_S if is_busy else max(_USUAL_S, files * _PAUSE_PER_FILE_S)

    def _described(self, process: Followed) -> Followed:
        """Another, if it has become another program."""
        try:
            program = table.program_of(pid := process.pid)
        except PermissionError:
            program = table.name_of(pid)
        if program == process.program and process.words and not process.is_copy:
            return process
        if ((words := table.command_of(pid)), program) == (process.words, process.program):
            return process
        # What it was stays in its lineage: an MCP server's wrapper may become the server.
        new = Followed(pid, process) if process.words else process
        new.program, new.words, new.known = program, words, process.known
        try:
            new.variables = variables = table.variables_of(pid)
        except PermissionError:
            new.variables = variables = new.parent.variables if new.parent else {}
        if new.parent and new.is_copy:
            new.has_hooks = new.parent.has_hooks
        else:
            is_asked = hooks.SESSION in variables or hooks.STANDBY in variables
            new.has_hooks = is_asked and runs_hooks(program, words)
        new.has_hooks &= not new.older
        new.only_waits = bool(re.fullmatch(_ONLY_WAITS, os.path.basename(program)))
        return new

    def _new_peers(self, process: Followed) -> tuple[list[Peer], int]:
        """With the number of its files."""
        (sockets, files), now = table.sockets_of(process.pid), monotonic()
        process.known &= sockets.keys()
        new = {name: sockets[name] for name in sockets.keys() - process.known}
        for name in [*_passing(table.is_marked, process.pid, new)] if process.has_hooks else ():
            process.known.add(name)
            del new[name]
        if new.keys() <= process.unconnected.keys() and (not new or now < process.next_listing):
            return [], files
        peers = table.peers_of(process.pid, new)
        process.known |= peers.keys()
        process.unconnected = {n: process.unconnected.get(n, now) for n in new if n not in peers}
        # Listing them takes a millisecond, and a socket may stay unconnected for good.
        process.next_listing = now + min(1, (now - max(process.unconnected.values() or [now])) / 4)
        made = {name: p for name, p in peers.items() if p and not self._is_playhead(p)}
        if process.has_hooks:
            far = {name: sockets[name] for name in made}
            made = {name: made[name] for name in _passing(_is_native, process.pid, far)}
        # It may only have inherited them.
        for holder in {os.getpid(), *(each.pid for each in process.lineage)} - {process.pid}:
            with suppress(OSError):
                for name in table.sockets_of(holder)[0] if made else ():
                    made.pop(name, None)
        return [*made.values()], files

    def _is_playhead(self, peer: Peer) -> bool:
        return peer.is_local and peer.port == self._own_port
