"""A replay's events as numbered rows, which all the processes of a server share."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from msgspec import structs

from playhead.model.errors import ApiError, PlayheadError, RunEnded, UsageError
from playhead.model.limits import Limits
from playhead.model.records import Call
from playhead.replaying.events import (
    Began,
    Event,
    OutsideKept,
    OutsideMade,
    Refuse,
    Rewrote,
    Served,
    ToolServed,
)
from playhead.replaying.machine import Replay
from playhead.server.errors import no_replay, unauthorized
from playhead.store.replays import Replays, WouldWait

T = TypeVar("T")

_REFUSALS_KEPT = 1000
_OTHERS_DENIED = "other calls", "there were too many to name."
_LONGEST = 1000
# A record's order follows from the number of the event before it, so no two processes share one.
_RECORDS_PER_EVENT = 1024


class _MovedOn(Exception):
    """Another process claimed an event first, so the decision must be made again."""


class SqlEventLog:
    def __init__(
        self,
        replays: Replays,
        replay_pk: int,
        limits: Limits,
        start_us: int,
        replayed_us: int,
        read_copies: Callable[[], list[Call]] | None,
    ) -> None:
        """`read_copies` gives the calls that a fork's run has gained, from any process."""
        self.lock = threading.Lock()
        self._replays, self._pk, self._limits = replays, replay_pk, limits
        self._start_us, self._read_copies = start_us, read_copies
        self._replayed_us = replayed_us
        self._events = self._steps = self._outside = self._denied = 0
        self._last_order = -1
        self._has_rewrote = False
        self._key_id, self._may_wait = "", True
        self._uncopied: dict[int, int] = {}
        self._copied: set[int] = set()
        self._unreported: set[int] = set()
        """The orders of the live outside calls whose answers have yet to come."""
        self._answers: list[Call] = []

    @property
    def has_begun(self) -> bool:
        return self._steps > 0

    def act(self, key_id: str, action: Callable[[], T], may_wait: bool = True) -> T:
        """Run `action` on the current state, again if need be. May raise WouldWait if told to."""
        if not self.lock.acquire(blocking=may_wait):
            raise WouldWait
        try:
            self._key_id, self._may_wait = key_id, may_wait
            while True:
                with suppress(_MovedOn):
                    return action()
        finally:
            self._may_wait = True
            self.lock.release()

    def claim(self, replay: Replay, event: Event | None) -> None:
        if isinstance(event, Began):
            self._limits.check_steps(self._steps + 1)
        elif isinstance(event, OutsideMade):
            self._limits.check_steps(self._outside + 1)
            if event.denied:
                name, reason = event.denied if self._denied < _REFUSALS_KEPT else _OTHERS_DENIED
                event = structs.replace(event, denied=(name[:_LONGEST], reason[:_LONGEST]))
        elif isinstance(event, OutsideKept) and event.order not in self._unreported:
            # Stored under any other order, it would take a step's place.
            if self.catch_up(replay):
                raise _MovedOn
            raise UsageError("`ticket` is not that of a live call which waits for its answer.")
        elif isinstance(event, Rewrote) and self._has_rewrote:
            event = None
        elif isinstance(event, Refuse):
            known = replay.refusals
            if len(known) >= _REFUSALS_KEPT or any(each.key == event.key for each in known):
                event = None
            elif event.difference and any(each.difference for each in known):
                # Only the first divergence is ever shown in full.
                event = structs.replace(event, difference=event.difference.brief())
        elif isinstance(event, ToolServed):
            event = structs.replace(event, at_ns=time.time_ns())
        if event and self._replays.claim(
            self._pk, self._events, event, self._key_id, self._may_wait
        ):
            self._apply(replay, event)
        elif self.catch_up(replay) or event:
            raise _MovedOn

    def append(self, replay: Replay, event: Event) -> None:
        # The agent has paid for its answer, and gets it even if the replay is gone by now.
        with suppress(PlayheadError):
            while True:
                with suppress(_MovedOn):
                    return self.claim(replay, event)

    def catch_up(self, replay: Replay) -> bool:
        """Apply the events of other processes. True if there were any."""
        news = self._replays.news(self._pk, self._events, self._key_id)
        if not news.key_is_valid:
            raise unauthorized()
        check_state(news.state)
        for event in news.events:
            self._apply(replay, event)
        if news.state == "ended":
            raise RunEnded("The run that this replay writes has ended, and takes no more steps.")
        return bool(news.events)

    async def run_alone(self, write: Callable[[], None]) -> None:
        def locked() -> None:
            with self.lock:
                write()

        # Shielded, so that an agent that hangs up cannot cancel it while it waits for a thread.
        await asyncio.shield(asyncio.to_thread(locked))

    def next_order(self) -> int:
        self._last_order = max(self._last_order + 1, self._events * _RECORDS_PER_EVENT)
        return self._last_order

    def now_us(self) -> int:
        return max(time.time_ns() // 1000 - self._start_us, 0) + self._replayed_us

    def skip_to(self, moment_us: int) -> None:
        """The clock that all processes share starts past the replayed steps."""

    def note_answer(self, call: Call) -> None:
        """Every process's answers are read back from the store, so that they come in order."""

    def new_answers(self) -> list[Call]:
        """As of the last look for lost copies."""
        answers, self._answers = self._answers, []
        return answers

    def lost_copies(self) -> dict[int, int]:
        for call in self._read_copies() if self._read_copies else ():
            self._answers.append(call)
            self._copied.add(call.order)
        self._uncopied = {at: step for at, step in self._uncopied.items() if at not in self._copied}
        return dict(self._uncopied)

    def _apply(self, replay: Replay, event: Event) -> None:
        if not self._steps and isinstance(event, Served | ToolServed) and event.at_ns:
            # The wait for the agent to start is no part of a fork.
            self._start_us = event.at_ns // 1000
        self._events += 1
        self._has_rewrote |= isinstance(event, Rewrote)
        self._steps += isinstance(event, Began | Served | ToolServed)
        if isinstance(event, OutsideMade):
            self._outside += 1
            self._denied += bool(event.denied)
            if event.fate == "live":
                self._unreported.add(self._events * _RECORDS_PER_EVENT)
        elif isinstance(event, OutsideKept):
            self._unreported.discard(event.order)
        replay.apply(event)
        if self._read_copies and isinstance(event, Served) and not event.attempt:
            self._uncopied[self._events * _RECORDS_PER_EVENT] = event.step


def check_state(state: str | None) -> None:
    if state is None:
        raise no_replay()
    if state == "erased":
        raise ApiError(
            410,
            "replay_erased",
            "A run that this replay held was removed or erased, so it was withdrawn.",
        )
