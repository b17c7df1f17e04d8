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
    """Searches for each secret that the data may hold or, if those are many, for all at once."""

    def __init__(self) -> None:
        self._all: list[Secret] = []
        self._short: list[tuple[bytes, Secret]] = []
        """Each after its literal."""
        self._by_block: defaultdict[int, list[tuple[bytes, Secret]]] = defaultdict(list)
        self._are_all_likely = False
        """There are too many to tell which of them some data may hold."""
        self._crowd: Crowd | None = None
        """Has them all, from when it is first needed."""
        self._starts = _Starts()

    def __len__(self) -> int:
        return len(self._all)

    def add(self, secret: Secret) -> None:
        self._all.append(secret)
        if self._crowd:
            self._crowd.add(secret)
        if len(self._short) >= _MOST_SEARCHES or len(self._all) > _MOST_BY_BLOCK:
            self._are_all_likely = True
        if self._are_all_likely:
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
        blocks = self._by_block.keys() & search.blocks_in(words) if words and self._by_block else ()
        likely = {each for block in blocks for each in self._by_block[block]}
        if self._are_all_likely or len(likely) > _MOST_SEARCHES:
            self._crowd = self._crowd or Crowd(self._all)
            return [*self._crowd.find(data, since, as_it_is)]
        return [
            found
            for literal, secret in (*self._short, *likely)
            if secret.number >= since and literal in part
            for found in search.spans(secret, data, as_it_is)
        ]

    def unfinished(self, text: bytes) -> Iterator[Found]:
        """Each start of a secret with which `text`, or a string in it, ends."""
        self._starts.add(self._all[self._starts.count :])
        return self._starts.find(text)


class _Starts:
    """The secrets by how they begin. Only an answer that was cut short needs it."""

    def __init__(self) -> None:
        self.count = self._longest = 0
        self._heads: dict[int, bytes] = {}
        """By the number that each is."""
        self._by_value: dict[bytes, Secret] = {}
        self._sorted: list[bytes] = []

    def add(self, secrets: list[Secret]) -> None:
        self.count += len(secrets)
        for secret in secrets:
            if (value := secret.value.encode()) not in self._by_value:
                self._by_value[value] = secret
                self._sorted.append(value)
                self._longest = max(self._longest, len(value))
                head = search.head_of(secret)
                self._heads[int.from_bytes(head, sys.byteorder)] = head
        if secrets:
            self._sorted.sort()

    def find(self, text: bytes) -> Iterator[Found]:
        if len(self._heads) > _MOST_SEARCHES:
            starts = {*places_of(self._heads, search.SHORTEST_PART, text)}
        else:
            starts = {at for head in self._heads.values() for at in search.starts(head, text)}
        for start in starts:
            part = text[start : start + self._longest].partition(b'"')[0]
            # What starts with it comes right after it.
            for value in self._sorted[(after := bisect_right(self._sorted, part)) : after + 1]:
                head = value[: search.SHORTEST_PART]
                if part and value.startswith(part) and text.startswith(head, start):
                    yield start, start + len(part), self._by_value[value]
