"""/v1/replays and /v1/recordings."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlsplit

import litestar
from litestar import delete, get, post
from litestar.params import Parameter
from litestar.response import Stream

from playhead.api import bodies as api
from playhead.model.errors import UsageError
from playhead.model.records import OutsideCall, Response
from playhead.model.surrogates import restore_json
from playhead.model.values import encode
from playhead.replaying.events import Rewrote, Stuck
from playhead.server.access import require_owner
from playhead.server.definitions import decode_spec
from playhead.server.downloads import download
from playhead.server.hosted import HostedReplay
from playhead.server.routing import (
    Request,
    host_of,
    key_of,
    make_room,
    needs,
    passed_on,
    reads_runs,
    runs_of,
)
from playhead.server.run_routes import TAPE_TYPE
from playhead.session.outside import LiveOutside
from playhead.session.routing import Incoming
from playhead.session.status import Status
from playhead.session.tool_routes import NextTool, ToolAnswer
from playhead.store.keys import Key
from playhead.store.replays import ReplayRow
from playhead.store.sizes import is_digested
from playhead.tape_files.files import compact_lines, take_tape
from playhead.views.runs import live_calls

T = TypeVar("T")

_REPLAY = "/v1/replays/{replay_id:str}"


@post("/v1/replays", guards=needs("read"))
async def create_replay(request: Request, data: api.NewReplay) -> api.ReplayMade:
    """Create a replay, or with `edits` or `live_after`, a fork."""
    host, key, runs = host_of(request), key_of(request), runs_of(request)

    def create() -> api.ReplayMade:
        return host.definitions.replay(runs, key, data, host.masker(key, request.state.secret))

    # A replay of a run that has been digested is made without reading it.
    if data.is_fork or not await asyncio.to_thread(is_digested, runs, data.run):
        await make_room(request, data.run)
    return await asyncio.to_thread(create)


@post("/v1/recordings", guards=needs("full"), sync_to_thread=True)
def create_recording(request: Request, data: api.NewRecording) -> api.RecordingMade:
    """Open a run whose base URLs forward to the project's providers."""
    return host_of(request).definitions.recording(runs_of(request), key_of(request), data)


@get("/v1/replays", guards=needs("read"), sync_to_thread=True)
def list_replays(request: Request) -> api.OpenReplays:
    """The project's replays, forks and recordings that still take calls, newest first."""
    return api.OpenReplays(open_replays(request))


@get(_REPLAY, guards=reads_runs("read"), sync_to_thread=True)
def replay_status(request: Request, replay_id: str) -> api.ReplayStatus:
    """How far a replay has got."""
    return status_of(_hosted(request, replay_id), key_of(request))


@delete(_REPLAY, guards=needs("read"), sync_to_thread=True)
def delete_replay(request: Request, replay_id: str) -> None:
    """Free a replay's place. A run that it wrote stays."""
    host_of(request).delete_replay(key_of(request), replay_id)


@post(f"{_REPLAY}/tools/next", guards=reads_runs("read"), status_code=200, sync_to_thread=True)
def next_tool(request: Request, replay_id: str, data: NextTool) -> litestar.Response[ToolAnswer]:
    """The next recorded tool result."""
    return _tool_route(request, replay_id, "next", encode(data))


@post(
    f"{_REPLAY}/tools/{{route:str}}",
    guards=reads_runs("read"),
    include_in_schema=False,
    sync_to_thread=True,
)
def marked_tool(
    request: Request, replay_id: str, route: str, body: bytes
) -> litestar.Response[Any]:
    return _tool_route(request, replay_id, route, body)


@post(f"{_REPLAY}/rewrite", guards=reads_runs("read"), status_code=200, sync_to_thread=True)
def rewrite(
    request: Request, replay_id: str, data: api.Rewrite
) -> litestar.Response[dict[str, Any]]:
    """The body to send to the provider for a live call.

    `X-Playhead-Path` has the path to call, and `X-Playhead-Dropped` what had to be left out.
    """
    hosted = _hosted(request, replay_id)
    path, body = _path_of(data.path), restore_json(encode(data.body))

    def rewritten() -> Any:
        session = hosted.session
        outcome = session.rewrite(session.reader.read("", "POST", path, body), path, body)
        if not isinstance(outcome, Response):
            session.claim(Rewrote())
        return outcome

    outcome = _act(request, hosted, rewritten)
    if isinstance(outcome, Response):
        return passed_on(outcome)
    if outcome.provider is not None:
        raise UsageError(
            "The fork's model takes tools only on the Responses API, and only the server can"
            ' translate this call for it. Create the fork with "live": true.'
        )
    headers = {"x-playhead-path": quote(outcome.path, safe="/:?&=%@+,;$*()!'")}
    if outcome.dropped:
        headers["x-playhead-dropped"] = "; ".join(outcome.dropped)
    return passed_on(Response(200, headers, outcome.body))


@post(f"{_REPLAY}/calls", guards=reads_runs("read"), status_code=204, sync_to_thread=True)
def add_live_call(request: Request, replay_id: str, data: api.LiveCall) -> None:
    """Add to a fork a call that the client made to its own provider."""
    hosted = _hosted(request, replay_id)
    upstream = hosted.session.routing.upstreams[data.provider]
    incoming = Incoming(
        upstream,
        data.method,
        data.path.strip(),
        [],
        data.request,
        data.request_type.strip(),
        data.retry,
    )
    headers = {"content-type": kind} if (kind := data.response_type.strip()) else {}
    response = Response(
        data.status, headers, data.response, cut=data.cut or (None if data.status else "provider")
    )
    _act(
        request,
        hosted,
        lambda: hosted.add_reported(incoming, response, int(data.duration_ms * 1000)),
    )


# These five are for `runner.attachment`. The server decides an outside call, and never sends one.
_FOR_ATTACHING: dict[str, Any] = {
    "guards": reads_runs("read"),
    "include_in_schema": False,
    "sync_to_thread": True,
}


@get(f"{_REPLAY}/attachment", **_FOR_ATTACHING)
def attachment(request: Request, replay_id: str) -> api.Attachment:
    hosted = _attachable(request, replay_id)
    spec, tape = hosted.spec, hosted.tape
    return api.Attachment(tape.info, len(tape.outside), spec.volatile, spec.fork, spec.forwards)


@get(f"{_REPLAY}/export", **_FOR_ATTACHING)
def export_replayed(request: Request, replay_id: str) -> Stream:
    return download(compact_lines(_attachable(request, replay_id).tape), TAPE_TYPE)


@post(f"{_REPLAY}/outside", status_code=200, **_FOR_ATTACHING)
def ask_outside(request: Request, replay_id: str, data: api.OutsideAsked) -> api.OutsideAnswer:
    hosted, asked = _attachable(request, replay_id), _outside_call(request, data.tape).request

    def decide() -> api.OutsideAnswer:
        hosted.outside.act_for(data.shell, data.allow_writes)
        outcome = hosted.outside.receive(asked)
        if isinstance(outcome, LiveOutside):
            return api.OutsideAnswer(api.OutsideTicket(outcome.order, outcome.start_us))
        call = hosted.outside.numbers[outcome.recorded] if outcome.recorded else None
        return api.OutsideAnswer(None, outcome.response, call, outcome.denial)

    return _act(request, hosted, decide)


@post(f"{_REPLAY}/outside/done", status_code=204, **_FOR_ATTACHING)
def add_outside(request: Request, replay_id: str, data: api.OutsideDone) -> None:
    hosted, call = _attachable(request, replay_id), _outside_call(request, data.tape)
    _act(request, hosted, lambda: hosted.add_outside(call, data.ticket.order, data.ticket.start_us))


@get(f"{_REPLAY}/news", guards=needs("read"), include_in_schema=False, sync_to_thread=True)
def news(
    request: Request, replay_id: str, known: Annotated[int, Parameter(ge=0, lt=2**31)]
) -> api.News:
    """It is asked again and again, so it must not need the tape."""
    host, key = host_of(request), key_of(request)
    events = host.replays.news(host.row(key, replay_id).pk, known, key.id).events
    kinds = set(map(type, events))
    return api.News(known + len(events), Stuck in kinds, Rewrote in kinds)


def _attachable(request: Request, replay_id: str) -> HostedReplay:
    hosted = _hosted(request, replay_id)
    require_owner(key_of(request), hosted.row.owner, "replay")
    if hosted.spec.reads is None:
        raise UsageError("This is a recording. To record outside calls, use `playhead record`.")
    return hosted


def _outside_call(request: Request, tape_file: str) -> OutsideCall:
    limits = host_of(request).settings.limits
    records = take_tape(tape_file.encode(), "`tape`", limits, limits.for_batch()).records
    if len(records) != 1 or not isinstance(records[0], OutsideCall):
        raise UsageError("`tape` must hold one outside call, and nothing else.")
    return records[0]


def _hosted(request: Request, replay_id: str) -> HostedReplay:
    return host_of(request).open_replay(key_of(request), replay_id)


def _act(request: Request, hosted: HostedReplay, action: Callable[[], T]) -> T:
    require_owner(key_of(request), hosted.row.owner, "replay")

    def with_key_masked() -> T:
        hosted.session.masker.learn("PLAYHEAD_API_KEY", request.state.secret)
        return action()

    return hosted.act(key_of(request), with_key_masked)


def _tool_route(
    request: Request, replay_id: str, route: str, body: bytes
) -> litestar.Response[Any]:
    hosted = _hosted(request, replay_id)
    return passed_on(_act(request, hosted, lambda: hosted.tools.answer(f"/{route}", body)))


def _path_of(given: str) -> str:
    try:
        url = urlsplit(given)
    except ValueError as error:
        raise UsageError(f"`path` must be a path such as /v1/chat/completions: {error}.") from error
    path = "/" + url.path.lstrip("/")
    return f"{path}?{url.query}" if url.query else path


def open_replays(request: Request) -> list[api.OpenReplay]:
    return list(map(_listed, host_of(request).replays.open_in(key_of(request).project)))


def _listed(row: ReplayRow) -> api.OpenReplay:
    spec = decode_spec(row.definition)
    run = spec.reads or spec.writes
    assert run is not None
    return api.OpenReplay(
        row.id,
        "fork" if spec.fork else "replay" if spec.reads else "recording",
        run.run,
        spec.mode,
        spec.writes.run if spec.writes and spec.kept else None,
        row.owner,
        row.expires_ns,
    )


def status_of(hosted: HostedReplay, key: Key) -> api.ReplayStatus:
    status, row, fork = hosted.status(key), hosted.row, hosted.fork_so_far()
    kinds = [refusal.event.kind for refusal in status.refusals]
    diverged = [
        api.Diverged(event.step, event.difference, str(explanation))
        for event, explanation in status.refusals
        if event.kind in ("replay_divergence", "not_recorded", "tool_cancelled", "outside_differs")
    ]
    # Another process may have served them, so the masker's own notes are not enough.
    given = [step.call.response.body for step in status.served]
    given += [encode(step.run.result if step.run else step.result) for step in status.tools_served]
    return api.ReplayStatus(
        id=row.id,
        run=status.tape.info.run,
        mode=hosted.spec.mode,
        served=len(status.served),
        remaining=status.remaining,
        owed=[step.index for step in status.owed],
        diverged=diverged[0] if diverged else None,
        exhausted_calls=kinds.count("replay_exhausted"),
        masked=sorted({source for each in given for source in hosted.session.masker.lacking(each)}),
        calls=[api.CallServed(c.step, c.matched, c.at_ns, c.renamed) for c in status.asked],
        expires_at_ns=row.expires_ns,
        drifted=status.drifted,
        live=live_calls(fork) if fork else None,
        outside=_outside_status(status, hosted.spec.compares_results),
    )


def _outside_status(status: Status, compares_results: bool) -> api.OutsideStatus:
    seen, unasked = status.seen, status.unasked_writes if compares_results else []
    return api.OutsideStatus(
        seen.outside["served"],
        seen.outside["live"],
        [api.DeniedCall(*denied, times) for denied, times in list(seen.denied.items())],
        [api.UnaskedWrite(tool.index, call.request.name) for tool, call in unasked],
    )


ROUTES = (
    create_replay,
    create_recording,
    list_replays,
    replay_status,
    delete_replay,
    next_tool,
    marked_tool,
    rewrite,
    add_live_call,
    attachment,
    export_replayed,
    ask_outside,
    add_outside,
    news,
)
