"""Which marked tool is running here, so that the calls that it makes can say so."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from playhead.hooks import TOOL
from playhead.sdk.threads import holding, inherited_variable
from playhead.session.tool_marks import with_tool_mark, without_tool_mark


class RunningTool(NamedTuple):
    session_url: str
    order: int


_running: ContextVar[RunningTool | None] = inherited_variable("playhead_running_tool")
observers: list[Callable[[bool], None]] = []
"""Each is told when a tool begins, and with False when it ends."""


def running_order(session_url: str) -> int | None:
    if tool := _running.get():
        return tool.order if tool.session_url == session_url else None
    return without_tool_mark(os.environ.get(TOOL, "").removeprefix(session_url))[1]


@contextmanager
def running(tool: RunningTool) -> Iterator[None]:
    for tell in observers:
        tell(True)
    try:
        with holding(_running, tool):
            yield
    finally:
        for tell in observers:
            tell(False)


def marked_url(url: str) -> str | None:
    """None unless a tool is running, and the URL leads to its session."""
    tool = _running.get()
    if tool is None or not url.startswith(f"{tool.session_url}/"):
        return None
    return tool.session_url + with_tool_mark(url[len(tool.session_url) :], tool.order)


def marked_variables(environment: Mapping[Any, Any]) -> dict[str, str]:
    """What to change for a process that the running tool starts, if one is running."""
    if (tool := _running.get()) is None:
        return {}
    urls = {name: marked_url(url) for name, url in environment.items() if isinstance(url, str)}
    marked = {name: url for name, url in urls.items() if url}
    return marked | {TOOL: tool.session_url + with_tool_mark("", tool.order)}
