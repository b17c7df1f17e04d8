"""An edit of a text as hunks of words, and the same edit made to another text."""

import re
from bisect import bisect_right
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
    old: Sequence[Token]
    new: Sequence[Token]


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
        for start, stop, new_start, new_stop in [*_gaps(a, b), (len(a), len(a), len(b), len(b))]:
            for index, (x, y) in enumerate(zip(a[at:start], b[theirs:new_start], strict=True), at):
                if x.volatile and y.volatile:
                    self.renamed.setdefault(y.text, x.text)
                elif x.text != y.text:
                    hunks.append(Hunk(index, index + 1, [x], [y]))
            if start < stop or new_start < new_stop:
                hunks.append(Hunk(start, stop, a[start:stop], b[new_start:new_stop]))
            at, theirs = stop, new_stop
        return hunks

    def apply(self, hunks: Sequence[Hunk], edited: str, text: str) -> str:
        """`hunks` were made to `edited`. Make them wherever `text` has the same sentence."""
        source, target = _Sentences(self.tokens(edited)), _Sentences(self.tokens(text))
        is_same = source.keys == target.keys
        placed = [
            (start, start + len(hunk.old), hunk)
            for hunk in hunks
            for start in ([hunk.start] if is_same else source.places(hunk, target))
        ]
        pieces, at = [], 0
        for start, stop, hunk in sorted(placed, key=lambda each: each[:2]):
            held = [token.compared for token in target.tokens[start:stop]]
            if start >= at and held == [token.compared for token in hunk.old]:
                pieces.append(spelled(target.tokens[at:start]))
                pieces += [
                    self.renamed.get(t.text, t.text) if t.volatile else t.text for t in hunk.new
                ]
                at = stop
        return "".join(pieces) + spelled(target.tokens[at:])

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
        self.tokens = tokens
        self.keys = [token.key for token in tokens]
        ends = [
            at
            for at, (before, token) in enumerate(pairwise(self.keys), 2)
            if token.isspace() and ("\n" in token or before in ".!?")
        ]
        self.bounds = sorted({0, *ends, len(tokens)})
        self.each = [tuple(self.keys[start:stop]) for start, stop in pairwise(self.bounds)]
        self._starts: dict[tuple[int, int, _Sentences], list[int]] = {}

    def places(self, hunk: Hunk, other: "_Sentences") -> list[int]:
        """Where in `other` a hunk of this text would start."""
        # Words that were only added go by the sentence before them, or else the one after.
        spans = [(hunk.start, hunk.stop - 1)] if hunk.old else []
        for first, last in spans or [(hunk.start - 1,) * 2, (hunk.start,) * 2]:
            if first < 0 or last >= len(self.keys):
                continue
            start = self.bounds[bisect_right(self.bounds, first) - 1]
            stop = self.bounds[bisect_right(self.bounds, last)]
            if (start, stop, other) not in self._starts:
                keys = self.keys[start:stop]
                # Of a sentence that stands twice and was edited once, nothing tells which is which.
                is_single = len(self._starts_of(keys)) == 1
                self._starts[start, stop, other] = other._starts_of(keys) if is_single else []
            if found := self._starts[start, stop, other]:
                return [at + hunk.start - start for at in found]
        return []

    def _starts_of(self, keys: list[str]) -> list[int]:
        words = keys[:-1] if keys[-1].isspace() and keys[:-1] else keys
        ends = set(self.bounds)
        return [
            at
            for at in self.bounds[:-1]
            if not ends.isdisjoint((at + len(words), at + len(words) + 1))
            and self.keys[at : at + len(words)] == words
        ]


def _gaps(old: Sequence[Token], new: Sequence[Token]) -> Iterator[Gap]:
    # Whole sentences first, so that an edit reads the same whatever text surrounds it.
    a, b = _Sentences(old), _Sentences(new)
    for first, last, new_first, new_last in gaps(a.each, b.each):
        at, theirs = a.bounds[first], b.bounds[new_first]
        sides = a.keys[at : a.bounds[last]], b.keys[theirs : b.bounds[new_last]]
        for start, stop, new_start, new_stop in gaps(*sides, filler=" "):
            yield Gap(at + start, at + stop, theirs + new_start, theirs + new_stop)
