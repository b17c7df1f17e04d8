"""A record as one line of JSON that holds only what is new in it.

Requests are numbered from 0 as they are written. A later one names the messages that it repeats
as `[request, start, stop]`, and a large repeated field by the request that first had it.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from playhead.model.history import Entry, History
from playhead.model.records import (
    Blob,
    Call,
    Envelope,
    Record,
    Request,
    Response,
    Source,
    ToolError,
    ToolRun,
    Traced,
)
from playhead.model.surrogates import mend_json
from playhead.model.values import Json, JsonObject, encode, parse
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import reread
from playhead.providers.rendering import dialect_of
from playhead.providers.streams import is_event_stream
from playhead.secrets.masker import Masker

FORMAT_VERSION = 1
MAX_MESSAGES = 1_000_000

# A shorter value reads better in place than as a reference.
_WORTH_SHARING = 48

_Count = Annotated[int, Meta(ge=0, le=2**53)]
_HeaderName = Annotated[str, Meta(pattern=r"\A[a-z0-9-]+\Z")]
_HeaderValue = Annotated[str, Meta(pattern=r"\A[\t -~]*\Z")]


class _Body(Struct, forbid_unknown_fields=True, kw_only=True):
    json: Raw = Raw()
    text: str = ""
    base64: bytes = b""

    @property
    def data(self) -> bytes:
        return bytes(self.json) or self.text.encode() or self.base64


class _Blob(_Body, kw_only=True):
    content_type: str = ""
    same_as: _Count | None = None


class _Response(_Body, kw_only=True):
    status: Annotated[int, Meta(ge=200, le=599)] | None
    headers: dict[_HeaderName, _HeaderValue] = {}
    chunks: tuple[tuple[_Count, _Count], ...] = ()
    cut: Literal["agent", "provider"] | None = None


class _Request(Struct, forbid_unknown_fields=True):
    upstream: str
    path: str
    method: str = "POST"
    fields: dict[str, Raw] = {}
    same_as: dict[str, _Count] = {}
    list_field: str = "messages"
    messages: list[Raw] | None = None
    body: _Blob | None = None


class _Tool(Struct, forbid_unknown_fields=True):
    name: str
    arguments: Raw
    result: Raw
    error: ToolError | None = None
    kind: Literal["tool", "agent"] = "tool"
    call_id: str = ""
    context: Raw = Raw()
    cancelled: bool = False


class _Line(Struct, forbid_unknown_fields=True):
    n: _Count
    time_us: tuple[_Count, _Count]
    request: _Request | None = None
    response: _Response | None = None
    tool: _Tool | None = None
    retry: bool = False
    vendor: str = ""
    api_headers: dict[
        Literal["anthropic-beta", "anthropic-version", "openai-beta"], _HeaderValue
    ] = {}
    source: Source = "live"
    provider_request: _Request | None = None
    provider_response: _Response | None = None
    repeats: _Count | None = None
    edited_results: dict[int, Json] = {}
    stale: bool = False
    dropped: tuple[str, ...] = ()
    trace: Traced | None = None
    provider: str = ""
    inside: _Count | None = None


_OUT_OF_TOKENS = re.compile(rb'eason": ?"(?:length|max_tokens|max_output_tokens|MAX_TOKENS)"')
_decode_line = msgspec.json.Decoder(_Line).decode
_split_line = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_response = msgspec.json.Decoder(_Response).decode
_decode_range = msgspec.json.Decoder(tuple[_Count, _Count, _Count]).decode


class Encoder:
    def __init__(self, masker: Masker | None = None) -> None:
        self.masker = Masker({}) if masker is None else masker
        self._histories: list[History] = []
        self._numbers: dict[History, int] = {}
        self._places: dict[Entry, tuple[int, int]] = {}
        self._values: dict[tuple[str, bytes] | Blob, int] = {}
        self._written: dict[int, JsonObject] = {}

    def line(self, record: Record) -> bytes:
        """A call may be given again with more of its answer; its line replaces the earlier."""
        line: JsonObject = {"n": record.order, "time_us": (record.start_us, record.duration_us)}
        if record.source != "live":
            line["source"] = record.source
        if record.trace:
            line["trace"] = record.trace
        if record.inside is not None:
            line["inside"] = record.inside
        if isinstance(record, ToolRun):
            tool = {"name": record.name, "arguments": record.arguments, "result": record.result}
            if record.context is not None:
                tool["context"] = record.context
            kind = record.kind != "tool" and record.kind
            optional: JsonObject = {"error": record.error, "kind": kind, "call_id": record.call_id}
            optional["cancelled"] = record.cancelled
            line["tool"] = tool | {name: value for name, value in optional.items() if value}
        else:
            line |= self._call(record)
        return self.masker.mask_json(encode(line))

    def mask_again(self, line: bytes, since: int) -> bytes:
        """`line` without the secrets that the masker has learnt after its first `since`."""
        # In a stream or in base64, a search of the line itself would miss them.
        if b'"chunks":' in line or b'"base64":' in line:
            wire = _split_line(line)
            for side in wire.keys() & {"response", "provider_response"}:
                wire[side] = Raw(encode(self._response(_response(_decode_response(wire[side])))))
            for side in wire.keys() & {"request", "provider_request"}:
                request = _split_line(wire[side])
                if "body" in request:
                    body = self._blob_again(parse(bytes(request["body"])))
                    wire[side] = Raw(encode(request | {"body": body}))
            line = encode(wire)
        return self.masker.mask_json(line, since)

    def _blob_again(self, body: JsonObject) -> JsonObject:
        if "base64" not in body:
            return body
        rest = {name: value for name, value in body.items() if name != "base64"}
        return rest | self._body(b64decode(body["base64"]))

    def _call(self, call: Call) -> JsonObject:
        requests = self._written.get(call.order)
        if requests is None:
            requests = self._written[call.order] = {"request": self._request(call.request)}
            if call.provider_request:
                requests["provider_request"] = self._request(call.provider_request)
        else:
            for request in requests.values():
                if "body" in request:
                    request["body"] = self._blob_again(request["body"])
        optional = {
            "provider_response": call.provider_response and self._response(call.provider_response),
            "retry": call.retry,
            "provider": call.provider,
            "vendor": call.vendor,
            "api_headers": call.api_headers,
            "edited_results": call.edited_results,
            "stale": call.stale,
            "dropped": call.dropped,
        }
        given: JsonObject = {name: value for name, value in optional.items() if value}
        if call.repeats is not None:
            given["repeats"] = call.repeats
        return {**requests, "response": self._response(call.response), **given}

    def _request(self, request: Request) -> JsonObject:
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
            wire["body"] = fresh | self._body(blob.data) if first == number else {"same_as": first}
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

    def _response(self, response: Response) -> JsonObject:
        wire: JsonObject = {"status": response.status}
        for name in ("headers", "cut", "chunks"):
            if value := getattr(response, name):
                wire[name] = value
        body = response.body
        if is_event_stream(response.headers) or body.startswith(b"["):
            body = self.masker.mask_stream(body)
        if response.cut or _OUT_OF_TOKENS.search(body):
            body = self.masker.mask_unfinished(body)
        return wire | self._body(body)

    def _body(self, data: bytes) -> JsonObject:
        if not data:
            return {}
        data = self.masker.mask_bytes(data)
        try:
            if data[:1] + data[-1:] == b"{}" and b"\n" not in data and b"\r" not in data:
                parse(data)
                if mend_json(data) == data:
                    return {"json": Raw(data)}
        except ValueError:
            pass
        try:
            return {"text": data.decode()}
        except UnicodeDecodeError:
            return {"base64": b64encode(data).decode()}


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


class Decoder:
    def __init__(self, parse_cache: ParseCache) -> None:
        self._parse_cache = parse_cache
        self._requests: list[Request] = []

    def record(self, data: bytes) -> Record:
        """Raises ValueError, with the cause, for a line that is not a whole record."""
        try:
            line = _decode_line(data)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        start, duration = line.time_us
        if line.tool:
            arguments = parse(bytes(line.tool.arguments))
            context = parse(bytes(line.tool.context)) if len(line.tool.context) else None
            if not isinstance(arguments, dict) or not isinstance(context, dict | None):
                raise ValueError("a tool's `arguments` and `context` must be objects")
            return ToolRun(
                order=line.n,
                start_us=start,
                duration_us=duration,
                name=line.tool.name,
                arguments=arguments,
                result=parse(bytes(line.tool.result), exact=True),
                error=line.tool.error,
                source=line.source,
                kind=line.tool.kind,
                call_id=line.tool.call_id,
                inside=line.inside,
                context=context,
                cancelled=line.tool.cancelled,
                trace=line.trace,
            )
        if line.request is None or line.response is None:
            raise ValueError("it needs `request` and `response`, or `tool`")
        return Call(
            order=line.n,
            start_us=start,
            duration_us=duration,
            request=self._request(line.request),
            response=_response(line.response),
            retry=line.retry,
            vendor=line.vendor,
            api_headers=dict(line.api_headers.items()),
            source=line.source,
            provider_request=self._request(sent) if (sent := line.provider_request) else None,
            provider_response=_response(answer) if (answer := line.provider_response) else None,
            repeats=line.repeats,
            edited_results=line.edited_results,
            stale=line.stale,
            dropped=line.dropped,
            provider=line.provider,
            inside=line.inside,
            trace=line.trace,
        )

    def _request(self, wire: _Request) -> Request:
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


def _response(wire: _Response) -> Response:
    return Response(wire.status, wire.headers, wire.data, wire.chunks, wire.cut)
