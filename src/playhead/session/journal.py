"""Turns what passes through the gateway into the records of a new run."""

from collections.abc import Iterable

from msgspec import structs

from playhead.model.limits import Limits
from playhead.model.records import (
    Call,
    OutsideCall,
    Record,
    Request,
    Response,
    RestoredResult,
    Snapshot,
    Source,
    ToolRun,
)
from playhead.model.runs import new_run
from playhead.model.tape import ModelStep, Step
from playhead.model.values import fingerprint
from playhead.providers.parse_cache import ParseCache
from playhead.replaying.edits import Plan
from playhead.replaying.events import Serve
from playhead.replaying.provider_identity import Caller
from playhead.replaying.tools import ServeTool, ToolAsked
from playhead.session.event_log import EventLog
from playhead.tape_files.writer import RunWriter


class Journal:
    """Keeps replayed and live steps on one clock.

    A replayed step keeps its recorded times, and the clock skips ahead to match. Once a live step
    has taken longer than the recording did, the replayed steps after it move back as far.
    """

    def __init__(self, writer: RunWriter, plan: Plan, log: EventLog, limits: Limits) -> None:
        self.writer = writer
        self.keeps_live_steps = True
        self._plan, self._log, self._limits = plan, log, limits
        self._most_steps = 0
        """No fewer than the run has."""
        self._under_way: set[int] = set()
        self._live_end_us = self._delay_us = 0
        self._inside_tools: dict[Step, Record] = {}
        """Copies of the steps that overlapped a served tool which does not say what it called."""

    def now_us(self) -> int:
        return self._log.now_us()

    def next_order(self) -> int:
        return self._log.next_order()

    def check_room(self) -> None:
        """Raises TooLarge if the run can take no further step."""
        if self._most_steps >= self._limits.max_run_steps:
            # Counting exactly reads the whole run, so it is put off until the bound is reached.
            written = self.writer.tape(new_run(None), ParseCache())
            # An import counts records too, and a failed attempt is a record but no step.
            self._most_steps = max(len(written.steps), len(written.records)) + len(self._under_way)
            self._limits.check_steps(self._most_steps + 1)

    def begin(self) -> int:
        """The order of a live step that is about to start."""
        self._most_steps += 1
        self._under_way.add(order := self.next_order())
        return order

    def save(self, record: Record) -> None:
        # What the agent does again by itself had only overlapped a tool.
        for step, copy in self._inside_tools.items():
            if _question(copy) == _question(record):
                del self._inside_tools[step]
                break
        self._under_way.discard(record.order)
        if not self.keeps_live_steps:
            return
        self._most_steps += _most_tool_calls(record)
        self._live_end_us = max(self._live_end_us, record.end_us)
        self.writer.add(record)
        self.writer.commit()

    def copy_served(
        self,
        serve: Serve,
        request: Request,
        response: Response,
        caller: Caller,
        order: int | None = None,
        restored: dict[int, RestoredResult] | None = None,
    ) -> Call:
        """`order` is for a copy that takes the place of a lost one.

        `restored` is None unless this request or an earlier one holds a result that drifted.
        """
        self._inside_tools.pop(serve.step, None)
        recorded = serve.call
        call = Call(
            order=self.next_order() if order is None else order,
            start_us=self._start_of(recorded),
            duration_us=recorded.duration_us,
            request=request,
            response=response,
            retry=recorded.retry,
            vendor=recorded.vendor,
            api_headers=recorded.api_headers,
            source="edited" if serve.edit else _source_of_copy(recorded),
            stale=serve.after_edit or not serve.matched or recorded.stale,
            provider=caller.provider or recorded.provider,
            inside=caller.inside,
            restored_results=restored or {},
        )
        if serve.edit is None:
            sent = recorded.provider_request if serve.matched else None
            if restored is not None and serve.matched and recorded.trace is None:
                sent = recorded.sent
            rendered_from = None if response is recorded.response else recorded.response
            if request.envelope.api is not recorded.request.envelope.api:
                # The copy is not marked as traced, so a trace's likeness would pass for the call.
                if recorded.trace and (not recorded.trace.exact or recorded.trace.gaps):
                    rendered_from = None
                else:
                    sent = recorded.sent
            is_attempt = recorded is not serve.step.call
            call = structs.replace(
                call,
                provider_request=sent,
                provider_response=recorded.provider_response or rendered_from,
                edited_results={} if is_attempt else self._plan.edited_results(serve.step),
            )
        self._copy(call)
        return call

    def copy_tool(self, serve: ServeTool, asked: ToolAsked, inside: list[ModelStep]) -> None:
        self._inside_tools.pop(serve.step, None)
        run = serve.step.run
        copy = ToolRun(
            order=self.next_order(),
            start_us=self._start_of(run) if run else self.now_us(),
            duration_us=run.duration_us if run else 0,
            name=asked.tool,
            arguments=asked.arguments,
            result=serve.result,
            result_types=run.result_types if run else None,
            error=run.error if run and not serve.edited else None,
            source="edited" if serve.edited else "recorded",
            inside=asked.inside,
            context=asked.context,
            cancelled=serve.cancelled,
        )
        self._copy(copy)
        records: dict[Step, Record] = {step: step.call for step in inside}
        records |= {step: step.run for step in serve.inside if step.run}
        orders: dict[int | None, int] = {}
        for step, record in sorted(records.items(), key=lambda each: each[1].order):
            orders[record.order] = self.next_order()
            made = structs.replace(
                record,
                order=orders[record.order],
                start_us=record.start_us + self._delay_us,
                source=_source_of_copy(record),
                inside=orders.get(record.inside, copy.order),
            )
            if record.inside is None:
                self._inside_tools[step] = made
            else:
                self.writer.add(made)
        for call in (call for tool in (serve.step, *serve.inside) for call in tool.outside):
            self.copy_outside(structs.replace(call, inside=orders.get(call.inside, copy.order)))

    def add_snapshots(self, snapshots: Iterable[Snapshot]) -> None:
        """They are committed with the call that follows them."""
        for each in snapshots:
            self.writer.add(structs.replace(each, order=self.next_order(), start_us=self.now_us()))

    def copy_outside(self, call: OutsideCall) -> None:
        order, start = self.next_order(), self._start_of(call)
        self._log.skip_to(start + call.duration_us)
        self.writer.add(structs.replace(call, order=order, start_us=start, source="recorded"))

    def close(self) -> None:
        # Only now is it certain that the agent will not ask for these itself.
        for record in self._inside_tools.values():
            self.writer.add(record)
        self._inside_tools.clear()
        self.writer.commit()

    def _start_of(self, recorded: Record) -> int:
        self._delay_us = max(self._delay_us, self._live_end_us - recorded.start_us)
        return recorded.start_us + self._delay_us

    def _copy(self, record: Record) -> None:
        self._log.skip_to(record.end_us)
        self._most_steps += 1 + _most_tool_calls(record)
        self.writer.add(record)


def _most_tool_calls(record: Record) -> int:
    """Each has a name, in every API."""
    body = record.response.body if isinstance(record, Call) else b""
    # Searching from the end is three times quicker, and a stream has its names early.
    return body.count(b'"name"', 0, body.rfind(b'"name"') + len(b'"name"'))


def _source_of_copy(record: Record) -> Source:
    return "edited" if record.source == "edited" else "recorded"


def _question(record: Record) -> bytes:
    if isinstance(record, Call):
        return record.request.key()
    if isinstance(record, OutsideCall | Snapshot):
        return b""
    return fingerprint((record.name, record.arguments))
