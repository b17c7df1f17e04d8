"""Requests that hold only what is new in them.

Requests are numbered from 0 as they are written. A later one names the messages that it repeats
as `[request, start, stop]`, and a large repeated field by the request that first had it.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct

from playhead.model.history import Entry, History
from playhead.model.records import (
    Blob,
    Envelope,
    Request,
)
from playhead.model.values import JsonObject
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import reread
from playhead.providers.rendering import dialect_of
from playhead.secrets.masker import Masker
from playhead.tape_files.wire import Count, WireBody, encode_body

MAX_MESSAGES = 1_000_000

# A shorter value reads better in place than as a reference.
_WORTH_SHARING = 48

_decode_range = msgspec.json.Decoder(tuple[Count, Count, Count]).decode


class _WireBlob(WireBody, kw_only=True):
    content_type: str = ""
    same_as: Count | None = None


class WireRequest(Struct, forbid_unknown_fields=True):
    upstream: str
    path: str
    method: str = "POST"
    fields: dict[str, Raw] = {}
    same_as: dict[str, Count] = {}
    list_field: str = "messages"
    messages: list[Raw] | None = None
    body: _WireBlob | None = None


class RequestEncoder:
    def __init__(self) -> None:
        self._histories: list[History] = []
        self._numbers: dict[History, int] = {}
        self._places: dict[Entry, tuple[int, int]] = {}
        self._values: dict[tuple[str, bytes] | Blob, int] = {}

    def encode(self, request: Request, masker: Masker) -> JsonObject:
        envelope, number = request.envelope, len(self._histories)
        wire: JsonObject = {"upstream": envelope.upstream, "path": envelope.path}
        if envelope.method != "POST":
            wire["method"] = envelope.method
        for name, raw in envelope.fields.items():
            shared = len(raw) >= _WORTH_SHARING
            first = self._values.setdefault((name, raw), number) if shared else number
            if first == number:
                wire.setdefault("fields", {})[name] = Raw(raw)
            else:
                wire.setdefault("same_as", {})[name] = first
        if blob := envelope.blob:
            first = self._values.setdefault(blob, number) if blob.data else number
            fresh = {"content_type": blob.content_type} if blob.content_type else {}
            wire["body"] = (
                fresh | encode_body(blob.data, masker) if first == number else {"same_as": first}
            )
        history = request.history if envelope.list_field else History()
        if envelope.list_field:
            if envelope.list_field != "messages":
                wire["list_field"] = envelope.list_field
            wire["messages"] = self._messages(history, number)
        self._histories.append(history)
        self._numbers[history] = number
        return wire

    def _messages(self, history: History, number: int) -> list[Raw | tuple[int, int, int]]:
        pieces: list[Raw | tuple[int, int, int]] = []
        keep = 0
        if history.parent in self._numbers and history.parent is not None:
            keep = history.keep
            for entry in history.head:
                place = self._places.get(entry)
                pieces.append((*place, place[1] + 1) if place else Raw(entry.raw))
            pieces.append((self._numbers[history.parent], len(history.head), keep))
        entries = history.entries(keep)
        at = 0
        while at < len(entries):
            place = self._places.get(entries[at])
            if place is None:
                pieces.append(Raw(entries[at].raw))
                at += 1
                continue
            source, start = place
            count = _run_length(self._histories[source], start, entries, at)
            pieces.append((source, start, start + count))
            at += count
        # Backwards, so that a repeated message points at its first place, with the most after it.
        for at in range(len(entries) - 1, -1, -1):
            self._places[entries[at]] = number, keep + at
        for at, entry in enumerate(history.head):
            self._places[entry] = number, at
        return pieces


def _run_length(source: History, start: int, entries: Sequence[Entry], at: int) -> int:
    """How many entries from `at` repeat those of `source` from `start`."""
    count, stride = 1, 2
    while at + count < len(entries):
        ahead = source.entries(start + count, start + count + stride)
        for old, new in zip(ahead, entries[at + count : at + count + stride], strict=False):
            if old is not new:
                return count
            count += 1
        if len(ahead) < stride:
            break
        stride *= 16
    return count


class RequestDecoder:
    def __init__(self, parse_cache: ParseCache) -> None:
        self._parse_cache = parse_cache
        self._requests: list[Request] = []

    def request(self, wire: WireRequest) -> Request:
        fields: dict[str, Raw | bytes] = {**wire.fields}
        for name, number in wire.same_as.items():
            value = self._earlier(number).envelope.fields.get(name)
            if value is None:
                raise ValueError(f"request {number} has no field {name!r} to repeat")
            fields[name] = value
        blob = Blob(wire.body.content_type, wire.body.data) if wire.body else None
        if wire.body and wire.body.same_as is not None:
            blob = self._earlier(wire.body.same_as).envelope.blob
        list_field = None if wire.messages is None else wire.list_field
        envelope = self._parse_cache.envelope(
            wire.upstream, wire.method, wire.path, fields, list_field, blob
        )
        history = None if wire.messages is None else self._history(envelope, wire.messages)
        request = self._parse_cache.request(envelope, history)
        self._requests.append(request)
        return reread(request, self._parse_cache) if blob else request

    def _history(self, envelope: Envelope, pieces: list[Raw]) -> History:
        parent, keep = None, 0
        head: list[Entry] = []
        tail: list[Entry] = []
        for piece in pieces:
            if memoryview(piece)[0] != ord("["):
                tail.append(self._parse_cache.entry(dialect_of(envelope), piece))
                continue
            number, start, stop = _decode_range(piece)
            source = self._earlier(number).history
            if not start < stop <= len(source):
                raise ValueError(f"request {number} has no messages {start} to {stop}")
            self._check_length(keep + len(tail) + stop - start)
            if start == 0 and parent is None and not tail:
                parent, keep = source, stop
            elif start == keep + len(tail) == len(source.system) and (
                system := _only_system(parent, keep, tail)
            ):
                # The same conversation under another system prompt.
                head, tail, parent, keep = system, [], source, stop
            else:
                tail += source.entries(start, stop)
        return History(tail, parent, keep, head)

    def _check_length(self, messages: int) -> None:
        if messages > MAX_MESSAGES:
            raise ValueError(f"a request may hold at most {MAX_MESSAGES:,} messages")

    def _earlier(self, number: int) -> Request:
        if number >= len(self._requests):
            raise ValueError(f"it repeats request {number}, which does not come before it")
        return self._requests[number]


def _only_system(parent: History | None, keep: int, tail: list[Entry]) -> list[Entry]:
    """The messages so far, if all of them are system messages."""
    if parent and keep > len(parent.system):
        return []
    entries = [*(parent.system[:keep] if parent else ()), *tail]
    return entries if all(entry.is_system for entry in entries) else []
