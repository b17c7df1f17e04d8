"""A short text that tells data of any size and depth from other data, in any process.

Data is read in batches, such as all rows of a table and then each of its columns. So the loops
over its items run in C, and a rule for a field is asked once and not for each row.
"""

import os
import re
import tempfile
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Collection, Iterator
from enum import Enum
from itertools import chain, compress, islice, repeat
from numbers import Integral
from operator import is_, methodcaller
from types import SimpleNamespace
from typing import Any

from msgspec import msgpack

from playhead.compare.tool_context import UNREADABLE
from playhead.model.values import digest
from playhead.sdk.library_data import data_in, is_data, is_record, is_row
from playhead.sdk.orm_rows import is_orm_row
from playhead.sdk.plain_objects import (
    COLLECTIONS,
    LEAVES,
    attribute_reader,
    attributes_of,
    is_from_library,
    is_own_collection,
    per_class,
)
from playhead.sdk.tool_changes import Items, Members, are_same
from playhead.secrets.markers import MARKER_START, NOT_COMPARED, slow_digest

LONGEST_TEXT = 10_000
ABSENT = ...
"""In a column, for a row that lacks the field."""

_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
_MOST_COLUMNS = 32
"""Dicts with more keys between them are tables, whose keys are data."""
_MOST_REPEATED = 50_000
_LONGEST_SEARCHED = 1_000_000
_MAY_HOLD_PASSWORD = re.compile(
    r"://[^\s@?]*[@?]|(pass(word|wd|phrase)?|pwd|secret)['\"]*[=:]", re.IGNORECASE
)
_MAY_HOLD_KEY = re.compile(r"(token|key)['\"]*[=:]", re.IGNORECASE)
_PASSWORD_SIGNS = (b"pass", b"pwd", b"secret", b"token", b"key", b"://")
_SIGNS = (MARKER_START, NOT_COMPARED, UNREADABLE)
_LOOPBACK = ("//localhost:", "//127.0.0.1:")

Read = Callable[[Any], dict[Any, Any]]
Batch = list[Any]


class Contents:
    """What some lists, sets, dicts or objects hold at one moment."""

    def __init__(self, holders: Batch, read: Read | None = None) -> None:
        self.holders, self._read = holders, read
        self.held: Batch = [*map(read, holders)] if read else holders
        self.sizes = [*map(len, self.held)]
        is_keyed = issubclass(type(self.held[0]), dict)
        self.keys = [*chain.from_iterable(map(dict.keys, self.held))] if is_keyed else None
        self.items = [*chain.from_iterable(map(dict.values, self.held) if is_keyed else self.held)]

    def changes(self) -> Iterator[tuple[object, Any, Any]]:
        """Each holder that holds something else by now, with the dict or list of then and now."""
        now = Contents(self.holders, self._read)
        if (self.sizes, self.keys) != (now.sizes, now.keys) or not are_same(self.items, now.items):
            for holder, old, new in zip(self.holders, self._each(), now._each(), strict=True):
                if old[0] != new[0] or not are_same(old[1], new[1]):
                    yield holder, self._whole(*old), self._whole(*new)

    def _whole(self, keys: Batch, items: Batch) -> object:
        if self.keys is None:
            return (Members if issubclass(type(self.held[0]), set) else Items)(items)
        return dict(zip(keys, items, strict=True))

    def _each(self) -> Iterator[tuple[Batch, Batch]]:
        keys, items = iter(self.keys or ()), iter(self.items)
        return (([*islice(keys, size)], [*islice(items, size)]) for size in self.sizes)


class DataText:
    """Reads one value. A subclass says what to leave out. An owner is as in `module_source`."""

    def __init__(self, may_repeat: bool = True) -> None:
        self._waiting: deque[tuple[str, Batch]] = deque()
        self._pieces: list[str] = []
        self._read: list[Batch] = []
        """Holding each object keeps its id from passing to another."""
        self._seen: set[int] = set()
        self._labelled: set[int] = set()
        self._repeats_left = _MOST_REPEATED if may_repeat else -1
        self._numbers: dict[int, int] = {}
        self.passed_over: Batch = []

    def of(self, value: object, owner: str = "") -> str:
        self._waiting.append((owner, [value]))
        while self._waiting:
            owner, batch = self._waiting.popleft()
            self._read.append(batch)
            self._split(owner, batch)
        text = " ".join(self._pieces)
        return text if len(text) <= LONGEST_TEXT else _in_short(text.encode(errors="replace"))

    def contents(self, holders: Batch, read: Read | None = None) -> Contents:
        """Of what can change."""
        return Contents(holders, read)

    def reader(self, sample: object) -> Read | None:
        """For objects that are read by their fields."""
        return attribute_reader(type(sample)) if _has_fields(sample) else None

    def scalars(self, batch: Batch) -> Batch:
        return batch

    def stand_ins(self, owner: str, batch: Batch) -> Batch:
        return [*map(self.stand_in, batch)]

    def stand_in(self, value: Any) -> object:
        """For what is neither plain data nor read by its fields."""
        if is_data(value):
            return data_in(value)
        self.passed_over.append(value)
        return None

    def ruled_names(self, owner: str) -> Collection[str]:
        """The keys of a table that `column` must be asked about."""
        return ()

    def column(self, owner: str, name: str, values: Batch, of: type) -> tuple[str, Batch] | None:
        """The owner of a field's values, and those that count. None leaves the field out."""
        return owner, values

    def _split(self, owner: str, batch: Batch) -> None:
        kinds = set(map(type, batch))
        if kinds <= _SCALARS:
            self._pieces.append(_scalars_text(self.scalars(batch)))
            return
        if labelled := set(filter(is_own_collection, kinds)):
            self._attributes(owner, [each for each in batch if type(each) in labelled])
        if all(issubclass(kind, float) and not issubclass(kind, Enum) for kind in kinds):
            self._pieces.append(_scalars_text([*map(float, batch)]))
            return
        families = {kind: _family(kind) for kind in kinds}
        if len(found := set(families.values())) == 1:
            self._take(owner, batch, found.pop())
            return
        each_family = [*map(families.__getitem__, map(type, batch))]
        numbers = {family: at for at, family in enumerate(dict.fromkeys(each_family))}
        self._pieces.append(f"mixed{_scalars_text([*map(numbers.__getitem__, each_family)])}")
        for family in numbers:
            self._take(owner, [*compress(batch, map(is_, each_family, repeat(family)))], family)

    def _attributes(self, owner: str, collections: Batch) -> None:
        """Those of the user's own kind of list or dict, beside its items. Each comes once."""
        unread = {id(each): each for each in collections if id(each) not in self._labelled}
        self._labelled.update(unread)
        if any(map(attributes_of, unread.values())):
            self._fields(owner, self.contents([*unread.values()], attributes_of), dict)

    def _take(self, owner: str, batch: Batch, family: Any) -> None:
        if family is str:
            plain = [each if type(each) in _SCALARS else _scalar(each) for each in batch]
            self._pieces.append(_scalars_text(self.scalars(plain)))
        elif family is type(ABSENT):
            self._pieces.append("absent")
        elif family is tuple:
            self._items(owner, Contents(batch))
        elif issubclass(family, tuple):
            self._fields(owner, Contents(batch, methodcaller("_asdict")), family)
        elif not (batch := self._unrepeated(batch)):
            return
        elif family is list or family is set:
            self._items(owner, self.contents(batch), is_set=family is set)
        elif family is dict:
            self._fields(owner, self.contents(batch), dict)
        elif read := self.reader(batch[0]):
            self._fields(owner, self.contents(batch, read), family)
        else:
            self._pieces.append("other")
            self._waiting.append((owner, self.stand_ins(owner, batch)))

    def _unrepeated(self, batch: Batch) -> Batch:
        """Equal data may share more parts or fewer. So only in a circle or a mesh, where reading
        each part again would never end, is a part that comes again given by its number."""
        if self._repeats_left >= 0:
            known = len(self._seen)
            self._seen.update(map(id, batch))
            fresh = len(self._seen) - known
            self._repeats_left += 8 * fresh
            if fresh < len(batch):
                size = max(map(len, batch)) if _family(type(batch[0])) in (list, set, dict) else 4
                self._repeats_left -= 200 + (len(batch) - fresh) * size
            if self._repeats_left >= 0:
                return batch
        numbers, unread = self._numbers, []
        for each in batch:
            if id(each) not in numbers:
                numbers[id(each)] = len(numbers)
                unread.append(each)
        self._pieces.append(f"numbered{_scalars_text([numbers[id(each)] for each in batch])}")
        return unread

    def _items(self, owner: str, contents: Contents, is_set: bool = False) -> None:
        self._pieces.append(f"{'sets' if is_set else 'lists'}{_scalars_text(contents.sizes)}")
        in_order = chain.from_iterable(self._sorted(owner, each) for each in contents.held)
        self._waiting.append((owner, [*in_order] if is_set else contents.items))

    def _fields(self, owner: str, contents: Contents, kind: type) -> None:
        rows = contents.held
        keys = set(contents.keys or ())
        if len(keys) > _MOST_COLUMNS and kind is dict:
            names = {name for name in self.ruled_names(owner) if name in keys}
        else:
            names = {key for key in keys if issubclass(type(key), str | int)}
        self._pieces.append(kind.__name__)
        for text, name in sorted(((anywhere(str(it)), it) for it in names), key=repr):
            values = [*map(dict.get, rows, repeat(name), repeat(ABSENT))]
            if column := self.column(owner, str(name), values, kind):
                self._pieces.append(f"{text!a}=")
                self._waiting.append(column)
        if len(names) < len(keys):
            others = [self._sorted(owner, row.keys() - names if names else row) for row in rows]
            self._pieces.append(f"keys{_scalars_text([*map(len, others)])}")
            values = [*chain.from_iterable(map(map, (row.get for row in rows), others))]
            self._waiting += [(owner, [*chain.from_iterable(others)]), (owner, values)]

    def _sorted(self, owner: str, items: Collection[Any]) -> Batch:
        """The order of a set follows the hash seed, and so may that of a dict."""
        if len(items) > _MOST_COLUMNS:
            kinds = set(map(type, items))
            if kinds in ({str}, {int}):
                return sorted(items)
            if kinds == {tuple} and set(map(type, chain.from_iterable(items))) <= _SCALARS:
                return sorted(items, key=ascii)
        return sorted(items, key=lambda each: self._sort_key(owner, each, 3))

    def _sort_key(self, owner: str, value: Any, depth: int) -> str:
        family = _family(type(value))
        if family is str:
            return anywhere(str(_scalar(value))) + type(value).__name__
        if not depth:
            return ""
        if issubclass(family, tuple | list | set):
            keys = [self._sort_key(owner, each, depth - 1) for each in value]
            return ",".join(sorted(keys) if family is set else keys)
        if (read := dict if family is dict else self.reader(value)) is None:
            name = getattr(value, "__name__", "") if callable(value) else ""
            return str(name) + self._sort_key(owner, self.stand_ins(owner, [value])[0], depth - 1)
        fields = read(value)
        columns = (self.column(owner, str(name), [it], family) for name, it in fields.items())
        keys = [self._sort_key(it[0], it[1][0], depth - 1) for it in columns if it]
        return ",".join([family.__name__, *keys])


@per_class
def _family(kind: Any) -> Any:
    """The kinds that are read alike. `str` stands for all that have no parts."""
    if issubclass(kind, LEAVES) or hasattr(kind, "get_secret_value"):
        return str
    if issubclass(kind, tuple):
        return kind if hasattr(kind, "_asdict") else tuple
    if is_row(kind):
        return tuple
    if issubclass(kind, list | deque):
        return list
    return set if issubclass(kind, set | frozenset) else dict if issubclass(kind, dict) else kind


def has_parts(value: object) -> bool:
    """Whether `DataText` reads it by its items or its fields."""
    return issubclass(type(value), (dict, *COLLECTIONS)) or _has_fields(value)


def _has_fields(value: object) -> bool:
    kind = type(value)
    if is_from_library(kind.__module__) and not is_orm_row(kind):
        return issubclass(kind, SimpleNamespace | Namespace) or (is_record(kind) and is_data(value))
    return not issubclass(kind, type)


def _scalar(value: Any) -> object:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if hasattr(kind, "get_secret_value"):
        return f"secret={value.get_secret_value()}"
    if issubclass(kind, float | Integral) and not issubclass(kind, Enum):
        return float(value) if issubclass(kind, float) else int(value)
    return scalar_text(value)


def scalar_text(value: object) -> str:
    """A class with no text of its own shows an address."""
    if type(value) is float and not value.is_integer():
        value = float(f"{value:.13g}")  # A sum's last digits depend on the order of its terms.
    text = str(value)
    return type(value).__name__ if text.startswith("<") and " object at 0x" in text else text


def _scalars_text(batch: Batch) -> str:
    data = _packed(batch)
    if b"/" in data and any(each.encode(errors="replace") in data for each in _places()):
        data = _packed(batch := _all_anywhere(batch))
    if len(data) > LONGEST_TEXT // 2 or (len(batch) > 200 and str not in map(type, batch)):
        return _in_short(data)
    return ascii(batch)


def _packed(batch: Batch) -> bytes:
    try:
        return msgpack.encode(batch)
    except (OverflowError, UnicodeEncodeError):
        return ascii([hex(each) if type(each) is int else [each] for each in batch]).encode()


def _in_short(data: bytes) -> str:
    """A digest, with the signs that a reader of the whole text would look for."""
    is_private = len(data) > _LONGEST_SEARCHED or any(
        map(data.lower().__contains__, _PASSWORD_SIGNS)
    )
    signs = [sign for sign in _SIGNS if b"[" in data and sign.encode() in data]
    return f"<{digest(data).hex()}{' password=' * is_private}{''.join(signs)}>"


def stored_digest(text: str, salt: str = "", is_secret: bool = False) -> str:
    """Slow to compute for a text that may hold a secret, so that it gives no quick way to guess."""
    if len(text) > LONGEST_TEXT:
        text = _in_short(text.encode(errors="replace"))
    if _MAY_HOLD_PASSWORD.search(text):
        return slow_digest(f"password.{salt}", text)
    return slow_digest(salt, text) if is_secret or may_hold_secret(text) else short_digest(text)


def may_hold_secret(text: str) -> bool:
    return bool(_MAY_HOLD_PASSWORD.search(text) or _MAY_HOLD_KEY.search(text))


def short_digest(text: str) -> str:
    return digest(text.encode(errors="replace")).hex()[:8]


def _places() -> list[str]:
    """A text with none of these is the same anywhere."""
    session = os.environ.get("PLAYHEAD_REPLAY_URL")
    return [os.getcwd(), tempfile.gettempdir(), *_LOOPBACK, *filter(None, [session])]


def _all_anywhere(batch: Batch) -> Batch:
    texts = [each for each in batch if type(each) is str]
    moved = anywhere("\0".join(texts)).split("\0")
    each_moved = iter(moved) if len(moved) == len(texts) else map(anywhere, texts)
    return [next(each_moved) if type(each) is str else each for each in batch]


def anywhere(text: str) -> str:
    """Without what only says where this run takes place: its folder, and local ports."""
    if "/" not in text:
        return text
    if len(folder := os.getcwd()) > 1:
        text = re.sub(rf"{re.escape(folder)}(?![^/\0])", ".", text)
    if session := os.environ.get("PLAYHEAD_REPLAY_URL"):
        text = text.replace(session, "<playhead>")
    scratch = r"/(pytest-of-[^/\0]+/pytest-\d+(/popen-gw\d+)?|tmp\w{8})"
    text = re.sub(re.escape(tempfile.gettempdir()) + scratch, "<temporary>", text)
    return re.sub(r"(//(localhost|127\.0\.0\.1)):\d+", r"\1", text)
