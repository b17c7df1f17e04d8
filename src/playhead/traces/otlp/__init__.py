"""Reads OTLP traces and logs into spans, whatever convention they follow."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from playhead.model.errors import UsageError
from playhead.model.limits import Limits, check_values
from playhead.model.values import encode
from playhead.traces.conventions import genai_events
from playhead.traces.conventions.dispatch import is_span_id, read_logs, read_span
from playhead.traces.decoded import (
    DETAILS,
    MALFORMED,
    Decoded,
    RawEvent,
    RawSpan,
    Signal,
    UnreadableSpan,
)
from playhead.traces.otlp import json_form
from playhead.traces.spans import Span

__all__ = ["Batch", "failure", "is_otlp", "read_batch", "read_file", "reply", "warning"]

_DEFAULTS = Limits()
# Reading a span takes as long as reading this many values.
_VALUES_PER_SPAN = 32
_OPENING = re.compile(
    rb'(?:\xef\xbb\xbf)?[\s\[]*(?:\{\s*\}\s*)*\{\s*"resource(?:Spans|Logs|Metrics)"'
)


class Batch(NamedTuple):
    spans: list[Span]
    rejected: int
    why: str
    """Names the first span that was rejected, and the cause."""
    ignored: int = 0
    """How many spans tell nothing about a run."""

    @property
    def has_no_step(self) -> bool:
        return bool(self.spans or self.ignored) and not any(span.content for span in self.spans)


def read_batch(body: bytes, signal: Signal, as_json: bool, limits: Limits = _DEFAULTS) -> Batch:
    """Read an export request. Raises UsageError if the body as a whole is not one."""
    most = limits.for_batch()
    check_values(body, most)
    if as_json:
        return _gather(json_form.decode_request(body, signal, most // _VALUES_PER_SPAN))
    from playhead.traces.otlp import protobuf_form

    protobuf_form.check_fields(body, most // 2)
    return _gather(protobuf_form.decode_request(body, signal))


def read_file(data: bytes, limits: Limits = _DEFAULTS) -> Batch:
    """Read any number of JSON export requests, as a collector's file exporter writes them."""
    most = limits.for_batch(len(data))
    check_values(data, most)
    return _gather(json_form.decode_file(data, most // _VALUES_PER_SPAN))


def is_otlp(start: bytes) -> bool:
    return _OPENING.match(start) is not None


def reply(signal: Signal, rejected: int, why: str, as_json: bool) -> bytes:
    if not rejected and not why:
        return b"{}" if as_json else b""
    if as_json:
        count = "rejectedSpans" if signal == "traces" else "rejectedLogRecords"
        return encode({"partialSuccess": {count: str(rejected), "errorMessage": why}})
    from playhead.traces.otlp import protobuf_form

    return protobuf_form.partial_success(signal, rejected, why)


def warning(why: str, as_json: bool) -> bytes:
    """A reply that rejects nothing, which is the same for every signal."""
    if as_json:
        return encode({"partialSuccess": {"errorMessage": why}})
    return reply("traces", 0, why, as_json)


def failure(message: str, as_json: bool) -> bytes:
    """A google.rpc.Status. OTLP does not use its code."""
    if as_json:
        return encode({"message": message})
    from playhead.traces.otlp import protobuf_form

    return protobuf_form.status(message)


def _gather(items: Iterable[Decoded]) -> Batch:
    spans, rejected, why, ignored = [], 0, "", 0
    parents: dict[tuple[str, str], str] = {}
    for item in _grouped(items):
        if isinstance(item, UnreadableSpan):
            rejected, why = rejected + 1, why or item.why
            continue
        try:
            if span := read_span(item) if isinstance(item, RawSpan) else read_logs(item):
                spans.append(span)
            elif isinstance(item, RawSpan):
                ignored += 1
                parents[item.trace_id, item.span_id] = item.parent_id
        except (UsageError, *MALFORMED) as error:
            failed = [item] if isinstance(item, RawSpan) else item
            rejected += len(failed)
            why = why or f"{failed[0].label} was rejected: {error}"
    return Batch(spans + _links(spans, parents) if parents else spans, rejected, why, ignored)


def _links(spans: list[Span], parents: dict[tuple[str, str], str]) -> list[Span]:
    """Where a trace has several sessions, the spans left out above one that names none."""
    sessions = Counter(trace for trace, _ in {(s.trace_id, s.session) for s in spans if s.session})
    links = []
    for span in spans:
        above = span.parent_id if sessions[span.trace_id] > 1 and not span.session else ""
        while above and (parent := parents.pop((span.trace_id, above), None)) is not None:
            parent = parent if is_span_id(parent) else ""
            links.append(Span(trace_id=span.trace_id, span_id=above, parent_id=parent))
            above = parent
    return links


def _grouped(items: Iterable[Decoded]) -> Iterator[RawSpan | list[RawEvent] | UnreadableSpan]:
    """Puts together the legacy records of each span, and leaves out those of no convention."""
    legacy: dict[tuple[str, str], list[RawEvent]] = {}
    for item in items:
        if not isinstance(item, RawEvent):
            yield item
        elif item.name == DETAILS:
            yield [item]
        elif genai_events.is_legacy(item):
            legacy.setdefault((item.trace_id, item.span_id), []).append(item)
    yield from legacy.values()
