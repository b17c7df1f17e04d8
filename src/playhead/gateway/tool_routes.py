"""`tools/next`, and the two routes behind `@playhead.tool`."""

from collections import Counter

import msgspec
from msgspec import Raw, Struct, structs

from playhead.core.calls import Response, ToolError, ToolRun
from playhead.core.outcomes import Forward, Refuse, ToolServed
from playhead.core.tools import ServeTool
from playhead.core.values import Json, JsonObject, encode, parse
from playhead.gateway.refusals import error_response
from playhead.gateway.session import Session


class _Next(Struct, forbid_unknown_fields=True):
    tool: str | None = None


class _Call(Struct, forbid_unknown_fields=True):
    tool: str
    arguments: JsonObject


class _Done(Struct, forbid_unknown_fields=True):
    ticket: int
    result: Json = None
    error: ToolError | None = None


class ToolRoutes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._running: dict[int, ToolRun] = {}
        self.ran: Counter[str] = Counter()
        """The marked functions that ran for real."""

    def answer(self, route: str, body: bytes) -> Response:
        try:
            value = parse(body) if body.strip() else {}
            match route:
                case "/next":
                    return self._next(msgspec.convert(value, _Next))
                case "/call":
                    return self._call(msgspec.convert(value, _Call))
                case "/done":
                    return self._done(msgspec.convert(value, _Done))
        except ValueError as error:
            return error_response(
                400, "invalid_request", f"The body of tools{route} is wrong: {error}."
            )
        return error_response(404, "not_found", "There is no such route. Try POST tools/next.")

    def _next(self, asked: _Next) -> Response:
        replay = self._session.replay
        decision = replay.tools.next(asked.tool)
        if isinstance(decision, Refuse):
            return self._session.refuse(decision)
        replay.apply(ToolServed(decision.step.index, by_cursor=True))
        return _served(decision)

    def _call(self, asked: _Call) -> Response:
        session = self._session
        replay, journal = session.replay, session.journal
        decision = replay.decide_tool(asked.tool, asked.arguments)
        if isinstance(decision, Refuse):
            return session.refuse(decision)
        if isinstance(decision, Forward):
            assert journal is not None
            ticket = journal.next_order()
            self.ran[asked.tool] += 1
            self._running[ticket] = ToolRun(
                order=ticket,
                start_us=journal.now_us(),
                duration_us=0,
                name=asked.tool,
                arguments=asked.arguments,
            )
            return _json({"ticket": ticket})
        replay.apply(ToolServed(decision.step.index, by_cursor=False))
        if journal:
            inside = [s for s in replay.tools.calls_inside(decision.step) if replay.is_unasked(s)]
            journal.copy_tool(decision, asked.tool, asked.arguments, inside)
        return _served(decision)

    def _done(self, done: _Done) -> Response:
        journal = self._session.journal
        run = self._running.pop(done.ticket, None)
        if run is None or journal is None:
            raise ValueError(f"no tool is running under ticket {done.ticket}")
        duration = journal.now_us() - run.start_us
        journal.save(
            structs.replace(run, duration_us=duration, result=done.result, error=done.error)
        )
        return _json({})


def _served(serve: ServeTool) -> Response:
    step = serve.step
    return _json(
        {
            "step": step.index,
            "tool": step.call.name,
            "arguments": step.call.arguments,
            "result": serve.result,
            "edited": serve.edited,
            "error": step.run.error if step.run and not serve.edited else None,
        }
    )


def _json(value: JsonObject | Raw) -> Response:
    return Response(200, {"content-type": "application/json"}, encode(value))
