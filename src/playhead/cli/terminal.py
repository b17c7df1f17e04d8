"""Writing to a terminal. Recorded text is never read as markup or control characters."""

import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from playhead.cli.text import Span, Text, clipped, width_of
from playhead.model.errors import UsageError
from playhead.model.figures import count as count
from playhead.model.figures import dollars as dollars
from playhead.model.figures import duration as duration
from playhead.model.figures import tokens as tokens
from playhead.model.values import printable

Cell = str | Span

_BAR_WIDTH = 30


def is_terminal(stream: TextIO | None) -> bool:
    """FORCE_COLOR asks for a terminal's output anywhere. A closed stream is None."""
    if stream is None or os.environ.get("TERM") == "dumb":
        return False
    return bool(os.environ.get("FORCE_COLOR")) or stream.isatty()


def _rendered(lines: Iterable[Text | str], stream: TextIO) -> str:
    colour = is_terminal(stream) and not os.environ.get("NO_COLOR")
    texts = (Text(line) if isinstance(line, str) else line for line in lines)
    return "".join(f"{text.render(colour)}\n" for text in texts)


class _Messages:
    """Standard error, where a progress bar stays below the messages."""

    def __init__(self) -> None:
        self._bar = ""
        self._lock = threading.RLock()

    def write(self, text: str = "", bar: str | None = None) -> None:
        with self._lock:
            erase = f"\r{' ' * len(self._bar)}\r" if self._bar else ""
            self._bar = self._bar if bar is None else bar
            if sys.stderr:
                print(erase, text, self._bar, sep="", end="", file=sys.stderr, flush=True)


_messages = _Messages()


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Call what it gives with how many are done, and of how many. It shows only on a terminal."""
    shows = is_terminal(sys.stderr)

    def update(done: int, total: int) -> None:
        if shows:
            filled = "#" * (_BAR_WIDTH * done // max(total, 1))
            bar = f"{label} {done}/{total} [{filled:-<{_BAR_WIDTH}}]"
            # A line that wraps could not be erased.
            _messages.write(bar=bar[: shutil.get_terminal_size().columns - 1])

    try:
        yield update
    finally:
        _messages.write(bar="")


def say(message: str, style: str = "") -> None:
    say_all([(message, style)])


def say_all(messages: Iterable[Span]) -> None:
    emit_to_stderr(
        Text.assemble(("playhead: ", f"bold {style}"), printable(text)) for text, style in messages
    )


def paragraphs(text: str, indent: str = "") -> str:
    """`text` with its line breaks, and no other control character."""
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    return "\n".join(indent + printable(line) for line in lines)


def one_line(text: str, width: int = 200) -> str:
    return clipped(printable(" ".join(text[: width * 4].split())), width)


def emit(lines: Iterable[Text | str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(_rendered(lines, sys.stdout), end="")


def emit_to_stderr(lines: Iterable[Text | str]) -> None:
    _messages.write(_rendered(lines, sys.stderr))


def table(header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Iterable[str] = ()) -> None:
    """The last column takes the room that is left."""
    cells = [[(name, "dim") for name in header]]
    cells += [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(width_of(row[at][0]) for row in cells) for at in range(len(header) - 1)]
    to_right = [name in right for name in header]
    left = shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths)
    room = max(left, 24) if is_terminal(sys.stdout) else 100
    lines = []
    for *fixed, (last, last_style) in cells:
        line = Text()
        for (text, style), width, is_right in zip(fixed, widths, to_right, strict=False):
            padding = " " * (width - width_of(text))
            line.append(f"{padding}{text}  " if is_right else f"{text}{padding}  ", style)
        line.append(one_line(last, room), last_style)
        line.rstrip()
        lines.append(line)
    emit(lines)


def exit_status(error: Exception) -> int:
    return 2 if isinstance(error, UsageError) else 1
