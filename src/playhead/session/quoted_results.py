"""Finds an edited result where the agent passes it on as text, as one member of a team does."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from playhead.compare.edited_results import Replacement
from playhead.model.history import Entry, History, Turn
from playhead.model.messages import Text
from playhead.model.tape import Tape, ToolStep
from playhead.model.values import Json, as_text, parse

# A shorter result may stand in a longer text by chance.
_DISTINCTIVE = 16


class Passage(NamedTuple):
    """A text that neither a model nor a system prompt said."""

    place: int
    text: str
    follows: tuple[bytes, int] | None
    """The digest of the message before its own, and its number among the parts."""


class Quote(NamedTuple):
    old: str
    new: str
    recorded: Passage

    @classmethod
    def of(cls, tape: Tape, edit: Replacement) -> "Quote | None":
        """None unless the recorded agent passed on this very call's result."""
        if (tool := _tool_of(tape, edit)) is None or tool.reply is None or tool.is_observed:
            return None
        forms = _forms(tool.reply.content, edit.result)
        passages = {
            passage[1:]: (step.index, passage)
            for step in reversed(tape.model_steps)
            for passage in _new_passages(step.request.history)
        }
        quotes = (
            (index, passage.place, cls(old, new, passage))
            for index, passage in passages.values()
            for old, new in forms.items()
            if _holds(passage.text, old)
        )
        first = min(quotes, key=lambda each: each[:2], default=None)
        if first is None or first[0] < tool.index:
            return None
        quote, recorded = first[2], first[2].recorded
        if sum(follows == recorded.follows for _, follows in passages) > 1:
            return quote._replace(recorded=recorded._replace(follows=None))
        return quote

    def locate(self, turns: Sequence[Turn]) -> tuple[Passage, str] | None:
        """The first passage with it, and that as edited. A later one is another call's."""
        start, _, end = self.recorded.text.partition(self.old)
        for passage in (each for turn in turns for each in _passages(turn.start, turn.entries)):
            text = passage.text
            if _holds(text, self.old):
                return passage, text.replace(self.old, self.new, 1)
            # The tool may have given another result this time.
            is_in_place = passage.follows and passage.follows == self.recorded.follows
            if is_in_place and text.startswith(start) and text.endswith(end):
                return passage, start + self.new + end
        return None


def _tool_of(tape: Tape, edit: Replacement) -> ToolStep | None:
    """The served call's id and arguments may have been renamed."""
    alike = [
        t for t in tape.tool_steps if (t.call.name, t.position) == (edit.call.name, edit.position)
    ]
    same_id = [tool for tool in alike if tool.call.id == edit.call.id]
    same_place = [t for t in alike if t.issuer and t.issuer.request.history.digest == edit.stem]
    same_call = [tool for tool in alike if tool.call.asks == edit.call.asks]
    return next((c[0] for c in (same_id, same_place, same_call, alike) if len(c) == 1), None)


def _forms(result: Json, edit: Json) -> dict[str, str]:
    """How a program may write the result, each with the edit written that way."""
    if isinstance(result, tuple):
        return {}
    forms = {as_text(result): as_text(edit)}
    if isinstance(result, str):
        with suppress(ValueError):
            result = parse(result.encode(errors="replace"))
    if isinstance(result, dict | list):
        for write in (str, json.dumps):
            forms.setdefault(write(result), edit if isinstance(edit, str) else write(edit))
    return forms


def _holds(text: str, result: str) -> bool:
    return result in text if len(result) >= _DISTINCTIVE else bool(result) and result == text


def _new_passages(history: History) -> Iterator[Passage]:
    start = max(history.keep - 1, 0)
    found = _passages(start, history.entries(start))
    return (passage for passage in found if passage.place >= history.keep)


def _passages(start: int, entries: Sequence[Entry]) -> Iterator[Passage]:
    before = None
    for place, entry in enumerate(entries, start):
        if entry.is_system:
            continue
        for number, part in enumerate(() if entry.from_model else entry.message.parts):
            if type(part) is Text:
                yield Passage(place, part.text, (before, number) if before else None)
        before = entry.digest
