"""What an agent's code may copy out of a tool's result, and what an edit puts in its place."""

import json
import re
from ast import literal_eval
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, TypeAlias

from msgspec.json import format as format_json

from playhead.model.messages import readable_text
from playhead.model.values import Json, as_text, parse

Path: TypeAlias = tuple[str | tuple[int, int], ...]
"""An item is known by its list's length too, as one that is added or removed moves the others."""

# Anything shorter may stand in another text by chance.
_DISTINCTIVE = 16
_DISTINCTIVE_LINE = 24
_SHORTEST_WORD = 4
_HEAD = 64
_NUMBERED = re.compile(r"(?=.{6})(?=(?:.*\d){3})(?!\d{4}-\d\d-\d\d|\d+0000$)\S+")
_ASSIGNS = r"""[\\"'*]{0,3}+ ?[:=][ \\"'*]{0,4}+"""
_WORD = re.compile(r"\w+")
_PRINTED_OBJECT = re.compile(r"\[?[A-Z]\w*\(\w+=|\w+=\S.* \w+=")
_ATTRIBUTE = re.compile(
    r"""(\w++)=('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d[\d.]*+|True|False)"""
)
_WHOLE_WORDS = re.compile(r".*\w(?=\W)", re.DOTALL)


class Piece(NamedTuple):
    old: str
    new: str | None
    """None if the edit has nothing in its place."""
    is_whole: bool = False
    label: str = ""
    """The field's name, if it must stand before the value."""
    is_common: bool = False
    """A short value with no label, which may be there by chance."""

    def spans(self, text: str) -> list[tuple[int, int]]:
        if self.old not in text:
            return []
        if self.is_whole and len(self.old) < _DISTINCTIVE:
            return [(0, len(text))] if text == self.old else []
        found = [each.span(1) for each in re.finditer(self._pattern(), text)]
        if self.new and self.old in self.new and self.new in text:
            return []  # A live answer has repeated the edit.
        return found

    def _pattern(self) -> str:
        old = re.escape(self.old)
        if self.is_whole:
            return f"({old})"
        name = "[ _-]?".join(re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", self.label))
        before = rf"\b(?i:{name}){_ASSIGNS}" if self.label else r"(?<![\w.])"
        zeros = "0*" * bool(re.fullmatch(r"-?\d+\.\d+", self.old))
        return rf"{before}({old}{zeros})(?!\w|\.\d)"


class Pieces:
    def __init__(self) -> None:
        self.whole: dict[Piece, None] = {}
        self._parts: defaultdict[str, dict[Piece, None]] = defaultdict(dict)
        """By their rarest word, since a result may have thousands."""

    def add(self, result: Json, edit: Json) -> None:
        if isinstance(result, tuple):
            result = "\n".join(map(readable_text, result))
        data, edited_data = _as_data(result), _as_data(edit)
        forms = _forms(result, edit, data, edited_data)
        self.whole |= {Piece(old, new, True): None for old, new in forms.items() if old != new}
        edited = dict(_leaves(edited_data))
        parts = [*_fields(data, edited)]
        parts += [*_heads([*self.whole, *parts], [*forms.values(), *edited.values()])]
        words = [_WORD.findall(piece.old) for piece in parts]
        counts = Counter(chain.from_iterable(words))
        for piece, own in zip(parts, words, strict=True):
            if own:
                self._parts[min(own, key=counts.__getitem__)][piece] = None

    def likely_in(self, text: str) -> list[Piece]:
        words = self._parts.keys() & _WORD.findall(text) if self._parts else ()
        return [*self.whole, *(piece for word in sorted(words) for piece in self._parts[word])]


def _as_data(value: Json) -> Json:
    """A framework sends a result as JSON, or as Python prints it."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return parse(value.encode(errors="replace"))
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if _PRINTED_OBJECT.match(value):
            fields = [(name, literal_eval(text)) for name, text in _ATTRIBUTE.findall(value)]
            return dict(fields) if len(dict(fields)) == len(fields) else [*map(dict, zip(fields))]
        if value.startswith(("{", "[", "(")):
            return parse(json.dumps(literal_eval(value)).encode())
    return value


def _forms(result: Json, edit: Json, data: Json, edited: Json) -> dict[str, str]:
    """How a program may write the result, each with the edit written that way."""
    forms = {as_text(result): as_text(edit)}
    written = zip(_written(data), _written(edited), strict=True)
    with suppress(ValueError):  # JSON has no infinity.
        for old, new in written if isinstance(data, dict | list) else ():
            forms.setdefault(old, edit if isinstance(edited, str) else new)
    escaped = {
        json.dumps(old, ensure_ascii=only)[1:-1]: json.dumps(new, ensure_ascii=only)[1:-1]
        for old, new in forms.items()
        for only in (True, False)
    }
    return {old: new for old, new in (escaped | forms).items() if old}


def _written(data: Json) -> Iterator[str]:
    yield str(data)
    for only in (True, False):
        yield (text := json.dumps(data, ensure_ascii=only))
        # Half a surrogate pair cannot be formatted.
        text = text.encode(errors="replace").decode()
        yield from (format_json(text, indent=indent) for indent in (-1, 2, 4))


def _fields(result: Json, edited: dict[Path, str]) -> Iterator[Piece]:
    """The values and lines that the edit changes or leaves out."""
    kept = {_key(path, value) for path, value in edited.items()}
    changes: dict[tuple[str, str], str | None] = {}
    for path, value in _leaves(result):
        new = edited.get(path)
        if new == value or (key := _key(path, value)) is None:
            continue
        if key not in kept:
            changes[key] = new if changes.get(key, new) == new else None
        elif new is not None:
            changes[key] = None  # Nothing tells this value from its twin.
    values = set(edited.values())
    for (label, old), new in changes.items():
        yield Piece(old, new, label=label)
        # A word that the edit merely leaves out is too likely to be anywhere.
        is_telling = len(old) >= _SHORTEST_WORD and (new is not None or " " in old)
        if label and is_telling and old not in ("true", "false") and old not in values:
            yield Piece(old, None, is_common=True)
        if old in ("true", "false"):
            yield Piece(old.title(), new and new.title(), label=label)


def _key(path: Path, value: str) -> tuple[str, str] | None:
    """A value with the label that it needs. None if it would need one, and has none."""
    is_line = bool(path) and path[-1] == ""
    if len(value) >= (_DISTINCTIVE_LINE if is_line else _DISTINCTIVE) or _NUMBERED.fullmatch(value):
        return "", value
    label = next((name for name in reversed(path) if isinstance(name, str)), "")
    return (label, value) if value and _WORD.search(label) else None


def _leaves(value: Json, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, (*path, name))
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            yield from _leaves(inner, (*path, (place, len(value))))
    elif isinstance(value, str) and ("\n" in value or not path):
        lines = value.splitlines()
        for place, line in enumerate(lines):
            yield (*path, (place, len(lines)), ""), line.strip()
    elif value is not None:
        yield path, as_text(value)


def _heads(pieces: Iterable[Piece], edited: Iterable[str]) -> Iterator[Piece]:
    """An agent may shorten a long one, and nothing tells how it would have shortened the edit."""
    kept = set(map(_head, edited))
    for head in (_head(piece.old) for piece in pieces if len(piece.old) > _HEAD):
        if len(head) >= _DISTINCTIVE_LINE and head not in kept:
            yield Piece(head, None)


def _head(text: str) -> str:
    """It ends with a whole word."""
    found = _WHOLE_WORDS.match(text, 0, _HEAD)
    return found[0] if found else ""
