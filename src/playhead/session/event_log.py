"""Where a session's events are kept, and so what orders and times its records.

This is all that differs between a session on a laptop and one that a server's processes share.
"""

import time
from collections.abc import Callable
from itertools import count
from typing import Protocol

from playhead.model.records import Call
from playhead.replaying.events import Event
from playhead.replaying.machine import Replay


class EventLog(Protocol):
    def claim(self, replay: Replay, event: Event | None) -> None:
        """Move the replay on. Nothing may act on a decision before its event is claimed.

        A shared log raises if another process has moved it first. None stands for a decision that
        changes nothing, but must rest on the current state.
        """

    def append(self, replay: Replay, event: Event) -> None:
        """For an event that rests on no decision, and so holds whatever came before it."""

    async def run_alone(self, write: Callable[[], None]) -> None:
        """Run what stores a live call, while nothing else uses the session."""

    def next_order(self) -> int: ...

    def now_us(self) -> int: ...

    def skip_to(self, moment_us: int) -> None:
        """Put the clock forward past a replayed step, which took no time."""

    def note_answer(self, call: Call) -> None:
        """The agent has had this answer from this process."""

    def new_answers(self) -> list[Call]:
        """What the agent has had since the last look, from any process, in order."""

    def lost_copies(self) -> dict[int, int]:
        """By order, each served step whose copy a process did not live to store."""


class MemoryEventLog:
    def __init__(self) -> None:
        self._orders = count()
        self._zero_ns = time.monotonic_ns()
        self._answers: list[Call] = []

    def claim(self, replay: Replay, event: Event | None) -> None:
        if event is not None:
            replay.apply(event)

    def append(self, replay: Replay, event: Event) -> None:
        replay.apply(event)

    async def run_alone(self, write: Callable[[], None]) -> None:
        write()

    def next_order(self) -> int:
        return next(self._orders)

    def now_us(self) -> int:
        return (time.monotonic_ns() - self._zero_ns) // 1000

    def skip_to(self, moment_us: int) -> None:
        self._zero_ns -= max(moment_us - self.now_us(), 0) * 1000

    def note_answer(self, call: Call) -> None:
        self._answers.append(call)

    def new_answers(self) -> list[Call]:
        answers, self._answers = self._answers, []
        return answers

    def lost_copies(self) -> dict[int, int]:
        return {}
