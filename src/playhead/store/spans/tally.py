"""Keeps the summary of a long session up to date, so that a listing need not read its spans.

New spans change a session's totals by what they change in those of its latest few. Where that is
in doubt, the summary is left behind, and the next listing reads the run. The run stays unsettled
either way, so replays and searches never rely on this.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import structs
from sqlalchemy import Connection, select

from playhead.model.records import ToolRun
from playhead.model.runs import Outcome, RunInfo, Summary
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.store.digest import decode_summary
from playhead.store.schema import runs
from playhead.traces.assembly import assemble
from playhead.traces.stored_span import Header, StoredSpan
from playhead.views.summary import summarise

Number = TypeVar("Number", int, float)

# A shorter session takes little longer to read whole.
_LONG = 256
_LATEST = 32
_NO_RUN = RunInfo("", "", 0)


class _InDoubt(Exception):
    pass


class Tally:
    def __init__(self) -> None:
        self._count = 0
        self._latest: deque[StoredSpan] = deque(maxlen=_LATEST)
        self._traces: set[str] = set()
        self._ended: set[str] = set()
        self._has_failed = self._has_logs = False

    def note(self, headers: Iterable[Header]) -> None:
        """Of spans that the run holds."""
        for header in headers:
            self._count += 1
            self._traces.add(header.trace_id)
            if header.from_log:
                self._has_logs = True
            elif header.is_root:
                self._ended.add(header.trace_id)
                self._has_failed |= header.failed

    def add(self, connection: Connection, pk: int, added: Sequence[StoredSpan]) -> None:
        """In the transaction that stores them."""
        count = self._count
        self.note(span.header for span in added)
        # A log record changes its span, however long ago that came.
        if added and count >= _LONG and len(self._latest) == _LATEST and not self._has_logs:
            # If another process has added spans too, the count shows it.
            is_current = (runs.c.pk == pk) & (runs.c.digested == count)
            stored = connection.scalar(select(runs.c.summary).where(is_current))
            if summary := stored and self._grown(decode_summary(stored), added):
                values = {"summary": encode(summary), "outcome": summary.outcome}
                connection.execute(
                    runs.update().where(is_current).values(**values, digested=self._count)
                )
        self._latest.extend(span for span in added if span.record)

    def _grown(self, old: Summary, added: Sequence[StoredSpan]) -> Summary | None:
        steps = [span for span in added if span.record]
        first, second = assemble(_NO_RUN, self._latest), assemble(_NO_RUN, [*self._latest, *steps])
        before, after = summarise(first), summarise(second)
        if (
            not first.model_steps
            or not old.input
            or any(_reaches_back(span, old, first) for span in steps)
            or _without_issuer(second) - _without_issuer(first)
            or old.at_least
            or after.at_least
        ):
            return None
        try:
            tokens = _total(old.tokens, before.tokens, after.tokens)
            cost = _total(old.cost_usd, before.cost_usd, after.cost_usd)
        except _InDoubt:
            return None
        return structs.replace(
            old,
            steps=old.steps + after.steps - before.steps,
            errors=old.errors + after.errors - before.errors,
            tokens=tokens,
            cost_usd=cost and round(cost, 10),
            duration_ns=max(old.duration_ns, after.start_ns + after.duration_ns - old.start_ns),
            outcome=self._outcome,
        )

    @property
    def _outcome(self) -> Outcome:
        if self._has_failed:
            return "failure"
        return "success" if len(self._ended) == len(self._traces) else "unknown"


def _reaches_back(span: StoredSpan, whole: Summary, latest: Tape) -> bool:
    """An agent's span comes after all that it holds, and is a step of its own wherever it lies."""
    is_agent = isinstance(span.record, ToolRun) and span.record.kind == "agent"
    return span.header.start_ns < (whole if is_agent else latest.info).start_ns


def _without_issuer(tape: Tape) -> set[tuple[int, str]]:
    """The tools that an answer before these spans may have asked for."""
    first = tape.model_steps[0].index
    return {
        (tape.info.start_ns + step.run.start_us * 1000, step.run.call_id)
        for step in tape.tool_steps
        if step.run and step.issuer is None and (step.run.call_id or step.index < first)
    }


def _total(old: Number | None, before: Number | None, after: Number | None) -> Number | None:
    if old is None and before is None and after is None:
        return None
    if old is None or before is None or after is None:
        raise _InDoubt
    return old + after - before
