"""Turns what passes through the gateway into the records of a new run."""

import time
from itertools import count
from typing import Protocol

from msgspec import structs

from playhead.model.records import Call, Record, Request, Response, Source, ToolRun
from playhead.model.tape import ModelStep, Step
from playhead.model.values import fingerprint
from playhead.replaying.edits import Plan
from playhead.replaying.events import Serve
from playhead.replaying.provider_identity import Caller
from playhead.replaying.tools import ServeTool, ToolAsked


class Writer(Protocol):
    def add(self, record: Record) -> None: ...

    def commit(self) -> None: ...


class Journal:
    """Keeps replayed and live steps on one clock.

    A replayed step keeps its recorded times, and the clock skips ahead to match. Once a live step
    has taken longer than the recording did, the replayed steps after it move back as far.
    """

    def __init__(self, writer: Writer, plan: Plan) -> None:
        self.writer = writer
        self._plan = plan
        self._orders = count()
        self._zero_ns = time.monotonic_ns()
        self._live_end_us = self._delay_us = 0
        self._inside_tools: dict[Step, Record] = {}
        """Copies of the steps that overlapped a served tool which does not say what it called."""

    def now_us(self) -> int:
        return (time.monotonic_ns() - self._zero_ns) // 1000

    def next_order(self) -> int:
        return next(self._orders)

    def save(self, record: Record) -> None:
        # What the agent does again by itself had only overlapped a tool.
        for step, copy in self._inside_tools.items():
            if _question(copy) == _question(record):
                del self._inside_tools[step]
                break
        self._live_end_us = max(self._live_end_us, record.end_us)
        self.writer.add(record)
        self.writer.commit()

    def copy_served(
        self, serve: Serve, request: Request, response: Response, caller: Caller
    ) -> Call:
        self._inside_tools.pop(serve.step, None)
        recorded = serve.call
        call = Call(
            order=self.next_order(),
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
        )
        if serve.edit is None:
            sent = recorded.provider_request if serve.matched else None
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

    def close(self) -> None:
        # Only now is it certain that the agent will not ask for these itself.
        for record in self._inside_tools.values():
            self.writer.add(record)
        self.writer.commit()

    def _start_of(self, recorded: Record) -> int:
        self._delay_us = max(self._delay_us, self._live_end_us - recorded.start_us)
        return recorded.start_us + self._delay_us

    def _copy(self, record: Record) -> None:
        self._zero_ns -= max(record.end_us - self.now_us(), 0) * 1000
        self.writer.add(record)


def _source_of_copy(record: Record) -> Source:
    return "edited" if record.source == "edited" else "recorded"


def _question(record: Record) -> bytes:
    if isinstance(record, Call):
        return record.request.key()
    return fingerprint((record.name, record.arguments))
