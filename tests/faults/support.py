"""Processes to do harm to, and traffic that knows what it was promised."""

import os
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPException
from itertools import count
from pathlib import Path

from tests.server.caller import Caller
from tests.support import needs
from tests.support.team_server import TeamServer
from tests.support.warm import Warm
from tests.support.wire import DONE, assistant, chat, command, opened, user

WHOLE, slow = needs.WHOLE, needs.slow
SEED = needs.SEED
VICTIM = Path(__file__).with_name("victim.py")
AGENT = [sys.executable, "-IS", str(VICTIM.with_name("agent.py"))]
PATIENCE_S = 60
_MARK = struct.Struct("?d")

# With Playhead itself loaded, a victim spends its life at work.
LOADED = Warm(
    "faults",
    """tests.support.preload:libraries
    playhead.cli playhead.cli.launch playhead.cli.summaries playhead.cli.suite_listing
    playhead.transport.server playhead.server.front playhead.server.process
    playhead.importers.importing playhead.tape_tests.suite
    playhead.tape_tests.accepting""",
)


def run(*arguments, **env):
    return LOADED.run([VICTIM, *map(str, arguments)], os.environ | env)


@contextmanager
def serving(env, key=None):
    """A caller of a new server on this test's store."""
    with TeamServer(os.environ["PLAYHEAD_STORE"], env, warm=LOADED) as server:
        yield Caller(server, "default", key or server.key())


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.005)
    return result


class Victim:
    """A command whose standard input is `link`. Leaving the block kills its process group."""

    def __init__(self, *arguments, **env):
        self.link, theirs = socket.socketpair()
        self._output = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        with theirs:
            streams = theirs, self._output, self._output
            self.process = LOADED.start([VICTIM, *map(str, arguments)], os.environ | env, streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.link.close()
        self._output.close()

    @property
    def output(self):
        return Path(self._output.name).read_text()

    def kill(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()

    def finish(self):
        self.link.close()
        return self.process.wait(PATIENCE_S)

    def marks(self):
        """For `victim.watch`: whether a call began or ended, and when."""
        while mark := self.link.recv(_MARK.size, socket.MSG_WAITALL):
            yield _MARK.unpack(mark)


@contextmanager
def gateway(*arguments, **env):
    """A command whose agent only waits for `finish`, and the base URL that it was given."""
    agent = "sh", "-c", 'echo "$OPENAI_BASE_URL" >&0; exec cat'
    with Victim(*arguments, "--", *agent, **env) as victim:
        with victim.link.makefile() as lines:
            url = lines.readline().strip()
        assert url, victim.output
        yield victim, url


class Load:
    """Threads that each call `act(number)` again and again, until stopped or cut off."""

    def __init__(self, act, threads=3):
        self.done, self.cut, self._errors = 0, 0, []
        self._act, self._numbers, self._stopped = act, count(), False
        self._threads = [threading.Thread(target=self._work) for _ in range(threads)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped = True
        for thread in self._threads:
            thread.join()
        if self._errors:
            raise self._errors[0]

    def advance(self, rounds):
        goal = self.done + rounds
        eventually(lambda: self.done >= goal or self._errors)

    def _work(self):
        try:
            while not self._stopped:
                self._act(next(self._numbers))
                self.done += 1
        except ConnectionRefusedError:
            pass
        except (OSError, HTTPException):
            self.cut += 1
        except Exception as error:
            self._errors.append(error)


class Talker:
    """Holds conversations of two turns, half of them streamed, and notes each whole answer."""

    def __init__(self, base, key=""):
        self.answered, self.refused = set(), []
        self._options = {"base": base, "headers": {"authorization": f"Bearer {key}"}}

    def __call__(self, number):
        messages = []
        for turn in range(2):
            question = f"question {number}.{turn}."
            body = chat(*messages, question, stream=number % 2 == 0)
            with opened(body, **self._options) as response:
                if response.status != 200:
                    self.refused.append((response.status, response.read()))
                    return
                # As an SDK does, a reader of a stream stops at its last event.
                if not (
                    DONE.strip() in map(bytes.strip, response)
                    if body["stream"]
                    else response.read()
                ):
                    raise ConnectionResetError
            self.answered.add(f"You said: {question}")
            messages += [user(question), assistant(f"You said: {question}")]

    def check(self, name):
        steps = command("show", name, "--json").json["steps"]
        lost = self.answered - {step["output"] for step in steps if step["status"] == "ok"}
        assert self.answered
        assert not lost, f"{name} has lost {sorted(lost)}"
