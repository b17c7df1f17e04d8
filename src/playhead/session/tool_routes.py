"""`tools/next`, and the routes behind `@playhead.tool`."""

from itertools import count
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, structs

from playhead.compare.tool_context import with_tokens_masked
from playhead.model.records import JSON_HEADERS, Response, ToolError, ToolRun
from playhead.model.surrogates import restore_json
from playhead.model.values import Json, encode, parse
from playhead.replaying.events import Forward, Refuse, ToolServed
from playhead.replaying.tools import ServeTool, ToolAsked
from playhead.session.refusals import error_response
from playhead.session.session import Session
from playhead.session.tool_marks import with_tool_mark, without_tool_mark

_MARKS_PER_SESSION = 10**8
_first_marks = count(0, _MARKS_PER_SESSION)


class NextTool(Struct, forbid_unknown_fields=True):
    tool: str | None = None


class ToolAnswer(Struct, frozen=True):
    step: int
    tool: str
    arguments: Json
    result: Json
    edited: bool
    error: ToolError | None
    """What a marked function raised in place of a result."""


class _Ticket(Struct, forbid_unknown_fields=True):
    """All that is known of a running tool, so that any server can take its result."""

    order: Annotated[int, Meta(ge=0, le=2**53)]
    """Counted from its session's first mark. The tool's own calls carry it."""
    start_us: Annotated[int, Meta(ge=0, le=2**53)]
    asked: ToolAsked


class _Done(Struct, forbid_unknown_fields=True):
    ticket: _Ticket
    result: Json = None
    result_types: Json = None
    error: ToolError | None = None
    cancelled: bool = False


class _Waited(Struct, forbid_unknown_fields=True):
    """A cancelled call that the agent did not give up again."""

    step: Annotated[int, Meta(ge=0, le=2**53)]
    tool: str


class ToolRoutes:
    def __init__(self, session: Session, is_local: bool = False) -> None:
        """A local session can be reached by the tools of an earlier one, and must tell its own."""
        self._session, self._is_local = session, is_local
        self._running: dict[int, _Ticket] = {}
        self._first_mark = next(_first_marks) if is_local else 0

    def own_path(self, path: str) -> str:
        """With a tool's order for its mark, or with no mark if the tool is another session's."""
        rest, mark = without_tool_mark(path)
        return rest if (order := self._order_of(mark)) is None else with_tool_mark(rest, order)

    def _order_of(self, mark: int | None) -> int | None:
        if mark is None or not self._is_local:
            return mark
        return order if 0 <= (order := mark - self._first_mark) < _MARKS_PER_SESSION else None

    def close(self) -> None:
        """A tool that is still running has had its effects, so it too is a step."""
        for ticket in list(self._running.values()):
            self._done(_Done(ticket, cancelled=True))

    def answer(self, route: str, body: bytes) -> Response:
        try:
            value = parse(body, exact=route == "/done") if body.strip() else {}
            match route:
                case "/next":
                    return self._next(msgspec.convert(value, NextTool))
                case "/call":
                    return self._call(msgspec.convert(value, ToolAsked))
                case "/done":
                    return self._done(msgspec.convert(value, _Done))
                case "/waited":
                    return self._waited(msgspec.convert(value, _Waited))
        except ValueError as error:
            return error_response(
                400, "invalid_request", f"The body of tools{route} is wrong: {error}."
            )
        return error_response(404, "not_found", "There is no such route. Try POST tools/next.")

    def _next(self, asked: NextTool) -> Response:
        replay = self._session.replay
        decision = replay.tools.next(asked.tool)
        if isinstance(decision, Refuse):
            return self._session.refuse(decision)
        self._session.claim(ToolServed(decision.step.index, True, renamed=decision.renamed))
        return self._restored(self._answer(decision))

    def _call(self, asked: ToolAsked) -> Response:
        session = self._session
        replay, journal = session.replay, session.journal
        context = with_tokens_masked(asked.context, session.masker)
        asked = structs.replace(asked, context=context, inside=self._order_of(asked.inside))
        stored = self._without_credentials(asked)
        decision = replay.decide_tool(asked)
        if isinstance(decision, Refuse):
            return session.refuse(decision)
        if isinstance(decision, Forward):
            order, start_us = session.begin_step()
            ticket = _Ticket(self._first_mark + order, start_us, stored)
            session.seen.tools_run[asked.tool] += 1
            self._running[ticket.order] = ticket
            return _json({"ticket": ticket})
        session.claim(ToolServed(decision.step.index, False, decision.names, decision.renamed))
        if journal:
            inside = [s for s in replay.tools.calls_inside(decision.step) if replay.is_unasked(s)]
            journal.copy_tool(decision, stored, inside)
        run = decision.step.run
        if decision.cancelled and run:
            return _json({"step": decision.step.index, "cancelled_after_s": run.duration_us / 1e6})
        extras = {
            "result_types": run.result_types if run else None,
            "overlapped": decision.step in replay.tools.overlapped,
        }
        return self._restored(structs.asdict(self._answer(decision)) | extras)

    def _without_credentials(self, asked: ToolAsked) -> ToolAsked:
        hide = self._session.masker.hide_credentials
        return structs.replace(asked, arguments=hide(asked.arguments), context=hide(asked.context))

    def _waited(self, waited: _Waited) -> Response:
        key = b"cancelled %d" % waited.step
        return self._session.refuse(Refuse("tool_cancelled", waited.tool, waited.step, key=key))

    def _done(self, done: _Done) -> Response:
        journal, ticket = self._session.journal, done.ticket
        if (order := self._order_of(ticket.order)) is None:
            return error_response(404, "not_found", "This tool began in a run that has ended.")
        if journal is None:
            raise ValueError("no tool runs in a replay that cannot go live")
        self._session.claim(None)
        hide = self._session.masker.hide_credentials
        run = ToolRun(
            order=order,
            start_us=ticket.start_us,
            duration_us=max(journal.now_us() - ticket.start_us, 0),
            name=ticket.asked.tool,
            arguments=ticket.asked.arguments,
            result=hide(done.result),
            result_types=done.result_types,
            error=done.error and structs.replace(done.error, args=hide(done.error.args)),
            inside=ticket.asked.inside,
            context=ticket.asked.context,
            cancelled=done.cancelled,
        )
        self._running.pop(ticket.order, None)
        journal.save(run)
        return _json({})

    def _answer(self, serve: ServeTool) -> ToolAnswer:
        step, renaming = serve.step, self._session.replay.renaming
        error = step.run.error if step.run and not serve.edited else None
        arguments = renaming.apply(step.call.arguments) if renaming else step.call.arguments
        return ToolAnswer(step.index, step.call.name, arguments, serve.result, serve.edited, error)

    def _restored(self, answer: object) -> Response:
        return Response(200, JSON_HEADERS, self._session.masker.restore(_json(answer).body))


def _json(value: object) -> Response:
    return Response(200, JSON_HEADERS, restore_json(encode(value)))
