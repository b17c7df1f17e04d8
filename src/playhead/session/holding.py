"""Holds back a fork's branch that has run ahead of another, since replayed answers take no time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_S = 10.0
_ASK_AGAIN_S = 0.02


class RunsAhead(Exception):
    """The request is not decided yet. `once_decided` asks again."""


async def once_decided(ask: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await ask()
        except RunsAhead:
            await asyncio.sleep(_ASK_AGAIN_S)


class Patience:
    def __init__(self) -> None:
        self._served, self._until = -1, 0.0

    def lasts(self, served: int) -> bool:
        """It begins anew with each step that is served."""
        if served != self._served:
            self._served, self._until = served, time.monotonic() + PATIENCE_S
        return time.monotonic() < self._until
