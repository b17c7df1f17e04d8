"""What a server does between requests."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from playhead.model.names import DEFAULT_PROJECT
from playhead.server.host import Host
from playhead.store.retention import Retention, retentions
from playhead.store.runs import Runs
from playhead.store.space import IdleLog
from playhead.workspace.places import drop_unneeded

_IDLE_S = 0.5
_SWEEP_EVERY_S = 15
_TIDY_EVERY_S = 600
# A stopping server waits for what is under way.
_REMOVED_AT_ONCE = 1000

_log = logging.getLogger("playhead.server")


class Upkeep:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._idle_log = IdleLog(host.database)

    async def run(self) -> None:
        """Until it is cancelled."""
        await asyncio.gather(
            _every(_IDLE_S, self._fold_log),
            _every(_SWEEP_EVERY_S, self._sweep),
            # A server that is often restarted must still get to it.
            _every(_TIDY_EVERY_S, self._tidy, first_s=0),
        )

    async def _fold_log(self) -> None:
        if self._host.database.is_sqlite and self._idle_log.is_waiting():
            await asyncio.to_thread(self._idle_log.fold)

    async def _sweep(self) -> None:
        await asyncio.to_thread(self._host.sweep)
        until = time.monotonic() + _SWEEP_EVERY_S
        while await asyncio.to_thread(self._host.settle) and time.monotonic() < until:
            pass

    async def _tidy(self) -> None:
        await asyncio.to_thread(self._host.settle, fully=True)
        for project in await asyncio.to_thread(retentions, self._host.database):
            while await asyncio.to_thread(self._remove_some, project):
                pass

    def _remove_some(self, project: str) -> bool:
        """Returns whether more are waiting."""
        runs = Retention(Runs(self._host.database, project))
        if (age_s := runs.retention()) is None:
            return False
        page = runs.old_runs(age_s, _REMOVED_AT_ONCE)
        if gone := runs.remove_old_runs(age_s, [each.run for each in page.runs]):
            self._host.after_removal()
            if project == DEFAULT_PROJECT:
                store = {"PLAYHEAD_STORE": self._host.settings.store}
                drop_unneeded(Runs(self._host.database).with_traces, store, erase=False)
            _log.warning({"event": "old_runs_removed", "project": project, "runs": len(gone)})
        return page.next_cursor is not None


async def _every(
    seconds: float, work: Callable[[], Awaitable[None]], first_s: float | None = None
) -> None:
    await asyncio.sleep(seconds if first_s is None else first_s)
    while True:
        try:
            await work()
        except Exception as error:
            _log.error({"event": "sweep_failed"}, exc_info=error)
        await asyncio.sleep(seconds)
