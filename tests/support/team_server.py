"""A real `playhead serve` on a free loopback port."""

import json
import os
import re
import signal
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from playhead.store.database import Database
from playhead.store.keys import Keys

from .warm import COMMANDS, PLAYHEAD

_NOT_INHERITED = ("PLAYHEAD_", "OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")
_PATIENCE_S = 60


class TeamServer:
    """Starts at once. `with` or `ready` waits for it, so that several can start together."""

    def __init__(self, store, env=None, workers=1, warm=COMMANDS):
        self.store = str(store)
        # A shared server outlives the fixture that cleans each test's environment.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_NOT_INHERITED) and not name.upper().endswith("_PROXY")
        }
        self._folder = tempfile.TemporaryDirectory(prefix="playhead-server-")
        self._log = Path(self._folder.name, "log")
        with self._log.open("ab") as log, open(os.devnull) as nothing:
            self.process = warm.start(
                [PLAYHEAD, "serve", "--port", "0", "--workers", str(workers)],
                {**inherited, "PLAYHEAD_STORE": self.store, **(env or {})},
                (nothing, log, log),
            )

    def __enter__(self):
        try:
            return self.ready()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception):
        self.kill()
        self._folder.cleanup()

    def ready(self):
        deadline = time.monotonic() + _PATIENCE_S
        while not (found := re.search(r"http://127\.0\.0\.1:\d+(?=\s)", self.log)):
            assert self.process.poll() is None, self.log
            assert time.monotonic() < deadline, self.log
            time.sleep(0.02)
        self.url = found[0]
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=_PATIENCE_S)) as link:
            link.request("GET", "/healthz")
            assert link.getresponse().status == 200, self.log
        return self

    def stop(self):
        """Stop gracefully, and wait for that."""
        self.process.terminate()
        self.process.wait(_PATIENCE_S)

    def kill(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def events(self):
        """The structured lines of the log."""
        return [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]

    @property
    def first_key(self):
        """The key that this start printed, or None."""
        found = re.search(r"ph_[0-9a-f]+_[0-9a-f]+", self.log)
        return found and found[0]

    def key(self, project="default", scope="full"):
        with closing(Database(self.store, create=False)) as database:
            return Keys(database).create(project, scope)

    def revoke(self, key):
        with closing(Database(self.store, create=False)) as database:
            Keys(database).revoke(key)
