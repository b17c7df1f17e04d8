"""What a process keeps of each run that is still being uploaded, within a number of bytes."""

import random
import threading
import time
from typing import Generic, NamedTuple, TypeVar

from sqlalchemy import select

from playhead.store.database import Database
from playhead.store.schema import runs

T = TypeVar("T")

_IDLE_S = 600
_KEYS_PER_QUERY = 10_000


class _Use(NamedTuple):
    size: int
    at: float


class UploadCache(Generic[T]):
    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database = database
        self._free = most_bytes
        self._lock = threading.Lock()
        self._kept: dict[int, tuple[T, _Use]] = {}

    def take(self, pk: int) -> T | None:
        with self._lock:
            return self._drop(pk)

    def keep(self, pk: int, value: T, size: int) -> None:
        """The newest stays whatever its size."""
        with self._lock:
            self._drop(pk)
            self._free -= size
            while self._free < 0 and self._kept:
                # Recordings take turns, so the least recent is the very one that comes next.
                self._drop(random.choice(list(self._kept)))
            self._kept[pk] = value, _Use(size, time.monotonic())

    def sweep(self) -> None:
        """Let go of those that are idle, or that any process has ended or removed."""
        with self._lock:
            held, oldest = set(self._kept), time.monotonic() - _IDLE_S
            in_use = [pk for pk, (_, use) in self._kept.items() if use.at > oldest]
        if in_use:
            still_open = select(runs.c.pk).where(
                runs.c.pk.in_(in_use[-_KEYS_PER_QUERY:]), ~runs.c.ended
            )
            with self._database.begin() as connection:
                held.difference_update(connection.scalars(still_open))
        for pk in held:
            self.take(pk)

    def _drop(self, pk: int) -> T | None:
        if pk not in self._kept:
            return None
        value, use = self._kept.pop(pk)
        self._free += use.size
        return value
