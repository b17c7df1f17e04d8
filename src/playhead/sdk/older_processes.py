"""The processes that this one started, and that no block captures. Most call nothing.

So one that a block talks to is watched. If it connects to a provider or to another machine, a
recording names it and keeps that name, and no replay sends it anything.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from playhead import hooks
from playhead.model.errors import RecordingError

if TYPE_CHECKING:
    from subprocess import Popen

    from psutil import Process

    from playhead.model.runs import DirectCall
    from playhead.runner.agent_run import AgentRun

# Libraries keep these running and write to them, as GitPython does.
_CALL_NO_API = {"git", "exiftool", "sqlite3", "psql", "mysql", "redis-cli"}
_PASSING_THREADS = "Queue._feed", "Pool._handle_", "_ExecutorManagerThread"
_LEFT_RUNNING = (
    "it has outlived a test that has no tape. Start it in a fixture that the marked test asks for"
)

left_alone: WeakKeyDictionary[Popen[Any], bool] = WeakKeyDictionary()
"""The processes that outlast a test, and whether each was given the hooks' variables."""
_servers: dict[int, Process | None] = {}
"""By port, until another process starts."""
_calls: dict[Process, list[DirectCall]] = {}
"""Those that earlier blocks saw a server make."""


def forget_ports() -> None:
    _servers.clear()


class Watch:
    def __init__(self, run: AgentRun, in_suite: bool) -> None:
        self._run, self._in_suite = run, in_suite
        self._watched: dict[Process, str] = {}
        self._workers = [] if in_suite else _workers()
        self._hooked: set[int] = set()

    def before_start(self) -> None:
        """Of a program inside the block, which may ignore the proxy."""
        self._run.restraint.direct.watch.follow_new_children()

    def before_message(self) -> None:
        """For what `multiprocessing` is about to send. Nothing tells which worker will read it."""
        if not self._workers or _only_passes_on(threading.current_thread()):
            return
        for child in self._workers:
            import psutil

            # The number says only how many processes came before it.
            name = re.sub(r"(?<=.)-[\d:]+$", "", child.name)
            with suppress(psutil.Error, ValueError):
                if child.is_alive() and not self._run.app.outside.passes(child.name):
                    self._before_work(psutil.Process(child.pid), name, is_server=False)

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
        import psutil

        from playhead.session.mcp_servers import program_name

        with suppress(psutil.Error):
            if server in self._watched or not self._run.restraint.direct.watch.is_new_child(
                server.pid
            ):
                # Its port may be another in each run.
                name = self._watched.get(server) or program_name(
                    server.cmdline() or ["server"], "."
                )
                self._before_work(server, name, is_server=True)

    def end(self) -> None:
        if self._watched:
            self._run.restraint.direct.end()
            for process, name in self._watched.items():
                _calls[process] = self._calls_of(process, name)

    def _before_work(self, process: Process, name: str, *, is_server: bool) -> None:
        from playhead.runner.direct_calls import OLDER_CAUSE
        from playhead.runner.direct_rules import is_bypassed

        run, direct = self._run, self._run.restraint.direct
        if run.app.outside.passes(name):
            return
        if process not in self._watched:
            self._watched[process] = name
            held = direct.watch.follow_older(name, [each.pid for each in _tree(process)])
            # Nothing shows whether a server uses a connection that it has already.
            judged = (direct.judged(*each) for each in held if is_server)
            _calls.setdefault(process, []).extend(filter(None, judged))
        direct.take_note()
        direct.watch.expect_calls(name)
        for call in self._calls_of(process, name) + self._on_tape(name):
            if is_bypassed(call, run.spec.bypass):
                continue
            if run.session.replay.is_recording:
                direct.note(call)
            else:
                self._admit(name, f"the process {name}, which calls {call.to},", OLDER_CAUSE)

    def _calls_of(self, process: Process, name: str) -> list[DirectCall]:
        made = (call for call in [*self._run.restraint.direct.made] if call.program == name)
        return sorted({*_calls.get(process, ()), *(call for call in made if call.by == "older")})

    def _on_tape(self, name: str) -> list[DirectCall]:
        known_as = self._run.masker.mask_text(name)
        recorded = self._run.tape.info.direct_calls
        return [call for call in recorded if (call.program, call.by) == (known_as, "older")]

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


def _workers() -> list[Any]:
    """Those of `multiprocessing`, but for a pool's, whose tasks take the block along."""
    processes, executors = map(sys.modules.get, ("multiprocessing", "concurrent.futures.process"))
    managers = [*executors._threads_wakeups] if executors else []
    pooled = {pid for manager in managers for pid in [*manager.processes]}
    active = processes.active_children() if processes else []
    return [each for each in active if each.pid not in pooled and "PoolWorker" not in each.name]


def _only_passes_on(thread: threading.Thread) -> bool:
    """It is a queue's or a pool's. An error there would leave the sender waiting for good."""
    job = getattr(thread, "_target", None) or type(thread)
    return getattr(job, "__qualname__", "").startswith(_PASSING_THREADS)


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

    if port in _ports(this := psutil.Process()):
        return None
    for child in this.children():
        with suppress(psutil.Error):
            if among is not None and child.pid not in among:
                continue
            is_given = among[child.pid] if among else hooks.SESSION in child.environ()
            for each in _tree(child):
                if port in _ports(each):
                    return None if is_given and _has_hooks(each) else child
    return None


def _has_hooks(process: Process) -> bool:
    """For one that was given their variables, where a script may have started any program."""
    import psutil

    from playhead.runner.connection_watch import runs_hooks

    with suppress(psutil.Error):
        return runs_hooks(process.exe(), process.cmdline())
    return False


def _tree(root: Process) -> list[Process]:
    import psutil

    with suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return [root]


def _ports(process: Process) -> set[int]:
    import psutil

    with suppress(psutil.Error):
        return {c.laddr.port for c in process.net_connections("tcp") if c.status == "LISTEN"}
    return set()
