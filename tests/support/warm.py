"""The warm processes from which tests start commands, servers and agents. See `forks`."""

import atexit
import fcntl
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import certifi

from . import forks

PLAYHEAD = Path(sys.executable).with_name("playhead")
PYTEST = PLAYHEAD.with_name("pytest")
# Without -P this folder is on the path, and its modules hide libraries of the same names.
_PYTHON = [sys.executable, "-P"]
# What Python or a library reads as it loads. A fork would not see a change to these.
_READ_AT_START = ("PYTHON", "LANG=", "LC_", "TZ", "TMPDIR", "PROMETHEUS")
_SCRATCH = "PLAYHEAD_TEST_SCRATCH"


@cache
def scratch():
    """The workers of one run share it, and so the warm processes and Node's compiled code."""
    if _SCRATCH not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="playhead-tests-")
        atexit.register(folder.cleanup)
        os.environ[_SCRATCH] = folder.name
    return Path(os.environ[_SCRATCH])


@cache
def quick_starts():
    """Variables that spare each new client and each Node process some work."""
    # No test calls a public host, and loading the usual trust store takes longer than most calls.
    bundle, path = Path(certifi.where()).read_text(), scratch() / "certificate.pem"
    if not path.exists():
        path.write_text(bundle[: bundle.index(ssl.PEM_FOOTER) + len(ssl.PEM_FOOTER)] + "\n")
    return {
        "SSL_CERT_FILE": str(path),
        "NODE_EXTRA_CA_CERTS": str(path),
        "NODE_COMPILE_CACHE": str(scratch() / "node"),
    }


class Warm:
    """The first worker that needs it starts it, and it ends with that one. Workers end together."""

    def __init__(self, name, modules, env=None):
        self._name, self._modules, self._env = name, modules.split(), env or {}
        self._settings = _start_settings(os.environ | quick_starts())

    @property
    def address(self):
        address = scratch() / self._name
        with address.with_suffix(".lock").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if not address.exists():
                self._start(str(address))
        return str(address)

    def _start(self, address):
        inherited = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        inherited[_SCRATCH] = str(scratch())
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            process = subprocess.Popen(
                [*_PYTHON, forks.__file__, "serve", str(listener.fileno()), *self._modules],
                env=inherited | self._settings | self._env,
                stdin=subprocess.PIPE,
                # A fork keeps what Python found out about this stream, such as whether it seeks.
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        atexit.register(process.communicate)

    def command(self, script, *arguments):
        """For another program to start. The script gets its streams, and ends when it does."""
        return [*_PYTHON, "-S", forks.__file__, self.address, str(script), *arguments]

    def start(self, arguments, env, streams, cwd=None):
        """`arguments` begin with a script's path. `streams` are three open files."""
        if _start_settings(env) == self._settings:
            return forks.Fork(self.address, arguments, env, cwd, [it.fileno() for it in streams])
        pipes = dict(zip(("stdin", "stdout", "stderr"), streams, strict=True))
        return subprocess.Popen(
            [*_PYTHON, *arguments], env=env, cwd=cwd, start_new_session=True, **pipes
        )

    def run(self, arguments, env, cwd=None, input=""):
        """As `subprocess.run` with text and captured output."""
        (stdin, feed), (out, stdout), (err, stderr) = _pipe(), _pipe(), _pipe()
        with stdin, stdout, stderr:
            process = self.start(arguments, env, (stdin, stdout, stderr), cwd)
        with out, err, ThreadPoolExecutor(3) as threads:
            threads.submit(_write_all, feed, input)
            try:
                printed = list(threads.map(lambda stream: stream.read(), (out, err)))
                return subprocess.CompletedProcess(arguments, process.wait(), *printed)
            except BaseException:
                # A test that timed out must not wait for the pipes to close.
                os.killpg(process.pid, signal.SIGKILL)
                raise


def _start_settings(env):
    found = {name: value for name, value in env.items() if f"{name}=".startswith(_READ_AT_START)}
    # A fork takes up the path, but does not run what Python would find there as it starts.
    folders = found.get("PYTHONPATH", "").split(os.pathsep)
    if not any(Path(each, "sitecustomize.py").exists() for each in folders):
        found.pop("PYTHONPATH", None)
    return found


def _pipe():
    reading, writing = os.pipe()
    return open(reading), open(writing, "w")


def _write_all(file, text):
    with file:
        file.write(text)


COMMANDS = Warm("commands", "pytest tests.support.preload:libraries tests.support.preload:product")
