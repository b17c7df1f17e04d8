"""Remembers what has matched, so that a long run is not compared again on each step."""

from collections.abc import Iterable, Iterator, Sequence

from playhead.compare.mismatch import Difference
from playhead.compare.renaming import Name, Renaming


class MatchCache:
    """Pairs of digests, each with the names under which it matched."""

    def __init__(self, renaming: Renaming | None) -> None:
        self._renaming = renaming
        self._pairs: dict[tuple[bytes, bytes], Sequence[Name]] = {}

    def holds(self, recorded: bytes, got: bytes) -> bool:
        names = self._pairs.get((recorded, got))
        if self._renaming is None:
            return recorded == got or names is not None
        # Equal text may still break a renaming, so it too is compared once.
        return names is not None and self._renaming.holds(names)

    def remember(
        self,
        digests: tuple[bytes, bytes],
        differences: Iterable[Difference],
        draft: Renaming | None,
        system: bool = False,
    ) -> Iterator[Difference]:
        """Passes the differences on. If there are none, the pair has matched."""
        matched = True
        for difference in differences:
            matched = False
            yield difference
        if matched:
            names = draft.names if draft else []
            self._pairs[digests] = [name for name in names if system or not name.fleeting]
