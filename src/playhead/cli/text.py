"""Styled text, and the room that text takes on a terminal."""

import unicodedata

import click

from playhead.model.values import printable

Span = tuple[str, str]
"""Text and its style: a colour and any of bold, dim and underline, with spaces between."""

_EFFECTS = ("bold", "dim", "underline")


class Text:
    """Styles are kept apart from the text, so that no text can pass for one."""

    def __init__(self, text: str = "", style: str = "") -> None:
        self.spans: list[Span] = [(text, style)] if text else []

    @classmethod
    def assemble(cls, *parts: "str | Span | Text") -> "Text":
        whole = cls()
        for part in parts:
            if isinstance(part, Text):
                whole.spans += part.spans
            else:
                whole.spans.append((part, "") if isinstance(part, str) else part)
        return whole

    def append(self, text: str, style: str = "") -> None:
        self.spans.append((text, style))

    def rstrip(self) -> None:
        while self.spans:
            text, style = self.spans.pop()
            if kept := text.rstrip():
                self.append(kept, style)
                return

    def render(self, colour: bool) -> str:
        """With no control character of the text's own but line breaks."""
        if not colour:
            return _escaped(str(self))
        return "".join(_styled(_escaped(text), style) for text, style in self.spans if text)

    def __str__(self) -> str:
        return "".join(text for text, _ in self.spans)


def _escaped(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _styled(text: str, style: str) -> str:
    if not (words := style.split()):
        return text
    bold, dim, underline = (effect in words or None for effect in _EFFECTS)
    colour = next((word for word in words if word not in _EFFECTS), None)
    return click.style(text, fg=colour, bold=bold, dim=dim, underline=underline)


def width_of(text: str) -> int:
    """In a terminal's columns, for printable text."""
    return len(text) if text.isascii() else sum(map(_character_width, text))


def clipped(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    if text.isascii():
        return text[: width - 1] + "…"
    end = 0
    while (width := width - _character_width(text[end])) > 0:
        end += 1
    return text[:end] + "…"


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
