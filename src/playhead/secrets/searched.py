"""What a run has stored, in the form in which it was searched for secrets.

A secret that is learnt late may be in an earlier step, but nearly always it is new, like a cookie
that changes with each answer. Asking here spares masking the whole run again for each.
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import islice

from playhead.secrets.search import Secret, head_of, is_long, literal_of
from playhead.secrets.texts import MOST_SEARCHES, Texts


class Searched:
    def __init__(self) -> None:
        self._texts, self._long_words = Texts(), Texts()
        self._unfinished: list[tuple[int, bytes]] = []
        self._lines: list[int] = []
        self._ends: list[int] = []
        """How many texts there were after each line."""

    def add(self, text: bytes, words: bytes) -> None:
        """`words` are the text's `long_words`."""
        self._texts.add(text)
        self._long_words.add(words)

    def add_unfinished(self, text: bytes) -> None:
        """It may end with the start of a secret."""
        self._unfinished.append((len(self._texts), text))

    def end_line(self, position: int) -> None:
        """The texts since the last line were this one's."""
        self._lines.append(position)
        self._ends.append(len(self._texts))

    def lines_with(self, secrets: Iterable[Secret]) -> set[int]:
        """The first line that may hold one, and all that were encoded after it."""
        if len(some := list(islice(secrets, MOST_SEARCHES + 1))) > MOST_SEARCHES:
            return set(self._lines)
        first = min(map(self._first_text_with, some), default=len(self._texts))
        return set(self._lines[bisect_right(self._ends, first) :])

    def _first_text_with(self, secret: Secret) -> int:
        literal = literal_of(secret.value)
        first = (self._long_words if is_long(literal) else self._texts).first_with(literal)
        return min([first, *(at for at, text in self._unfinished if head_of(secret) in text)])
