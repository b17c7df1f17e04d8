"""Two texts, with the words that differ marked and the unchanged stretches folded."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from rich.text import Text

from playhead.core import similarity
from playhead.core.difference import Difference
from playhead.core.values import printable

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_CONTEXT = 40
_LONGEST_CHANGE = 400
_MOST_CHANGES = 40
# Aligning takes time with the product of both lengths, so it goes by this many characters.
_WINDOW = 8_000
# Unrelated prose has under half of its characters in common. Marking those would be noise.
_RELATED = 0.55


class _Stretch(NamedTuple):
    old: str
    new: str

    @property
    def same(self) -> bool:
        return self.old == self.new


def word_diff(old: str, new: str) -> tuple[Text, Text]:
    merged = (
        _Stretch(*map("".join, zip(*group, strict=True)))
        for _, group in groupby(_stretches(old, new), lambda stretch: stretch.same)
    )
    stretches = list(islice(merged, 2 * _MOST_CHANGES + 1))
    lines = Text(style="red"), Text(style="green")
    for at, stretch in enumerate(stretches[: 2 * _MOST_CHANGES]):
        head, tail = (0 if at == edge else _CONTEXT for edge in (0, len(stretches) - 1))
        for line, text in zip(lines, stretch, strict=True):
            if stretch.same:
                line.append(printable(_fold(text, head, tail)), "not bold default")
            else:
                line.append(printable(_fold(text, _LONGEST_CHANGE, 0)), "bold underline")
    for line in lines if len(stretches) > 2 * _MOST_CHANGES else ():
        line.append("…")
    return lines


def _stretches(old: str, new: str) -> Iterator[_Stretch]:
    # Shared ends are taken off short of the change, so that the word it is in stays whole.
    shared = similarity.shared_end(old, new)
    ending = old[len(old) - max(shared - _CONTEXT, 0) :]
    old, new = old.removesuffix(ending), new.removesuffix(ending)
    while old and new:
        start = max(similarity.shared_start(old, new) - _CONTEXT, 0)
        found = [_Stretch(old[:start], old[:start])] if start else []
        found += _align(old[start : start + _WINDOW], new[start : start + _WINDOW])
        if max(len(old), len(new)) > start + _WINDOW:
            # The window's end cuts each side elsewhere, so go on from where they last agreed.
            agreed = [at for at, s in enumerate(found) if s.same and len(s.old) > _CONTEXT]
            found = found[: agreed[-1] + 1] if agreed and agreed[-1] else found
        yield from found
        old = old[sum(len(stretch.old) for stretch in found) :]
        new = new[sum(len(stretch.new) for stretch in found) :]
    yield from (each for each in (_Stretch(old, new), _Stretch(ending, ending)) if any(each))


def _align(old: str, new: str) -> list[_Stretch]:
    shorter = min(len(old), len(new))
    if shorter > _LONGEST_CHANGE // 2 and similarity.shared_count(old, new) < _RELATED * shorter:
        shared = similarity.shared_start(old, new), similarity.shared_end(old, new)
        start, end = (size if size >= _CONTEXT // 2 else 0 for size in shared)
        pieces = [(t[:start], t[start : len(t) - end], t[len(t) - end :]) for t in (old, new)]
        return [stretch for stretch in map(_Stretch, *pieces) if any(stretch)]
    a, b = _WORD.findall(old), _WORD.findall(new)
    return [
        _Stretch("".join(a[a_start:a_end]), "".join(b[b_start:b_end]))
        for _, a_start, a_end, b_start, b_end in similarity.stretches(a, b)
    ]


def _fold(text: str, head: int, tail: int) -> str:
    if len(text) <= head + tail + _CONTEXT // 2:
        return text
    return f"{text[:head]}…{text[len(text) - tail :]}"


def side_by_side(
    old: str, new: str, old_label: str = "", new_label: str = "", indent: str = "  "
) -> list[Text]:
    width = max(len(old_label), len(new_label))
    return [
        Text.assemble(
            indent,
            (f"{sign} {printable(label) + ': ' if label else '':<{width and width + 2}}", colour),
            text,
        )
        for sign, label, colour, text in zip(
            "-+", (old_label, new_label), ("red", "green"), word_diff(old, new), strict=True
        )
    ]


def difference_lines(difference: Difference, old_label: str, new_label: str) -> list[Text]:
    old, new = (
        "(nothing)" if side is None else side for side in (difference.recorded, difference.got)
    )
    return side_by_side(old, new, old_label, new_label)
