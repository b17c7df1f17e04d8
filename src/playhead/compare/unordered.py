"""Lists in a request whose order is by chance, such as files in the order of a folder."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from playhead.model.messages import Text
from playhead.model.values import Json, JsonObject

T = TypeVar("T")

# They travel among the kinds of volatile values, each marked by a comment.
UNORDERED = "(?#unordered "
LIST, PARTS, CHOICES = (f"{UNORDERED}{name})" for name in ("list", "parts", "choices"))
BETWEEN = "(?#between)"
_ENTRIES, _GAPS = slice(0, None, 2), slice(1, None, 2)


class Unordered:
    """Each method puts the entries in the order that they have in `like`, or else sorts them."""

    def __init__(self, kinds: Sequence[str], blank: Callable[[str], str]) -> None:
        """`blank` is equal for two entries that are the same but for noise and volatile values."""
        lists = (kind.partition(BETWEEN) for kind in kinds if kind.startswith(LIST))
        self._lists = [(re.compile(found), re.compile(f"({gap})")) for found, _, gap in lists]
        self._parts = [re.compile(kind) for kind in kinds if kind.startswith(PARTS)]
        self._choices = [re.compile(kind) for kind in kinds if kind.startswith(CHOICES)]
        self._blank = blank

    def text(self, text: str, like: str | None = None) -> str:
        for pattern, gap in self._lists if text != like else ():
            models = pattern.finditer(like or "")
            for found in pattern.finditer(text):
                pieces, model = gap.split(found[1]), next(models, None)
                if like is None or model:
                    others = gap.split(model[1]) if model else None
                    for which in _ENTRIES, _GAPS:
                        pieces[which] = self._arranged(pieces[which], others and others[which], str)
                    # Its length is the same, so the later lists stay where they were found.
                    text = text[: found.start(1)] + "".join(pieces) + text[found.end(1) :]
        return text

    def parts(
        self, parts: tuple[Json, ...], like: Iterable[Json] | None = None
    ) -> tuple[Json, ...]:
        if not self._parts:
            return parts
        others = None if like is None else [*filter(self._may_move, like)]
        moving = [*filter(self._may_move, parts)]
        moved = iter(self._arranged(moving, others, lambda part: self.text(part.text)))
        return tuple(next(moved) if self._may_move(part) else part for part in parts)

    def choices(self, schema: JsonObject, like: JsonObject | None = None) -> JsonObject:
        choices, others = schema.get("enum"), like and like.get("enum")
        if type(choices) is not list or not (like is None or type(others) is list):
            return schema
        if not any(pattern.match(str(schema.get("description"))) for pattern in self._choices):
            return schema
        return schema | {"enum": self._arranged(choices, others, str)}

    def _may_move(self, part: Json) -> bool:
        return type(part) is Text and any(pattern.match(part.text) for pattern in self._parts)

    def _arranged(self, entries: list[T], like: Json, text: Callable[[T], str]) -> list[T]:
        if len(entries) < 2 or entries == like:
            return entries
        if like is None:
            return sorted(entries, key=lambda entry: self._blank(text(entry)))
        places: defaultdict[str, deque[int]] = defaultdict(deque)
        for at, entry in enumerate(entries):
            places[self._blank(text(entry))].append(at)
        equals = (places[self._blank(text(entry))] for entry in like)
        chosen = [equal.popleft() if equal else None for equal in equals]
        # The rest keep their order, so a changed entry, or one with a secret, meets its own.
        rest = iter(sorted(at for left in places.values() for at in left))
        order = [next(rest, None) if at is None else at for at in chosen]
        return [entries[at] for at in (*order, *rest) if at is not None]
