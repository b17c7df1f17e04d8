"""A span as it is stored: where it stands in its trace, and the record that it holds.

Spans are only ever appended, in order of arrival. `assembly` makes a tape of them on reading.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar, assert_never

import msgspec
from msgspec import Raw, Struct, structs
from xxhash import xxh3_64_intdigest

from playhead.model.history import Entry, History
from playhead.model.limits import UNLIMITED, Limits
from playhead.model.records import (
    JSON_HEADERS,
    Call,
    Gap,
    OutsideCall,
    Record,
    Request,
    Response,
    Snapshot,
    ToolRun,
    Traced,
)
from playhead.model.values import encode
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.providers.rendering import dialect_of
from playhead.secrets.masker import Masker
from playhead.secrets.shown import CredentialFinder
from playhead.tape_files.codec import Decoder, Encoder
from playhead.tape_files.requests import MAX_MESSAGES
from playhead.traces.spans import Events, Exchange, ForkMark, Longest, Span, Work

Step = TypeVar("Step", bound=Call | ToolRun)

_BODY_BYTES_KEPT = 1024 * 1024
_LATEST_NS = 2**62


class Header(Struct, frozen=True, array_like=True, omit_defaults=True):
    key: int
    """Equal for two deliveries of one span."""
    trace_id: str
    span_id: str
    parent_id: str
    scope: str
    start_ns: int
    end_ns: int
    is_root: bool
    failed: bool
    session: tuple[int, str] | None = None
    fork: ForkMark | None = None
    from_log: bool = False
    event_gaps_ns: list[int] | None = None
    """For log records: the first message's time, and each later one's distance from the last."""
    longest: Longest | None = None


class StoredSpan(NamedTuple):
    header: Header
    record: Record | None
    """Its times count from the epoch."""


_split = msgspec.json.Decoder(tuple[Header, Raw]).decode


def is_stored_span(line: bytes) -> bool:
    return line[:1] == b"["


def read_header(line: bytes) -> Header:
    return _split(line)[0]


def read_stored_spans(lines: list[bytes], parse_cache: ParseCache) -> list[StoredSpan]:
    """Those of one segment."""
    decoder = Decoder(parse_cache)
    return [
        StoredSpan(header, None if len(raw) == len(b"null") else decoder.record(bytes(raw)))
        for header, raw in map(_split, lines)
    ]


def lacking(record: Step, gap: Gap) -> Step:
    """With this gap, unless it has one in that part already."""
    trace: Traced | None = record.trace
    assert trace is not None
    if trace.gap(gap.part):
        return record
    return structs.replace(record, trace=structs.replace(trace, gaps=(*trace.gaps, gap)))


def unproven(record: Step, gap: Gap) -> Step:
    """With a gap in its proof, unless it has no output to serve."""
    trace: Traced | None = record.trace
    assert trace is not None
    has_failed = not record.response.ok if isinstance(record, Call) else record.error
    is_lost = trace.gap("answer") or trace.gap("result")
    return record if has_failed or is_lost else lacking(record, gap)


def header_of(span: Span) -> Header:
    gaps = None
    if isinstance(span.content, Events):
        gaps = [b - a for a, b in pairwise([0, *(at for at, _ in span.content.messages)])]
    start = min(max(span.start_ns, 0), _LATEST_NS)
    return Header(
        xxh3_64_intdigest(encode(span)),
        span.trace_id,
        span.span_id,
        span.parent_id,
        span.scope,
        start,
        min(max(span.end_ns, start), _LATEST_NS),
        span.is_root,
        span.failed,
        span.session,
        span.fork,
        span.from_log,
        gaps,
        span.longest,
    )


class SpanEncoder:
    """Writes the lines of one segment. Each holds only the messages that are new in it."""

    def __init__(self, parse_cache: ParseCache, masker: Masker, limits: Limits = UNLIMITED) -> None:
        self.count = 0
        self.last_record: Record | None = None
        self._reader = RequestReader(parse_cache, _BODY_BYTES_KEPT, limits)
        # Every other writer of the project would wait for a slow check.
        self.finder = CredentialFinder(masker, slow_checks=False)
        self._masker = masker
        self._encoder = Encoder(masker)
        self._moved: dict[History, History] = {}

    def use(self, masker: Masker) -> None:
        """Each request may bring secrets of its own."""
        self._masker = self._encoder.masker = masker
        self.finder.use(masker)
        self._moved.clear()

    def resume(self, lines: list[bytes]) -> None:
        """Go on from a stored segment, so that later lines can refer to its messages."""
        for each in read_stored_spans(lines, self._reader.parse_cache):
            self.line(*each)

    def line(self, header: Header, content: Exchange | Work | Events | Record | None) -> bytes:
        """Raises ValueError or TooLarge, and changes nothing, for content that cannot be kept."""
        record = self._record(header, content)
        self.finder.learn_from([record] if record else ())
        # The rest of a header is ids and numbers, which take longest to search.
        texts = encode((header.scope, header.session, header.fork))
        head = self._masker.mask_json(encode(header), unmasked=texts)
        line = b"null" if record is None else self._encoder.line(record)
        if isinstance(record, ToolRun):
            Decoder(self._reader.parse_cache).record(line)
        self.count += 1
        self.last_record = record
        return b"[%b,%b]" % (head, line)

    def mask_again(self, line: bytes) -> bytes:
        """A stored span of any segment, without the secrets that are known by now."""
        header, raw = _split(line)
        if (masked := self._encoder.mask_again(record := bytes(raw), 0)) == record:
            return line
        return b"[%b,%b]" % (encode(header), masked)

    def _record(
        self, header: Header, content: Exchange | Work | Events | Record | None
    ) -> Record | None:
        start, duration = header.start_ns // 1000, (header.end_ns - header.start_ns) // 1000
        if isinstance(content, Events):
            content = _as_exchange(content)
        if isinstance(content, Exchange):
            request = self._reader.read(content.upstream, "POST", content.path, content.request)
            if len(request.history) > MAX_MESSAGES:
                raise ValueError(f"a request may hold at most {MAX_MESSAGES:,} messages")
            for secret, source in request.envelope.credentials.items():
                self._masker.learn(source, secret)
            status = content.status if 200 <= content.status <= 599 else 500
            return Call(
                order=self.count,
                start_us=start,
                duration_us=duration,
                request=request,
                response=Response(status, JSON_HEADERS, content.response),
                vendor=content.vendor,
                trace=Traced(header.trace_id, content.exact, content.gaps, content.all_tools),
            )
        if isinstance(content, Work):
            return ToolRun(
                order=self.count,
                start_us=start,
                duration_us=duration,
                name=content.name,
                arguments=content.arguments,
                result=content.result,
                error=content.error,
                kind=content.kind,
                call_id=content.call_id,
                trace=Traced(header.trace_id, gaps=content.gaps),
            )
        match content:
            case None:
                return None
            case Call():
                request = self._in_own_cache(content.request)
                return structs.replace(content, order=self.count, request=request)
            case ToolRun() | OutsideCall() | Snapshot():
                return structs.replace(content, order=self.count)
            case _:
                assert_never(content)

    def _in_own_cache(self, request: Request) -> Request:
        """A message is found to repeat an earlier one only if both come from one parse cache."""
        stored, dialect = request.history, dialect_of(request.envelope)

        def own(entries: Sequence[Entry]) -> list[Entry]:
            return [self._reader.parse_cache.entry(dialect, entry.raw) for entry in entries]

        if (parent := stored.parent) is not None and parent in self._moved:
            history = History(own(stored.tail), self._moved[parent], stored.keep, own(stored.head))
        else:
            history = History(own(stored.entries()))
        self._moved[stored] = history
        return Request(request.envelope, history)


def _as_exchange(events: Events) -> Exchange:
    return Exchange(
        upstream="openai",
        path="/chat/completions",
        request=b'{"messages":[%b]}' % b",".join([message for _, message in events.messages]),
        response=encode({"choices": events.choices}) if events.choices else b"",
    )
