"""One agent's recording, replay or fork: requests in, replies or live calls out."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

from msgspec import structs

from playhead.compare.volatile import Volatile
from playhead.model.errors import StoreError, UsageError
from playhead.model.limits import Limits
from playhead.model.lineage import Trail
from playhead.model.messages import Answer
from playhead.model.records import Call, OutsideCall, Request, Response, RestoredResult
from playhead.model.runs import new_run
from playhead.model.tape import ModelStep, Tape, ToolStep
from playhead.providers.dialect import MISSHAPEN
from playhead.providers.headers import api_headers
from playhead.providers.parse_cache import ParseCache
from playhead.providers.pricing import vendor_at
from playhead.providers.reader import RequestReader
from playhead.providers.registry import change_text
from playhead.providers.renamed_answers import renamed
from playhead.providers.rendering import respond, worded_for
from playhead.providers.token_bounds import token_bounds
from playhead.replaying.events import (
    Began,
    Decision,
    Drifted,
    Event,
    Forward,
    Refuse,
    Serve,
    WentLive,
)
from playhead.replaying.machine import Replay
from playhead.replaying.provider_identity import Caller
from playhead.secrets.masker import Masker
from playhead.session.addressing import addressed
from playhead.session.budget import Meter
from playhead.session.credentials import CredentialWatch
from playhead.session.event_log import EventLog
from playhead.session.fork_rewriter import ForkRewriter, Rewritten
from playhead.session.holding import Patience, RunsAhead
from playhead.session.journal import Journal
from playhead.session.known_agent import KnownAgent
from playhead.session.moved_root import MovedRoot
from playhead.session.quoted_results import EditLost
from playhead.session.refusals import Explanation, Shell, error_response, explain, refusal_response
from playhead.session.repeats import RepeatWatch
from playhead.session.routing import Incoming, Routing
from playhead.session.spec import RunSpec
from playhead.session.status import ExplainedRefusal, Miss, Observations, Status
from playhead.tape_files.writer import RunWriter

StandIn: TypeAlias = Callable[[Request, Refuse], Serve | Refuse]
"""May answer a request that would be refused. Only `accept` has one."""


class Reply(NamedTuple):
    response: Response
    recorded: Call | OutsideCall | None = None
    """The call whose timing the reply can keep."""


@dataclass(slots=True)
class Live:
    """A call on its way to the provider."""

    incoming: Incoming
    request: Request
    outgoing: Rewritten
    order: int
    start_us: int
    caller: Caller
    restored: dict[int, RestoredResult]
    vendor: str = ""
    provider_response: Response | None = None
    """Where the agent is given a translation of it."""
    saved: Call | None = None
    key: object = field(default_factory=object)
    """For a meter, which several sessions may share."""


class LoadedRun(NamedTuple):
    tape: Tape
    parse_cache: ParseCache
    """The one that read the tape. It serves one session at a time."""
    reference: str = ""
    """How the user named the tape, if not by its id."""

    @classmethod
    def empty(cls, reference: str = "") -> LoadedRun:
        return cls(Tape(new_run(None)), ParseCache(), reference)


class Session:
    def __init__(
        self,
        spec: RunSpec,
        loaded: LoadedRun,
        *,
        log: EventLog,
        routing: Routing,
        reader: RequestReader,
        masker: Masker,
        environment: Mapping[str, str],
        limits: Limits,
        shell: Shell,
        writer: RunWriter | None = None,
        meter: Meter | None = None,
        agent: KnownAgent | None = None,
        stand_in: StandIn | None = None,
    ) -> None:
        """`environment` is as it was before any variable was pointed at the gateway."""
        self.spec, self.routing, self.reader, self.masker = spec, routing, reader, masker
        self.environment, self.meter = environment, meter
        self.agent, self.stand_in = agent, stand_in
        self.seen = Observations()
        self.own_proxies: dict[str, str] = {}
        """By host, the proxy that a hooked client was told to use."""
        self._log, self.shell, self._reference = log, shell, loaded.reference
        tape, plan = loaded.tape, spec.plan(loaded.tape)
        self.replay = Replay(
            tape,
            loose=spec.loose,
            ignore=spec.ignore,
            volatile=Volatile(spec.volatile),
            plan=plan,
            masker=masker,
            compares_results=spec.compares_results,
        )
        self.journal = Journal(writer, plan, log, limits) if writer and plan else None
        follows_tape = spec.repairs or (spec.is_live and spec.fork is not None)
        self._rewriter = (
            ForkRewriter(tape, spec.overrides, reader.parse_cache) if follows_tape else None
        )
        self.learn_credentials = CredentialWatch(masker, environment, self.seen.key_variables).read
        self._lost_edit: EditLost | None = None
        self.unasked_writes: Callable[[], list[tuple[ToolStep, OutsideCall]]] = list
        """Set by what takes the outside calls."""
        self.end_agent: Callable[[], None] | None = None
        """Set where the agent may be a process that Playhead started."""
        self._repeats, self._patience = RepeatWatch(), Patience()
        self._live_steps = 0
        self.on_decision: Callable[[Decision], None] | None = None
        """Told of each model call before it is answered. The agent's tools have then finished."""
        self.moved_root: MovedRoot | None = None
        """Set, as is `on_decision`, by the run's workspace."""

    def status(self) -> Status:
        replay, rewriter = self.replay, self._rewriter
        return Status(
            tape=replay.tape,
            served=replay.served,
            asked=list(replay.calls),
            owed=replay.owed,
            refusals=[ExplainedRefusal(event, self._explain(event)) for event in replay.refusals],
            renamed=sorted(replay.renamed),
            drifted=replay.drift.steps,
            tools_served=frozenset(replay.tools.served),
            tools_unasked=replay.tools.unasked,
            inside_tools=dict(replay.tools.inside),
            unseen_edits=replay.unseen_edits(rewriter.applied) if rewriter else [],
            markers_served=list(self.masker.unrestored),
            unasked_writes=self.unasked_writes(),
            seen=self.seen,
        )

    def read(self, incoming: Incoming) -> Request:
        upstream, method, path, _, body, content_type, *_ = self._as_recorded(incoming)
        return self.reader.read(upstream.name, method, path, body, content_type)

    def receive(self, incoming: Incoming, request: Request, may_hold: bool = False) -> Reply | Live:
        """If it `may_hold`, raises RunsAhead while the agent's other branches catch up."""
        if self.agent:
            self.agent.note(incoming.headers, incoming.body)
        caller = self.routing.caller(incoming, self.replay.providers)
        decision = self.replay.decide(request, caller)
        if self.journal or _missed(decision):
            known = len(self.masker)
            self.learn_credentials(incoming.headers, request)
            if type(decision) is Refuse and len(self.masker) > known:
                decision = self.replay.decide(request, caller)
        if may_hold and _missed(decision) and self.replay.may_run_ahead(request):
            self.claim(None)
            if self._patience.lasts(len(self.replay.calls)):
                raise RunsAhead
        self.seen.calls += 1
        if self.stand_in and type(decision) is Refuse:
            decision = self.stand_in(request, decision)
        # A server has no report to keep them for.
        if self.shell != "http" and (miss := _missed(decision)):
            self.seen.misses.append(Miss(request, miss))
        if self.on_decision:
            self.on_decision(decision)
        match decision:
            case Serve():
                reply = self._serve(decision, request, caller)
                if self.moved_root:
                    return reply._replace(response=self.as_seen(reply.response, request))
                return reply
            case Forward():
                if outbound := self.routing.outbound(self._as_recorded(incoming), request):
                    return self._begin_live(outbound, request, caller)
                return Reply(self.refuse(Refuse("replay_live", request.envelope.api.name)))
            case Refuse():
                return Reply(worded_for(request.envelope, self.refuse(decision)))

    def as_seen(self, response: Response, request: Request) -> Response:
        return self.moved_root.answer(response, request.envelope) if self.moved_root else response

    def _as_recorded(self, incoming: Incoming) -> Incoming:
        moved = self.moved_root
        return incoming._replace(body=moved.as_recorded(incoming.body)) if moved else incoming

    def claim(self, event: Event | None) -> None:
        self._log.claim(self.replay, event)

    def refuse(self, refusal: Refuse) -> Response:
        self.claim(None if refusal.kind == "replay_live" else refusal)
        self._end_if_stuck(refusal)
        fork_id = self.spec.fork.id if self.spec.fork else None
        return refusal_response(refusal, self.replay, self._explain(refusal), fork_id)

    def _end_if_stuck(self, refusal: Refuse) -> None:
        replay, seen = self.replay, self.seen
        if self.end_agent is None or self.spec.loose or not replay.refusals or seen.ended:
            return
        done = len(replay.calls) + len(replay.refusals) + len(replay.tools.served)
        progress = done + self._live_steps + seen.outside.total() + len(seen.denied)
        if self._repeats.is_stuck(refusal.key, progress):
            seen.ended = True
            self.end_agent()

    def turn_away(self, status: int, kind: str, message: str) -> Response:
        self.seen.problems[message] = None
        return error_response(status, kind, message)

    def rewrite(self, request: Request, path: str, body: bytes) -> Rewritten | Response:
        """What the provider should be sent, or the error to give the agent instead."""
        self.claim(None)
        if self._rewriter is None:
            return Rewritten(path, body)
        drifts = self.replay.drifts_in(request)
        if new := tuple(each for each in drifts if each.step not in self.replay.drift.found):
            self.claim(Drifted(new))
        self._rewriter.note_drift(self.replay)
        self._restore_lost_edits()
        for call in self._log.new_answers():
            self._rewriter.note(call)
        try:
            rewritten = self._rewriter.rewrite(request, path, body)
            if step := self.replay.lost_edit(request, self._rewriter.applied):
                cause = f"the agent's next request does not hold the result of {step.call.name}"
                raise EditLost(step, f"{cause} as a tool result")
        except EditLost as lost:
            self._lost_edit = self._lost_edit or lost
        except UsageError as error:
            return self.turn_away(409, "provider_state", str(error))
        except MISSHAPEN:
            message = (
                f"The fork's changes cannot be applied to a {request.envelope.api.name} "
                "request that is not in that API's shape, so it was not sent."
            )
            return self.turn_away(400, "invalid_request", message)
        # Whatever the agent goes on to ask would rest on the result that the edit should replace.
        if self._lost_edit:
            return self.turn_away(409, "edit_not_applied", str(self._lost_edit))
        return rewritten

    async def admit(self, live: Live) -> Response | None:
        """Waits for room under the cap. Gives the error for a call that must not be sent."""
        if self.meter is None:
            return None
        sent = self._changed(live.incoming, live.outgoing) or live.request
        bounds = token_bounds(sent.envelope, live.outgoing.body)
        quote = self.meter.budget.quote(bounds, vendor_at(live.incoming.upstream.url))
        if refusal := await self.meter.admit(live.key, quote):
            # No SDK retries a 402.
            return self.turn_away(402, "spending_cap", f"{refusal} It was not sent.")
        live.start_us = self._log.now_us()
        return None

    async def commit(self, live: Live, response: Response) -> None:
        """Store a live call. A stream that goes on after its last event is given again."""
        await self._log.run_alone(partial(self._store, live, response))

    def add_reported(
        self, incoming: Incoming, request: Request, response: Response, duration_us: int
    ) -> None:
        """Store a live call that the agent has made to its provider by itself."""
        if not self.spec.is_live:
            raise UsageError("This replay has no live point, so it takes no live calls.")
        self.learn_credentials(incoming.headers, request)
        live = self._begin_live(incoming, request, Caller(retry=incoming.retry))
        if isinstance(live, Reply):
            raise UsageError("`rewrite` refuses this call, so it cannot be part of the fork.")
        live.start_us = max(live.start_us - duration_us, 0)
        self._store(live, response)

    def _explain(self, refusal: Refuse) -> Explanation:
        explanation = explain(refusal, self.replay, self.shell, self._reference)
        return self.agent.with_version(explanation) if self.agent else explanation

    def _serve(self, serve: Serve, request: Request, caller: Caller) -> Reply:
        response = rendered = respond(serve, request.envelope)
        if self.replay.renaming and not serve.edit:
            response = renamed(response, request.envelope, self.replay.renaming.draft(serve.names))
        as_recorded = response is serve.call.response
        if serve.again:
            self.claim(None)
            # The first try may have failed because its server died before it stored the copy.
            for order, step in self._log.lost_copies().items():
                if self.journal and step == serve.step.index:
                    self.journal.copy_served(serve, request, response, caller, order)
            return Reply(self._with_secrets(response), serve.call)

        def answer() -> Answer:
            return serve.step.answer if as_recorded else request.envelope.api.read_answer(response)

        event = self.replay.event(serve, request, answer, time.time_ns())
        is_renamed = response is not rendered
        self.claim(structs.replace(event, renamed=is_renamed, provider=caller.provider))
        if self.journal:
            drift = self.replay.drift
            restored = drift.by_position(event.drifts) if drift.found else None
            copy = self.journal.copy_served(serve, request, response, caller, restored=restored)
            if self._rewriter:
                self._log.note_answer(copy)
        return Reply(self._with_secrets(response), serve.call)

    def _with_secrets(self, response: Response) -> Response:
        body = change_text(response.body, response.headers, self.masker.restore)
        return response if body is response.body else structs.replace(response, body=body)

    def _restore_lost_edits(self) -> None:
        """A served step's copy carries its edits to the rewriter."""
        plan, steps = self.replay.plan, self.replay.tape.steps
        assert plan is not None
        assert self.journal is not None
        restored = set()
        for order, index in self._log.lost_copies().items():
            if isinstance(step := steps[index], ModelStep) and plan.edited_results(step):
                restored.add(order)
                serve = Serve(step, step.call)
                self.journal.copy_served(serve, step.request, step.call.response, Caller(), order)
        if restored and not restored.isdisjoint(self._log.lost_copies()):
            raise StoreError("A replayed step that carries an edit could not be stored.")

    def _begin_live(self, incoming: Incoming, request: Request, caller: Caller) -> Reply | Live:
        assert self.journal is not None
        outgoing = self.rewrite(request, incoming.path, incoming.body)
        if isinstance(outgoing, Response):
            return Reply(worded_for(request.envelope, outgoing))
        # A moved root has been renamed in `incoming` already.
        is_moved, accounts = self.moved_root is not None, self.routing.accounts
        try:
            incoming = addressed(incoming, outgoing, accounts, self.environment, is_moved)
        except UsageError as error:
            refusal = self.turn_away(400, "provider_not_configured", str(error))
            return Reply(refusal if outgoing.provider else worded_for(request.envelope, refusal))
        drifts = () if self.replay.is_recording else self.replay.drifts_in(request)
        restored = self.replay.drift.by_position(drifts)
        return Live(incoming, request, outgoing, *self.begin_step(), caller, restored)

    def begin_step(self) -> tuple[int, int]:
        """The order and the start of a live call or tool. Raises TooLarge if the run is full."""
        assert self.journal is not None
        self.journal.check_room()
        self.claim(Began())
        self._live_steps += 1
        return self.journal.begin(), self._log.now_us()

    def _store(self, live: Live, response: Response) -> None:
        assert self.journal is not None
        first = live.saved
        sent = first.provider_request if first else self._changed(live.incoming, live.outgoing)
        live.saved = Call(
            order=live.order,
            start_us=live.start_us,
            duration_us=first.duration_us if first else self._log.now_us() - live.start_us,
            request=live.request,
            response=response,
            retry=live.incoming.retry,
            vendor=live.vendor,
            api_headers=api_headers(live.incoming.headers),
            provider_request=sent,
            provider_response=live.provider_response,
            restored_results=live.restored,
            dropped=live.outgoing.dropped,
            provider=live.caller.provider,
            inside=live.caller.inside,
        )
        self.journal.save(live.saved)
        if self.meter:
            self.meter.settle(live.key, live.saved)
        if self._rewriter and not first and response.ok:
            self._log.note_answer(live.saved)
            if (api := live.request.envelope.api).conversational:
                trail = Trail.of(live.request, api.read_answer(response))
                self._log.append(self.replay, WentLive(trail))

    def _changed(self, incoming: Incoming, outgoing: Rewritten) -> Request | None:
        """What the provider is sent, where that is not the agent's request."""
        path, body, _, _ = outgoing
        if body is incoming.body and path == incoming.path:
            return None
        return self.reader.read(incoming.upstream.name, incoming.method, path, body)


def _missed(decision: Decision) -> Serve | Refuse | None:
    if isinstance(decision, Forward) or (isinstance(decision, Serve) and decision.matched):
        return None
    return decision
