"""How the pytest plugin takes charge of a block that replays a tape file inside a test.

Every pytest run loads this, so it imports nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from playhead.runner.agent_run import AgentRun
    from playhead.runner.catalog import RunCatalog
    from playhead.runner.report import Report
    from playhead.session.spec import RunSpec


class Prepared(NamedTuple):
    agent_run: AgentRun
    ended: Callable[[Report, bool], Report] = lambda report, _: report
    """Is told whether the block's own code failed, and gives the report to raise errors for."""


prepare: Callable[[RunCatalog, str, RunSpec], Prepared | None] | None = None
"""Set while a test runs. It takes a file's absolute path, and gives None to leave the block be."""
