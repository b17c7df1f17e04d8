"""Creating a replay, and watching an agent go through it."""

from contextlib import suppress
from typing import Any, cast

import msgspec
from litestar import get, post

from playhead.api import bodies as api
from playhead.compare.volatile import KINDS
from playhead.console import sessions
from playhead.console import snippets as lines
from playhead.console.differences import sides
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
from playhead.model.errors import ApiError, PlayheadError, UsageError
from playhead.model.runs import Outcome
from playhead.server.errors import as_api_error
from playhead.server.hosted import HostedReplay
from playhead.server.replay_routes import status_of
from playhead.server.routing import host_of, key_of, needs, runs_of
from playhead.store.keys import may_change

_REPLAY = "/replays/{replay_id:str}"


@get("/replay", sync_to_thread=True)
def choose_page(request: Request, run: Typed = "") -> Html:
    return _choices(request, {"run": run, "mode": "strict", "volatile": []})


def _choices(request: Request, asked: dict[str, Any], error: ApiError | None = None) -> Html:
    return page(
        request, "new_replay.html", error, recent=recent_runs(request), kinds=KINDS, **asked
    )


@post("/replay", sync_to_thread=True)
def create(request: Request) -> Html:
    asked = {
        "run": field(request, "run"),
        "mode": field(request, "mode") or "strict",
        "volatile": request.state.form.get("volatile", []),
    }
    if replaced := field(request, "replaces"):
        # It may have expired while the page was open.
        with suppress(ApiError):
            host_of(request).delete_replay(key_of(request), replaced)
    try:
        return start(request, asked)
    except PlayheadError as error:
        return _choices(request, asked, as_api_error(error))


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
    definition = session.spec
    tape, seed = session.tape, sessions.secret_of(request)
    key, snippets = key_of(request), None
    if may_change(key, session.row.owner):
        ticket = host_of(request).access.ticket(key, session.row, seed)
        snippets = lines.replay_snippets(origin_of(request), replay_id, ticket)
    return page(
        request,
        "replay.html",
        tape=tape,
        timeline=timeline_of(tape),
        snippets=snippets,
        command=lines.replay_command(
            tape.info.run, definition.mode == "loose", definition.volatile
        ),
        missed=lines.not_redirected(tape.info.upstreams),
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


@post(f"{_REPLAY}/end", guards=needs("full"), sync_to_thread=True)
def end_fork(request: Request, replay_id: str) -> Html:
    """The server cannot see the agent exit, so the user says how it went."""
    definition, runs = _session(request, replay_id).spec, runs_of(request)
    outcome, written = field(request, "outcome"), definition.writes
    if not (written and definition.kept and outcome in ("success", "failure")):
        raise UsageError("Only a fork that is kept can be ended, as a success or a failure.")
    runs.end(runs.find_to_write(written.run, written.trace_id), cast(Outcome, outcome))
    return redirect(url("runs", written.run))


def _session(request: Request, replay_id: str) -> HostedReplay:
    try:
        session = host_of(request).open_replay(key_of(request), replay_id)
    except ApiError as error:
        if error.status != 404:
            raise
        session = None
    if session is None or session.spec.reads is None:
        message = "This replay has expired or was closed. The Replay page makes another."
        raise ApiError(404, "not_found", message)
    return session


def _progress(request: Request, session: HostedReplay) -> dict[str, Any]:
    status = status_of(session, key_of(request))
    marks = {call.step: "served" if call.matched else "unmatched" for call in status.calls}
    for tool in session.tape.tool_steps:
        if (after := tool.carrier or tool.issuer) and after.index in marks:
            marks[tool.index] = "served"
    difference = status.diverged and status.diverged.difference
    return {
        "definition": session.spec,
        "status": status,
        "marks": marks,
        "sides": difference and sides(difference.recorded, difference.got),
    }


ROUTES = (choose_page, create, replay_page, progress, close, end_fork)
