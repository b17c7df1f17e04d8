"""Asks the session before a tool call goes to a stdio MCP server that has no wrapper.

For Node it is a script: `python -I -S mcp_unwrapped.py URL QUESTION` prints why not, if not.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

REFUSED = 409
_ENDED = "This tool call was not sent: its recording or replay has ended."


def is_wrapped(words: list[str]) -> bool:
    """By the hook, or by `playhead mcp wrap`, which may give the server a name."""
    if any(word.endswith("/hooks/mcp_wrapper.py") for word in words):
        return True
    return ("mcp", "wrap") in zip(words, words[1:]) and any("playhead" in word for word in words)  # noqa: B905, RUF007


def check_for(
    pid: int, words: list[str], environment: Mapping[Any, Any], folder: Any
) -> Callable[[Any], None] | None:
    """For what is written to a new process, since only that tells what it is."""
    from playhead.hooks import SESSION

    if is_wrapped(words) and SESSION in environment:
        return None

    def check(data: Any) -> None:
        if _is_tool_call(data):
            import json

            from playhead.hooks.routing import session_url

            where = os.path.abspath(os.fsdecode(folder or ""))
            question = json.dumps({"pid": pid, "command": words, "folder": where})
            if (url := session_url()) and (refusal := _ask(url, question)):
                raise BrokenPipeError(refusal)

    return check


def _is_tool_call(data: Any) -> bool:
    if isinstance(data, str) and data == '"tools/call"':
        return True  # `json.dump` writes piece by piece.
    line = data.encode(errors="replace") if isinstance(data, str) and data[:1] == "{" else data
    if not (isinstance(line, (bytes, bytearray)) and line[:1] == b"{" and b"tools/call" in line):
        return False
    import re

    return b'"jsonrpc"' in line and re.search(rb'"method": ?"tools/call"', line) is not None


def _ask(url: str, question: str) -> str:
    from contextlib import closing
    from http.client import HTTPConnection

    address, _, path = url.partition("://")[2].partition("/")
    with closing(HTTPConnection(address)) as connection:
        connection.request("POST", f"/{path}/unwrapped-mcp", question.encode())
        response = connection.getresponse()
        if response.status == REFUSED:
            return response.read().decode()
        return "" if response.status == 200 else _ENDED


if __name__ == "__main__":
    sys.stdout.buffer.write(_ask(*sys.argv[1:]).encode())
