"""The secrets that a masker knows, and the quickest way to find them in some bytes."""

import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

from playhead.secrets import search
from playhead.secrets.crowd import Crowd, places_of
from playhead.secrets.search import Found, Secret

# Past this many, one pass over the data is quicker than a search for each.
_MOST_SEARCHES = 64
# Blocks spare ordinary text any search, but take several times the memory of a crowd.
_MOST_BY_BLOCK = 8192


class SecretIndex:
    def __init__(self) -> None:
        self._all: list[Secret] = []
        self._short: list[tuple[bytes, Secret]] = []
        """Each after its literal."""
        self._by_block: defaultdict[int, list[tuple[bytes, Secret]]] = defaultdict(list)
        self._crowd: Crowd | None = None
        """Once there is one, it has them all."""

    def add(self, secret: Secret) -> None:
        self._all.append(secret)
        if self._crowd:
            self._crowd.add(secret)
        elif len(self._short) >= _MOST_SEARCHES or len(self._all) > _MOST_BY_BLOCK:
            self._crowd = Crowd(self._all)
            self._short.clear()
            self._by_block.clear()
        elif blocks := search.blocks_of(literal := search.literal_of(secret.value)):
            for block in blocks:
                self._by_block[block].append((literal, secret))
        else:
            self._short.append((literal, secret))

    def since(self, number: int) -> Iterator[Secret]:
        return takewhile(lambda secret: secret.number >= number, reversed(self._all))

    def find(
        self, data: bytes, part: bytes, words: bytes, since: int = 0, as_it_is: bool = False
    ) -> list[Found]:
        """Where the values stand in `data`, whatever is around them.

        Only those that `part` holds need be found. `words` are that part's `long_words`.
        """
        if self._crowd:
            return [*self._crowd.find(data, since, as_it_is)]
        blocks = self._by_block.keys() & search.blocks_in(words) if words and self._by_block else ()
        likely = {each for block in blocks for each in self._by_block[block]}
        if len(likely) > _MOST_SEARCHES:
            crowd = Crowd(secret for _, secret in (*self._short, *likely))
            return [*crowd.find(data, since, as_it_is)]
        return [
            found
            for literal, secret in (*self._short, *likely)
            if secret.number >= since and literal in part
            for found in search.spans(secret, data, as_it_is)
        ]

    def unfinished(self, text: bytes) -> Iterator[Found]:
        """Each start of a secret with which `text`, or a string in it, ends."""
        if self._crowd:
            heads = {int.from_bytes(search.head_of(each), sys.byteorder) for each in self._all}
            starts = list(places_of(heads, search.SHORTEST_PART, text))
        else:
            starts = [at for each in self._all for at in search.starts(search.head_of(each), text)]
        if not starts:
            return
        by_value = {secret.value.encode(): secret for secret in reversed(self._all)}
        values, longest = sorted(by_value), max(map(len, by_value))
        for start in set(starts):
            part = text[start : start + longest].partition(b'"')[0]
            # What starts with it comes right after it.
            for value in values[(after := bisect_right(values, part)) : after + 1]:
                head = value[: search.SHORTEST_PART]
                if part and value.startswith(part) and text.startswith(head, start):
                    yield start, start + len(part), by_value[value]
