"""Finds an edited result where the agent passes it on as text, as one member of a team does."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from playhead.compare.edited_results import Replacement
from playhead.compare.renaming import texts_in
from playhead.model.history import Entry, History, Turn
from playhead.model.messages import Text, ToolResult, readable_text
from playhead.model.sub_agents import calls_within
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.model.values import Json, as_text, parse

# A shorter result may stand in a longer text by chance.
_DISTINCTIVE = 16
_HOLD_TEXT = {"content", "parts", "text", "output", "functionResponse", "response", "result"}
_USER, _MODEL = ("user", ""), ("model", "")


class Passage(NamedTuple):
    """A text in a history, outside its system prompt."""

    place: int
    text: str
    speaker: tuple[str, str]
    """For a tool's result, with the call's id or else the tool's name."""
    follows: tuple[bytes, int] | None
    """The digest of the message before its own, and its number among the parts."""


class Quote(NamedTuple):
    old: str
    new: str
    recorded: Passage

    def locate(self, turns: Sequence[Turn]) -> tuple[Passage, str] | None:
        """The first passage with it, and that as edited. A later one is another call's."""
        start, _, end = self.recorded.text.partition(self.old)
        for passage in (each for turn in turns for each in _passages(turn.start, turn.entries)):
            if passage.speaker != self.recorded.speaker:
                continue
            if _holds(text := passage.text, self.old):
                return passage, as_edited(text, self.old, self.new)
            # The tool may have given another result this time.
            is_in_place = passage.follows and passage.follows == self.recorded.follows
            if is_in_place and text.startswith(start) and text.endswith(end):
                return passage, start + self.new + end
        return None


def quotes_of(tape: Tape, edit: Replacement) -> list[Quote]:
    """How the recorded agent passed on this very call's result."""
    if (tool := _tool_of(tape, edit)) is None or tool.reply is None:
        return []
    forms = _forms(tool.reply.content, edit.result)
    answers = {step.answer.message.text for step in tape.model_steps}
    # By speaker and place, each with the step that first sent it.
    passages = {
        passage[1:]: (step.index, passage)
        for step in reversed(tape.model_steps)
        for passage in _new_passages(step.request.history)
        if not (passage.speaker == _MODEL and passage.text in answers)
    }
    in_order = sorted(passages.values(), key=lambda each: (each[0], each[1].place))
    quotes = []
    for speaker in _speakers(tape, tool):
        found = (
            (index, Quote(old, new, passage))
            for index, passage in in_order
            for old, new in (forms.items() if passage.speaker == speaker else ())
            if _holds(passage.text, old)
        )
        index, quote = next(found, (-1, None))
        if quote and index > tool.index:
            rivals = [each for _, each in in_order if each.follows == quote.recorded.follows]
            was_said = _was_said(tape.steps[tool.index : index], quote.old)
            if speaker != _USER or len(rivals) > 1 or was_said:
                quote = quote._replace(recorded=quote.recorded._replace(follows=None))
            quotes.append(quote)
    return quotes


def quotes_in_prompts(tape: Tape, edit: Replacement) -> list[tuple[str, str]]:
    """The result and the edit, if the recorded agent went on to put that in a system prompt."""
    if (tool := _tool_of(tape, edit)) is None or tool.reply is None:
        return []
    forms = _forms(tool.reply.content, edit.result)
    first_with = {
        (step.request.envelope, *step.request.history.system): step
        for step in reversed(tape.model_steps)
    }
    for step in sorted(first_with.values(), key=lambda step: step.index):
        envelope, system = step.request.envelope, step.request.history.system
        parts = [*envelope.setup().system, *(p for each in system for p in each.message.parts)]
        prompt = "\n".join(map(readable_text, parts))
        if held := [old for old in forms if len(old) >= _DISTINCTIVE and old in prompt]:
            return [(held[0], forms[held[0]])] if step.index > tool.index else []
    return []


def as_edited(text: str, old: str, new: str) -> str:
    """A live answer may repeat an edit that has the old result in it."""
    return text if old in new and new in text else text.replace(old, new, 1)


def with_texts(value: Json, change: Callable[[str], str]) -> Json:
    """A message or a system prompt of any API, with each of its texts changed."""
    if isinstance(value, list):
        return [with_texts(each, change) for each in value]
    if isinstance(value, dict):
        return value | {name: with_texts(value[name], change) for name in value.keys() & _HOLD_TEXT}
    return change(value) if isinstance(value, str) else value


def _speakers(tape: Tape, tool: ToolStep) -> list[tuple[str, str]]:
    """A sub-agent may hand the result up, and a handoff may retell it in the model's role."""
    around = (t for t in tape.tool_steps if t.carrier and t.index < tool.index < t.carrier.index)
    outer = [
        _speaker_of(t.reply) for t in around if t.reply and tool.issuer in calls_within(tape, t)
    ]
    return [*([] if tool.is_observed else [_USER]), _MODEL, *outer]


def _was_said(steps: list[Step], result: str) -> bool:
    """Then what was passed on may be an answer, and a live one must stay as it is."""
    answers = (step.answer.message for step in steps if isinstance(step, ModelStep))
    return any(result in readable_text(part) for answer in answers for part in answer.parts)


def _tool_of(tape: Tape, edit: Replacement) -> ToolStep | None:
    """None for a marked tool, which gives the agent the edit itself."""
    alike = [
        t for t in tape.tool_steps if (t.call.name, t.position) == (edit.call.name, edit.position)
    ]
    same_id = [tool for tool in alike if tool.call.id == edit.call.id]
    same_place = [t for t in alike if t.issuer and t.issuer.request.history.digest == edit.stem]
    same_call = [tool for tool in alike if tool.call.asks == edit.call.asks]
    # The served call's id and arguments may have been renamed.
    tool = next((c[0] for c in (same_id, same_place, same_call, alike) if len(c) == 1), None)
    return None if tool and tool.is_marked else tool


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
    escaped = {
        json.dumps(old, ensure_ascii=only)[1:-1]: json.dumps(new, ensure_ascii=only)[1:-1]
        for old, new in forms.items()
        for only in (True, False)
    }
    return escaped | forms


def _holds(text: str, result: str) -> bool:
    return result in text if len(result) >= _DISTINCTIVE else bool(result) and result == text


def _speaker_of(result: ToolResult) -> tuple[str, str]:
    return "tool", result.id or result.name


def _new_passages(history: History) -> Iterator[Passage]:
    start = max(history.keep - 1, 0)
    found = _passages(start, history.entries(start))
    return (passage for passage in found if passage.place >= history.keep)


def _passages(start: int, entries: Sequence[Entry]) -> Iterator[Passage]:
    before = None
    for place, entry in enumerate(entries, start):
        if entry.is_system:
            continue
        for number, part in enumerate(entry.message.parts):
            if type(part) is Text:
                speaker = _MODEL if entry.from_model else _USER
                yield Passage(place, part.text, speaker, (before, number) if before else None)
            elif type(part) is ToolResult:
                content = part.content
                texts = map(readable_text, content) if type(content) is tuple else texts_in(content)
                yield from (Passage(place, text, _speaker_of(part), None) for text in texts)
        before = entry.digest
