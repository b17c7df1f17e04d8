"""One agent's recording, replay or fork: requests in, replies or live calls out."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import structs

from playhead.model.errors import UsageError
from playhead.model.lineage import Trail
from playhead.model.messages import Answer
from playhead.model.records import Call, Request, Response
from playhead.model.tape import ToolStep
from playhead.providers.credentials import is_credential_header, secrets_within
from playhead.providers.dialect import MISSHAPEN
from playhead.providers.headers import api_headers
from playhead.providers.pricing import vendor_at
from playhead.providers.reader import RequestReader
from playhead.providers.renamed_answers import renamed
from playhead.providers.rendering import respond
from playhead.providers.routes import route
from playhead.providers.token_bounds import token_bounds
from playhead.replaying.events import Began, Decision, Event, Forward, Refuse, Serve, WentLive
from playhead.replaying.machine import Replay
from playhead.replaying.provider_identity import Caller
from playhead.secrets.masker import Masker, is_key_variable
from playhead.session.accounts import Account
from playhead.session.budget import Meter
from playhead.session.fork_rewriter import ForkRewriter, Rewritten
from playhead.session.journal import Journal
from playhead.session.refusals import Explanation, Shell, error_response, explain, refusal_response
from playhead.session.upstreams import DIRECT, Upstream, address_name, is_loopback, provider_name

Headers = list[tuple[bytes, bytes]]


class Incoming(NamedTuple):
    upstream: Upstream
    method: str
    path: str
    """Below the upstream's base URL, with the query."""
    headers: Headers
    body: bytes
    content_type: str = ""
    retry: bool = False
    inside: int | None = None
    """The order of the marked tool that made the call."""


class Reply(NamedTuple):
    response: Response
    recorded: Call | None = None
    """The call whose timing the reply can keep."""


class Miss(NamedTuple):
    """A request that matched no step."""

    request: Request
    decision: Serve | Refuse


@dataclass(slots=True)
class Live:
    """A call on its way to the provider."""

    incoming: Incoming
    request: Request
    outgoing: Rewritten
    order: int
    start_us: int
    caller: Caller
    vendor: str = ""
    provider_response: Response | None = None
    """Where the agent is given a translation of it."""
    saved: Call | None = None


@dataclass(eq=False, kw_only=True)
class Session:
    replay: Replay
    reader: RequestReader
    masker: Masker
    upstreams: dict[str, Upstream]
    accounts: Mapping[str, Account]
    """For the calls that are translated for another provider than the agent's."""
    environment: Mapping[str, str]
    """As it was before any variable was pointed at the gateway."""
    shell: Shell
    reference: str = ""
    paced: bool = False
    fork_id: str | None = None
    journal: Journal | None = None
    fork_rewriter: ForkRewriter | None = None
    meter: Meter | None = None
    misses: list[Miss] | None = None
    """A list, where they are to be kept."""
    calls_seen: int = 0
    key_variables: set[str] = field(default_factory=set)
    problems: dict[str, None] = field(default_factory=dict)
    """Calls that were turned away for a reason other than the tape, so are in no run."""
    outages: dict[str, None] = field(default_factory=dict)
    _credentials: set[bytes] = field(default_factory=set)
    _lost_edit: ToolStep | None = None

    def receive(self, incoming: Incoming) -> Reply | Live:
        self.calls_seen += 1
        request, caller = self.read(incoming), self._caller_of(incoming)
        decision = self.replay.decide(request, caller)
        if self.journal or _missed(decision):
            known = len(self.masker)
            self.learn_credentials(incoming.headers, request)
            if type(decision) is Refuse and len(self.masker) > known:
                decision = self.replay.decide(request, caller)
        if self.misses is not None and (miss := _missed(decision)):
            self.misses.append(Miss(request, miss))
        match decision:
            case Serve():
                return self._serve(decision, request, caller)
            case Forward():
                return self._forward(incoming, request)
            case Refuse():
                return Reply(self.refuse(decision))

    def read(self, incoming: Incoming) -> Request:
        upstream, method, path, _, body, content_type, *_ = incoming
        return self.reader.read(upstream.name, method, path, body, content_type)

    def claim(self, event: Event | None) -> None:
        """Move the replay on. Nothing may act on a decision before its event is claimed.

        Where several processes share a replay, this raises if another has moved it first. None
        stands for a decision that changes nothing, but must rest on the current state.
        """
        if event is not None:
            self.replay.apply(event)

    def refuse(self, refusal: Refuse) -> Response:
        self.claim(None if refusal.kind == "replay_live" else refusal)
        return refusal_response(refusal, self.replay, self.explain(refusal), self.fork_id)

    def explain(self, refusal: Refuse) -> Explanation:
        return explain(refusal, self.replay, self.shell, self.reference)

    def turn_away(self, status: int, kind: str, message: str) -> Response:
        self.problems[message] = None
        return error_response(status, kind, message)

    async def commit(self, live: Live, response: Response) -> None:
        self.answered(live, response)

    def answered(self, live: Live, response: Response) -> None:
        """Commit a live call. A stream that goes on after its last event is given again."""
        assert self.journal is not None
        first = live.saved
        sent = first.provider_request if first else self._changed(live.incoming, live.outgoing)
        live.saved = Call(
            order=live.order,
            start_us=live.start_us,
            duration_us=first.duration_us if first else self.journal.now_us() - live.start_us,
            request=live.request,
            response=response,
            retry=live.incoming.retry,
            vendor=live.vendor,
            api_headers=api_headers(live.incoming.headers),
            provider_request=sent,
            provider_response=live.provider_response,
            dropped=live.outgoing.dropped,
            provider=live.caller.provider,
            inside=live.caller.inside,
        )
        self.journal.save(live.saved)
        if self.meter:
            self.meter.settle(live.order, live.saved)
        if self.fork_rewriter and not first and response.ok:
            self.note_given(live.saved)
            api = live.request.envelope.api
            if api.conversational:
                self.went_live(WentLive(Trail.of(live.request, api.read_answer(response))))

    def note_given(self, call: Call) -> None:
        if self.fork_rewriter:
            self.fork_rewriter.note(call)

    def went_live(self, event: WentLive) -> None:
        self.claim(event)

    def rewrite(self, request: Request, path: str, body: bytes) -> Rewritten | Response:
        """What the provider should be sent, or the error to give the agent instead."""
        if self.fork_rewriter is None:
            return Rewritten(path, body)
        try:
            rewritten = self.fork_rewriter.rewrite(request, path, body)
        except UsageError as error:
            return self.turn_away(409, "provider_state", str(error))
        except MISSHAPEN:
            message = (
                f"The fork's changes cannot be applied to a {request.envelope.api.name} "
                "request that is not in that API's shape, so it was not sent."
            )
            return self.turn_away(400, "invalid_request", message)
        # Whatever the agent goes on to ask would rest on the result that the edit should replace.
        self._lost_edit = self._lost_edit or self.replay.lost_edit(
            request, self.fork_rewriter.applied
        )
        if step := self._lost_edit:
            message = (
                f"The edit of step {step.index} would not reach the model: the agent's next request"
                f" does not hold the result of {step.call.name} as a tool result. It was not sent."
                " Mark the tool with @playhead.tool, so that the agent itself gets the edit."
            )
            return self.turn_away(409, "edit_not_applied", message)
        return rewritten

    def begin_live(self, incoming: Incoming, request: Request) -> Reply | Live:
        assert self.journal is not None
        caller = self._caller_of(incoming)
        outgoing = self.rewrite(request, incoming.path, incoming.body)
        if isinstance(outgoing, Response):
            return Reply(outgoing)
        if outgoing.provider:
            if (account := self.accounts.get(outgoing.provider)) is None:
                message = f"The fork's model is one of {outgoing.provider}, which has no key here."
                return Reply(self.turn_away(400, "provider_not_configured", message))
            headers = account.headers(route("POST", outgoing.path).dialect.prompts.HEADERS)
            incoming = incoming._replace(upstream=account.upstream, headers=headers)
        self.claim(Began())
        order = self.journal.next_order()
        return Live(incoming, request, outgoing, order, self.journal.now_us(), caller)

    def _caller_of(self, incoming: Incoming) -> Caller:
        upstream = incoming.upstream
        if self.shell == "http":
            # A server has one address for each API, whichever provider the agent had called.
            return Caller(inside=incoming.inside, retry=incoming.retry)
        name = provider_name(upstream, [*self.upstreams.values()])
        recorded = self.replay.providers.recorded
        is_new_host = upstream.variable == DIRECT and bool(recorded) and name not in recorded
        is_new_host = is_new_host and not is_loopback(urlsplit(upstream.url).hostname or "")
        vendor = vendor_at(f"{upstream.url}/") if is_new_host else ""
        variable, address = f"${upstream.variable}", address_name(upstream.url)
        return Caller(name, variable, address, vendor, incoming.inside, incoming.retry)

    async def admit(self, live: Live) -> Response | None:
        """Waits for room under the cap. Gives the error for a call that must not be sent."""
        if self.meter is None:
            return None
        assert self.journal is not None
        sent = self._changed(live.incoming, live.outgoing) or live.request
        bounds = token_bounds(sent.envelope, live.outgoing.body)
        quote = self.meter.budget.quote(bounds, vendor_at(live.incoming.upstream.url))
        if refusal := await self.meter.admit(live.order, quote):
            # No SDK retries a 402.
            return self.turn_away(402, "spending_cap", f"{refusal} It was not sent.")
        live.start_us = self.journal.now_us()
        return None

    def _changed(self, incoming: Incoming, outgoing: Rewritten) -> Request | None:
        """What the provider is sent, where that is not the agent's request."""
        path, body, _, _ = outgoing
        if body is incoming.body and path == incoming.path:
            return None
        return self.reader.read(incoming.upstream.name, incoming.method, path, body)

    def _serve(self, serve: Serve, request: Request, caller: Caller) -> Reply:
        response = rendered = respond(serve, request.envelope)
        if self.replay.renaming and not serve.edit:
            response = renamed(response, request.envelope, self.replay.renaming.draft(serve.names))
        as_recorded = response is serve.call.response
        if serve.again:
            self.claim(None)
            return Reply(self._with_secrets(response), serve.call)

        def answer() -> Answer:
            return serve.step.answer if as_recorded else request.envelope.api.read_answer(response)

        event = self.replay.event(serve, request, answer, time.time_ns())
        is_renamed = response is not rendered
        self.claim(structs.replace(event, renamed=is_renamed, provider=caller.provider))
        if self.journal:
            copy = self.journal.copy_served(serve, request, response, caller)
            self.note_given(copy)
        return Reply(self._with_secrets(response), serve.call)

    def _with_secrets(self, response: Response) -> Response:
        body = self.masker.restore(response.body)
        return response if body is response.body else structs.replace(response, body=body)

    def _forward(self, incoming: Incoming, request: Request) -> Reply | Live:
        if not incoming.upstream.url:
            variable = incoming.upstream.variable
            message = f"This call is live, but {variable} is not set. Set it to the provider's URL."
            return Reply(self.turn_away(502, "provider_unreachable", message))
        return self.begin_live(incoming, request)

    def learn_credentials(self, headers: Headers, request: Request) -> None:
        for name, value in headers:
            if _carries_credential(name) and value not in self._credentials:
                self._credentials.add(value)
                self._learn(name.decode("latin-1"), value.decode("latin-1"))
        for secret, source in request.envelope.credentials.items():
            self._learn(source, secret)

    def _learn(self, source: str, value: str) -> None:
        secrets = secrets_within(source, value)
        for secret in secrets:
            self.masker.learn(source, secret)
        self.key_variables.update(
            name
            for name, held in self.environment.items()
            if held in secrets and is_key_variable(name)
        )


def _missed(decision: Decision) -> Serve | Refuse | None:
    if isinstance(decision, Forward) or (isinstance(decision, Serve) and decision.matched):
        return None
    return decision


@lru_cache(maxsize=256)
def _carries_credential(header: bytes) -> bool:
    return is_credential_header(header.decode("latin-1"))
