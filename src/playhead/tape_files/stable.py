"""Writes a test's tape without what would differ between two recordings of the same calls."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import assert_never
from uuid import NAMESPACE_OID, uuid5

from msgspec import structs

from playhead.model.messages import Reasoning, readable_text
from playhead.model.records import Call, OutsideCall, Record, Response, Snapshot, ToolRun
from playhead.model.runs import RunInfo
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import Json, digest, fingerprint
from playhead.providers.parse_cache import ParseCache
from playhead.tape_files.codec import Decoder
from playhead.tape_files.files import record_lines, write_records

_TICK_US, _SECOND_US, _DAY_NS = 1000, 10**6, 86_400 * 10**9
_REQUEST_IDS = ("request-id", "x-request-id")
_IDS = frozenset({"id", "call_id", "previous_response_id", "responseId"})
_MOMENTS = frozenset({"completed_at", "created", "created_at", "createTime", "system_fingerprint"})
_PASSING_HEADER = re.compile(
    r"^(date|age|expires|via|nel|report-to|traceparent|x-(cache|served|timer|runtime|amz-cf).*)$"
    r"|(request|trace|correlation)-?id|-ray$|-id-2$|rate-?limit|-tim(e|ing)\b"
)
# A shorter id could be part of any text.
_ID = re.compile(r"[\w-]{12,}", re.ASCII)


def write_stable_tape(tape: Tape, previous: Tape | None, path: Path) -> bool:
    """`previous` is what the file holds. Returns False if the file needed no change."""
    records = [*map(_stable_record, _on_a_logical_clock(tape.records))]
    old_body = _body(previous) if previous else b""
    body = _with_earlier_answers(Tape(tape.info, records), previous, old_body)
    records = [*map(Decoder(ParseCache()).record, body.splitlines())]
    essence = _essence(records) if tape.outside else body
    # Prices change by the date, so the day stays.
    day = tape.info.start_ns // _DAY_NS * _DAY_NS
    trace_id = str(uuid5(NAMESPACE_OID, f"{tape.info.run} {digest(essence).hex()}"))
    info = structs.replace(
        tape.info, start_ns=day, trace_id=previous.info.trace_id if previous else trace_id
    )
    if (
        previous
        and (_essence(previous.records) if previous.outside else old_body) == essence
        and previous.info.in_teardown == info.in_teardown
        and previous.info.captures_outside == info.captures_outside
        and previous.info.privileged == info.privileged
        and _direct_callers(previous.info) == _direct_callers(info)
    ):
        return False
    write_records(info, records, path)
    return True


def _direct_callers(info: RunInfo) -> set[tuple[str, str]]:
    """Without the hosts, some of which are known only by an address that may change."""
    return {(call.program, call.by) for call in info.direct_calls}


def _essence(records: Sequence[Record]) -> bytes:
    """Only for comparing. The file keeps these headers, since an agent may read any of them."""

    def blanked(record: Record) -> Record:
        if not isinstance(record, OutsideCall):
            return record
        given = sorted(record.response.headers.items())
        headers = {name: "" if _PASSING_HEADER.search(name) else value for name, value in given}
        return structs.replace(record, response=structs.replace(record.response, headers=headers))

    return b"\n".join(record_lines([*map(blanked, records)]))


def _body(tape: Tape) -> bytes:
    return b"\n".join(record_lines(tape.records))


def _on_a_logical_clock(records: Sequence[Record]) -> Iterator[Record]:
    """Steps are derived from which record began or ended before which, and that alone is kept."""
    # A replay must give the agent as long to hang up as it took.
    waits = {each.end_us: each for each in records if _was_given_up(each) and each.duration_us}
    ticks: dict[int, int] = {}
    clock = -_TICK_US
    for moment in sorted({t for r in records for t in (r.start_us, r.start_us + r.duration_us)}):
        clock += _TICK_US
        if call := waits.get(moment):
            seconds = math.ceil(call.duration_us / _SECOND_US)
            clock = max(clock, ticks[call.start_us] + seconds * _SECOND_US)
        ticks[moment] = clock
    for record in records:
        start, end = ticks[record.start_us], ticks[record.start_us + record.duration_us]
        yield structs.replace(record, start_us=start, duration_us=end - start)


def _was_given_up(record: Record) -> bool:
    match record:
        case Call() | OutsideCall():
            return record.response.cut == "agent"
        case ToolRun():
            return record.cancelled
        case Snapshot():
            return False
        case _:
            assert_never(record)


def _stable_record(record: Record) -> Record:
    if record.source == "recorded":
        record = structs.replace(record, source="live")
    match record:
        case Call():
            return structs.replace(record, response=_stable_response(record.response))
        case OutsideCall():
            # Its headers are kept: the agent may show them to the model.
            return structs.replace(record, response=structs.replace(record.response, chunks=()))
        case ToolRun() | Snapshot():
            return record
        case _:
            assert_never(record)


def _stable_response(old: Response) -> Response:
    headers = {name: value for name, value in old.headers.items() if name not in _REQUEST_IDS}
    chunks = ((0, len(old.body)),) if old.cut and old.chunks else ()
    return Response(old.status, headers, old.body, chunks, old.cut)


def _with_earlier_answers(tape: Tape, previous: Tape | None, old_body: bytes) -> bytes:
    """Keeps the earlier form of each answer that differs only in its ids and times."""
    body = _body(tape)
    parts = (part for step in tape.model_steps for part in step.answer.message.parts)
    # Reasoning may be signed over the ids before it.
    if previous is None or any(isinstance(part, Reasoning) and part.extra for part in parts):
        return body
    earlier: defaultdict[bytes, deque[tuple[Response, list[bytes]]]] = defaultdict(deque)
    for step in previous.model_steps:
        shape, ids = _without_ids(step)
        earlier[shape].append((step.call.response, ids))
    names: dict[bytes, bytes] = {}
    kept: dict[Record, Record] = {}
    for step in tape.model_steps:
        shape, ids = _without_ids(step)
        if not earlier[shape]:
            continue
        response, old_ids = earlier[shape].popleft()
        pairs = [(new, old) for new, old in zip(ids, old_ids, strict=True) if new != old]
        if all(names.get(n, o) == o and n not in old_body and o not in body for n, o in pairs):
            names.update(pairs)
            kept[step.call] = _stable_record(structs.replace(step.call, response=response))
    body = _body(Tape(tape.info, [kept.get(record, record) for record in tape.records]))
    for new in sorted(names, key=len, reverse=True):
        body = body.replace(new, names[new])
    return body


def _without_ids(step: ModelStep) -> tuple[bytes, list[bytes]]:
    response, api = step.call.response, step.request.envelope.api
    ids: list[bytes] = []

    def stripped(value: Json, name: str = "") -> Json:
        if isinstance(value, dict):
            return {n: stripped(value[n], n) for n in sorted(value.keys() - _MOMENTS)}
        if isinstance(value, list):
            return [stripped(item) for item in value]
        if name in _IDS and isinstance(value, str) and _ID.fullmatch(value):
            ids.append(value.encode())
            return "id"
        return value

    whole = api.conversational and not step.failed and not response.cut
    body = stripped(api.whole_body(response)) if whole else None
    # A tool's arguments may have a field of any of those names, which is no bookkeeping.
    said = [readable_text(part) for part in step.answer.message.parts]
    form = response.status, response.cut, response.headers.get("content-type")
    options = step.request.envelope.fields.get("stream_options")
    return fingerprint((form, options, body or response.body, said)), ids
