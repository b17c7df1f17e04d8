"""/v1/runs, tapes, diffs, forks and erasures."""

import asyncio
from collections.abc import Iterable
from typing import Annotated, Any

import litestar
from litestar import delete, get, post, put
from litestar.openapi import ResponseSpec
from litestar.params import Parameter
from litestar.response import Stream
from msgspec import Raw, structs

from playhead.api import bodies as api
from playhead.blame.curves import curve
from playhead.model.errors import ApiError, UsageError
from playhead.model.limits import MIB
from playhead.model.names import LONGEST_NAME
from playhead.model.records import Record
from playhead.model.runs import Outcome, Summary
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.profiles.diffing import compare_runs
from playhead.providers.fields import new_id
from playhead.secrets.masker import Masker, is_key_variable
from playhead.secrets.shown import CredentialFinder
from playhead.server.access import require_owner
from playhead.server.downloads import download
from playhead.server.routing import (
    Request,
    RunName,
    host_of,
    key_of,
    make_room,
    needs,
    reads_runs,
    runs_of,
    wait_for_room,
)
from playhead.store.appending import has_ended
from playhead.store.listing import Filter
from playhead.store.removal import ErasureSubject
from playhead.store.runs import StoredRun
from playhead.tape_files.files import compact_lines, take_tape, tape_lines
from playhead.views.blame import Curve
from playhead.views.diffs import Diff, Forks, diff_view, fork_view
from playhead.views.runs import TapeView, tape_view
from playhead.views.steps import step_views
from playhead.views.summary import Page

_RUN = "/v1/runs/{run:str}"
_GOLDEN = "/v1/goldens/{run:str}"
_PAGE_BYTES = 8 * MIB
TAPE_TYPE = "application/x-ndjson"

Cursor = Annotated[
    str | None, Parameter(pattern=r"^[0-9]{1,15}$", description="A reply's `next_cursor`.")
]
TraceId = Annotated[
    str | None,
    Parameter(max_length=64, description="Refuses the call if the name has passed to another run."),
]
Limit = Annotated[int, Parameter(ge=1, le=1000)]


@get("/v1/runs", guards=needs("read"), sync_to_thread=True)
def list_runs(
    request: Request,
    q: Annotated[str, Parameter(max_length=1000)] = "",
    outcome: Outcome | None = None,
    model: Annotated[str, Parameter(max_length=LONGEST_NAME)] = "",
    golden: bool | None = None,
    trace_id: Annotated[
        str, Parameter(max_length=4000, description="One or more, with commas between them.")
    ] = "",
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page:
    """List runs, newest first, or those that hold all the words of `q`."""
    kept = Filter(q, outcome, model, golden, trace_ids=trace_id.split(",") if trace_id else ())
    return runs_of(request).search(kept, limit, int(cursor) if cursor else None).page


@post("/v1/runs", guards=needs("ingest"), sync_to_thread=True)
def import_run(request: Request, body: bytes) -> Summary:
    """Add a tape file. If its outcome is `unknown`, the run stays open for more steps."""
    tape = _tape_in(request, body)
    ended = tape.info.outcome != "unknown"
    return runs_of(request).add(tape, _masker(request, tape.records), ended, key_of(request).id)


@put(_RUN, operation_id="ReplaceRun", guards=reads_runs("full"), sync_to_thread=True)
def replace_run(request: Request, run: RunName, body: bytes) -> Summary:
    """Replace a run with a tape file. Its first form is kept as `{run}.original`."""
    tape = _tape_in(request, body)
    if tape.info.run != run:
        raise UsageError(f"The tape is of the run {tape.info.run!r}. Send it to that run's path.")
    summary = runs_of(request).replace(tape, _masker(request, tape.records))
    host_of(request).sweep()
    return summary


async def _room_for_summary(connection: Any, _: object) -> None:
    if connection.query_params.get("summary") != "false":
        await wait_for_room(connection)


@post(
    f"{_RUN}/steps",
    guards=[*needs("ingest"), _room_for_summary],
    status_code=200,
    sync_to_thread=True,
    responses={204: ResponseSpec(None, description="With summary=false.")},
)
def add_steps(
    request: Request, run: RunName, body: bytes, summary: bool = True, trace_id: TraceId = None
) -> litestar.Response[Summary]:
    """Add records, one a line, as in a version 1 tape. `summary=false` spares reading the run."""
    runs = runs_of(request)
    found = _writable(request, run, trace_id)
    if found.ended:
        raise has_ended(run)
    host_of(request).appender.append(found, body, _masker(request))
    if summary:
        return litestar.Response(_shown(request, runs.digest(found.pk, found.info).summary))
    return litestar.Response(None, status_code=204)  # type: ignore[arg-type]


@post(f"{_RUN}/end", guards=reads_runs("ingest"), status_code=200, sync_to_thread=True)
def end_run(request: Request, run: RunName, data: api.End, trace_id: TraceId = None) -> Summary:
    """End a run, with its outcome."""
    if not all(map(is_key_variable, data.keys)):
        raise UsageError("`keys` must name variables with KEY, TOKEN, SECRET or PASSWORD in them.")
    runs = runs_of(request)
    found = _writable(request, run, trace_id)
    if data.verdict:
        if found.info.trial is None:
            raise UsageError(f"The run {run!r} is not a trial. Leave `verdict` out.")
        found = found._replace(info=found.info.judged(data.verdict))
    if data.stopped:
        found = found._replace(info=found.info.stopped_by(_masker(request).mask_text(data.stopped)))
    summary = runs.end(
        found,
        data.outcome,
        keys=tuple(data.keys) or found.info.keys,
        direct_calls=data.direct_calls or found.info.direct_calls,
        privileged=data.privileged or found.info.privileged,
    )
    if summary is None:
        raise has_ended(run)
    if data.discard_if_empty and not (summary.steps or summary.outside_calls):
        runs.discard(found.pk)
    return _shown(request, summary)


@delete(_RUN, guards=needs("full"), sync_to_thread=True)
def delete_run(request: Request, run: RunName) -> None:
    """Remove one run, and free its name. Its forks stay."""
    runs_of(request).remove(run)
    host_of(request).after_removal()


@get(f"{_RUN}/export", guards=reads_runs("read"), media_type=TAPE_TYPE, sync_to_thread=True)
def export_run(
    request: Request, run: RunName, version: Annotated[int, Parameter(ge=1, le=2)] = 1
) -> Stream:
    """The run as a tape file. Version 1 has a line for each record; version 2 is for git."""
    tape = host_of(request).tapes.named(runs_of(request), run)
    return download(compact_lines(tape) if version == 1 else tape_lines(tape), TAPE_TYPE)


@get("/v1/tapes/{run:str}", guards=reads_runs("read"), sync_to_thread=True)
def get_tape(
    request: Request, run: RunName, limit: Limit = 1000, cursor: Cursor = None
) -> TapeView:
    """A run's steps. A page ends after `limit` steps, or once its requests pass 8 MiB."""
    tape = host_of(request).tapes.named(runs_of(request), run)
    start = int(cursor or 0)
    steps, size = [], 0
    for view in step_views(tape, tape.steps[start : start + limit]):
        steps.append(view)
        size += len(view.request) if isinstance(view.request, Raw | str) else 0
        size += len(encode(view.outside))
        if size > _PAGE_BYTES:
            break
    end = start + len(steps)
    return tape_view(tape, steps, str(end) if end < len(tape.steps) else None, is_first=not start)


@get("/v1/diff", guards=reads_runs("read"), sync_to_thread=True)
def get_diff(
    request: Request,
    a: RunName,
    b: RunName,
    ignore: Annotated[list[str] | None, Parameter(max_items=100)] = None,
    volatile: list[api.VolatileKind] | None = None,
) -> Diff:
    """Where two runs part ways."""
    tapes, runs = host_of(request).tapes, runs_of(request)
    both = tapes.named(runs, a), tapes.named(runs, b)
    return diff_view(compare_runs(*both, ignore or (), volatile or ()))


@get("/v1/forks", guards=needs("read"))
async def list_forks(request: Request, run: RunName) -> Forks:
    """A run's forks, with how each ended and what it cost."""
    tapes, runs = host_of(request).tapes, runs_of(request)
    names = await asyncio.to_thread(lambda: runs.forks_of(runs.find(run).info))

    def compared() -> Forks:
        parent = tapes.named(runs, run)
        return Forks(run, [fork_view(parent, tapes.named(runs, name)) for name in names])

    await make_room(request, run, *names)
    return await asyncio.to_thread(compared)


@get("/v1/trials", guards=needs("read"), sync_to_thread=True)
def list_trials(request: Request, trace_id: Annotated[str, Parameter(max_length=64)]) -> api.Trials:
    """The headers of the trials that were made of a run, oldest first."""
    return api.Trials(runs_of(request).trials_of(trace_id))


@get("/v1/blame", guards=reads_runs("read"), sync_to_thread=True)
def get_blame(request: Request, run: RunName) -> Curve:
    """The success rate by step in a run's latest search, and the step to blame."""
    runs = runs_of(request)
    if found := curve(runs, host_of(request).tapes.named(runs, run)):
        return found
    raise ApiError(404, "not_found", f"The run {run!r} has no trials. `playhead blame` runs them.")


@get("/v1/goldens", guards=needs("read"), sync_to_thread=True)
def list_goldens(request: Request) -> api.Goldens:
    """The runs that `playhead test` replays by default."""
    return api.Goldens(runs_of(request).goldens())


@put(_GOLDEN, operation_id="AddGolden", guards=needs("full"), sync_to_thread=True)
def add_golden(request: Request, run: RunName) -> api.Goldens:
    """Make a run golden."""
    return _set_golden(request, run, True)


@delete(
    _GOLDEN, operation_id="RemoveGolden", guards=needs("full"), status_code=200, sync_to_thread=True
)
def remove_golden(request: Request, run: RunName) -> api.Goldens:
    """Make a run an ordinary one again."""
    return _set_golden(request, run, False)


@post("/v1/erasures", guards=needs("full"), sync_to_thread=True)
def erase(request: Request, data: api.NewErasure) -> api.Erasure:
    """Erase a run, a trace or the whole project, with all that descends from it."""
    match data.subject:
        case api.SessionSubject(name):
            subject = ErasureSubject("session", name)
        case api.TraceSubject(trace_id):
            subject = ErasureSubject("trace", trace_id.strip())
        case api.ProjectSubject():
            subject = ErasureSubject("project")
    erased = runs_of(request).erase(subject)
    host_of(request).after_removal()
    return api.Erasure(new_id("erasure_"), erased)


def _set_golden(request: Request, run: str, golden: bool) -> api.Goldens:
    runs = runs_of(request)
    runs.set_golden(run, golden)
    return api.Goldens(runs.goldens())


def _tape_in(request: Request, body: bytes) -> Tape:
    limits = host_of(request).settings.limits
    return take_tape(body, "The body", limits, limits.for_batch())


def _writable(request: Request, run: str, trace_id: str | None) -> StoredRun:
    found = runs_of(request).find_to_write(run, trace_id)
    require_owner(key_of(request), found.owner, "run")
    return found


def _shown(request: Request, summary: Summary) -> Summary:
    """A key that may only add runs reads no one's prompt."""
    return summary if key_of(request).scope == "full" else structs.replace(summary, input="")


def _masker(request: Request, records: Iterable[Record] = ()) -> Masker:
    masker = host_of(request).masker(key_of(request), request.state.secret)
    CredentialFinder(masker, slow_checks=False).learn_from(records)
    return masker


ROUTES = (
    list_runs,
    import_run,
    add_steps,
    end_run,
    replace_run,
    delete_run,
    export_run,
    get_tape,
    get_diff,
    list_forks,
    list_trials,
    get_blame,
    list_goldens,
    add_golden,
    remove_golden,
    erase,
)
