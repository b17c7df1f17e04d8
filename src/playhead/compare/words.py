"""Two texts cut into the stretches that they share and those that differ, word by word."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from playhead.compare import similarity
from playhead.compare.alignment import gaps

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_CONTEXT = 40
_ALWAYS_ALIGNED = 200
# Aligning takes time with the product of both lengths, so it goes by this many characters.
_WINDOW = 8_000
# Unrelated prose has under half of its characters in common. Marking those would be noise.
_RELATED = 0.55


class Stretch(NamedTuple):
    old: str
    new: str

    @property
    def same(self) -> bool:
        return self.old == self.new


def stretches(old: str, new: str) -> Iterator[Stretch]:
    """Shared and differing stretches alternate."""
    for _, group in groupby(_stretches(old, new), lambda stretch: stretch.same):
        yield Stretch(*map("".join, zip(*group, strict=True)))


def _stretches(old: str, new: str) -> Iterator[Stretch]:
    # Shared ends are taken off short of the change, so that the word it is in stays whole.
    shared = similarity.shared_end(old, new)
    ending = old[len(old) - max(shared - _CONTEXT, 0) :]
    old, new = old.removesuffix(ending), new.removesuffix(ending)
    while old and new:
        start = max(similarity.shared_start(old, new) - _CONTEXT, 0)
        found = [Stretch(old[:start], old[:start])] if start else []
        found += _align(old[start : start + _WINDOW], new[start : start + _WINDOW])
        if max(len(old), len(new)) > start + _WINDOW:
            # The window's end cuts each side elsewhere, so go on from where they last agreed.
            agreed = [at for at, s in enumerate(found) if s.same and len(s.old) > _CONTEXT]
            found = found[: agreed[-1] + 1] if agreed and agreed[-1] else found
        yield from found
        old = old[sum(len(stretch.old) for stretch in found) :]
        new = new[sum(len(stretch.new) for stretch in found) :]
    yield from (each for each in (Stretch(old, new), Stretch(ending, ending)) if any(each))


def _align(old: str, new: str) -> list[Stretch]:
    shorter = min(len(old), len(new))
    if shorter > _ALWAYS_ALIGNED and similarity.shared_count(old, new) < _RELATED * shorter:
        shared = similarity.shared_start(old, new), similarity.shared_end(old, new)
        start, end = (size if size >= _CONTEXT // 2 else 0 for size in shared)
        pieces = [(t[:start], t[start : len(t) - end], t[len(t) - end :]) for t in (old, new)]
        return [stretch for stretch in map(Stretch, *pieces) if any(stretch)]
    a, b = _WORD.findall(old), _WORD.findall(new)
    found: list[Stretch] = []
    at = 0
    for start, stop, new_start, new_stop in [*gaps(a, b), (len(a), len(a), len(b), len(b))]:
        same = "".join(a[at:start])
        found += (
            Stretch(same, same),
            Stretch("".join(a[start:stop]), "".join(b[new_start:new_stop])),
        )
        at = stop
    return [stretch for stretch in found if any(stretch)]
