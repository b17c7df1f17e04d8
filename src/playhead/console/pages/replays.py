"""Creating a replay, and watching an agent go through it."""

from contextlib import suppress
from typing import Any

import msgspec
from litestar import get, post

from playhead.api import bodies as api
from playhead.compare.volatile import KINDS
from playhead.console import sessions
from playhead.console import snippets as lines
from playhead.console.differences import sides_of
from playhead.console.matching import Matching, replay_results
from playhead.console.pages.common import (
    Html,
    Request,
    Typed,
    field,
    origin_of,
    page,
    recent_runs,
    redirect,
)
from playhead.console.rendering import url
from playhead.console.timeline import timeline_of
from playhead.model.errors import ApiError, PlayheadError, RunNotFound, UsageError
from playhead.model.tape import Tape
from playhead.server.errors import as_api_error
from playhead.server.hosted import HostedReplay
from playhead.server.replay_routes import open_replays, status_of
from playhead.server.routing import host_of, key_of, runs_of
from playhead.store.keys import may_change

_REPLAY = "/replays/{replay_id:str}"


@get("/replay", sync_to_thread=True)
def choose_page(request: Request, run: Typed = "") -> Html:
    return _choices(request, run)


def _choices(
    request: Request, run: str, matching: Matching | None = None, error: ApiError | None = None
) -> Html:
    recent, results = recent_runs(request), "strict"
    # Not by the run that is merely first in the list: the user may well pick another.
    with suppress(RunNotFound):
        results = replay_results(runs_of(request).find(run).info) if run else results
    run = run or next((row.summary.run for row in recent), "")
    return page(
        request,
        "new_replay.html",
        error,
        recent=recent,
        run=run,
        matching=matching or Matching(results=results),
        kinds=KINDS,
        replays=[each for each in open_replays(request) if each.kind != "recording"],
    )


@post("/replay", sync_to_thread=True)
def create(request: Request) -> Html:
    run, matching = field(request, "run"), Matching.read(request.state.form)
    if replaced := field(request, "replaces"):
        # It may have expired while the page was open.
        with suppress(ApiError):
            host_of(request).delete_replay(key_of(request), replaced)
    try:
        return start(request, {"run": run, **matching._asdict()})
    except PlayheadError as error:
        return _choices(request, run, matching, as_api_error(error))


def start(request: Request, fields: dict[str, Any]) -> Html:
    """`fields` are those of POST /v1/replays."""
    try:
        asked = msgspec.convert(fields, api.NewReplay)
    except msgspec.ValidationError as error:
        raise UsageError(f"{error}.") from error
    made = host_of(request).definitions.replay(runs_of(request), key_of(request), asked)
    return redirect(url("replays", made.id))


@get(_REPLAY, sync_to_thread=True)
def replay_page(request: Request, replay_id: str) -> Html:
    session = _session(request, replay_id)
    tape, seed = session.tape, sessions.secret_of(request)
    key, attach, snippets = key_of(request), "", []
    is_own = may_change(key, session.row.owner)
    if is_own and not tape.info.workspace:
        where = (
            origin_of(request),
            replay_id,
            host_of(request).access.ticket(key, session.row, seed),
        )
        attach = lines.attach_command(*where)
        snippets = lines.replay_snippets(*where) if lines.lines_suffice(tape) else []
    return page(
        request,
        "replay.html",
        tape=tape,
        is_own=is_own,
        attach=attach,
        snippets=snippets,
        command=lines.replay_command(tape.info, Matching.of(session.spec)),
        origin=origin_of(request),
        **_progress(request, session),
    )


@get(f"{_REPLAY}/progress", sync_to_thread=True)
def progress(request: Request, replay_id: str) -> Html:
    return page(request, "replay_progress.html", **_progress(request, _session(request, replay_id)))


@post(f"{_REPLAY}/close", sync_to_thread=True)
def close(request: Request, replay_id: str) -> Html:
    run = _session(request, replay_id).tape.info.run
    host_of(request).delete_replay(key_of(request), replay_id)
    return redirect(url("replay", run=run))


def _session(request: Request, replay_id: str) -> HostedReplay:
    try:
        session = host_of(request).open_replay(key_of(request), replay_id)
    except ApiError as error:
        if error.status != 404:
            raise
        session = None
    if session is None or session.spec.reads is None:
        message = (
            "This replay has expired or was closed. The Replay page makes another. A fork that it"
            " kept is among the runs, and can be ended on its page."
        )
        raise ApiError(404, "not_found", message)
    return session


def _progress(request: Request, session: HostedReplay) -> dict[str, Any]:
    status, fork = status_of(session, key_of(request)), session.fork_so_far()
    written = session.spec.writes
    difference = status.diverged and status.diverged.difference
    return {
        "definition": session.spec,
        "matching": Matching.of(session.spec),
        "status": status,
        "has_begun": session.has_begun,
        "turned_away": list(session.session.seen.problems)[-1:],
        "marks": {} if fork else _marks(session.tape, status),
        "sides": difference and sides_of(difference),
        "fork": fork,
        "timeline": timeline_of(fork or session.tape),
        "ended": bool(written and session.spec.kept and runs_of(request).find(written.run).ended),
    }


def _marks(tape: Tape, status: api.ReplayStatus) -> dict[int, str]:
    marks = {call.step: "served" if call.matched else "unmatched" for call in status.calls}
    for tool in tape.tool_steps:
        if (after := tool.carrier or tool.issuer) and after.index in marks:
            marks[tool.index] = "served"
    return marks


ROUTES = (choose_page, create, replay_page, progress, close)
