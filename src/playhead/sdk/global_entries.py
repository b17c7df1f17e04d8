"""What a marked tool's record holds of one global: a digest or a marker, never the value."""

import os
from collections.abc import Callable, Collection
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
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
from playhead.sdk.code_names import rebound_in
from playhead.sdk.data_text import (
    ABSENT,
    LONGEST_TEXT,
    Batch,
    Changed,
    Contents,
    DataText,
    anywhere,
    has_parts,
    may_hold_secret,
    scalar_text,
    short_digest,
    stored_digest,
)
from playhead.sdk.library_data import DrawnFields, data_in, is_data
from playhead.sdk.module_source import owner_within
from playhead.sdk.object_state import Snapshot, is_plain_mapping, is_stream
from playhead.sdk.own_source import Source, own_source
from playhead.sdk.plain_objects import LEAVES, is_from_library
from playhead.sdk.settings_fields import SettingsField
from playhead.sdk.value_origins import (
    Kind,
    holds_words,
    is_log,
    is_question,
    may_vary,
    origin_of,
    spelled_values,
)
from playhead.secrets.fields import SCHEME, hidden_fields
from playhead.secrets.markers import MARKERS, Marker, slow_digest, source_name
from playhead.secrets.rules import SHORTEST_PASSWORD, is_secret_name, worth_searching

Keys = dict[str, list[str]]
"""The names of the variables that hold each key."""
_NAMED = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)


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


class Uses(NamedTuple):
    """What the tool's code does."""

    named: Collection[str]
    assigned: Collection[str]
    """The fields that it names, and those that it gives a value."""
    assigns_to: Callable[[Batch], bool]
    """Whether any marked tool does so in one of these objects."""


class EntryReader:
    """For one call. One value that cannot be read does not hide the others."""

    def __init__(self, snapshot: Snapshot, uses: Uses) -> None:
        self._snapshot, self._uses = snapshot, uses
        self._source, self._keys = own_source(), _key_variables()

    def entry(self, found: Found) -> JsonObject | None:
        """None if it only tells what ran before."""
        source, (_, owner, name, value, module, keys_only) = self._source, found
        try:
            is_counted = origin_of(source, owner, name)[0].kind is Kind.COUNTED
            if is_counted or is_log(source, module, owner) or is_log(source, module, name):
                return None
            text = self._text(value, owner_within(owner, name), keys_only)
            return None if NOT_COMPARED in text else _entry(found, text, source, self._keys)
        except Changed:
            return None
        except Exception:
            return {DIGEST: UNREADABLE}

    def field_entry(self, field: SettingsField) -> JsonObject | None:
        """By the rule for its variable. A default stands in for one that is unset."""
        name, value = field.names[0], field.default if field.given is None else field.given
        try:
            if field.given is None and may_vary(self._source, field.owner, name, value):
                value = None
            text = None if value is None else self._text(value, name)
            return variable_entry(field.names, text, field.is_required)
        except Changed:
            return None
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


class _GlobalText(DataText):
    """Without the fields that may vary."""

    def __init__(self, snapshot: Snapshot, source: Source, uses: Uses) -> None:
        super().__init__()
        self._snapshot, self._source, self._uses = snapshot, source, uses
        self._drawn = DrawnFields(uses.named)

    def watch(self, contents: Contents) -> None:
        self._snapshot.watch_all(contents)
        if self._uses.assigns_to(contents.holders):
            raise Changed

    def parts(self, holder: object) -> dict[Any, Any]:
        parts = self._snapshot.unchanged(holder)
        if self._snapshot.is_changed(holder) or self._uses.assigns_to([holder]):
            raise Changed
        if type(holder) is ClientDefaults:
            # Where there is no key, a client may be given no header for one.
            return {name: parts[name] for name in parts if not is_secret_name(str(name))}
        return parts

    def stand_in(self, value: Any) -> object:
        kind = type(value)
        if kind is partial or is_plain_mapping(value) or is_stream(value) or is_data(value):
            return self.parts(value)
        if kind is MethodType:
            return value.__name__, value.__self__
        if kind is FunctionType and not is_from_library(str(value.__globals__.get("__name__"))):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            return value.__name__, {
                name: self.parts(cell)[""]
                for name, cell in cells
                if name not in rebound_in(value.__code__)
            }
        return value.__name__ if issubclass(type(value), _NAMED) else None

    def ruled_names(self, owner: str) -> Collection[str]:
        return {*self._uses.assigned, *self._source.fields_of(owner)}

    def column(self, owner: str, name: str, values: Batch, of: type) -> tuple[str, Batch] | None:
        if name in self._uses.assigned or self._drawn.leaves_out(of, name, values[0]):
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
