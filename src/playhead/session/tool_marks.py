"""How a call says which marked tool made it: by a prefix to its path below the session's URL.

A prefix, unlike a header, also reaches a subprocess in its base-URL variables.
"""

import re

_MARK = re.compile(r"/in-tool-(\d{1,16})(?=/|$)")


def with_tool_mark(path: str, order: int) -> str:
    return f"/in-tool-{order}{without_tool_mark(path)[0]}"


def without_tool_mark(path: str) -> tuple[str, int | None]:
    """The rest of the path, and the order of the tool."""
    mark = _MARK.match(path)
    return (path[mark.end() :], int(mark[1])) if mark else (path, None)
