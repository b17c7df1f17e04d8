"""Writes a try's run off the event loop."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from msgspec import structs

from playhead.model.errors import RunErased, RunNotFound
from playhead.model.records import Call
from playhead.model.runs import Outcome, RunInfo
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.tape_files.writer import Destination, RunWriter


class Store(Protocol):
    def begin(self, info: RunInfo) -> Destination: ...


class Saving:
    """One thread does every write in order, so a cancelled try cannot end its run mid-write."""

    def __init__(self, store: Store, info: RunInfo, masker: Masker) -> None:
        self._info = info
        self._thread = ThreadPoolExecutor(1)
        self._writer = self._thread.submit(lambda: RunWriter(store.begin(info), masker))
        self._writes: list[Future[None]] = []

    async def begun(self) -> None:
        await asyncio.shield(asyncio.wrap_future(self._writer))

    def add(self, call: Call) -> None:
        """Raises if the run has been removed, so that nothing more is sent for it."""
        if isinstance(failure := self._writer.result().failure, RunErased | RunNotFound):
            raise failure
        self._writes.append(self._thread.submit(self._write, call))

    async def end(self, outcome: Outcome, stopped: str | None = None) -> Tape | None:
        """A run with no calls is not kept."""
        ending = self._thread.submit(self._end, outcome, stopped)
        self._thread.shutdown(wait=False)
        return await asyncio.shield(asyncio.wrap_future(ending))

    def _write(self, call: Call) -> None:
        writer = self._writer.result()
        writer.add(call)
        writer.commit()

    def _end(self, outcome: Outcome, stopped: str | None) -> Tape | None:
        writer = self._writer.result()
        for write in self._writes:
            write.result()
        if writer.empty:
            writer.destination.discard()
            return None
        info = structs.replace(self._info.stopped_by(stopped), outcome=outcome)
        tape = writer.tape(info, ParseCache())
        writer.finish(tape)
        return tape
