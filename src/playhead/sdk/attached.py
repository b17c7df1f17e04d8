"""The server's replays that this process has attached an agent to. The agent may be the process."""

import os

from playhead import hooks
from playhead.hooks.routing import SessionRouting

routings: dict[str, SessionRouting] = {}
"""By the URL of each one's proxy."""


def applied() -> SessionRouting | None:
    """That of the replay whose variables are in this process's own environment."""
    return routings.get(os.environ.get(hooks.SESSION, "")) if routings else None
