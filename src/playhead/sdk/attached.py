"""The server's replays that this process has attached an agent to. The agent may be the process."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from playhead import hooks
from playhead.hooks.routing import SessionRouting

if TYPE_CHECKING:
    from playhead.runner.direct_calls import DirectCalls

routings: dict[str, SessionRouting] = {}
"""By the URL of each one's proxy."""
filtered: dict[str, DirectCalls] = {}
"""The same for those whose agents are to start under a filter."""


def applied() -> SessionRouting | None:
    """That of the replay whose variables are in this process's own environment."""
    return routings.get(os.environ.get(hooks.SESSION, "")) if routings else None
