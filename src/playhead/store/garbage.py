"""A tape's steps are in cycles, and large ones are too few to start the collector."""

import gc

from playhead.model.limits import MIB

_MOST_UNCOLLECTED = 32 * MIB
_uncollected = 0


def note_parsed(size: int) -> None:
    global _uncollected
    _uncollected += size


def collect_if_due() -> None:
    global _uncollected
    if _uncollected > _MOST_UNCOLLECTED:
        _uncollected = 0
        gc.collect()
