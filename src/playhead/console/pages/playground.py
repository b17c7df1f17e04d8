"""The playground: a form that makes a try, beside what the try found."""

import asyncio
import re
import time
from typing import Any, cast

from litestar import get, post

from playhead.compare.run_diff import repeated_steps
from playhead.console import differences
from playhead.console.pages.common import (
    Html,
    Request,
    Typed,
    field,
    has_provider,
    page,
    recent_runs,
    redirect,
    step_of,
    tape_named,
)
from playhead.console.rendering import url
from playhead.console.try_form import LABELS, TryForm, settings_text
from playhead.model.errors import ApiError, PlayheadError, UsageError
from playhead.model.figures import named_steps
from playhead.model.runs import TRY_NAME, RunInfo
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import as_text
from playhead.playground.overrides import fields_called
from playhead.playground.results import try_result
from playhead.playground.trying import Try
from playhead.server import playground
from playhead.server.errors import as_api_error
from playhead.server.routing import host_of, key_of, make_room, needs, runs_of
from playhead.store.listing import all_models
from playhead.views import tries
from playhead.views.ending import shortfall

_EARLIER_LISTED = 10
# For a try that has run out of time to store its end.
_GRACE_S = 10


@get("/playground", sync_to_thread=True)
def playground_page(
    request: Request, run: Typed = "", step: int | None = None, result: Typed = ""
) -> Html:
    if not run:
        return page(request, "playground.html", run="", form=None, recent=recent_runs(request))
    tape = tape_named(request, run)
    tried = tape_named(request, result) if result else None
    if tried and not _is_try_of(tape, tried.info):
        raise UsageError(f"{result!r} is not a try of {run!r}.")
    if tried and tried.info.tried:
        return _page(request, tape, TryForm.of_try(tape, tried.info.tried), tried)
    steps = tape.steps if step is None else [step_of(tape, step)]
    if not any(isinstance(s, ModelStep) and s.request.envelope.api.conversational for s in steps):
        recent = recent_runs(request)
        return page(request, "playground.html", run=run, step=step, form=None, recent=recent)
    return _page(request, tape, TryForm.recorded(tape, step), tried)


@post("/playground", guards=needs("full"))
async def run_try(request: Request, run: Typed = "", step: int | None = None) -> Html:
    """The page chooses the try's name, so that it can follow the try while it waits for this."""
    name = field(request, "name") or None
    if name and not re.fullmatch(TRY_NAME, name):
        raise UsageError("That is not a try's name.")
    await make_room(request, run, keep=True)
    tape = await asyncio.to_thread(tape_named, request, run)
    form = await asyncio.to_thread(TryForm.recorded, tape, step, field(request, "trace"))
    form.fill(request.state.form)
    job = None
    try:
        job = await asyncio.to_thread(_prepare, request, tape, form)
        host_of(request).memory.end_work(cast(Any, request.scope))
        client, receive = request.app.state.client, cast(Any, request.receive)
        await playground.run_while_awaited(job, client, receive, name)
    except PlayheadError as error:
        if not (job and job.saved_as):
            return await asyncio.to_thread(_page, request, tape, form, None, as_api_error(error))
    return redirect(url("playground", run=run, step=step, result=job.saved_as))


def _prepare(request: Request, tape: Tape, form: TryForm) -> Try:
    with fields_called(LABELS):
        return playground.new_try(host_of(request), key_of(request), "", tape, form.overrides())


def _page(
    request: Request, tape: Tape, form: TryForm, tried: Tape | None, error: ApiError | None = None
) -> Html:
    runs = runs_of(request)
    with runs.database.begin() as connection:
        models = all_models(connection, runs.project)
    family = [] if tried else runs.descendants(tape.info)
    earlier = [info for info, _ in family if info.tried and _is_try_of(tape, info)]
    return page(
        request,
        "playground.html",
        error,
        run=tape.info.run,
        recent=recent_runs(request),
        form=form,
        models=models,
        has_provider=has_provider(request),
        earlier=earlier[::-1][:_EARLIER_LISTED],
        tried=tried,
        running=tried and _is_running(request, tried),
        result=try_result(tape, tried) if tried and repeated_steps(tape, tried) else None,
        tries=tries,
        shortfall=shortfall,
        named_steps=named_steps,
        settings_text=settings_text,
        compare=lambda old, new: differences.sides(_answer_text(old), _answer_text(new)),
    )


def _is_try_of(tape: Tape, info: RunInfo) -> bool:
    parents = info.fork.ancestors[-1:] if info.fork and info.fork.is_try else ()
    return any(each.trace_id == tape.info.trace_id for each in parents)


def _is_running(request: Request, tried: Tape) -> bool:
    """A try whose process was killed never ends, but it cannot have outlasted its time."""
    info, seconds = tried.info, host_of(request).settings.limits.playground_seconds
    is_open = info.outcome == "unknown" and info.tried is not None and not info.tried.stopped
    return is_open and time.time() < info.start_ns / 1e9 + seconds + _GRACE_S


def _answer_text(side: tries.TriedAnswer) -> str:
    calls = [f"{call.name}({as_text(call.arguments)})" for call in side.tool_calls]
    return "\n".join(filter(None, [side.output, *calls, side.error]))


ROUTES = (playground_page, run_try)
