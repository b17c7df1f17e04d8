"""Writing to a terminal. Recorded text is never read as markup or control characters."""

import io
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from playhead.model.errors import UsageError
from playhead.model.figures import count as count
from playhead.model.figures import dollars as dollars
from playhead.model.figures import duration as duration
from playhead.model.figures import tokens as tokens
from playhead.model.values import printable

if TYPE_CHECKING:
    from rich.progress import Progress

Cell = str | tuple[str, str]
"""Text, or text and a style."""


@cache
def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def progress_bar(label: str) -> "Progress":
    """It shows only on a terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    out, columns = console(stderr=True), (label, BarColumn(), MofNCompleteColumn())
    return Progress(*columns, console=out, transient=True, disable=not out.is_terminal)


def say(message: str, style: str = "") -> None:
    console(stderr=True).print(Text.assemble(("playhead: ", f"bold {style}"), printable(message)))


def say_all(messages: Iterable[tuple[str, str]]) -> None:
    """Many messages, each with its style. Without a terminal, Rich would only be slow."""
    if console(stderr=True).is_terminal:
        for message, style in messages:
            say(message, style)
    else:
        sys.stderr.write("".join(f"playhead: {printable(text)}\n" for text, _ in messages))


def paragraphs(text: str, indent: str = "") -> str:
    """`text` with its line breaks, and no other control character."""
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    return "\n".join(indent + printable(line) for line in lines)


def one_line(text: str, width: int = 200) -> str:
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def emit(lines: Iterable[Text | str]) -> None:
    """Print many lines. Without a terminal there is nothing to style, and Rich is slow."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    out = console()
    if out.is_terminal:
        out.print(Text("\n").join(Text(line) if isinstance(line, str) else line for line in lines))
    else:
        print("\n".join(map(str, lines)))


def table(header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Iterable[str] = ()) -> None:
    """The last column takes the room that is left."""
    cells = [[(name, "dim") for name in header]]
    cells += [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell_len(row[column][0]) for row in cells) for column in range(len(header))]
    to_right = [name in right for name in header]
    out = console()
    room = max(out.width - sum(widths[:-1]) - 2 * len(widths) + 2, 24) if out.is_terminal else 100
    lines = []
    for *fixed, (last, last_style) in cells:
        line = Text()
        for (text, style), width, is_right in zip(fixed, widths, to_right, strict=False):
            padding = " " * (width - cell_len(text))
            line.append(f"{padding}{text}  " if is_right else f"{text}{padding}  ", style)
        line.append(one_line(last, room), last_style)
        line.rstrip()
        lines.append(line)
    emit(lines)


def exit_status(error: Exception) -> int:
    return 2 if isinstance(error, UsageError) else 1
