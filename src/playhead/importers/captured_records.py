"""Makes the records of captured calls, within the limits on an import."""

from itertools import accumulate
from operator import attrgetter
from typing import Literal, NamedTuple
from urllib.parse import urlsplit
from uuid import UUID

from msgspec import structs
from xxhash import xxh3_128

from playhead.importers.captured import Captured, CapturedMessage
from playhead.importers.outside_calls import stored_call
from playhead.model.errors import TooLarge
from playhead.model.limits import MIB, Limits, check_values
from playhead.model.records import Call, Envelope, OutsideCall, Record, Response
from playhead.model.values import parse
from playhead.providers.headers import (
    API_HEADERS,
    RETRY_COUNT,
    UPLOAD_URL,
    api_headers,
    kept_headers,
)
from playhead.providers.parse_cache import ParseCache
from playhead.providers.pricing import vendor_at
from playhead.providers.reader import RequestReader
from playhead.providers.rendering import dialect_of
from playhead.secrets.masker import Masker
from playhead.session.upstreams import address_name, is_loopback
from playhead.transport import addresses
from playhead.transport.mcp_captured import CapturedMcp

# Only answers are compressed, and each request repeats them, so a real file grows far less.
_GROWTH = 20
_LATEST_US = 2**63 // 1000


class ModelCall(NamedTuple):
    captured: Captured
    upstream: str
    base: str


class RecordBuilder:
    def __init__(
        self,
        limits: Limits,
        traffic: list[Captured],
        calls: list[ModelCall],
        others: list[Captured],
        file_bytes: int,
    ) -> None:
        self.records: list[Record] = []
        self._orders = {each.place: order for order, each in enumerate(traffic)}
        # A cassette's only clock is each answer's date, which a cache may have kept for long.
        timed = [each for each in others if each.duration_us or not calls]
        kept = sorted([*(call.captured for call in calls), *timed], key=self._order_of)
        self.start_us = next((each.start_us for each in kept if 0 < each.start_us < _LATEST_US), 0)
        self._has_model_calls = bool(calls)
        self._limits = limits
        self._room = limits.max_import_mib * MIB
        self._unpacked = 0
        self._most_unpacked = max(2 * limits.max_body_mib * MIB, _GROWTH * file_bytes)
        self._most_values = limits.for_batch(2 * file_bytes)
        self._reader = RequestReader(ParseCache(), limits=limits)
        self._content = xxh3_128()
        self._mcp = CapturedMcp()

    @property
    def in_order(self) -> list[Record]:
        """A server's clock may step back, and a call's place in the file must not."""
        records = sorted(self.records, key=attrgetter("order"))
        starts = accumulate((record.start_us for record in records), max)
        return [structs.replace(r, start_us=s) for r, s in zip(records, starts, strict=True)]

    @property
    def trace_id(self) -> str:
        """From the calls alone, so that the file's name, layout and headers do not change it."""
        number = UUID(bytes=self._content.digest(), version=4).int
        # Version 8 is for ids that an application derives in its own way.
        return str(UUID(int=number ^ (4 ^ 8) << 76))

    def add(self, call: ModelCall) -> Call:
        """Raises ValueError, with the cause."""
        captured, upstream, base = call
        headers = captured.request.headers
        sent, got = self._body(captured.request), self._body(captured.response)
        check_values(got, self._most_values)
        if captured.request.is_partial and not _is_json(sent):
            raise ValueError(_lacks("request"))
        path = captured.url[len(base) :].partition("#")[0].encode(errors="replace").decode()
        request = self._reader.read(
            upstream, captured.method, path, sent, captured.request.content_type
        )
        if request.envelope.api.conversational and not sent:
            raise ValueError(_lacks("request"))
        record = Call(
            order=self._order_of(captured),
            start_us=self._start_of(captured),
            duration_us=captured.duration_us,
            request=request,
            response=_response(call, got, request.envelope),
            retry=headers.get(RETRY_COUNT, "0") != "0",
            provider=address_name(base),
            vendor="" if is_loopback(urlsplit(base).hostname or "") else _vendor(base),
            api_headers=api_headers(
                (name.encode(), line.encode(errors="replace"))
                for name, value in headers.items()
                if name in API_HEADERS
                for line in value.split("\n")
            ),
        )
        self.records.append(record)
        self._identify(captured, urlsplit(captured.url).path, sent, got)
        return record

    def add_outside(self, captured: Captured, masker: Masker) -> None:
        """Raises ValueError if the file does not hold all of it."""
        most = self._limits.max_download_mib * MIB
        sent, got = self._body(captured.request), captured.response.plain_body(most)
        self._count(got)
        is_too_large = len(got) > most
        for body in (sent, b"" if is_too_large else got):
            if body.lstrip()[:1] in b"{[":
                check_values(body, self._most_values)
        needs_no_body = is_too_large or captured.broken_by or captured.method == "HEAD"
        if (captured.request.is_partial and not _is_json(sent)) or (
            captured.response.is_partial and not (needs_no_body or _is_json(got))
        ):
            raise ValueError("the file lacks a body")
        stored = stored_call(captured, sent, b"" if is_too_large else got, masker, self._mcp)
        if stored is None:
            return
        self.records.append(
            OutsideCall(
                order=self._order_of(captured),
                start_us=self._start_of(captured),
                duration_us=captured.duration_us,
                request=stored[0],
                response=stored[1],
                fate="too_large" if is_too_large else "answered",
            )
        )
        # An erased run is known by its id, so that comes from the model calls where there are any.
        if not self._has_model_calls:
            self._identify(captured, captured.url, sent, got)

    def _order_of(self, captured: Captured) -> int:
        return self._orders[captured.place]

    def _start_of(self, captured: Captured) -> int:
        start_us = captured.start_us - self.start_us if captured.start_us < _LATEST_US else 0
        return min(max(start_us, 0), 2**53)

    def _identify(self, captured: Captured, route: str, sent: bytes, got: bytes) -> None:
        head = (captured.method, route, captured.status, captured.start_us, len(sent), len(got))
        for piece in (ascii(head).encode(), sent, got):
            self._content.update(piece)

    def _body(self, side: CapturedMessage) -> bytes:
        limits = self._limits
        body = side.plain_body(limits.max_body_mib * MIB)
        if len(body) > limits.max_body_mib * MIB:
            raise TooLarge(
                f"a body is larger than {limits.max_body_mib} MiB. PLAYHEAD_MAX_BODY_MIB raises"
                " the limit."
            )
        self._count(body)
        return body

    def _count(self, body: bytes) -> None:
        self._unpacked += len(body)
        if self._unpacked > self._most_unpacked:
            raise TooLarge(
                f"its bodies unpack to more than {self._most_unpacked // MIB:,} MiB, and over "
                f"{_GROWTH} times its size. PLAYHEAD_MAX_BODY_MIB raises the limit."
            )
        self._room -= len(body)
        if self._room < 0:
            raise too_large_to_import(self._limits)


def too_large_to_import(limits: Limits) -> TooLarge:
    return TooLarge(
        f"it holds more than {limits.max_import_mib:,} MiB. Split it, or raise "
        "PLAYHEAD_MAX_IMPORT_MIB."
    )


def _response(call: ModelCall, body: bytes, asked: Envelope) -> Response:
    captured = call.captured
    if captured.status is None:
        return captured.failure
    headers = kept_headers(
        (name, value.partition("\n")[0]) for name, value in captured.response.headers.items()
    )
    if UPLOAD_URL in headers:
        headers[UPLOAD_URL] = addresses.path_below(call.base, headers[UPLOAD_URL])
    status = captured.status if 200 <= captured.status < 600 else 502
    dialect = dialect_of(asked)
    is_stream = dialect.framing.is_used_by(headers)
    cut: Literal["agent", "provider"] | None = None
    is_missing = not body and status == 200 and captured.method == "POST" and bool(asked.model)
    # A size may be that of a text before someone edited it, and a client may hang up at the end.
    is_in_doubt = is_missing or captured.response.is_partial or captured.broken_by
    is_whole = dialect.answers.STREAM_END.search if is_stream else _is_json
    if is_in_doubt and not is_whole(body):
        cut = captured.broken_by
        if cut is None:
            raise ValueError(_lacks("answer"))
    # As one chunk, by which the store tells a stream.
    is_chunked = body and (is_stream or asked.delivery != "whole")
    chunks = ((captured.duration_us // 1000, len(body)),) if is_chunked else ()
    return Response(status, headers, body, chunks, cut)


def _lacks(what: str) -> str:
    return (
        f"the file lacks all or part of this model call's {what}. Capture it again with bodies "
        "kept in full"
    )


def _is_json(body: bytes) -> bool:
    try:
        parse(body)
    except ValueError:
        return False
    return True


def _vendor(base: str) -> str:
    parts = urlsplit(base)
    return vendor_at(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}/")
