"""Starts Python scripts as forks of a process that has imported their modules already.

A fork is a real process, with its own pid, environment, streams and exit status. A test of what
is loaded when, or of what happens meanwhile, needs `subprocess` instead.

Run as a script, this file is either that process, or a stand-in for one of its forks.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress


class Fork:
    """The part of `subprocess.Popen` that a test needs. It leads a session of its own."""

    def __init__(self, address, arguments, env, cwd, streams):
        self.args, self.returncode = [os.fspath(each) for each in arguments], None
        self._link = socket.socket(socket.AF_UNIX)
        self._link.connect(address)
        socket.send_fds(self._link, [b"."], streams)
        job = {"arguments": self.args, "env": dict(env), "cwd": os.fspath(cwd or os.getcwd())}
        self._link.sendall(json.dumps(job, default=os.fspath).encode() + b"\n")
        self.pid = self._receive()

    def _receive(self):
        number = self._link.recv(4, socket.MSG_WAITALL)
        assert number, "the warm process has gone"
        return int.from_bytes(number, signed=True)

    def wait(self, timeout=None):
        if self.returncode is None:
            self._link.settimeout(timeout)
            self.returncode = self._receive()
            self._link.close()
        return self.returncode

    def poll(self):
        try:
            return self.wait(0)
        except BlockingIOError:
            return None

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def serve(listener, modules):
    """Returns only in a fork, with what it is to run. It calls each `module:function` first."""
    import gc
    import pkgutil
    import select

    gc.disable()
    sys.path.append(os.path.abspath(f"{__file__}/../../.."))
    for name in modules:
        if ":" in name:
            pkgutil.resolve_name(name)()
        else:
            __import__(name)
    # A fork finds and loads the tests' modules only as a new process would.
    sys.path.pop()
    for name in [name for name in sys.modules if name.partition(".")[0] == "tests"]:
        del sys.modules[name]
    # A collection would copy every page that it visits.
    gc.freeze()
    gc.enable()
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    links = {}
    # Standard input ends with the process that started this one.
    while 0 not in (ready := select.select([0, listener, woken, *links.values()], [], [])[0]):
        # Whoever waited for these has gone.
        for pid in [pid for pid, link in links.items() if link in ready]:
            _kill(pid)
        if woken in ready:
            woken.recv(4096)
            while links and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with links.pop(ended[0]) as link:
                    _send(link, os.waitstatus_to_exitcode(ended[1]))
        if listener in ready:
            link, _ = listener.accept()
            streams = socket.recv_fds(link, 1, 3)[1]
            with link.makefile("rb") as lines:
                job = lines.readline()
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (listener, woken, wake, *links.values()):
                    each.close()
                return _become(json.loads(job), streams, link)
            links[pid] = link
            for stream in streams:
                os.close(stream)
    # If the worker has crashed, another starts this process again.
    with suppress(OSError):
        os.unlink(listener.getsockname())
    for pid in links:
        _kill(pid)
    os._exit(0)


def _become(job, streams, link):
    os.setsid()
    with link:
        _send(link, os.getpid())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    if folders := os.environ.get("PYTHONPATH"):
        sys.path[:0] = map(os.path.abspath, folders.split(os.pathsep))
    return job["arguments"]


def _kill(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def _send(link, number):
    with suppress(OSError):
        link.sendall(number.to_bytes(4, signed=True))


def _run(arguments):
    import atexit
    import runpy
    import threading

    sys.argv, status = arguments, 0
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            raise
        status = stop.code or 0
    # As Python ends, less the unloading of modules, which takes longer than most commands.
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        _run(serve(socket.socket(fileno=int(sys.argv[2])), sys.argv[3:]))
    sys.exit(Fork(sys.argv[1], sys.argv[2:], os.environ, None, [0, 1, 2]).wait())
