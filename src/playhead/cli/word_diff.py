"""Two texts, with the words that differ marked and the unchanged stretches folded."""

from itertools import islice

from playhead.cli.text import Text
from playhead.compare import words
from playhead.compare.mismatch import Difference
from playhead.model.values import printable

_CONTEXT = 40
_LONGEST_CHANGE = 400
_MOST_CHANGES = 40
_COLOURS = ("red", "green")


def word_diff(old: str, new: str) -> tuple[Text, Text]:
    stretches = list(islice(words.stretches(old, new), 2 * _MOST_CHANGES + 1))
    lines = Text(), Text()
    for at, stretch in enumerate(stretches[: 2 * _MOST_CHANGES]):
        head, tail = (0 if at == edge else _CONTEXT for edge in (0, len(stretches) - 1))
        for line, text, colour in zip(lines, stretch, _COLOURS, strict=True):
            if stretch.same:
                line.append(printable(_fold(text, head, tail)))
            else:
                line.append(printable(_fold(text, _LONGEST_CHANGE, 0)), f"bold underline {colour}")
    if len(stretches) > 2 * _MOST_CHANGES:
        for line, colour in zip(lines, _COLOURS, strict=True):
            line.append("…", colour)
    return lines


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
            "-+", (old_label, new_label), _COLOURS, word_diff(old, new), strict=True
        )
    ]


def difference_lines(difference: Difference, old_label: str, new_label: str) -> list[Text]:
    excerpts = difference.recorded, difference.got
    old, new = (
        "(nothing)" if excerpt is None else text or ""
        for excerpt, text in zip(excerpts, difference.whole or excerpts, strict=True)
    )
    return side_by_side(old, new, old_label, new_label)
