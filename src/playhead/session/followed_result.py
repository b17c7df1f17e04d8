"""Finds one edited result in the texts that an agent sends."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from playhead.compare.edited_results import Replacement, edit_identity
from playhead.model.messages import readable_text
from playhead.model.sub_agents import calls_within
from playhead.model.tape import Tape, ToolStep
from playhead.model.values import Json
from playhead.session.passages import (
    MODEL,
    SYSTEM,
    USER,
    Passage,
    Speaker,
    passages_from,
    tool_speaker,
)
from playhead.session.result_pieces import Piece, Pieces
from playhead.session.result_sources import Asked, Sources, Timeline


class Quote(NamedTuple):
    """A stretch of a text that is the result, or a piece of it."""

    start: int
    end: int
    new: str | None
    """None if the edit has nothing in its place."""
    is_edited: bool = True
    """False if it is another call's, or the user's own."""
    is_sure: bool = True
    """False if nothing tells whose it is."""


class FollowedResult:
    def __init__(
        self, tape: Tape, tool: ToolStep, edit: Replacement, asked: Asked, timeline: Timeline
    ) -> None:
        assert tool.reply is not None
        self.tool, self.asked = tool, asked
        self.identity = edit_identity(edit.call, edit.position, edit.result)
        outer = _outer_calls(tape, tool)
        self.speakers = {SYSTEM, MODEL, *[USER] * (not tool.is_observed), *outer}
        self._edit, self._pieces = edit.result, Pieces()
        self._results: list[Json] = []
        # A system prompt comes again with each request.
        self._likely_in = lru_cache(maxsize=16)(self._pieces.likely_in)
        self._sources = cache(lambda piece: Sources(timeline, piece, asked, outer))
        self.add_result(tool.reply.content)
        self._recorded = _first_quote(tape, tool, [*self._pieces.whole])

    def add_result(self, result: Json) -> None:
        """The tool may give another one this time."""
        if result not in self._results:
            self._results.append(result)
            self._pieces.add(result, self._edit)
            self._likely_in.cache_clear()

    def quotes_in(self, new: list[Passage], is_task: bool) -> list[list[Quote]]:
        """For each of the texts that one request adds. A task opens a conversation."""
        found: list[list[Quote]] = [[] for _ in new]
        own = [each for each in zip(new, found, strict=True) if each[0].speaker in self.speakers]
        likely = {
            piece: None
            for passage, _ in own
            for piece in self._likely_in(passage.text)
            if is_task or not piece.is_common
        }
        # Where pieces overlap, the longest that has a replacement counts.
        for piece in sorted(likely, key=lambda piece: (piece.new is None, -len(piece.old))):
            places = [
                (passage, quotes, start, end)
                for passage, quotes in own
                for start, end in piece.spans(passage.text)
                if not any(start < each.end and each.start < end for each in quotes)
                if not self._sources(piece).is_from_answer(passage.text)
            ]
            edited = self._sources(piece).edited_among(len(places)) if places else ()
            for number, (passage, quotes, start, end) in enumerate(places):
                is_edited = edited is None or number in edited
                # Instructions often show such a field as an example.
                may_be_chance = piece.is_common or (piece.label and passage.speaker == SYSTEM)
                is_sure = edited is not None and not may_be_chance
                quotes.append(Quote(start, end, piece.new, is_edited, is_sure))
        for passage, quotes in own:
            quotes += () if quotes else self._in_recorded_place(passage)
        return found

    def _in_recorded_place(self, passage: Passage) -> Iterator[Quote]:
        """Another result than the recorded one may be passed on before a request has shown it."""
        if self._recorded and passage.speaker == USER:
            recorded, quote = self._recorded
            before, after = recorded.text[: quote.start], recorded.text[quote.end :]
            text = passage.text
            is_framed = text.startswith(before) and text[quote.start :].endswith(after)
            if passage.follows == recorded.follows and is_framed:
                yield quote._replace(end=len(text) - len(after))


def tool_of(tape: Tape, edit: Replacement) -> ToolStep | None:
    """None for a marked tool, which gives the agent the edit itself."""
    alike = [
        t for t in tape.tool_steps if (t.call.name, t.position) == (edit.call.name, edit.position)
    ]
    same_id = [tool for tool in alike if tool.call.id == edit.call.id]
    same_place = [t for t in alike if t.issuer and t.issuer.request.history.digest == edit.stem]
    same_call = [tool for tool in alike if tool.call.asks == edit.call.asks]
    # The served call's id and arguments may have been renamed.
    tool = next((c[0] for c in (same_id, same_place, same_call, alike) if len(c) == 1), None)
    return tool if tool and tool.reply and not tool.is_marked else None


def _first_quote(tape: Tape, tool: ToolStep, pieces: list[Piece]) -> tuple[Passage, Quote] | None:
    """Where the recorded agent passed the result on, if that place can hold nothing else."""
    sent = [
        (step.index, each)
        for step in tape.model_steps
        for each in passages_from(step.request.history, step.request.history.keep)
        if each.speaker == USER
    ]
    quotes = (
        (index, passage, piece, span)
        for index, passage in sent
        for piece in pieces
        for span in piece.spans(passage.text)
    )
    if (first := next(quotes, None)) is None:
        return None
    index, passage, piece, (start, end) = first
    answers = (step.answer.message for step in tape.model_steps if step.index < index)
    # Then what was passed on may be an answer, and a live one must stay as it is.
    was_said = any(piece.old in readable_text(part) for each in answers for part in each.parts)
    texts = {each.text for _, each in sent if each.follows == passage.follows}
    is_sure = index > tool.index and passage.follows and len(texts) == 1 and not was_said
    return (passage, Quote(start, end, piece.new)) if is_sure else None


def _outer_calls(tape: Tape, tool: ToolStep) -> set[Speaker]:
    """A sub-agent may hand the result up in its own."""
    around = (t for t in tape.tool_steps if t.carrier and t.index < tool.index < t.carrier.index)
    outer = (t.reply for t in around if t.reply and tool.issuer in calls_within(tape, t))
    return {tool_speaker(reply.id, reply.name) for reply in outer}
