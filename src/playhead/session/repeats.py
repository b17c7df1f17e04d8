"""Noticing an agent that does nothing but send a refused request again."""

import time
from collections import Counter

# SDKs try up to seven times by default, and soon. An agent that waits between its tries may go on
# for minutes, so fewer count once they have taken long.
_MOST_TRIES = 10
_MOST_SLOW_TRIES = 4
_SLOW_S = 20


class RepeatWatch:
    def __init__(self) -> None:
        self._progress = -1
        self._tries: Counter[bytes] = Counter()
        self._since = 0.0

    def is_stuck(self, refused: bytes, progress: int) -> bool:
        """`progress` grows whenever the agent has done anything new."""
        now = time.monotonic()
        if progress != self._progress:
            self._progress, self._since = progress, now
            self._tries.clear()
        self._tries[refused] += 1
        return self._tries[refused] > (
            _MOST_SLOW_TRIES if now - self._since > _SLOW_S else _MOST_TRIES
        )
