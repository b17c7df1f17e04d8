"""The list of runs, and one run."""

import time
from collections.abc import Iterable
from typing import Any, Literal
from urllib.parse import quote

from litestar import get, post

from playhead.blame import curves
from playhead.console.export import run_as_html
from playhead.console.family import family_of
from playhead.console.pages.common import (
    Html,
    Request,
    Typed,
    field,
    origin_of,
    page,
    redirect,
    step_of,
    tape_named,
)
from playhead.console.rendering import url
from playhead.console.timeline import timeline_of
from playhead.model.errors import ApiError
from playhead.model.runs import Summary
from playhead.model.tape import ModelStep
from playhead.providers.reader import request_body
from playhead.server.downloads import download
from playhead.server.routing import RunName, host_of, needs, runs_of
from playhead.server.run_routes import Cursor
from playhead.store import listing
from playhead.tape_files.files import tape_lines
from playhead.traces.spans import NO_STEPS
from playhead.views.summary import summarise

View = Literal["step", "history", "raw", "changes"]

_RUN = "/runs/{run:str}"
_PAGE = 50
# A run whose writer was killed never ends, so a long silence counts as its end.
_QUIET_NS = 15 * 60 * 10**9


@get("/", sync_to_thread=True)
def runs_page(
    request: Request,
    q: Typed = "",
    outcome: Literal["", "success", "failure", "unknown"] = "",
    model: Typed = "",
    golden: bool = False,
    cursor: Cursor = None,
) -> Html:
    # Blame makes about a hundred trials of a run. They are listed on that run's page instead.
    runs, kept = (
        runs_of(request),
        listing.Filter(q, outcome, model, golden or None, trials=bool(q or golden)),
    )
    found = runs.search(kept, _PAGE, int(cursor) if cursor else None)
    with runs.database.begin() as connection:
        models = listing.models_of(connection, found.rows)
        choices = listing.all_models(connection, runs.project)
        traced, with_step = listing.recent_traces(connection, runs.project)
    return page(
        request,
        "runs.html",
        kept=kept,
        found=found,
        models=models,
        choices=choices,
        no_steps=NO_STEPS if traced and not with_step else "",
        cursor=cursor,
        in_progress=_in_progress,
        origin=origin_of(request),
    )


@get(_RUN, sync_to_thread=True)
def run_page(
    request: Request,
    run: RunName,
    step: int | None = None,
    view: View | None = None,
    id: Typed = "",
    q: Typed = "",
) -> Html:
    runs = runs_of(request)
    found, tape = runs.find(run), tape_named(request, run)
    summary, timeline = summarise(tape), timeline_of(tape)
    running, hits = _in_progress(summary, found.ended), timeline.holding(q)
    step = timeline.index_of.get(id, step)
    if step is None and tape.steps:
        step = hits[0] if hits else len(tape.steps) - 1 if running else timeline.first
        view = view or ("step" if hits or running else timeline.first_view)
    with runs.database.begin() as connection:
        golden = listing.is_golden(connection, found.pk)
    return page(
        request,
        "run.html",
        tape=tape,
        summary=summary,
        timeline=timeline,
        selected=None if step is None else step_of(tape, step),
        view=view or "step",
        q=q,
        golden=golden,
        running=running,
        # Spans may arrive at any time, and an agent may wake after any silence.
        may_grow=not found.ended or any(each.trace for each in tape.records),
        kin=family_of(runs, host_of(request).replays, found),
        curve=curves.curve(runs, tape),
    )


@get(f"{_RUN}/steps/{{step:int}}", sync_to_thread=True)
def step_panel(
    request: Request, run: RunName, step: int, view: View = "step", id: Typed = ""
) -> Html:
    tape = tape_named(request, run)
    timeline = timeline_of(tape)
    selected = step_of(tape, timeline.index_of.get(id, step))
    context: dict[str, Any] = {"timeline": timeline, "selected": selected, "view": view}
    return page(request, "step_panel.html", tape=tape, **context)


@get(f"{_RUN}/steps/{{step:int}}/{{side:str}}", sync_to_thread=True)
def step_bytes(
    request: Request, run: RunName, step: int, side: Literal["request", "response"]
) -> Html:
    chosen = step_of(tape_named(request, run), step)
    if not isinstance(chosen, ModelStep):
        raise ApiError(404, "not_found", f"Step {step} is no model call, so it has no bytes.")
    call = chosen.call
    answer = call.provider_response or call.response
    body = request_body(call.sent) if side == "request" else answer.body
    return _download([body], f"{run}-{step}-{side}.txt")


@get(f"{_RUN}/search", sync_to_thread=True)
def search_steps(request: Request, run: RunName, q: Typed = "") -> list[str]:
    timeline = timeline_of(tape_named(request, run))
    return [timeline.lines[index].id for index in timeline.holding(q)]


@get(f"{_RUN}/export", sync_to_thread=True)
def export(request: Request, run: RunName, format: Literal["html", "jsonl"] = "html") -> Html:
    tape = tape_named(request, run)
    body = [run_as_html(tape)] if format == "html" else tape_lines(tape)
    return _download(body, f"{run}.{format}")


@post(f"{_RUN}/golden", guards=needs("full"), sync_to_thread=True)
def mark_golden(request: Request, run: RunName) -> Html:
    runs_of(request).set_golden(run, field(request, "golden") == "true")
    return redirect(url("runs", run))


def _in_progress(summary: Summary, ended: bool) -> bool:
    quiet_ns = time.time_ns() - summary.start_ns - summary.duration_ns
    return not ended and summary.outcome == "unknown" and quiet_ns < _QUIET_NS


def _download(body: Iterable[bytes], name: str) -> Html:
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return download(body, "application/octet-stream", headers)


ROUTES = (runs_page, run_page, step_panel, step_bytes, search_steps, export, mark_golden)
