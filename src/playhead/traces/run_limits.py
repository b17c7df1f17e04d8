"""Settles which strings a length limit has cut, where only other spans can tell.

A longer string from the same process shows that one is whole. A length at which others were cut
shows that it was too.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence

from msgspec import structs

from playhead.model.history import Entry, History
from playhead.model.records import LOST, Call, Gap, Record, Request, ToolRun
from playhead.model.values import Json, encode, parse
from playhead.providers.openai import CHAT
from playhead.providers.parse_cache import ParseCache
from playhead.traces.conventions import remedies
from playhead.traces.conventions.cuts import UNPROVEN, sizes
from playhead.traces.conventions.transcript import cut_text
from playhead.traces.spans import Longest
from playhead.traces.stored_span import lacking, unproven

_CUT_RESULT = Gap("result", "the tool's result, which was cut", remedies.LENGTH)
# Few enough that a limit is soon forgotten once it has been raised.
_REMEMBERED = 256


def limits_of(strings: Collection[Longest]) -> set[int]:
    """A length at which JSON ends early, and the greatest one if unlike texts all stop there."""
    greatest = max((each.length for each in strings), default=0)
    endings = {each.ending for each in strings if each.length == greatest} - {None}
    proven = {each.length for each in strings if each.is_cut}
    return proven | {greatest} if len(endings) > 1 else proven


def _outgrown(strings: Collection[Longest]) -> set[Longest]:
    """Those whose process sent a longer one, and so has no limit at their length."""
    reach: defaultdict[int, int] = defaultdict(int)
    for each in strings:
        reach[each.process] = max(reach[each.process], each.length)
    return {
        e for e in strings if e.process and reach[e.process] > max(e.length, e.doubt, e.unproven)
    }


class RunLimits:
    """What the spans of one run say of each other."""

    def __init__(self, longest: Iterable[Longest | None]) -> None:
        strings = {each for each in longest if each}
        self._whole = _outgrown(strings)
        strings -= self._whole
        self._lengths = limits_of(strings) | {each.length for each in strings if each.doubt}
        self._parse_cache = ParseCache()

    def with_cuts(self, record: Record, longest: Longest | None) -> Record:
        if longest is None or longest in self._whole or not isinstance(record, Call | ToolRun):
            return record
        if longest.length in self._lengths:
            record = self._cut_at_limit(record, longest)
        return unproven(record, UNPROVEN) if longest.unproven else record

    def _cut_at_limit(self, record: Call | ToolRun, longest: Longest) -> Call | ToolRun:
        # With proof of its own, a span's outputs were marked as it was read.
        in_output = longest.in_output and not longest.is_cut
        if isinstance(record, Call):
            if longest.in_input:
                record = self._with_cut_request(record, longest.length)
            return (
                lacking(record, cut_text("answer")) if in_output and record.response.ok else record
            )
        if in_output and not record.error:
            record = structs.replace(record, result=None)
            return lacking(record, _CUT_RESULT) if record.kind == "tool" else record
        return record

    def _with_cut_request(self, call: Call, length: int) -> Call:
        assert call.trace is not None
        gap, request = cut_text("request"), call.request
        if gap in call.trace.gaps or call.trace.exact:
            return call
        if request.envelope.api is CHAT:
            history = History([self._marked(each, length) for each in request.history.entries()])
            call = structs.replace(call, request=Request(request.envelope, history))
        return lacking(call, gap)

    def _marked(self, entry: Entry, length: int) -> Entry:
        if len(entry.raw) < length:
            return entry
        message = parse(entry.raw)
        marked = _with_lost(message, length)
        return entry if marked == message else self._parse_cache.entry(CHAT, encode(marked))


def _with_lost(value: Json, length: int) -> Json:
    if type(value) is list:
        return [_with_lost(each, length) for each in value]
    if type(value) is dict:
        return {name: _with_lost(each, length) for name, each in value.items()}
    if type(value) is not str or length not in sizes(value):
        return value
    # JSON is compared as a value, and the start of one is not a value.
    return LOST if value.startswith(("{", "[")) else value + LOST


class ServiceLimits:
    """What a project's other runs say of new spans. That is stored with the spans."""

    def __init__(self) -> None:
        self._latest: deque[Longest] = deque(maxlen=_REMEMBERED)

    def weigh(self, batch: Sequence[Longest | None]) -> dict[Longest, Longest]:
        """Those of a batch that it settles, or puts in doubt, each with what it becomes."""
        strings = [each for each in batch if each]
        unsettled = {
            e for e in strings if (e.in_input or e.in_output or e.unproven) and not e.is_cut
        }
        weighed = self._weighed(unsettled, strings) if unsettled else {}
        self._latest.extend(strings)
        return weighed

    def _weighed(self, unsettled: set[Longest], strings: list[Longest]) -> dict[Longest, Longest]:
        # A process may come back under its old name with a new limit, so only its batch clears it.
        whole = _outgrown(strings)
        by_service: defaultdict[int, list[Longest]] = defaultdict(list)
        for each in (*self._latest, *strings):
            if each.service and each not in whole:
                by_service[each.service].append(each)
        limits = {service: limits_of(theirs) for service, theirs in by_service.items()}
        weighed = {}
        for each in unsettled:
            if each in whole:
                weighed[each] = structs.replace(
                    each, in_input=False, in_output=False, doubt=0, unproven=0
                )
            elif (each.in_input or each.in_output) and each.length in limits.get(each.service, ()):
                weighed[each] = structs.replace(each, doubt=each.doubt or each.length)
        return weighed
