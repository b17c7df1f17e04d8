"""Places a span in its trace and run, and hands it to the convention that it follows."""

import re
from functools import lru_cache

from playhead.model.errors import UsageError
from playhead.model.values import Json, digest
from playhead.traces.conventions import (
    genai,
    genai_events,
    langfuse,
    openinference,
    openllmetry,
    strands,
    vercel,
)
from playhead.traces.conventions.cuts import read_marked
from playhead.traces.decoded import DETAILS, RawEvent, RawSpan, whole_number
from playhead.traces.spans import (
    FORK_ID,
    FORK_PARENT,
    FORK_PARENT_TRACE_ID,
    FORK_REPLAYED_CALLS,
    FORK_STEP,
    SESSION_ATTRIBUTES,
    Content,
    ForkMark,
    Span,
)

_IDS = re.compile(r"(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}")
is_span_id = re.compile(r"(?!0{16})[0-9a-f]{16}").fullmatch
# One flag says that the exporter knows whether the parent is remote, the other that it is.
_REMOTE_PARENT = 0x300
_LATEST_NS = 2**63 - 1
_LONGEST_LABEL = 512
_OTHER_SESSIONS = (
    "langfuse.session.id",
    "ai.telemetry.metadata.sessionId",
    "ai.settings.context.sessionId",
)
# Ranks are stored, and the next one means no session, so the others share the last.
_SESSIONS = (
    *enumerate(SESSION_ATTRIBUTES),
    *((len(SESSION_ATTRIBUTES) - 1, name) for name in _OTHER_SESSIONS),
)


def read_span(raw: RawSpan) -> Span | None:
    """None for a span that tells nothing about a run."""
    parent_id = raw.parent_id if is_span_id(raw.parent_id) else ""
    is_root = not raw.parent_id.strip("0") or raw.flags & _REMOTE_PARENT == _REMOTE_PARENT
    content, longest = read_marked(raw, _content)
    session, fork = _session(raw), _fork(raw)
    if not (content or is_root or session or fork):
        return None
    _check_place(raw, raw.start_ns)
    return Span(
        trace_id=raw.trace_id,
        span_id=raw.span_id,
        parent_id=parent_id,
        scope=_label(raw.scope),
        start_ns=raw.start_ns,
        end_ns=raw.end_ns if raw.start_ns <= raw.end_ns <= _LATEST_NS else raw.start_ns,
        failed=raw.failed,
        is_root=is_root,
        session=session,
        fork=fork,
        content=content,
        longest=longest,
    )


def read_logs(records: list[RawEvent]) -> Span:
    """Either one record of a call's details, or legacy records of one span."""
    first = records[0]
    for record in records:
        _check_place(record, record.time_ns)
    is_whole = first.name == DETAILS
    return Span(
        trace_id=first.trace_id,
        span_id=first.span_id,
        scope=_label(first.scope),
        start_ns=first.time_ns,
        end_ns=first.time_ns,
        from_log=True,
        content=genai_events.read_details(first)
        if is_whole
        else genai_events.read_records(records),
    )


def _check_place(raw: RawSpan | RawEvent, time_ns: int) -> None:
    if not raw.trace_id and not raw.span_id:
        raise UsageError("it has no trace id and no span id, so it belongs to no run.")
    if not _IDS.fullmatch(f"{raw.trace_id}-{raw.span_id}"):
        raise UsageError(
            "a trace id must be 16 bytes and a span id 8, not all zero, and in JSON they are hex."
        )
    if not 0 <= time_ns <= _LATEST_NS:
        raise UsageError("its time is not in nanoseconds since 1970.")


def _label(value: Json) -> str:
    """Short, as one that a resource or a scope gives is stored with each of its spans."""
    text = "" if isinstance(value, list | dict) else str(value)
    return text if len(text) <= _LONGEST_LABEL else _shortened(text)


@lru_cache(maxsize=4)
def _shortened(text: str) -> str:
    return f"{text[:_LONGEST_LABEL]}~{digest(text.encode()).hex()}"


def _content(span: RawSpan) -> Content | None:
    attributes = span.attributes
    if "openinference.span.kind" in attributes:
        return openinference.read(span)
    if "traceloop.span.kind" in attributes and (work := openllmetry.read_work(span)):
        return work
    if openllmetry.is_indexed(span):
        return openllmetry.read_indexed(span)
    span = strands.respelled(span)
    if span.events and (exchange := genai_events.read_span(span)):
        return exchange
    return genai.read(span) or vercel.read(span) or langfuse.read(span)


def _session(span: RawSpan) -> tuple[int, str] | None:
    for rank, name in _SESSIONS:
        for holder in (span.attributes, span.resource):
            value = holder.get(name)
            if type(value) in (str, int) and value != "":
                return rank, _label(value)
    return None


def _fork(span: RawSpan) -> ForkMark | None:
    for holder in (span.attributes, span.resource):
        if FORK_ID in holder and _label(holder[FORK_ID] or "") and holder.get(FORK_PARENT):
            return ForkMark(
                _label(holder[FORK_ID]),
                _label(holder[FORK_PARENT]),
                _label(holder.get(FORK_PARENT_TRACE_ID) or ""),
                whole_number(holder.get(FORK_STEP)) or 0,
                whole_number(holder.get(FORK_REPLAYED_CALLS)) or 0,
            )
    return None
