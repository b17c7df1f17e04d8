"""An edit of a text as hunks of words."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from playhead.compare.alignment import Gap, gaps
from playhead.compare.volatile import KINDS, Volatile
from playhead.secrets.markers import MARKER

# A word with a digit in it is kept whole, as in gpt-4o, ORD-8F3A21 and 0.75.
_WORD = re.compile(r"(?P<number>(?=[\w-]{0,64}\d)\w+(?:(?:-+|\.(?=\d))\w+)*)|\w+|\s+|.", re.DOTALL)


class Token(NamedTuple):
    text: str
    kind: str = ""
    """Of a value, which is aligned with any other of its kind."""
    volatile: bool = False
    """It may differ, so a difference is no edit."""

    @property
    def key(self) -> str:
        return f"\0{self.kind}" if self.kind else self.text

    @property
    def compared(self) -> str:
        return self.key if self.volatile else self.text


class Hunk(NamedTuple):
    start: int
    stop: int
    """Among the old text's tokens."""
    new_start: int
    old: Sequence[Token]
    new: Sequence[Token]
    passage: int
    """The same for all hunks in one run of rewritten sentences."""

    @property
    def new_stop(self) -> int:
        return self.new_start + len(self.new)


def spelled(tokens: Sequence[Token]) -> str:
    return "".join([token.text for token in tokens])


class Hunks:
    def __init__(self, volatile: Volatile) -> None:
        self._layers = (Volatile([MARKER, *volatile.kinds]), True), (Volatile(KINDS), False)
        self.tokens = lru_cache(64)(self._tokens)
        self.renamed: dict[str, str] = {}
        """For each volatile value of the new texts, the one that stood in its place."""

    def between(self, old: str, new: str) -> list[Hunk]:
        a, b = self.tokens(old), self.tokens(new)
        hunks, at, theirs = [], 0, 0
        end = -1, Gap(len(a), len(a), len(b), len(b))
        for passage, (start, stop, new_start, new_stop) in [*_gaps(a, b), end]:
            for offset, (x, y) in enumerate(zip(a[at:start], b[theirs:new_start], strict=True)):
                if x.volatile and y.volatile:
                    self.renamed.setdefault(y.text, x.text)
                elif x.text != y.text:
                    index = at + offset
                    hunks.append(Hunk(index, index + 1, theirs + offset, [x], [y], index))
            if start < stop or new_start < new_stop:
                sides = a[start:stop], b[new_start:new_stop]
                hunks.append(Hunk(start, stop, new_start, *sides, passage))
            at, theirs = stop, new_stop
        return hunks

    def _tokens(self, text: str, layer: int = 0) -> list[Token]:
        if layer == len(self._layers):
            return [Token(word[0], word.lastgroup or "") for word in _WORD.finditer(text)]
        volatile, free = self._layers[layer]
        tokens, at = [], 0
        for found in volatile.find(text):
            tokens += self._tokens(text[at : found.start], layer + 1)
            tokens.append(Token(found.value, found.kind, free))
            at = found.end
        return tokens + self._tokens(text[at:], layer + 1)


class _Sentences:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self.keys = [token.key for token in tokens]
        ends = [
            at
            for at, (before, token) in enumerate(pairwise(self.keys), 2)
            if token.isspace() and ("\n" in token or before in ".!?")
        ]
        self.bounds = sorted({0, *ends, len(tokens)})
        self.each = [tuple(self.keys[start:stop]) for start, stop in pairwise(self.bounds)]


def _gaps(old: Sequence[Token], new: Sequence[Token]) -> Iterator[tuple[int, Gap]]:
    """Each with the start of the rewritten sentences that it lies in."""
    # Whole sentences first, so that an edit reads the same whatever text surrounds it.
    a, b = _Sentences(old), _Sentences(new)
    for first, last, new_first, new_last in gaps(a.each, b.each):
        at, theirs = a.bounds[first], b.bounds[new_first]
        sides = a.keys[at : a.bounds[last]], b.keys[theirs : b.bounds[new_last]]
        for start, stop, new_start, new_stop in gaps(*sides, filler=" "):
            yield at, Gap(at + start, at + stop, theirs + new_start, theirs + new_stop)
