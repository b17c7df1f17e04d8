"""Tapes that this process has read. All the replays of one run share one."""

import threading
import time
from dataclasses import dataclass
from weakref import WeakValueDictionary

from playhead.model.errors import RunNotFound
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.providers.parse_cache import ParseCache
from playhead.store.database import Database
from playhead.store.digest import Shape
from playhead.store.lines import digest_of_lines
from playhead.store.listing import still_stored
from playhead.store.runs import Runs, StoredRun

# Beside those that replays hold: enough for a client to page through one, or to fork it.
_RECENT = 4
# Someone who reads a long run in the console should not wait for it to load again.
_KEPT_S = 600
_LOCKS = 16


@dataclass(frozen=True, eq=False)
class SharedTape:
    tape: Tape
    parse_cache: ParseCache
    size: int = 0


def shape_of(runs: Runs, found: StoredRun) -> Shape:
    return found.shape or runs.digest(found.pk, found.info).shape


class TapeCache:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held: WeakValueDictionary[tuple[object, ...], SharedTape] = WeakValueDictionary()
        self._recent: dict[int, tuple[float, SharedTape]] = {}
        """By run, the last that was asked for coming last."""
        self._remembering = threading.Lock()
        self._locks = [threading.Lock() for _ in range(_LOCKS)]

    def named(self, runs: Runs, name: str) -> Tape:
        found = runs.find(name)
        if found.shape is None:
            with runs.database.begin() as connection:
                state = encode(found.info), digest_of_lines(connection, found.pk)
            return self._shared(runs, found.pk, found.info, state, None).tape
        tape = self.get(runs, found.pk, found.info, found.shape).tape
        tape.stored_summary = found.summary
        return tape

    def get(self, runs: Runs, pk: int, info: RunInfo, shape: Shape) -> SharedTape:
        """The run as it was when it had that shape."""
        state = (info.outcome, shape.revision, *shape.counts.items())
        return self._shared(runs, pk, info, state, shape.counts)

    def _shared(
        self,
        runs: Runs,
        pk: int,
        info: RunInfo,
        state: tuple[object, ...],
        upto: dict[int, int] | None,
    ) -> SharedTape:
        key = (pk, *state)
        with self._locks[pk % _LOCKS]:
            shared = self._held.get(key)
            if shared is None:
                parse_cache = ParseCache()
                held = runs.read(pk, info, parse_cache, upto)
                if upto and sum(held.counts.values()) < sum(upto.values()):
                    raise RunNotFound(f"The run {info.run!r} was removed just now.")
                shared = self._held[key] = SharedTape(held.tape, parse_cache, held.size)
        with self._remembering:
            self._recent.pop(pk, None)
            self._recent[pk] = time.monotonic(), shared
            while len(self._recent) > _RECENT or (
                len(self._recent) > 1
                and sum(each.size for _, each in self._recent.values()) > self._most_bytes
            ):
                del self._recent[next(iter(self._recent))]
        return shared

    def forget_unused(self, database: Database) -> None:
        """Also lets go of what was removed or erased, by any process."""
        with self._remembering:
            asked, oldest = list(self._recent), time.monotonic() - _KEPT_S
        gone = set(asked) - still_stored(database, asked) if asked else set()
        with self._remembering:
            self._recent = {
                pk: each for pk, each in self._recent.items() if each[0] > oldest and pk not in gone
            }
