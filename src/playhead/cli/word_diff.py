"""Two texts, with the words that differ marked and the unchanged stretches folded."""

import re

from rapidfuzz.distance import Indel, Postfix, Prefix
from rich.text import Text

from playhead.core.difference import Difference
from playhead.core.values import printable

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_CONTEXT = 40
_LONGEST_CHANGE = 400
_MOST_CHANGES = 40
# Aligning takes time with the product of both lengths. Past this, the rest is one change.
_MOST_WORDS = 5_000


def word_diff(old: str, new: str) -> tuple[Text, Text]:
    start = max(Prefix.similarity(old, new) - 2 * _CONTEXT, 0)
    end = max(Postfix.similarity(old[start:], new[start:]) - 2 * _CONTEXT, 0)
    sides = [_words(text[start : len(text) - end]) for text in (old, new)]
    blocks = Indel.opcodes(*sides).as_list()
    lines = Text(style="red"), Text(style="green")
    for at, (tag, *spans) in enumerate(blocks[: 2 * _MOST_CHANGES]):
        for side, line in enumerate(lines):
            text = "".join(sides[side][spans[2 * side] : spans[2 * side + 1]])
            if tag == "equal":
                before, after = (
                    (0 if at == 0 else _CONTEXT),
                    (0 if at == len(blocks) - 1 else _CONTEXT),
                )
                line.append(printable(_fold(text, before, after)), "not bold default")
            else:
                line.append(printable(_fold(text, _LONGEST_CHANGE, 0)), "bold underline")
    if len(blocks) > 2 * _MOST_CHANGES:
        for line in lines:
            line.append("…")
    return lines


def _words(text: str) -> list[str]:
    words = _WORD.findall(text)
    return (
        [*words[:_MOST_WORDS], "".join(words[_MOST_WORDS:])] if len(words) > _MOST_WORDS else words
    )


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
