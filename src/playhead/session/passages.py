"""The texts of a request, each with who says it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from playhead.compare.renaming import texts_in
from playhead.model.history import Entry, History
from playhead.model.messages import Part, Text, ToolResult, readable_text
from playhead.model.values import Json

Speaker: TypeAlias = tuple[str, str]
"""For a tool's result, with the call's id or else the tool's name."""

SYSTEM, USER, MODEL = ("system", ""), ("user", ""), ("model", "")
_HOLD_TEXT = {"content", "parts", "text", "output", "functionResponse", "response", "result"}


class Passage(NamedTuple):
    speaker: Speaker
    text: str
    place: int = 0
    follows: tuple[bytes, int] | None = None
    """The digest of the message before its own, and its number among the parts."""

    @property
    def key(self) -> tuple[Speaker, str]:
        return self.speaker, self.text


def tool_speaker(call_id: str, name: str) -> Speaker:
    return "tool", call_id or name


def prompts_among(parts: Sequence[Part]) -> list[Passage]:
    return [Passage(SYSTEM, part.text) for part in parts if type(part) is Text]


def passages(start: int, entries: Sequence[Entry]) -> Iterator[Passage]:
    """Apart from the leading system messages."""
    before = None
    for place, entry in enumerate(entries, start):
        if entry.is_system and before is None:
            continue
        for number, part in enumerate(entry.message.parts):
            if type(part) is Text:
                speaker = MODEL if entry.from_model else USER
                yield Passage(speaker, part.text, place, (before, number) if before else None)
            elif type(part) is ToolResult:
                content, speaker = part.content, tool_speaker(part.id, part.name)
                texts = map(readable_text, content) if type(content) is tuple else texts_in(content)
                yield from (Passage(speaker, text, place) for text in texts)
        before = entry.digest


def passages_from(history: History, first: int) -> Iterator[Passage]:
    start = max(first - 1, 0)
    return (each for each in passages(start, history.entries(start)) if each.place >= first)


def with_texts(value: Json, change: Callable[[str], str]) -> Json:
    """A message or a system prompt of any API, with each of its texts changed."""
    if isinstance(value, list):
        return [with_texts(each, change) for each in value]
    if isinstance(value, dict):
        return value | {name: with_texts(value[name], change) for name in value.keys() & _HOLD_TEXT}
    return change(value) if isinstance(value, str) else value
