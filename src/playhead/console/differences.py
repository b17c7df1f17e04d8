"""Two runs or two texts, side by side."""

from itertools import groupby, islice, pairwise
from typing import Literal, NamedTuple

from playhead.compare.mismatch import Difference
from playhead.compare.run_diff import Aligned, Comparison, StepChange
from playhead.compare.words import stretches
from playhead.model.tape import Step
from playhead.model.values import Json, fingerprint
from playhead.model.wording import value_text
from playhead.views.readable import readable

_ALWAYS_SHOWN = ("answer", "arguments", "input", "result", "status", "tool")
_CHANGES_PER_PAGE = 100
_CONTEXT = 120
_MOST_STRETCHES = 2000


class Piece(NamedTuple):
    kind: Literal["same", "folded", "changed"]
    text: str


class Sides(NamedTuple):
    old: list[Piece]
    new: list[Piece]


class SideBySide(NamedTuple):
    aligned: Aligned
    a: Step | None
    b: Step | None
    changes: list[StepChange]
    folds: bool
    """The steps are the same, or differ only by a change that an earlier pair shows."""


def sides(a: Json, b: Json) -> Sides:
    """Word by word, with the middle of a long shared stretch folded."""
    old, new = _text(a), _text(b)
    # Unless escapes are all that differs.
    if ("\\" in old or "\\" in new) and (plain := (readable(old), readable(new)))[0] != plain[1]:
        old, new = plain
    result, used = Sides([], []), [0, 0]
    found = list(islice(stretches(old, new), _MOST_STRETCHES))
    for number, stretch in enumerate(found):
        # A lone space between changed words would split one change into many small ones.
        same = stretch.same and not (stretch.old == " " and 0 < number < len(found) - 1)
        for at, text in enumerate(stretch):
            used[at] += len(text)
            result[at].extend(_shared(text) if same else [Piece("changed", text)])
    for pieces, text, length in zip(result, (old, new), used, strict=True):
        pieces.append(Piece("changed", text[length:]))
    return Sides(*map(_joined, result))


def sides_of(difference: Difference) -> Sides:
    excerpts = difference.recorded or "", difference.got or ""
    if not difference.whole and any(text.endswith("…") for text in excerpts):
        # Excerpts that are cut at different places would mark words that did not change.
        return Sides(*(_joined([Piece("same", text)]) for text in excerpts))
    return sides(*(difference.whole or excerpts))


def _joined(pieces: list[Piece]) -> list[Piece]:
    groups = groupby((piece for piece in pieces if piece.text), lambda piece: piece.kind)
    return [Piece(kind, "".join(piece.text for piece in group)) for kind, group in groups]


def _shared(text: str) -> list[Piece]:
    if len(text) <= 3 * _CONTEXT:
        return [Piece("same", text)]
    start = text.rfind(" ", _CONTEXT // 2, _CONTEXT) + 1 or _CONTEXT
    end = text.find(" ", -_CONTEXT, -_CONTEXT // 2) + 1 or -_CONTEXT
    return [
        Piece("same", text[:start]),
        Piece("folded", text[start:end]),
        Piece("same", text[end:]),
    ]


def pairs_of(comparison: Comparison) -> list[SideBySide]:
    seen: set[bytes] = set()
    pairs = []
    for aligned in comparison.aligned:
        every = comparison.changes(aligned) if aligned.op == "changed" else []
        # A changed system prompt or list of tools comes again with every call.
        changes = [c for c in every if c.what in _ALWAYS_SHOWN or fingerprint(c) not in seen]
        seen.update(map(fingerprint, changes))
        a = None if aligned.a is None else comparison.a.steps[aligned.a]
        b = None if aligned.b is None else comparison.b.steps[aligned.b]
        nothing_new = aligned.op == "changed" and not changes and bool(every or aligned.consequence)
        pairs.append(SideBySide(aligned, a, b, changes, aligned.op == "same" or nothing_new))
    return pairs


def pages_of(pairs: list[SideBySide]) -> list[list[SideBySide]]:
    shown = [at for at, pair in enumerate(pairs) if not pair.folds]
    starts = [0, *shown[_CHANGES_PER_PAGE::_CHANGES_PER_PAGE], len(pairs)]
    return [pairs[start:stop] for start, stop in pairwise(starts)]


def stretches_of(pairs: list[SideBySide]) -> list[list[SideBySide]]:
    """Groups neighbouring pairs by whether they are folded."""
    return [list(group) for _, group in groupby(pairs, lambda pair: pair.folds)]


def _text(value: Json) -> str:
    return "" if value is None else value_text(value)
