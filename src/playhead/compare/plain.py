"""A turn's messages without ids, reasoning or a dialect's spelling."""

import re
from contextlib import suppress

from playhead.model.history import History, Turn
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
from playhead.model.values import Json, parse

_VARIES = re.compile(r"id|created|usage|system_fingerprint|encrypted_\w+|\w+_(id|at)|\w+Time")
# The wrappers that clients put around a result where the API takes only an object.
_WRAPPERS = ("result", "return_value", "output")

Numbered = list[tuple[int, Message]]


class Plain:
    """With `portable`, it also leaves out what only some dialects can say."""

    def __init__(self, portable: bool) -> None:
        self._portable = portable

    def result(self, content: Json) -> Json:
        if not self._portable:
            return content
        return as_json(unwrapped(content))

    def turn(self, turn: Turn, edits: dict[int, Json]) -> Numbered:
        """The answer as one message, then each result in call order, then the rest."""
        echoed: list[Part] = []
        others: Numbered = []
        results: list[tuple[int, ToolResult]] = []
        leading = turn.start == 0
        for at, entry in enumerate(turn.entries):
            message = entry.message
            leading = leading and entry.is_system
            for result, _ in entry.results:
                results.append((at, result))
            if entry.from_model:
                echoed += message.parts
            elif not leading and len(message.parts) > len(entry.results):
                parts = tuple([self._part(p) for p in message.parts if type(p) is not ToolResult])
                extra = {} if self._portable else message.extra
                others.append((at, Message(message.role, parts, extra)))
        messages: Numbered = [(0, self.answer(tuple(echoed)))] if echoed else []
        order = list(range(len(results)))
        if len(results) > 1:
            pairs = turn.pairs()
            order.sort(key=lambda ordinal: pairs[ordinal].position or 0)
        for ordinal in order:
            at, result = results[ordinal]
            content = self.result(edits.get(ordinal, result.content))
            failed = result.extra.get("is_error") is True and ordinal not in edits
            extra = {"is_error": True} if failed and not self._portable else {}
            messages.append((at, Message("tool", (ToolResult("", content, extra=extra),))))
        return messages + others

    def _part(self, part: Part) -> Part:
        match part:
            case Text(text) if self._portable:
                return Text(text)
            case Media(source) if self._portable:
                return Media(source)
            case _:
                return part

    def answer(self, parts: tuple[Part, ...]) -> Message:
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
            elif type(part) is Other and not self._portable:
                kept.append(Other(without_ids(part.value)))
        return Message("assistant", (Text(text), *kept) if text else tuple(kept))


def unwrapped(content: Json) -> Json:
    if isinstance(content, dict) and len(content) == 1 and next(iter(content)) in _WRAPPERS:
        (content,) = content.values()
    return content


def as_json(content: Json) -> Json:
    """A tool's result as a value, where it is JSON in a string."""
    if isinstance(content, str) and content.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            return parse(content)
    return content


def without_ids(value: Json) -> Json:
    if isinstance(value, dict):
        return {k: without_ids(v) for k, v in value.items() if not _VARIES.fullmatch(k)}
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return [without_ids(inner) for inner in value]
    return value


def merge_text(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    texts = [part.text for part in parts if isinstance(part, Text)]
    others = [part for part in parts if not isinstance(part, Text)]
    return (Text("\n\n".join(texts)), *others) if texts else tuple(others)


def system_parts(history: History) -> tuple[Part, ...]:
    return tuple(part for entry in history.system for part in entry.message.parts)
