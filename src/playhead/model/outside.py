"""Which tool step made each outside call."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from playhead.model.messages import ToolCall
from playhead.model.records import OutsideCall, OutsideRequest, ToolRun
from playhead.model.values import Json, as_text

# The client makes all other MCP requests for itself, whatever tool is running.
_MCP_FOR_TOOLS = ("tools/call", "resources/read", "prompts/get")
_MOST_COMPARED = 64


class ToolWindow(NamedTuple):
    """A tool runs between the answer that asks for it and the request that carries its result."""

    step: int
    call: ToolCall
    run: ToolRun | None
    opens: int
    closes: float
    """Both are orders of records."""


def may_be_a_tools(request: OutsideRequest) -> bool:
    return request.protocol == "http" or request.method in _MCP_FOR_TOOLS


def assign_to_tools(
    calls: Sequence[OutsideCall], windows: Iterable[ToolWindow]
) -> Iterator[tuple[OutsideCall, int]]:
    """Each call that a tool made, with that tool's step."""
    coming = sorted(windows, key=lambda window: -window.opens)
    marked = {window.run.order: window.step for window in coming if window.run}
    running: list[ToolWindow] = []
    made: Counter[int] = Counter()
    for call in calls:
        while coming and coming[-1].opens < call.order:
            running.append(coming.pop())
        running = [
            tool
            for tool in running
            if tool.closes > call.order and (tool.run is None or call.start_us <= tool.run.end_us)
        ][-_MOST_COMPARED:]
        if call.inside is not None:
            step = marked.get(call.inside)
        else:
            step = _likeliest(call.request, running, made)
        if step is not None:
            made[step] += 1
            yield call, step


def _likeliest(
    request: OutsideRequest, running: list[ToolWindow], made: Counter[int]
) -> int | None:
    if not running or not may_be_a_tools(request):
        return None
    if len(running) == 1:
        return running[0].step
    text = as_text([request.address, request.query, request.body])

    def likelihood(tool: ToolWindow) -> tuple[int, ...]:
        # Clients put the server's name before a tool's, and may change its dashes.
        name, address = tool.call.name.replace("-", "_"), request.address.replace("-", "_")
        is_named = request.is_mcp_tool and name.endswith(address)
        shared = sum(len(value) for value in _leaves(tool.call.arguments) if value in text)
        # Of tools that run inside each other, the innermost opened last.
        return is_named, shared, tool.opens, -made[tool.step], -tool.step

    return max(running, key=likelihood).step


def _leaves(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _leaves(inner)
    else:
        yield as_text(value)
