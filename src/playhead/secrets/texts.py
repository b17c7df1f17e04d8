"""A run's texts, for finding where a secret first stood without reading them all again."""

from bisect import bisect_right
from collections.abc import Collection, Iterable

from playhead.secrets.crowd import Crowd
from playhead.secrets.search import Secret, is_encoded, literal_of, pattern_of

_ONLY_WORDS = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
_SHORTEST_WORD = 5
# Most runs have too few secrets to repay a list of words.
_PLAIN_SEARCHES = 32
MOST_SEARCHES = 512
"""For more secrets at once, it is quicker to read all the texts again."""


class Texts:
    def __init__(self) -> None:
        self._texts: list[bytes] = []
        self._searches = 0
        self._known: set[bytes] = set()
        self._words = bytearray()
        """Each distinct one, in order. They are a small part of the texts."""
        self._ends: list[int] = []
        """Where each text's new words end."""
        self._encoded: list[int] = []
        """The texts whose words are not listed."""

    def __len__(self) -> int:
        return len(self._texts)

    def add(self, text: bytes) -> None:
        self._texts.append(text)

    def first_holders(self, values: Collection[str]) -> dict[str, int]:
        """For each value that some text holds, in any spelling, the first such text."""
        if len(values) <= MOST_SEARCHES:
            return {value: at for value in values if (at := self._first_holder(value)) is not None}
        crowd, first = Crowd(Secret(0, "", value) for value in values), dict[str, int]()
        for at, text in enumerate(self._texts):
            for _, _, secret in crowd.find(text, as_it_is=True):
                first.setdefault(secret.value, at)
        return first

    def _first_holder(self, value: str) -> int | None:
        plain, literal = value.encode(), literal_of(value)
        for at in range(self.first_with(literal), len(self)):
            text = self._texts[at]
            if literal in text and (plain in text or pattern_of(value).search(text)):
                return at
        return None

    def first_with(self, literal: bytes) -> int:
        """`literal` has only letters and digits. If no text has it, the number of texts."""
        self._searches += 1
        if self._searches <= _PLAIN_SEARCHES or len(literal) < _SHORTEST_WORD:
            return self._first_among(range(len(self)), literal)
        for at in range(len(self._ends), len(self)):
            self._list_words(at)
        found = self._words.find(literal)
        listed = len(self) if found < 0 else bisect_right(self._ends, found)
        return min(listed, self._first_among(self._encoded, literal))

    def _first_among(self, places: Iterable[int], literal: bytes) -> int:
        return next((at for at in places if literal in self._texts[at]), len(self))

    def _list_words(self, at: int) -> None:
        if is_encoded(text := self._texts[at]):
            self._encoded.append(at)
        else:
            words = set(text.translate(_ONLY_WORDS).split()) - self._known
            self._known |= words
            self._words += b"".join([word + b" " for word in words if len(word) >= _SHORTEST_WORD])
        self._ends.append(len(self._words))
