"""Keeps the summary of a long session up to date, so that a listing need not read its spans.

New spans change a session's totals by what they change in those of its latest few, unless they
bear on an earlier one. If they may, the summary is left behind, and the next listing reads the run.
The run stays unsettled either way, so replays and searches never rely on this.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import structs
from sqlalchemy import Connection, select

from playhead.model.records import Call, Record, ToolRun
from playhead.model.runs import Outcome, RunInfo, Summary
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.providers.parse_cache import ParseCache
from playhead.store.digest import decode_summary
from playhead.store.lines import read_segments
from playhead.store.schema import runs
from playhead.traces.assembly import assemble
from playhead.traces.echoes import may_lack_calls
from playhead.traces.run_limits import limits_of
from playhead.traces.spans import Longest
from playhead.traces.stored_span import StoredSpan, read_stored_spans
from playhead.views.summary import spend, summarise

Number = TypeVar("Number", int, float)

# A shorter session takes little longer to read whole.
_LONG = 256
_LATEST = 32
_NO_RUN = RunInfo("", "", 0)


class _InDoubt(Exception):
    pass


class Tally:
    def __init__(self, count: int = 0) -> None:
        """`count` is of the spans that the run holds already."""
        self._count = count
        self._session: _Session | None = None
        self._began_here = count == 0

    def add(self, connection: Connection, pk: int, added: Sequence[StoredSpan]) -> None:
        """In the transaction that stores them, before it does."""
        count, self._count = self._count, self._count + len(added)
        if count < _LONG or not added:
            return
        # If another process has added spans too, the count shows it.
        is_current = (runs.c.pk == pk) & (runs.c.digested == count)
        stored = connection.scalar(select(runs.c.summary).where(is_current))
        # Following a session from its start spares a long read when it is first listed.
        if self._session is None and (stored or self._began_here):
            self._session, parse_cache = _Session(), ParseCache()
            segments = (lines for _, lines in read_segments(connection, pk))
            held = [span for lines in segments for span in read_stored_spans(lines, parse_cache)]
            held.sort(key=lambda span: span.header.end_ns)
            self._session.note(held)
            self._session.keep(held)
        if self._session is None:
            return
        is_new = self._session.note(added)
        if stored and is_new and (summary := self._session.grown(decode_summary(stored), added)):
            values = {"summary": encode(summary), "outcome": summary.outcome}
            connection.execute(
                runs.update().where(is_current).values(**values, digested=self._count)
            )
        self._session.keep(added)


class _Session:
    """Its latest spans, and of the earlier ones only what a new span could bear on."""

    def __init__(self) -> None:
        self._latest: deque[StoredSpan] = deque()
        self._spans: set[int] = set()
        self._traces: set[str] = set()
        self._ended: set[str] = set()
        self._longest: set[Longest] = set()
        self._has_failed = self._must_be_read = False
        # When the earlier spans ended: those of agents, which hold the others, and the rest.
        self._earlier_end_ns = {True: -1, False: -1}
        self._earlier_tools: set[str] = set()
        self._earlier_failures: set[bytes] = set()

    def note(self, spans: Iterable[StoredSpan]) -> bool:
        """False if one is another form of a span that came before."""
        are_new = True
        for header, record in spans:
            identity = hash((header.trace_id, header.span_id))
            are_new &= identity not in self._spans
            self._spans.add(identity)
            self._traces.add(header.trace_id)
            if header.is_root:
                self._ended.add(header.trace_id)
                self._has_failed |= header.failed
            if longest := header.longest:
                # Without its source, one system prompt counts once however many traces hold it.
                self._longest.add(Longest(longest.length, longest.is_cut, longest.ending))
                # Any other span may clear a doubt.
                self._must_be_read |= longest.doubt > 0
            # A log record changes its span, and a fork's mark all the steps, whenever they came.
            self._must_be_read |= header.from_log or header.fork is not None
            self._must_be_read |= may_lack_calls(header, record)
        # So does a length at which texts turn out to have been cut.
        self._must_be_read |= bool(limits_of(self._longest))
        greatest = max((each.length for each in self._longest), default=0)
        self._longest = {each for each in self._longest if each.length == greatest}
        return are_new

    def keep(self, spans: Iterable[StoredSpan]) -> None:
        self._latest.extend(span for span in spans if span.record)
        while len(self._latest) > _LATEST:
            header, record = self._latest.popleft()
            ends, kind = self._earlier_end_ns, _is_agent(record)
            ends[kind] = max(ends[kind], header.end_ns)
            if isinstance(record, Call):
                answer = record.request.envelope.api.read_answer(record.response)
                self._earlier_tools.update(call.name for call in answer.message.calls)
                if record.response.retryable:
                    self._earlier_failures.add(record.request.key())

    def grown(self, old: Summary, added: Sequence[StoredSpan]) -> Summary | None:
        steps = [span for span in added if span.record]
        if self._must_be_read or old.at_least or any(map(self._reaches_back, steps)):
            return None
        first, second = assemble(_NO_RUN, self._latest), assemble(_NO_RUN, [*self._latest, *steps])
        before, after = summarise(first), summarise(second)
        if (
            not old.input
            or before.input != after.input
            # The inner of two spans of one call gives it its times, which can shorten the run.
            or not old.start_ns <= after.start_ns <= before.start_ns
            or not _end_ns(before) <= min(_end_ns(old), _end_ns(after))
            or any(self._precedes_stray_tool(steps, tape) for tape in (first, second))
            # A retry takes the place of the call that failed.
            or any(step.request.key() in self._earlier_failures for step in second.model_steps)
            or _carries_failures(second)
        ):
            return None
        # Prices are those of the day on which the session began.
        first.info = second.info = structs.replace(_NO_RUN, start_ns=old.start_ns)
        paid, paying = spend(first, first.model_steps), spend(second, second.model_steps)
        if paying.at_least or not first.model_steps:
            return None
        try:
            tokens = _total(old.tokens, paid.tokens, paying.tokens)
            cost = _total(old.cost_usd, paid.cost_usd, paying.cost_usd)
        except _InDoubt:
            return None
        return structs.replace(
            old,
            steps=old.steps + after.steps - before.steps,
            errors=old.errors + after.errors - before.errors,
            tokens=tokens,
            cost_usd=cost and round(cost, 10),
            duration_ns=max(_end_ns(old), _end_ns(after)) - old.start_ns,
            outcome=self._outcome,
        )

    @property
    def _outcome(self) -> Outcome:
        if self._has_failed:
            return "failure"
        return "success" if len(self._ended) == len(self._traces) else "unknown"

    def _reaches_back(self, span: StoredSpan) -> bool:
        """It may be the twin of an earlier span, or the twin of its twin."""
        kind = _is_agent(span.record)
        end_ns = self._earlier_end_ns[kind]
        overlapping = [
            header.end_ns
            for header, record in self._latest
            if header.start_ns <= end_ns and _is_agent(record) == kind
        ]
        return span.header.start_ns <= max([end_ns, *overlapping])

    def _precedes_stray_tool(self, steps: Iterable[StoredSpan], tape: Tape) -> bool:
        """A tool is stray if the whole run may pair it with another answer than `tape` does."""
        start_us = tape.info.start_ns // 1000
        earlier_us = self._earlier_end_ns[False] // 1000 - start_us
        strays_us: dict[str, int] = {}
        asked = self._earlier_tools | {step.call.name for step in tape.tool_steps if step.issuer}
        tools = [(step.run, step) for step in tape.tool_steps if step.run]
        for run, step in sorted(tools, key=lambda each: each[0].order):
            agrees = run.call_id == step.call.id or run.arguments == (step.call.arguments or {})
            # A stray tool may have taken the place of a later one.
            doubt_us = max(earlier_us, strays_us.get(run.name, earlier_us))
            is_paired = step.issuer and agrees and step.issuer.call.start_us > doubt_us
            if run.name in asked and not is_paired:
                strays_us[run.name] = run.start_us
        starts = [header.start_ns // 1000 for header, record in steps if not _is_agent(record)]
        return any(start <= start_us + stray for start in starts for stray in strays_us.values())


def _is_agent(record: Record | None) -> bool:
    return isinstance(record, ToolRun) and record.kind == "agent"


def _end_ns(summary: Summary) -> int:
    return summary.start_ns + summary.duration_ns


def _carries_failures(tape: Tape) -> bool:
    """A result that is flagged as an error makes its tool fail, however long ago that ran."""
    turns = (turn for step in tape.model_steps for turn in step.request.history.recent)
    return any(pair.result.extra.get("is_error") for turn in turns for pair in turn.pairs())


def _total(old: Number | None, before: Number | None, after: Number | None) -> Number | None:
    if old is None and before is None and after is None:
        return None
    if old is None or before is None or after is None:
        raise _InDoubt
    return old + after - before
