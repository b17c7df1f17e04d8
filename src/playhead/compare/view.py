"""A request's messages in the form in which they are compared."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct, structs

from playhead.compare.held_items import HeldItems
from playhead.compare.plain import as_json, is_document, unwrapped, without_ids
from playhead.compare.volatile import Volatile
from playhead.model.history import History, Turn, without_system
from playhead.model.messages import (
    Media,
    Message,
    Other,
    Part,
    Reference,
    Text,
    ToolCall,
    ToolResult,
)
from playhead.model.observations import labelled_like, observations, pieces, with_pieces
from playhead.model.records import LOST_MESSAGES, RestoredResult
from playhead.model.values import Json, JsonObject, as_text, digest, fingerprint

Numbered: TypeAlias = list[tuple[int, Message]]
"""Messages, each with its index as sent."""
EditedResults: TypeAlias = Callable[[Turn], dict[int, Json]]
"""What to show in place of a turn's results, by their order in it.

The pieces of a user message that are results count down from -1.
"""


class ViewedTurn(NamedTuple):
    messages: Numbered
    """Numbered from the start of the turn."""
    digests: list[bytes]
    has_hole: bool

    @classmethod
    def of(cls, messages: Numbered) -> ViewedTurn:
        bare = [message for _, message in messages]
        return cls(messages, [*map(fingerprint, bare)], any(map(is_hole, bare)))


class Transcript(Struct, frozen=True, eq=False):
    """A history without its system prompt: the last turn, linked to the transcript before it."""

    earlier: Transcript | None = None
    start: int = 0
    last_turn: Sequence[tuple[int, Message]] = ()
    digest: bytes = b""
    length: int = 0
    has_hole: bool = False
    opens_with_hole: bool = False

    def then(self, turn: ViewedTurn, start: int = 0) -> Transcript:
        messages, chained = turn.messages, self.digest
        for each in turn.digests:
            chained = digest(chained + each)
        opens = is_hole(messages[0][1]) if messages and not self.length else self.opens_with_hole
        length, has_hole = self.length + len(messages), self.has_hole or turn.has_hole
        return Transcript(self, start, messages, chained, length, has_hole, opens)

    def messages(self, after: Transcript | None = None) -> Numbered:
        nodes = []
        node: Transcript | None = self
        while node is not None and node is not after:
            nodes.append(node)
            node = node.earlier
        return [(n.start + at, message) for n in reversed(nodes) for at, message in n.last_turn]


EMPTY = Transcript()


class View:
    """Leaves out ids and reasoning, and reads each distinct turn once.

    "portable" also leaves out what only some dialects can say, and "trace" what an
    instrumentation may drop or respell on top of that.
    """

    def __init__(
        self, level: Literal["dialect", "portable", "trace"], volatile: Volatile | None = None
    ) -> None:
        self.blank = (volatile or Volatile()).blank_within
        self.portable, self._trace = level != "dialect", level == "trace"
        self._turns: dict[tuple[object, ...], ViewedTurn] = {}
        self._transcripts: dict[tuple[object, ...], Transcript] = {}

    def transcript(
        self,
        history: History,
        edited: EditedResults | None = None,
        items: HeldItems | None = None,
        opening: Transcript = EMPTY,
    ) -> Transcript:
        """Costs only the turns that follow a transcript made earlier."""

        def key(stem: bytes, length: int) -> tuple[object, ...]:
            return edited, items, opening.digest, without_system(stem), length

        turns: Sequence[Turn] = history.recent
        for at in reversed(range(len(turns))):
            if known := self._transcripts.get(key(turns[at].stem, turns[at].start)):
                turns = turns[at:]
                break
        else:
            known, turns = opening, history.turns()
        ends = [*(key(t.stem, t.start) for t in turns[1:]), key(history.digest, len(history))]
        for turn, end in zip(turns, ends, strict=False):
            if end not in self._transcripts:
                self._transcripts[end] = known.then(self.turn(turn, edited, items), turn.start)
            known = self._transcripts[end]
        return known

    def turn(self, turn: Turn, edited: EditedResults | None, items: HeldItems | None) -> ViewedTurn:
        edits = edited(turn) if edited else {}
        turn = items.put_in(turn) if items else turn
        key = (fingerprint(list(edits.items())) if edits else None, turn.start == 0, *turn.entries)
        known = self._turns.get(key)
        if known is None:
            messages = self.blank(self._messages(turn, edits))
            known = ViewedTurn.of(_traced_messages(messages) if self._trace else messages)
            self._turns[key] = known
        return known

    def result(self, content: Json) -> Json:
        return as_json(unwrapped(content)) if self.portable else content

    def answer(self, parts: Sequence[Part]) -> Message:
        text = ""
        kept: list[Part] = []
        for part in parts:
            if type(part) is Text:
                text += part.text
            elif type(part) is ToolCall:
                kept.append(ToolCall("", part.name, part.arguments or {}))
            elif type(part) is Media:
                kept.append(Media(part.source))
            elif type(part) is Reference:
                kept.append(Reference(""))
            elif type(part) is Other and not self.portable:
                kept.append(Other(without_ids(part.value)))
        return Message("assistant", (Text(text), *kept) if text else tuple(kept))

    def _messages(self, turn: Turn, edits: dict[int, Json]) -> Numbered:
        """The answer as one message, then each result in call order, then the rest."""
        echoed: list[Part] = []
        others: Numbered = []
        results: list[tuple[int, ToolResult]] = []
        leading = turn.start == 0
        observed = observations(turn) if min(edits, default=0) < 0 else []
        for at, entry in enumerate(turn.entries):
            message = entry.message
            if observed and observed[0].message == turn.start + at:
                message = _with_edited_pieces(message, edits)
            leading = leading and entry.is_system
            for result, _ in entry.results:
                results.append((at, result))
            if entry.from_model:
                echoed += message.parts
            elif not leading and len(message.parts) > len(entry.results):
                parts = tuple([self._part(p) for p in message.parts if type(p) is not ToolResult])
                others.append(
                    (at, Message(message.role, parts, {} if self.portable else message.extra))
                )
        messages: Numbered = [(0, self.answer(echoed))] if echoed else []
        order = list(range(len(results)))
        if len(results) > 1:
            pairs = turn.pairs()
            order.sort(key=lambda ordinal: pairs[ordinal].position or 0)
        for ordinal in order:
            at, result = results[ordinal]
            shown = edits.get(ordinal, result.content)
            failed = result.extra.get("is_error") is True and ordinal not in edits
            if isinstance(shown, RestoredResult):
                shown, failed, _ = shown
            content = self.result(shown)
            extra = {"is_error": True} if failed and not self.portable else {}
            messages.append((at, Message("tool", (ToolResult("", content, extra=extra),))))
        return messages + others

    def _part(self, part: Part) -> Part:
        if self.portable and isinstance(part, Text | Media):
            return structs.replace(part, extra=_image_detail(part.extra))
        return part


def _image_detail(extra: JsonObject) -> JsonObject:
    inner = extra.get("image_url")
    detail = (inner if isinstance(inner, dict) else extra).get("detail", "auto")
    return {} if detail == "auto" else {"detail": detail}


def _with_edited_pieces(message: Message, edits: dict[int, Json]) -> Message:
    texts = [
        labelled_like(text, edits[~piece]) if ~piece in edits else text
        for piece, text in enumerate(pieces(message))
    ]
    return with_pieces(message, texts)


def exact_messages(turn: Turn, skipped_results: Collection[int | str]) -> Numbered:
    """All that a turn's digest covers: results in call order, and ids only where they count.

    A result that is not to be compared is named by its label in `Turn.links`.
    """
    links, _ = turn.links()
    answered = {label for label, _ in links}
    results = iter(links)
    position = 0
    messages = []
    for index, entry in enumerate(turn.entries, turn.start):
        parts: list[Part] = []
        for part in entry.message.parts:
            if isinstance(part, ToolCall):
                part = structs.replace(part, id="") if position in answered else part
                position += 1
            elif isinstance(part, ToolResult):
                label, pair = next(results)
                name = label if isinstance(label, str) else f"tool call {label}"
                part = structs.replace(pair.result, id=name)
                if label in skipped_results:
                    part = ToolResult(name, None)
            parts.append(part)
        messages.append((index, structs.replace(entry.message, parts=tuple(parts))))
    return messages


def is_hole(message: Message) -> bool:
    """Whether it stands for messages that a trace has lost."""
    return message.parts == (Text(LOST_MESSAGES),)


def _traced_messages(messages: Numbered) -> Numbered:
    kept = [
        (at, Message("system" if message.role == "developer" else message.role, parts))
        for at, message in messages
        if (parts := traced_parts(message.parts))
    ]
    # A turn's results were put first, but a result that followed lost messages has to stay there.
    if holes := [at for at, message in kept if is_hole(message)]:
        kept.sort(key=lambda each: bisect_left(holes, each[0]))
    return kept


def traced_parts(parts: Sequence[Part]) -> tuple[Part, ...]:
    """Instrumentations join or split texts as they like, and have no form for other parts."""
    kept: list[Part] = []
    for is_text, same in groupby(parts, lambda part: type(part) is Text):
        if not is_text:
            kept += filter(None, map(_traced_part, same))
        elif text := "".join([part.text for part in same if type(part) is Text]):
            kept.append(Text(text))
    return tuple(kept)


def _traced_part(part: Part) -> Part | None:
    match part:
        case Media(source):
            return Media(source)
        case ToolResult(content=tuple(inner)):
            match traced_parts(inner):
                case (Text(text),):
                    return ToolResult("", as_json(text))
                case parts:
                    return ToolResult("", parts or "")
        case ToolResult(content=dict() | list()) | ToolCall():
            return part
        case ToolResult(content=content):
            return ToolResult("", "" if content is None else as_text(content))
        case _:
            return part if is_document(part) else None
