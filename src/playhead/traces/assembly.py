"""Makes a tape of a run's spans. It comes out the same in whatever order they arrived."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec import structs

from playhead.model.history import Entry, History
from playhead.model.records import LOST, Call, Gap, Record, Request, Traced
from playhead.model.runs import Outcome, RunInfo
from playhead.model.tape import Tape
from playhead.model.values import JsonObject, encode
from playhead.providers.openai import CHAT
from playhead.traces.conventions import remedies
from playhead.traces.deduplicate import SpanRecord, completeness, without_duplicates
from playhead.traces.echoes import with_echoed_calls
from playhead.traces.relinking import Relinker
from playhead.traces.run_limits import RunLimits
from playhead.traces.stored_span import StoredSpan

_LOST = LOST.encode()
_NO_TOOLS = Gap("tools", "the tool definitions, which log records do not carry", remedies.TOOLS)


def assemble(info: RunInfo, stored_spans: Iterable[StoredSpan]) -> Tape:
    by_span: defaultdict[tuple[str, str], dict[int, StoredSpan]] = defaultdict(dict)
    for each in stored_spans:
        by_span[each.header.trace_id, each.header.span_id][each.header.key] = each
    groups = [[group[key] for key in sorted(group)] for _, group in sorted(by_span.items())]
    limits = RunLimits(each.header.longest for group in groups for each in group)
    spans = [found for group in groups if (found := _whole_span(group))]
    spans = [SpanRecord(h, limits.with_cuts(record, h.longest)) for h, record in spans]
    recorded = without_duplicates(with_echoed_calls(spans))
    recorded.sort(key=lambda each: (each.header.start_ns, -each.header.end_ns, each.header.span_id))
    start_us = recorded[0].header.start_ns // 1000 if recorded else 0
    forks = [each.header.fork for group in groups for each in group if each.header.fork]
    replayed = max((fork.replayed_calls for fork in forks), default=0)
    records: list[Record] = []
    relinker = Relinker()
    for header, record in recorded:
        if isinstance(record, Call):
            record = structs.replace(record, request=relinker.request(record.request))
        is_replayed = replayed > 0
        replayed -= isinstance(record, Call) and not record.response.retryable
        records.append(
            structs.replace(
                record,
                order=len(records),
                start_us=header.start_ns // 1000 - start_us,
                duration_us=(header.end_ns - header.start_ns) // 1000,
                source="recorded" if is_replayed and isinstance(record, Call) else "live",
            )
        )
    return Tape(structs.replace(info, start_ns=start_us * 1000, outcome=_outcome(groups)), records)


def _outcome(groups: list[list[StoredSpan]]) -> Outcome:
    headers = [each.header for group in groups for each in group]
    roots = [header for header in headers if header.is_root and not header.from_log]
    if any(root.failed for root in roots):
        return "failure"
    ended = {root.trace_id for root in roots}
    return "success" if ended and all(each.trace_id in ended for each in headers) else "unknown"


def _whole_span(group: list[StoredSpan]) -> SpanRecord | None:
    """A span, with what its log records add."""
    own = [SpanRecord(header, record) for header, record in group if record and not header.from_log]
    if not own:
        return None
    header, record = max(own, key=lambda each: completeness(each.record))
    if len(group) == 1 or not isinstance(record, Call):
        return SpanRecord(header, record)
    logged = [(each, call) for each, call in group if each.from_log and isinstance(call, Call)]
    whole = [call for each, call in logged if each.event_gaps_ns is None]
    call = max([record, *whole], key=completeness)
    parts = [(each.event_gaps_ns, call) for each, call in logged if each.event_gaps_ns is not None]
    return SpanRecord(header, _with_events(call, parts) if parts else call)


def _with_events(call: Call, parts: list[tuple[list[int], Call]]) -> Call:
    assert call.trace is not None
    if call.request.envelope.api is not CHAT:
        return call
    gaps = {gap.part: gap for gap in call.trace.gaps}
    history = _logged_history(parts)
    if "request" in gaps and history:
        call = structs.replace(call, request=Request(call.request.envelope, history))
        if not any(_LOST in entry.raw for entry in history.entries()):
            del gaps["request"]
    choices = {
        encode(choice): choice
        for _, part in parts
        for choice in CHAT.whole_body(part.response).get("choices", ())
    }
    if "answer" in gaps and choices and not any(_LOST in each for each in choices):
        body: JsonObject = CHAT.whole_body(call.response)
        body["choices"] = sorted(choices.values(), key=lambda choice: str(choice.get("index")))
        call = structs.replace(call, response=structs.replace(call.response, body=encode(body)))
        del gaps["answer"]
    calls_tools = CHAT.read_answer(call.response).message.calls
    if calls_tools and "tools" not in call.request.envelope.compared:
        gaps.setdefault("tools", _NO_TOOLS)
    assert call.trace is not None
    return structs.replace(call, trace=Traced(call.trace.trace_id, gaps=tuple(gaps.values())))


def _logged_history(parts: Sequence[tuple[list[int], Call]]) -> History:
    parts = [part for part in parts if part[0]]
    if len(parts) == 1 and min(parts[0][0]) > 0:
        return parts[0][1].request.history
    # A collector may cut the records into other batches each time that it sends them.
    by_time: dict[int, list[Entry]] = {}
    for gaps, call in parts:
        batch: defaultdict[int, list[Entry]] = defaultdict(list)
        for at, entry in zip(accumulate(gaps), call.request.history.entries(), strict=False):
            batch[at].append(entry)
        for at, entries in batch.items():
            # One message twice at one time is one record twice. Several have only their order.
            fuller = entries[:1] if len(set(entries)) == 1 else entries
            by_time[at] = max(by_time.get(at, []), fuller, key=len)
    return History([entry for at in sorted(by_time) for entry in by_time[at]])
