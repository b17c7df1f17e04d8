"""Fork from here, and ending a fork that the server runs."""

from typing import cast
from urllib.parse import parse_qs

from litestar import get, post

from playhead.compare.volatile import KINDS
from playhead.console import snippets
from playhead.console.family import waits_for_its_end
from playhead.console.fork_form import editor_text, fork_request, is_editable, replay_fields
from playhead.console.matching import FORK_RESULTS, Matching
from playhead.console.pages.common import (
    Html,
    Request,
    field,
    has_provider,
    origin_of,
    page,
    redirect,
    same_run,
    step_of,
    tape_named,
    whole_number,
)
from playhead.console.pages.replays import start
from playhead.console.rendering import url
from playhead.model.errors import (
    ApiError,
    NameTaken,
    PlayheadError,
    RunEnded,
    RunNotFound,
    UsageError,
)
from playhead.model.names import check_run_name
from playhead.model.runs import Outcome
from playhead.model.tape import Step, Tape
from playhead.server.errors import as_api_error
from playhead.server.routing import RunName, host_of, key_of, needs, runs_of
from playhead.session.spec import RunSpec

_PATH = "/runs/{run:str}/fork"
_FIELDS = ("edit", "kind", "live", "live_after", "model", "name")


@get(_PATH, sync_to_thread=True)
def fork_page(request: Request, run: RunName, step: int = 0, live: str = "") -> Html:
    tape = tape_named(request, run)
    chosen = step_of(tape, step)
    edit, kind = editor_text(chosen)
    live = "after" if is_editable(chosen) and live != "at" else "at"
    form = dict.fromkeys(_FIELDS, "")
    form |= {"edit": edit, "kind": kind, "live": live, "live_after": str(step)}
    matching = Matching.read(parse_qs(request.url.query), FORK_RESULTS)
    return _page(request, tape, chosen, form, matching)


@post(_PATH, sync_to_thread=True)
def fork(request: Request, run: RunName, step: int = 0) -> Html:
    tape = tape_named(request, run)
    chosen, form = step_of(tape, step), {name: field(request, name) for name in _FIELDS}
    matching = Matching.read(request.state.form, FORK_RESULTS)
    try:
        asked, name = fork_request(chosen, form), _free_name(request, form["name"].strip())
        live_after = RunSpec().forked_at(tape, asked).live_after
        if form["live"] == "after":
            live_after = whole_number(request, "live_after", "The live point")
            live_after = step if live_after is None else live_after
        if field(request, "want") == "hosted":
            if tape.info.workspace:
                raise UsageError("This run has a workspace, which only the command can copy.")
            return start(request, replay_fields(run, asked, live_after, name) | matching._asdict())
        if form["live"] == "after" and live_after != step:
            raise UsageError(
                f"The command goes live right after the edit. Choose step {step} as the live"
                " point, or create the fork on the server."
            )
    except PlayheadError as error:
        return _page(request, tape, chosen, form, matching, as_api_error(error))
    command = snippets.fork_command(run, asked, matching, name)
    return _page(request, tape, chosen, form, matching, command=command)


@post("/runs/{run:str}/end", guards=needs("full"), sync_to_thread=True)
def end_fork(request: Request, run: RunName) -> Html:
    """The server cannot see the agent exit, so the user says how it went."""
    runs, outcome = runs_of(request), field(request, "outcome")
    found = same_run(request, run, "ended")
    if outcome not in ("success", "failure"):
        raise UsageError("Choose Success or Failure.")
    if not (found.ended or waits_for_its_end(host_of(request).replays, found)):
        raise UsageError("Only a fork that this server runs can be ended here.")
    if runs.end(found, cast(Outcome, outcome)) is None:
        kept = runs.find(run).info.outcome
        if kept != outcome:
            raise RunEnded(f"The fork {run!r} had already ended, and keeps the outcome {kept}.")
    return redirect(url("runs", run))


def _free_name(request: Request, name: str) -> str | None:
    if not name:
        return None
    check_run_name(name)
    try:
        runs_of(request).find(name)
    except RunNotFound:
        return name
    raise NameTaken(f"There is a run {name!r} already. Give the fork another name.")


def _page(
    request: Request,
    tape: Tape,
    step: Step,
    form: dict[str, str],
    matching: Matching,
    error: ApiError | None = None,
    command: str = "",
) -> Html:
    return page(
        request,
        "fork.html",
        error,
        tape=tape,
        step=step,
        editable=is_editable(step),
        form=form,
        matching=matching,
        kinds=KINDS,
        command=command,
        origin=origin_of(request),
        can_go_live=key_of(request).scope == "full" and has_provider(request),
    )


ROUTES = (fork_page, fork, end_fork)
