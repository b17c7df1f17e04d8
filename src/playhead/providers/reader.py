"""Reads request bodies at a cost that follows what is new in them.

An agent resends its history on every call. So a body is first compared, as bytes, with the start
of recent ones, and only what follows the shared part is parsed. Where the system prompt changes on
every call, the shared part is looked for behind it.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw

from playhead.model.errors import TooLarge
from playhead.model.history import Entry, History
from playhead.model.limits import UNLIMITED, Limits, check_count, check_values
from playhead.model.records import Blob, Request
from playhead.model.surrogates import mend_json, restore_json
from playhead.providers.credentials import MENTIONED
from playhead.providers.dialect import Dialect
from playhead.providers.parse_cache import ParseCache
from playhead.providers.routes import route

# Below this size, parsing all of a body is as quick as looking for its predecessor.
_WORTH_REMEMBERING = 8 * 1024
_BODIES_KEPT = 32
_BYTES_KEPT = 16 * 1024 * 1024
# A moving cache marker rewrites the last few messages, so reading may resume before them.
_ENDS_KEPT = 8
_LARGE_BODY_BYTES = 128 * 1024
_CREDENTIAL_BYTES = 64 * 1024
# Enough of the first message to tell it from the system prompt before it.
_SEARCH_PREFIX_BYTES = 256
# Stands in for the shared part of a body, under a name that no request has.
_RESUMED_FIELD = os.urandom(8).hex()
_RESUMED_OPENING = b'{"%b":[{}' % _RESUMED_FIELD.encode()

_split_object = msgspec.json.Decoder(dict[str, Raw]).decode
_split_list = msgspec.json.Decoder(list[Raw]).decode
_BEFORE_VALUE = re.compile(rb'\s*[{,]\s*"[^"\\]*+(?:\\.[^"\\]*+)*+"\s*:\s*')
_OPENS = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{]")
_BEFORE_ITEM = re.compile(rb"\s*[\[,]\s*")


class _RecentBody(NamedTuple):
    body: bytes
    dialect: Dialect
    list_field: str
    leading: dict[str, bytes]
    """The fields that come before the messages."""
    ends: list[int]
    """Where each of the last few messages ends in `body`."""
    history: History
    after_system: int
    """Where the leading system messages end in `body`, or else the list opens."""


class _SharedPrefix(NamedTuple):
    """What a body has in common with an earlier one."""

    seen: _RecentBody
    ends: list[int]
    """In the new body, as is `after_system`."""
    after_system: int
    leading: dict[str, bytes]
    system: Sequence[Entry] = ()
    """Where it is not the earlier one's."""


class RequestReader:
    def __init__(
        self, parse_cache: ParseCache, bytes_kept: int = _BYTES_KEPT, limits: Limits = UNLIMITED
    ) -> None:
        """`limits` are for bodies from outside. Past one, `read` raises TooLarge."""
        self._limits = limits
        self.before_much: Callable[[], None] = lambda: None
        """Called before a large body is parsed. It may raise, which leaves the reader as it was."""
        self.parse_cache = parse_cache
        self._bytes_kept = bytes_kept
        self._recent: list[_RecentBody] = []

    def read(
        self, upstream: str, method: str, target: str, body: bytes, content_type: str = ""
    ) -> Request:
        """A body that is not a JSON object is kept, and compared, as bytes."""
        dialect = route(method, target).dialect
        try:
            fields, list_field, history = self._resume(dialect, body) or self._split(dialect, body)
            envelope = self.parse_cache.envelope(upstream, method, target, fields, list_field)
        except (ValueError, RecursionError, TooLarge) as error:
            if isinstance(error, TooLarge) and dialect.conversational:
                raise
            if isinstance(error, ValueError) and _OPENS.match(body):
                mended = mend_json(body)
                if mended != body:
                    request = self.read(upstream, method, target, mended, content_type)
                    if not request.envelope.blob:
                        return request
            # Any other body may be a file of any kind, and is parsed only to find credentials.
            if _OPENS.match(body) and MENTIONED.search(body):
                check_values(body, self._limits.max_body_values)
            blob = Blob(content_type if body else "", body)
            history, envelope = (
                None,
                self.parse_cache.envelope(upstream, method, target, {}, None, blob),
            )
        if envelope.credentials and sum(map(len, envelope.credentials)) > _CREDENTIAL_BYTES:
            raise TooLarge(
                f"The credentials in a request's body are larger than {_CREDENTIAL_BYTES // 1024}"
                " KiB, which is more than can be masked. Send fewer."
            )
        return self.parse_cache.request(envelope, history)

    def _split(
        self, dialect: Dialect, body: bytes
    ) -> tuple[dict[str, Raw | bytes], str | None, History | None]:
        fields = self._fields(body)
        for name in dialect.history_fields:
            if items := _objects(fields.get(name)):
                break
        else:
            return {**fields}, None, None
        self._limits.check_messages(len(items))
        history = History([self.parse_cache.entry(dialect, item) for item in items])
        if len(body) >= _WORTH_REMEMBERING and (start := _value_start(body, fields, name)):
            names = list(fields)
            leading = {each: bytes(fields[each]) for each in names[: names.index(name)]}
            ends = _item_ends(body, start, items)
            after_system = [start + 1, *ends][len(history.system)]
            self._remember(
                _RecentBody(body, dialect, name, leading, ends[-_ENDS_KEPT:], history, after_system)
            )
        del fields[name]
        return {**fields}, name, history

    def _resume(
        self, dialect: Dialect, body: bytes
    ) -> tuple[dict[str, Raw | bytes], str, History] | None:
        if len(body) < _WORTH_REMEMBERING:
            return None
        shared = self._same_start(dialect, body) or self._same_behind_system(dialect, body)
        if shared is None:
            return None
        best, ends = shared.seen, shared.ends
        fields = self._fields(_RESUMED_OPENING + memoryview(body)[ends[-1] :])
        listed = fields.pop(_RESUMED_FIELD)
        if not fields.keys().isdisjoint(dialect.history_fields):
            return None  # A later field may be the one that holds the history.
        items = _split_list(listed)[1:]
        if any(memoryview(item)[0] != ord("{") for item in items):
            return None
        keep = len(best.history) - len(best.ends) + len(ends)
        self._limits.check_messages(keep + len(items))
        tail = [self.parse_cache.entry(dialect, item) for item in items]
        history = History(tail, best.history, keep, shared.system)
        # Conversations that share no more than their opening each need a place of their own.
        if len(ends) > 2 or len(ends) == len(best.ends):
            self._recent = [seen for seen in self._recent if seen is not best]
        ends = ends + _item_ends(body, ends[-1], items)
        system = len(history.system)
        after_system = ends[system - 1 - len(history)] if keep <= system else shared.after_system
        field, leading = best.list_field, shared.leading
        self._remember(
            _RecentBody(body, dialect, field, leading, ends[-_ENDS_KEPT:], history, after_system)
        )
        return {**leading, **fields}, field, history

    def _same_start(self, dialect: Dialect, body: bytes) -> _SharedPrefix | None:
        best: _SharedPrefix | None = None
        for seen in self._recent:
            ends = _shared_ends(seen, body) if seen.dialect is dialect else []
            if ends and (best is None or ends[-1] > best.ends[-1]):
                best = _SharedPrefix(seen, ends, seen.after_system, seen.leading)
                if len(ends) == len(seen.ends):
                    break
        return best

    def _same_behind_system(self, dialect: Dialect, body: bytes) -> _SharedPrefix | None:
        for seen in self._recent:
            start = seen.after_system
            if seen.dialect is not dialect or seen.ends[0] < start + _WORTH_REMEMBERING:
                continue
            at = body.find(
                seen.body[start : start + _SEARCH_PREFIX_BYTES], 0, 2 * start + _WORTH_REMEMBERING
            )
            if at < 0 or not (ends := _shared_ends(seen, body, start, at)):
                continue
            with suppress(ValueError):
                if opening := self._opening(seen, body[:at] + b"]}"):
                    return _SharedPrefix(seen, ends, at, *opening)
        return None

    def _opening(
        self, seen: _RecentBody, closed: bytes
    ) -> tuple[dict[str, bytes], list[Entry]] | None:
        """The leading fields and system messages, if the shared part follows just those."""
        fields = _split_object(closed)
        if list(fields)[-1:] != [seen.list_field] or not _value_start(
            closed, fields, seen.list_field
        ):
            return None
        items = _split_list(fields.pop(seen.list_field))
        system = [self.parse_cache.entry(seen.dialect, item) for item in items]
        if len(system) != len(seen.history.system) or not all(each.is_system for each in system):
            return None
        if not fields.keys().isdisjoint(seen.dialect.history_fields):
            return None
        return {name: bytes(raw) for name, raw in fields.items()}, system

    def _fields(self, data: bytes) -> dict[str, Raw]:
        if len(data) > _LARGE_BODY_BYTES:
            self.before_much()
        check_values(data, self._limits.max_body_values)
        fields = _split_object(data)
        # A top-level field is kept apart, and takes the memory of some sixteen values.
        check_count(len(fields), self._limits.max_body_values // 16, "fields")
        return fields

    def _remember(self, seen: _RecentBody) -> None:
        recent = self._recent
        recent.insert(0, seen)
        del recent[_BODIES_KEPT:]
        while len(recent) > 1 and sum([len(each.body) for each in recent]) > self._bytes_kept:
            recent.pop()


def _objects(raw: Raw | None) -> list[Raw]:
    """The items of a list of objects; nothing for any other value."""
    if raw is None or memoryview(raw)[0] != ord("["):
        return []
    items = _split_list(raw)
    return items if all(memoryview(item)[0] == ord("{") for item in items) else []


def _shared_ends(seen: _RecentBody, body: bytes, start: int = 0, at: int = 0) -> list[int]:
    """The ends of those remembered messages up to which `body` has the same bytes.

    The earlier body is taken from `start`, and this one from `at`.
    """
    earlier, shift = memoryview(seen.body), at - start
    ends = []
    for end in seen.ends:
        if not body.startswith(earlier[start:end], start + shift):
            break
        ends.append(end + shift)
        start = end
    return ends


def _value_start(body: bytes, fields: dict[str, Raw], wanted: str) -> int | None:
    """Where a field's value starts; None if a repeated name makes the order unknown."""
    at, start = 0, None
    for name, raw in fields.items():
        key = _BEFORE_VALUE.match(body, at)
        if key is None or not body.startswith(raw, key.end()):
            return None
        start = key.end() if name == wanted else start
        at = key.end() + len(raw)
    return start if body[at:].strip() == b"}" else None


def _item_ends(body: bytes, at: int, items: Sequence[Raw]) -> list[int]:
    ends = []
    for item in items:
        separator = _BEFORE_ITEM.match(body, at)
        assert separator is not None
        at = separator.end() + len(item)
        ends.append(at)
    return ends


def request_body(request: Request) -> bytes:
    """The body as it was sent, apart from credentials, spacing and the order of its fields."""
    envelope = request.envelope
    if envelope.blob:
        return envelope.blob.data
    body: dict[str, object] = {name: Raw(raw) for name, raw in envelope.fields.items()}
    if envelope.list_field:
        body[envelope.list_field] = [Raw(entry.raw) for entry in request.history.entries()]
    return restore_json(msgspec.json.encode(body))


def reread(request: Request, parse_cache: ParseCache) -> Request:
    """A stored request. Tapes may hold one as bytes only because it has half a surrogate pair."""
    envelope, blob = request.envelope, request.envelope.blob
    if not blob or not _OPENS.match(blob.data) or mend_json(blob.data) == blob.data:
        return request
    where = envelope.upstream, envelope.method, envelope.path
    return RequestReader(parse_cache).read(*where, blob.data, blob.content_type)
