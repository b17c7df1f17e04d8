"""Two runs or two texts, side by side."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Literal, NamedTuple

from playhead.core.diff import Aligned, Comparison
from playhead.core.tape import Step
from playhead.core.values import Json, fingerprint
from playhead.core.wording import value_text
from playhead.core.words import stretches

CHANGES_PER_PAGE = 100
_CONTEXT = 120
_MOST_STRETCHES = 2000


class Piece(NamedTuple):
    kind: Literal["same", "folded", "changed"]
    text: str


class Sides(NamedTuple):
    old: list[Piece]
    new: list[Piece]


class Pair(NamedTuple):
    aligned: Aligned
    a: Step | None
    b: Step | None
    changes: list[tuple[str, Sides | None]]
    """None for a change that an earlier step on the page shows."""


def sides(old: str, new: str) -> Sides:
    """Word by word, with the middle of a long shared stretch folded."""
    result, used = Sides([], []), [0, 0]
    for stretch in islice(stretches(old, new), _MOST_STRETCHES):
        for at, text in enumerate(stretch):
            used[at] += len(text)
            result[at].extend(_shared(text) if stretch.same else [Piece("changed", text)])
    for pieces, text, length in zip(result, (old, new), used, strict=True):
        pieces.append(Piece("changed", text[length:]))
    return Sides(*([piece for piece in pieces if piece.text] for pieces in result))


def _shared(text: str) -> list[Piece]:
    if len(text) <= 3 * _CONTEXT:
        return [Piece("same", text)]
    return [
        Piece("same", text[:_CONTEXT]),
        Piece("folded", text[_CONTEXT:-_CONTEXT]),
        Piece("same", text[-_CONTEXT:]),
    ]


def page_starts(comparison: Comparison) -> list[int]:
    """Where in `aligned` each page begins, and where the last ends."""
    changed = [at for at, each in enumerate(comparison.aligned) if each.op != "same"]
    return [0, *changed[CHANGES_PER_PAGE::CHANGES_PER_PAGE], len(comparison.aligned)]


def stretches_of_steps(comparison: Comparison, start: int, stop: int) -> Iterator[list[Pair]]:
    """Stretches of equal steps and of differing ones alternate."""
    seen: set[bytes] = set()

    def pair(aligned: Aligned) -> Pair:
        changes: list[tuple[str, Sides | None]] = []
        for what, old, new in comparison.changes(aligned) if aligned.op == "changed" else ():
            # A changed system prompt or list of tools comes again with every call.
            key = fingerprint((what, old, new))
            changes.append((what, None if key in seen else sides(_text(old), _text(new))))
            seen.add(key)
        a, b = aligned.a, aligned.b
        return Pair(
            aligned,
            None if a is None else comparison.a.steps[a],
            None if b is None else comparison.b.steps[b],
            changes,
        )

    for _, group in groupby(comparison.aligned[start:stop], lambda each: each.op == "same"):
        yield [pair(each) for each in group]


def _text(value: Json) -> str:
    return "" if value is None else value_text(value)
