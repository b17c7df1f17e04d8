"""What a marked tool's record holds of one global: a digest or a marker, never the value."""

import os
import re
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache
from numbers import Number
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

from playhead.compare.tool_context import CREDENTIAL, DIGEST, MASKED, MISSING, VARIES, WORDS
from playhead.model.values import JsonObject, digest
from playhead.sdk.client_defaults import ClientDefaults
from playhead.sdk.object_state import anywhere, is_from_library, is_plain_mapping, items_of
from playhead.sdk.own_source import Source, own_source, owner_within
from playhead.sdk.plain_objects import attributes_of
from playhead.sdk.settings_fields import SettingsField
from playhead.sdk.value_origins import Kind, holds_words, is_log, is_question, may_vary, origin_of
from playhead.secrets.fields import SCHEME, hidden_fields
from playhead.secrets.markers import MARKER_START, MARKERS, Marker, check_value, source_name
from playhead.secrets.rules import SHORTEST_PASSWORD, is_secret_name, worth_searching

LEAVES = (type(None), str, bytes, Number, Enum, date, time, timedelta, UUID, PurePath)
COLLECTIONS = (list, tuple, deque, set, frozenset)
MOST_ITEMS = 1000
_LONGEST_TEXT = 10_000

Keys = dict[str, list[str]]
"""The names of the variables that hold each key."""
_MAY_HOLD_PASSWORD = re.compile(
    r"://[^\s@?]*[@?]|(pass(word|wd)?|secret|token|key)['\"]*[=:]", re.IGNORECASE
)
_slow_digest = lru_cache(maxsize=1024)(check_value)


class Found(NamedTuple):
    path: str
    owner: str
    name: str
    """With `owner`, its place in the source."""
    value: object
    module: str
    """The last name of the tool's."""
    keys_only: bool = False
    """A dict whose values have entries of their own."""


class _NotCompared(Exception):
    """It is too large, or a marked tool has changed it."""


class EntryReader:
    """For one call."""

    def __init__(self, is_changed: Callable[[object], bool], assigned: Collection[str]) -> None:
        """`assigned` are the names of the fields that the tool gives a value."""
        self._is_changed, self._assigned = is_changed, assigned
        self._source, self._keys = own_source(), _key_variables()
        self._items_left = 0

    def entry(self, found: Found) -> JsonObject | None:
        self._items_left = MOST_ITEMS
        # One value that cannot be read must not hide the others.
        with suppress(Exception):
            text = self._text(found.value, owner_within(found.owner, found.name), found.keys_only)
            return _entry(found, text, self._source, self._keys)
        return None

    def field_entry(self, field: SettingsField) -> JsonObject | None:
        """By the rule for its variable. A default stands in for one that is unset."""
        self._items_left = MOST_ITEMS
        name, value = field.names[0], field.default if field.given is None else field.given
        with suppress(Exception):
            if field.given is None and may_vary(self._source, field.owner, name, value):
                value = None
            text = None if value is None else self._text(value, name)
            return variable_entry(field.names, text, field.is_required)
        return None

    def _text(self, value: Any, owner: str, keys_only: bool = False) -> str:
        """Without the fields that may vary."""
        kind = type(value)
        if hasattr(kind, "get_secret_value"):
            return str(value.get_secret_value())
        if issubclass(kind, str | bytes) and len(value) > _LONGEST_TEXT:
            return _long_digest(value)
        if issubclass(kind, LEAVES):
            return anywhere(str(value))
        if issubclass(kind, (dict, *COLLECTIONS)):
            parts = value._asdict() if hasattr(kind, "_asdict") else value
        elif is_plain_mapping(value) and len(value) <= MOST_ITEMS:
            parts = items_of(value)
            if kind is ClientDefaults:
                # Where there is no key, a client may be given no header for one.
                parts = {name: parts[name] for name in parts if not is_secret_name(str(name))}
        elif kind is SimpleNamespace or not is_from_library(kind.__module__):
            parts = {name: it for name, it in attributes_of(value).items() if name[0] != "_"}
        else:
            return ""
        self._items_left -= len(parts)
        if self._items_left < 0 or self._is_changed(value):
            raise _NotCompared
        if not isinstance(parts, dict) or keys_only:
            items = [self._text(each, owner) for each in parts]
            return repr(items if issubclass(kind, list | tuple | deque) else sorted(items))
        fields = [
            f"{self._text(name, owner)}={self._text(each, owner_within(owner, name))!r}"
            for name, each in parts.items()
            if not (name in self._assigned or may_vary(self._source, owner, str(name), each))
        ]
        return repr(sorted(fields))


def _entry(found: Found, text: str, source: Source, keys: Keys) -> JsonObject | None:
    """None if it only tells what ran before."""
    path, owner, name, value, module, _ = found
    (kind, literals), variables = origin_of(source, owner, name)
    if kind is Kind.COUNTED or is_log(source, module, owner) or is_log(source, module, name):
        return None
    bare = SCHEME.sub("", text)
    if MARKER_START in text:
        return {MASKED: True} | ({CREDENTIAL: text} if MARKERS.fullmatch(bare) else {})
    is_secret = hasattr(type(value), "get_secret_value")
    is_private = is_secret or _is_private(f"{path}.{name}", text)
    entry: JsonObject = {}
    if may_vary(source, owner, name, value):
        entry[VARIES] = short_digest(repr(literals)) if literals and not is_private else ""
    holders = keys.get(bare, [])
    read_from = holders or (() if kind is Kind.DRAWN else variables)
    if any(holds_words(each, os.environ.get(each, "")) for each in read_from):
        entry[WORDS] = True
    if holders:
        # Made here, since a server does not know this machine's variables.
        held_by = ",".join(map(source_name, holders))
        marker = Marker(held_by, _slow_digest(held_by, bare))
        entry[CREDENTIAL] = text.removesuffix(bare) + str(marker)
        # Other data may happen to equal a dummy key such as "test".
        if WORDS not in entry and worth_searching(bare, SHORTEST_PASSWORD):
            return entry
    elif VARIES not in entry and (is_secret or _is_credential(name or owner, value)):
        return {CREDENTIAL: text}
    return entry | {DIGEST: _slow_digest(path, text) if is_private else short_digest(text)}


def variable_entry(
    names: tuple[str, ...], text: str | None, is_required: bool
) -> JsonObject | None:
    """For an environment variable that the tool itself reads. None for a setting or a key."""
    if not all(is_question(name, text or "") for name in names):
        return None
    if text is None:
        return {DIGEST: "unset"} | ({MISSING: True} if is_required else {})
    text, is_private = anywhere(text), _is_private(".".join(names), text)
    return {DIGEST: _slow_digest(names[0], text) if is_private else short_digest(text)}


def _key_variables() -> Keys:
    keys: Keys = {}
    for name in sorted(filter(is_secret_name, os.environ)):
        if value := os.environ.get(name, "").strip():
            keys.setdefault(value, []).append(name)
    return keys


def short_digest(text: str) -> str:
    return digest(text.encode(errors="replace")).hex()[:8]


@lru_cache(maxsize=16)
def _long_digest(text: str | bytes) -> str:
    return digest(text.encode(errors="replace") if isinstance(text, str) else text).hex()


def _is_credential(name: str, value: object) -> bool:
    """As in the rest of a tool's data."""
    return type(value) is str and hidden_fields(value, lambda *_: "", name) != value


def _is_private(path: str, text: str) -> bool:
    return any(map(is_secret_name, path.split("."))) or bool(_MAY_HOLD_PASSWORD.search(text))
