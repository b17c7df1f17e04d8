"""Turns what passes through the gateway into the records of a new run."""

import time
from itertools import count
from typing import Protocol

from msgspec import structs

from playhead.core.calls import Call, Record, Request, Response, ToolRun
from playhead.core.edits import Plan
from playhead.core.outcomes import Serve
from playhead.core.tape import ModelStep
from playhead.core.tools import ServeTool


class Writer(Protocol):
    def add(self, record: Record) -> None: ...

    def commit(self) -> None: ...


class Journal:
    """A replayed step keeps its recorded times, and the clock skips ahead to match."""

    def __init__(self, writer: Writer, plan: Plan) -> None:
        self.writer = writer
        self._plan = plan
        self._orders = count()
        self._zero_ns = time.monotonic_ns()
        self._inside_tools: dict[ModelStep, Call] = {}

    def now_us(self) -> int:
        return (time.monotonic_ns() - self._zero_ns) // 1000

    def next_order(self) -> int:
        return next(self._orders)

    def save(self, record: Record) -> None:
        self.writer.add(record)
        self.writer.commit()

    def copy_served(self, serve: Serve, request: Request, response: Response) -> Call:
        self._inside_tools.pop(serve.step, None)
        recorded = serve.call
        rendered = response is not recorded.response
        translated = request.envelope.api is not recorded.request.envelope.api
        call = Call(
            order=self.next_order(),
            start_us=recorded.start_us,
            duration_us=recorded.duration_us,
            request=request,
            response=response,
            retry=recorded.retry,
            vendor=recorded.vendor,
            source="edited",
            stale=serve.after_edit or not serve.matched or recorded.stale,
        )
        if serve.edit is None:
            own = recorded is serve.step.call
            call = structs.replace(
                call,
                source="edited" if recorded.source == "edited" else "recorded",
                provider_request=recorded.sent
                if translated
                else recorded.provider_request
                if serve.matched
                else None,
                provider_response=recorded.provider_response
                or (recorded.response if rendered else None),
                edited_results=self._plan.edited_results(serve.step) if own else {},
            )
        self._copy(call)
        return call

    def copy_tool(
        self, serve: ServeTool, name: str, arguments: dict[str, object], inside: list[ModelStep]
    ) -> None:
        run = serve.step.run
        self._copy(
            ToolRun(
                order=self.next_order(),
                start_us=run.start_us if run else self.now_us(),
                duration_us=run.duration_us if run else 0,
                name=name,
                arguments=arguments,
                result=serve.result,
                error=run.error if run and not serve.edited else None,
                source="edited" if serve.edited else "recorded",
            )
        )
        for step in inside:
            self._inside_tools[step] = structs.replace(
                step.call, order=self.next_order(), source="recorded"
            )

    def close(self) -> None:
        # Only now is it certain that the agent will not ask for these itself.
        for call in self._inside_tools.values():
            self.writer.add(call)
        self.writer.commit()

    def _copy(self, record: Record) -> None:
        self._zero_ns -= max(record.start_us + record.duration_us - self.now_us(), 0) * 1000
        self.writer.add(record)
