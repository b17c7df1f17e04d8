"""Which marked tool is running here, so that the calls that it makes can say so.

Tasks inherit a context variable by themselves. Threads, pools, subprocesses and `http.client` are
wrapped, once a marked tool first runs in a recording.
"""

import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from playhead.session.tool_marks import with_tool_mark, without_tool_mark


class RunningTool(NamedTuple):
    session_url: str
    order: int


_running: ContextVar[RunningTool | None] = ContextVar("playhead_running_tool", default=None)
# For a subprocess: the session's URL with the mark of the tool that started it.
_INHERITED = "PLAYHEAD_TOOL_URL"


def running_order(session_url: str) -> int | None:
    if tool := _running.get():
        return tool.order if tool.session_url == session_url else None
    inherited = os.environ.get(_INHERITED, "")
    return without_tool_mark(inherited.removeprefix(session_url))[1]


@contextmanager
def running(tool: RunningTool | None) -> Iterator[None]:
    token = _running.set(tool)
    try:
        yield
    finally:
        _running.reset(token)


def marked_url(url: str) -> str | None:
    """None unless a tool is running, and the URL leads to its session."""
    tool = _running.get()
    return tool and _marked(url, tool.session_url, tool.order)


def _marked(target: str, base: str, order: int) -> str | None:
    if not target.startswith(f"{base}/"):
        return None
    return base + with_tool_mark(target[len(base) :], order)


@cache
def follow_tools() -> None:
    _wrap_threads()
    _wrap_subprocesses()
    _wrap_http_client()


def _bound(function: Callable[..., Any]) -> Callable[..., Any]:
    tool = _running.get()

    def run(*arguments: Any, **options: Any) -> Any:
        with running(tool):
            return function(*arguments, **options)

    return run


def _wrap_threads() -> None:
    start = threading.Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def start_thread(self: Any) -> None:
        if _running.get():
            self.run = _bound(self.run)
        start(self)

    @wraps(submit)
    def submit_work(self: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if _running.get() is None:
            return submit(self, function, *arguments, **options)
        work = _bound(function)
        # A worker that starts now goes on to serve other callers.
        with running(None):
            return submit(self, work, *arguments, **options)

    threading.Thread.start = start_thread  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_work  # type: ignore[method-assign]


def _wrap_subprocesses() -> None:
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_process(self: Any, *arguments: Any, **options: Any) -> None:
        if tool := _running.get():
            given = os.environ if options.get("env") is None else options["env"]
            options["env"] = {
                name: (isinstance(value, str) and marked_url(value)) or value
                for name, value in given.items()
            } | {_INHERITED: tool.session_url + with_tool_mark("", tool.order)}
        start(self, *arguments, **options)

    subprocess.Popen.__init__ = start_process  # type: ignore[method-assign]


def _wrap_http_client() -> None:
    put = HTTPConnection.putrequest

    @wraps(put)
    def putrequest(self: Any, method: str, url: str, *arguments: Any, **options: Any) -> None:
        if tool := _running.get():
            url = _marked(url, urlsplit(tool.session_url).path, tool.order) or url
        put(self, method, url, *arguments, **options)

    HTTPConnection.putrequest = putrequest  # type: ignore[method-assign]
