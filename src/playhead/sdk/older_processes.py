"""The processes that this one started, and that no block captures. Most call nothing.

So one that a block talks to is watched. If it connects to a provider or to another machine, a
recording names it and a replay fails. From then on, a replay sends it nothing.
"""

from __future__ import annotations

import os
import re
import socket
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from playhead import hooks
from playhead.hooks.standby import BARS_HOOKS, RUNS_HOOKS
from playhead.model.errors import RecordingError
from playhead.session.refusals import option_text
from playhead.session.upstreams import is_loopback

if TYPE_CHECKING:
    from subprocess import Popen

    from psutil import Process

    from playhead.runner.agent_run import AgentRun

_PAUSE_S = 0.01
# SSH, mail, DNS, LDAP, and the usual databases and queues. Those are no business of a tape.
_NOT_HTTP = {22, 25, 53, 389, 465, 587, 636, 1433, 1521, 3306, 4222, 5432, 5671, 5672, 6379}
_NOT_HTTP |= {6380, 6432, 6543, 7687, 9042, 9092, 11211, 27017}
# Libraries keep these running and write to them, as GitPython does.
_CALL_NO_API = {"git", "exiftool", "sqlite3", "psql", "mysql", "redis-cli"}
_CAUSE = (
    "that process calls a provider or another machine, and started before the block or in a test"
    " with no tape. Start it inside the block, or in a fixture that the marked test asks for"
)
_LEFT_RUNNING = (
    "it has outlived a test that has no tape. Start it in a fixture that the marked test asks for"
)

left_alone: WeakKeyDictionary[Popen[Any], bool] = WeakKeyDictionary()
"""The processes of a suite that are not captured, and whether each was put on standby."""
_servers: dict[int, Process | None] = {}
"""By port, until another process starts."""
_callers: set[Process] = set()


def forget_ports() -> None:
    _servers.clear()


class Watch:
    def __init__(self, run: AgentRun, in_suite: bool) -> None:
        self._run, self._in_suite = run, in_suite
        self._watched: dict[str, tuple[list[Process], set[Any]]] = {}
        """By name: a process with its descendants, and the connections that they had."""
        self._has_ended = threading.Event()
        self._looking: threading.Thread | None = None
        self._unwatched = [] if in_suite else _workers()
        self._hooked: set[int] = set()

    def before_message(self) -> None:
        """For what `multiprocessing` is about to send. Nothing tells which worker will read it."""
        workers, self._unwatched = self._unwatched, []
        for child in workers:
            import psutil

            with suppress(psutil.Error):
                if not self._run.app.outside.passes(child.name):
                    self._add(child.name, psutil.Process(child.pid))

    def before_input(self, pid: int, words: list[str], is_on_standby: bool) -> None:
        """No tape can answer the calls of a process with no hooks, so a replay gives it no work."""
        import psutil

        from playhead.session.mcp_servers import program_name

        name = program_name(words or ["program"], os.getcwd())
        if pid in self._hooked or name in _CALL_NO_API:
            return
        with suppress(psutil.NoSuchProcess):
            if is_on_standby and any(map(_has_hooks, _tree(psutil.Process(pid)))):
                self._hooked.add(pid)
            else:
                self._admit(name, f"the process {name}", _LEFT_RUNNING)

    def before_call(self, address: str, port: int) -> None:
        """For a request to this machine that is about to leave."""
        if self._run.app.outside.passes(address) or not (server := self._server_at(port)):
            return
        if address not in self._watched:
            import psutil

            # Nothing shows whether it uses a connection that it has already. A fork has ours too.
            if (known := self._add(address, server)) and known - self._outward([psutil.Process()]):
                _callers.add(server)
        if server in _callers:
            self._admit(address, address, _CAUSE)

    def end(self) -> None:
        self._has_ended.set()
        if self._looking:
            self._looking.join()
            self._look()

    def _admit(self, target: str, name: str, cause: str) -> None:
        from playhead.transport.unreadable import admit_older

        if refusal := admit_older(self._run.app, target, name, False, cause):
            raise RecordingError(refusal)

    def _server_at(self, port: int) -> Process | None:
        server = _servers.get(port)
        if port not in _servers:
            among = {p.pid: on for p, on in [*left_alone.items()] if p.returncode is None}
            may_be_one = among if self._in_suite else _may_have_children()
            server = _uncaptured_at(port, among if self._in_suite else None) if may_be_one else None
            _servers[port] = server
        return server if server and server.is_running() else None

    def _add(self, name: str, root: Process) -> set[Any]:
        """Gives its connections to the outside."""
        tree = _tree(root)
        self._watched[name] = tree, (known := self._outward(tree))
        if self._looking is None:
            (looking := threading.Thread(target=self._keep_looking, daemon=True)).start()
            self._looking = looking
        return known

    def _keep_looking(self) -> None:
        while not self._has_ended.wait(_PAUSE_S):
            self._look()

    def _look(self) -> None:
        session = self._run.session
        for name, (tree, known) in tuple(self._watched.items()):
            if not self._outward(tree) - known:
                continue
            _callers.add(tree[0])
            if session.replay.is_recording:
                session.seen.tunnelled[name] = _CAUSE
            else:
                bypass = option_text(session.shell, "bypass", name)
                message = f"{name} made a live call: {_CAUSE} and record again, or use {bypass}."
                session.seen.problems[message] = None

    def _outward(self, tree: list[Process]) -> set[Any]:
        connections = _connections(tree)
        own = _ports(connections)
        return {
            (each.laddr, each.raddr)
            for each in connections
            if each.raddr and each.laddr.port not in own and self._is_outside(each)
        }

    def _is_outside(self, connection: Any) -> bool:
        ip, port = connection.raddr.ip.removeprefix("::ffff:"), connection.raddr.port
        # The parts of a cluster may know each other by this machine's own address.
        if is_loopback(ip) or connection.raddr.ip == connection.laddr.ip:
            return port in _local_ways_out(self._run)
        return port not in _NOT_HTTP and not any(
            ip in _addresses(name) for name in self._run.spec.bypass
        )


def _workers() -> list[Any]:
    """Those of `multiprocessing`, but for a pool's, whose tasks take the block along."""
    processes, executors = map(sys.modules.get, ("multiprocessing", "concurrent.futures.process"))
    managers = [*executors._threads_wakeups] if executors else []
    pooled = {pid for manager in managers for pid in [*manager.processes]}
    active = processes.active_children() if processes else []
    return [each for each in active if each.pid not in pooled and "PoolWorker" not in each.name]


def _local_ways_out(run: AgentRun) -> set[int | None]:
    """The ports of the providers and the proxies on this machine."""
    urls = [each.url for each in tuple(run.upstreams.values())]
    urls += [run.session.environment.get(name, "") for name in ("HTTPS_PROXY", "https_proxy")]
    ports: set[int | None] = set()
    for url in urls:
        with suppress(ValueError):
            ports |= {urlsplit(url).port} if is_loopback(urlsplit(url).hostname or "") else set()
    return ports


_resolved: dict[str, set[str | int]] = {}


def _addresses(name: str) -> set[str | int]:
    if name not in _resolved:
        _resolved[name] = set()
        with suppress(OSError, ValueError):
            found = socket.getaddrinfo(urlsplit(f"//{name}").hostname, None)
            _resolved[name] = {each[4][0] for each in found}
    return _resolved[name]


def _may_have_children() -> bool:
    """Listing them takes a look at every process of the machine."""
    try:
        if hasattr(os, "waitid"):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _uncaptured_at(port: int, among: dict[int, bool] | None) -> Process | None:
    """The child that listens there, or whose descendant does."""
    import psutil

    if port in _ports(_connections([this := psutil.Process()])):
        return None
    for child in this.children():
        with suppress(psutil.Error):
            if hooks.SESSION in child.environ() if among is None else child.pid not in among:
                continue
            for each in _tree(child):
                if port in _ports(_connections([each])):
                    return None if among and among[child.pid] and _has_hooks(each) else child
    return None


def _has_hooks(process: Process) -> bool:
    """For one on standby, where a script may have started any program."""
    import psutil

    with suppress(psutil.Error):
        options = takewhile(lambda word: word.startswith("-"), process.cmdline()[1:])
        is_isolated = any(re.match(BARS_HOOKS, option) for option in options)
        return not is_isolated and bool(re.fullmatch(RUNS_HOOKS, os.path.basename(process.exe())))
    return False


def _tree(root: Process) -> list[Process]:
    import psutil

    with suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return [root]


def _connections(tree: list[Process]) -> list[Any]:
    import psutil

    found: list[Any] = []
    for process in tree:
        with suppress(psutil.Error):
            found += _connections_with(process, _sockets(process.pid))
    return found


@lru_cache(maxsize=256)
def _connections_with(process: Process, sockets: object) -> list[Any]:
    """Linux takes some milliseconds to list them, so that is done only for other sockets."""
    return process.net_connections("tcp")


def _sockets(pid: int) -> object:
    """Where they cannot be listed, a value that equals no other."""
    try:
        with os.scandir(f"/proc/{pid}/fd") as entries:
            files = [os.readlink(entry) for entry in entries]
    except OSError:
        return object()
    return frozenset(file for file in files if file.startswith("socket:"))


def _ports(connections: list[Any]) -> set[int]:
    return {each.laddr.port for each in connections if each.status == "LISTEN"}
