"""The optional parts of an install, and the command that adds one."""

import json
import os
import shlex
import sys
from importlib.util import find_spec
from typing import Literal
from urllib.parse import unquote, urlsplit

from playhead.model.errors import UsageError

Extra = Literal["server", "postgres", "mcp"]

_MODULES = {
    "server": ("jinja2", "litestar", "opentelemetry.proto", "prometheus_client"),
    "postgres": ("psycopg",),
    "mcp": ("mcp", "mcp.server.mcpserver"),
}


def require_extra(extra: Extra, feature: str) -> None:
    if not all(find_spec(name.split(".")[0]) and find_spec(name) for name in _MODULES[extra]):
        raise UsageError(
            f"{feature} needs Playhead's `{extra}` extra. Install it with: {_install_line(extra)}"
        )


def _install_line(extra: Extra) -> str:
    """It never asks an index for `playhead`: a package of that name there is someone else's."""
    from importlib.metadata import distribution

    installed = distribution("playhead")
    command = [sys.executable, "-m", "pip", "install"]
    if (installed.read_text("INSTALLER") or "").strip() == "uv":
        command = ["uv", "pip", "install", "--python", sys.executable]
    source = json.loads(installed.read_text("direct_url.json") or "{}")
    url = source.get("url", "")
    path = unquote(urlsplit(url).path)
    if not url or (url.startswith("file:") and not os.path.exists(path)):
        # With its source gone, the extra's own packages are named.
        listed = (each.partition(";") for each in installed.requires or ())
        return shlex.join(command + [name.strip() for name, _, when in listed if extra in when])
    if source.get("dir_info", {}).get("editable"):
        return shlex.join([*command, "-e", f"{path}[{extra}]"])
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := source.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return shlex.join([*command, f"playhead[{extra}] @ {url}"])
