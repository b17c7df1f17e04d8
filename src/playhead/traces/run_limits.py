"""Finds the strings that a length limit has cut, where only the run's other spans give it away."""

from collections.abc import Iterable

from msgspec import structs

from playhead.model.records import Call, Gap, Record, ToolRun
from playhead.traces.conventions import remedies
from playhead.traces.spans import Longest

_WHAT = "the end of a text of the {}, which was cut"


def limits_of(longest: Iterable[Longest | None]) -> set[int]:
    """A length at which JSON ends early, and the greatest one if unlike texts all stop there."""
    strings = [each for each in longest if each]
    greatest = max((each.length for each in strings), default=0)
    endings = {each.ending for each in strings if each.length == greatest} - {None}
    proven = {each.length for each in strings if each.is_cut}
    return proven | {greatest} if len(endings) > 1 else proven


def with_cuts(record: Record, longest: Longest | None, limits: set[int]) -> Record:
    if longest is None or longest.length not in limits or not isinstance(record, Call | ToolRun):
        return record
    assert record.trace is not None
    gaps = []
    if isinstance(record, Call):
        if longest.in_input:
            gaps.append(Gap("request", _WHAT.format("request"), remedies.LENGTH))
        if longest.in_output and record.response.ok:
            gaps.append(Gap("answer", _WHAT.format("answer"), remedies.LENGTH))
    elif longest.in_output and record.kind == "tool" and not record.error:
        record = structs.replace(record, result=None)
        gaps.append(Gap("result", "the tool's result, which was cut", remedies.LENGTH))
    assert record.trace is not None
    new = [gap for gap in gaps if not record.trace.gap(gap.part)]
    trace = structs.replace(record.trace, gaps=(*record.trace.gaps, *new))
    return structs.replace(record, trace=trace)
