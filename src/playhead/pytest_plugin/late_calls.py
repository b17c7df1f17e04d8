"""Calls that come after their test, or between tests. They are refused, and fail the run."""

import atexit
import os
import sys
from functools import partial

from playhead.model.values import printable
from playhead.sdk.between import between
from playhead.transport.endpoint import endpoint


class LateCalls:
    def __init__(self) -> None:
        self._tests: list[str] = []
        atexit.register(self._fail_at_exit, os.getpid())

    def watch(self, session_url: str, test: str) -> None:
        endpoint().on_late_call[session_url] = partial(self._tests.append, test)

    def take(self) -> list[str]:
        """The lines for the calls that have come since this was last asked."""
        tests = [self._tests.pop(0) for _ in range(len(self._tests))]
        return [
            f"{printable(test)}: a thread, task or process made a call after the test had ended."
            " It was not sent. Wait for it before the test ends."
            for test in dict.fromkeys(tests)
        ] + [
            f"Something that the tests share called {printable(name)} outside any test. No tape has"
            " that call, so it was not sent. Make it inside a test or a function fixture, or name"
            " its host or server in `bypass` under [tool.playhead]."
            for name in between.take_refused()
        ]

    def _fail_at_exit(self, pid: int) -> None:
        """Python waits for threads only after pytest has chosen its exit status."""
        if pid == os.getpid() and (lines := self.take()):
            sys.stdout.flush()
            print(*lines, sep="\n", file=sys.stderr, flush=True)
            endpoint().remove_folder()
            os._exit(1)
