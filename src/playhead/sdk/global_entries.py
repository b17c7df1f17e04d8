"""What a marked tool's record holds of one global: a digest or a marker, never the value."""

import os
from collections.abc import Collection, Iterator, Mapping, Set
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from playhead.compare.tool_context import (
    CREDENTIAL,
    DIGEST,
    MISSING,
    NOT_COMPARED,
    TEXT,
    UNREADABLE,
    VARIES,
    WORDS,
)
from playhead.model.values import JsonObject
from playhead.sdk.client_defaults import ClientDefaults
from playhead.sdk.code_names import is_only_added_to
from playhead.sdk.data_text import (
    ABSENT,
    LONGEST_TEXT,
    Batch,
    anywhere,
    has_parts,
    may_hold_secret,
    scalar_text,
    short_digest,
    stored_digest,
)
from playhead.sdk.library_data import DrawnFields, data_in, is_data
from playhead.sdk.library_text import SnapshotText
from playhead.sdk.module_source import owner_within
from playhead.sdk.object_parts import NAMED, is_plain_mapping, is_source
from playhead.sdk.own_source import Source, own_source
from playhead.sdk.plain_objects import LEAVES, cells_of, is_from_library
from playhead.sdk.settings_fields import SettingsField
from playhead.sdk.snapshot import Snapshot
from playhead.sdk.value_origins import (
    Kind,
    holds_words,
    is_cache,
    is_question,
    may_be_unbuilt,
    may_vary,
    origin_of,
    spelled_values,
)
from playhead.secrets.fields import SCHEME, hidden_fields
from playhead.secrets.markers import MARKERS, Marker, slow_digest, source_name
from playhead.secrets.rules import SHORTEST_PASSWORD, is_secret_name, worth_searching
from playhead.session.upstreams import PLACEHOLDER

Keys = dict[str, list[str]]
"""The names of the variables that hold each key."""


class Shape(str):
    """The value of an object whose parts have entries of their own."""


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
    is_spare: bool = False
    """It counts only against a call that has nothing else, as a row's primary key does."""


class Uses(NamedTuple):
    """What the tool's code does."""

    named: Set[str]
    assigned: Collection[str]
    """The fields that it names, and those that it gives a value."""
    attributes: Mapping[str, set[str]]
    """Those that it uses, by the name that it takes them from."""


class EntryReader:
    """For one call. One value that cannot be read does not hide the others."""

    def __init__(self, snapshot: Snapshot, uses: Uses) -> None:
        self._snapshot, self._uses = snapshot, uses
        self._source, self._keys = own_source(), _key_variables()

    def entry(self, found: Found) -> JsonObject | None:
        """None if it need not be compared."""
        source, (_, owner, name, value, module, keys_only, is_spare) = self._source, found
        try:
            # What is left out is read too, so that the tool's change to it is seen.
            text = self._text(value, owner_within(owner, name), keys_only)
            filled = (each for each in (owner, name) if each in self._uses.assigned)
            if any(is_cache(source, module, each) for each in filled):
                return None
            if NOT_COMPARED in text or is_only_added_to(value, self._uses.attributes[name]):
                return None
            if value is None and may_be_unbuilt(source, owner, name, name in self._uses.assigned):
                return None
            if type(value) is Shape:
                return {DIGEST: short_digest(value)} | (
                    {VARIES: ""} if may_vary(source, owner, name, None) else {}
                )
            return _entry(found, text, source, self._keys) | ({VARIES: ""} if is_spare else {})
        except Exception:
            return {DIGEST: UNREADABLE}

    def library_entries(self) -> Iterator[tuple[str, JsonObject]]:
        """For the addresses and credentials in libraries' objects. A dummy key has none."""
        for path, texts in self._snapshot.addresses.items():
            yield path, {DIGEST: stored_digest(" ".join(map(anywhere, texts)), path)}
        for path, texts in self._snapshot.credentials.items():
            for at, text in enumerate(texts):
                bare = SCHEME.sub("", text)
                is_real = worth_searching(bare, SHORTEST_PASSWORD) and PLACEHOLDER not in text
                if is_real or MARKERS.fullmatch(bare):
                    found = Found(f"{path}{at or ''}", "", CREDENTIAL, text, "")
                    yield found.path, _entry(found, text, self._source, self._keys)

    def field_entry(self, field: SettingsField) -> JsonObject | None:
        """By the rule for its variable. A default stands in for one that is unset."""
        name, value = field.names[0], field.default if field.given is None else field.given
        try:
            if field.given is None and may_vary(self._source, field.owner, name, value):
                value = None
            text = None if value is None else self._text(value, name)
            return variable_entry(field.names, text, field.is_required)
        except Exception:
            return {DIGEST: UNREADABLE}

    def _text(self, value: Any, owner: str, keys_only: bool = False) -> str:
        kind = type(value)
        if hasattr(kind, "get_secret_value"):
            return str(value.get_secret_value())
        is_long = issubclass(kind, str | bytes) and len(value) > LONGEST_TEXT
        if issubclass(kind, LEAVES) and not is_long:
            return anywhere(scalar_text(value))
        reader = _GlobalText(self._snapshot, self._source, self._uses)
        if keys_only:
            value = set(reader.parts(value))
        elif is_data(value) and not has_parts(value) and self._has_varying_field(owner):
            reader.parts(value)  # So that a change to it is seen.
            value = data_in(value)
        return reader.of(value, owner)

    def _has_varying_field(self, owner: str) -> bool:
        """Such as a frame's column of random numbers."""
        source = self._source
        return any(may_vary(source, owner, name, None) for name in source.fields_of(owner))


class _GlobalText(SnapshotText):
    """Without the fields that may vary."""

    def __init__(self, snapshot: Snapshot, source: Source, uses: Uses) -> None:
        super().__init__(snapshot)
        self._source = source
        self._drawn = DrawnFields(uses.named)

    def parts(self, holder: object) -> dict[Any, Any]:
        parts = self._snapshot.parts(holder)
        if type(holder) is ClientDefaults:
            # Where there is no key, a client may be given no header for one.
            return {name: parts[name] for name in parts if not is_secret_name(str(name))}
        return parts

    def stand_in(self, value: Any) -> object:
        kind = type(value)
        if kind is partial or is_plain_mapping(value) or is_source(value) or is_data(value):
            return self.parts(value)
        if kind is MethodType:
            return value.__name__, value.__self__
        if kind is FunctionType and not is_from_library(str(value.__globals__.get("__name__"))):
            cells = cells_of(value).items()
            return value.__name__, {name: self.parts(cell)[""] for name, cell in cells}
        return value.__name__ if issubclass(type(value), NAMED) else None

    def varies(self, owner: str, name: str) -> bool:
        return name in self._source.fields_of(owner) and may_vary(self._source, owner, name, None)

    def ruled_names(self, owner: str) -> Collection[str]:
        return self._source.fields_of(owner)

    def column(self, owner: str, name: str, values: Batch, of: type) -> tuple[str, Batch] | None:
        if self._drawn.leaves_out(of, name, values[0]):
            return None
        if may_vary(self._source, owner, name, None):
            spelled = spelled_values(self._source, owner, name)
            if not any(type(each) is str and each in spelled for each in values if spelled):
                return None
            values = [each if type(each) is str and each in spelled else ABSENT for each in values]
        return owner_within(owner, name), values


def _entry(found: Found, text: str, source: Source, keys: Keys) -> JsonObject:
    path, owner, name, value, *_ = found
    (kind, literals), variables = origin_of(source, owner, name)
    bare = SCHEME.sub("", text)
    if MARKERS.fullmatch(bare):
        return {CREDENTIAL: text, TEXT: text}
    is_secret = hasattr(type(value), "get_secret_value")
    is_private = is_secret or _has_secret_name(*path.split("."), name) or may_hold_secret(text)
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
        marker = Marker(held_by, slow_digest(held_by, bare))
        entry[CREDENTIAL] = text.removesuffix(bare) + str(marker)
        # Other data may happen to equal a dummy key such as "test".
        if WORDS not in entry and worth_searching(bare, SHORTEST_PASSWORD):
            return entry
    elif VARIES not in entry and (is_secret or _is_credential(name or owner, value)):
        # Its marker depends on where the masker first met it, and a server's is not this machine's.
        return {CREDENTIAL: text, DIGEST: stored_digest(text, path, is_secret=True)}
    if not holders and len(text) >= SHORTEST_PASSWORD:
        entry[TEXT] = text
    return entry | {DIGEST: stored_digest(text, path, is_private)}


def variable_entry(
    names: tuple[str, ...], text: str | None, is_required: bool
) -> JsonObject | None:
    """For an environment variable that the tool itself reads. None for a setting or a key."""
    if not all(is_question(name, text or "") for name in names):
        return None
    if text is None:
        return {DIGEST: "unset"} | ({MISSING: True} if is_required else {})
    return {DIGEST: stored_digest(anywhere(text), names[0], _has_secret_name(*names))}


def _key_variables() -> Keys:
    keys: Keys = {}
    for name in sorted(filter(is_secret_name, os.environ)):
        if value := os.environ.get(name, "").strip():
            keys.setdefault(value, []).append(name)
    return keys


def _is_credential(name: str, value: object) -> bool:
    """As in the rest of a tool's data."""
    return type(value) is str and hidden_fields(value, lambda *_: "", name) != value


def _has_secret_name(*names: str) -> bool:
    return any(map(is_secret_name, names))
