"""A session's outside calls: served, denied, or sent and recorded. HTTP and MCP both come here."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import structs

from playhead.compare.renaming import Renaming, texts_in
from playhead.model.limits import Limits
from playhead.model.records import Fate, OutsideCall, OutsideRequest, Response
from playhead.model.values import encode, parse
from playhead.replaying.events import Forward, OutsideMade
from playhead.replaying.outside import Deny, OutsideTrack, ServeOutside, is_named
from playhead.secrets.outside import hidden_request, hidden_response
from playhead.session.logins import Logins, Made, NoCredential
from playhead.session.mcp_calls import is_introduction
from playhead.session.refusals import Shell, allowing_text, error_response, option_text
from playhead.session.session import Session
from playhead.session.status import Denied


class OutsideReply(NamedTuple):
    response: Response
    recorded: OutsideCall | None = None
    denial: str = ""
    """Why the call was not sent, for a protocol that has errors of its own."""


class LiveOutside(NamedTuple):
    request: OutsideRequest
    """As it is stored."""
    order: int
    start_us: int
    inside: int | None


class OutsideRoutes:
    def __init__(self, session: Session, limits: Limits) -> None:
        self._session, self._limits = session, limits
        spec = session.spec
        self._track = OutsideTrack(session.replay, session.masker, spec.allow_writes)
        self._shell, tape = session.shell, session.replay.tape
        self.numbers = self._track.numbers
        self.logins = Logins(session, self._track.is_allowed)
        info = tape.info if spec.fork and not spec.repairs else spec.writes or tape.info
        self._captures, self._lacks_all = info.holds_writes, not info.captures_outside
        self._bypassed = {name.lower() for name in spec.bypass}
        with suppress(ValueError):
            # Playhead's own server is no part of the agent's world.
            self._bypassed.add(urlsplit(session.environment.get("PLAYHEAD_URL", "")).netloc.lower())
        self.is_between_blocks = False
        """This session keeps nothing. As a recording it passes calls on; as a replay it refuses."""
        self.introductions = 0
        """How many of the calls opened a shared MCP connection, or listed what its server has."""
        session.unasked_writes = lambda: self._track.unasked_writes if self._captures else []
        session.replay.apply_outside = self._apply

    def act_for(self, shell: Shell, allow_writes: list[str]) -> None:
        """On a server, these are the choice of whoever has attached the agent."""
        self._shell, self._track.allowed = shell, tuple(allow_writes)

    def _apply(self, event: OutsideMade) -> None:
        replay, seen = self._session.replay, self._session.seen
        if event.denied:
            seen.denied[Denied(event.fate, *event.denied)] += 1
            seen.outside -= Counter(live=event.was_live)
            return
        seen.outside[event.fate] += 1
        if event.call is not None:
            self._track.spend(call := replay.tape.outside[event.call])
            if replay.renaming:
                replay.renaming.settle(event.names, _texts_of(call.response))

    @property
    def is_idle(self) -> bool:
        """It only passes calls on."""
        return self.is_between_blocks and self._session.replay.is_recording

    def passes(self, target: str) -> bool:
        """The calls to this host or MCP server are to be left alone."""
        return not self._captures or self.is_bypassed(target)

    def is_bypassed(self, target: str) -> bool:
        return is_named(target, self._bypassed)

    def receive(
        self, asked: OutsideRequest, inside: int | None = None
    ) -> OutsideReply | LiveOutside:
        """`asked` still has its credentials, so that the tape's markers can be checked."""
        if moved := self._session.moved_root:
            query, body = parse(moved.as_recorded(encode([asked.query, asked.body])), exact=True)
            asked = structs.replace(asked, query=query, body=body)
        match self._decide(asked):
            case ServeOutside() as serve:
                return self._serve(serve, inside)
            case Forward():
                self._session.claim(OutsideMade("live"))
                return self._begin(asked, inside)
            case Deny() as deny:
                return self._deny(asked, deny, inside)

    def _decide(self, asked: OutsideRequest) -> ServeOutside | Forward | Deny:
        session = self._session
        # A client must be able to connect before its first test.
        if self.is_between_blocks and asked.protocol == "mcp" and is_introduction(asked.method):
            return Forward()
        decision = self._track.decide(asked)
        # A server's fork of such a run has the reads that it made.
        if self._lacks_all and not asked.writes and isinstance(decision, Deny):
            return Forward()
        is_new_write = session.spec.repairs and asked.writes and isinstance(decision, Forward)
        return Deny("withheld") if is_new_write and not self._track.is_allowed(asked) else decision

    def noted(self, made: Made, reply: OutsideReply) -> OutsideReply:
        """Call it before the agent has a reply, whose markers it may send in a live call."""
        if reply.recorded is None or reply.denial:
            return reply
        return reply._replace(response=self.logins.note(made, reply.recorded, reply.response))

    async def clear(self, made: Made, live: LiveOutside | None = None) -> OutsideReply | None:
        """For a live call with markers. None if `logins.filled` now replaces them all.

        Only the agent's machine sees them: on a server, every credential is a marker.
        """
        try:
            await self.logins.renew(made)
        except NoCredential as cause:
            name = self._session.masker.mask_text(made.asked.name)
            self._session.seen.problems[str(cause)] = None
            self._session.claim(withheld_for_marker(name))
            message = _denial("withheld", name)
            response = error_response(403, "outside_withheld", message)
            if live:
                self.save(live, response, "withheld")
            return OutsideReply(response, None, message)
        return None

    def save(self, live: LiveOutside, response: Response, fate: Fate = "answered") -> OutsideCall:
        """Call it before the agent has the end of the answer."""
        journal = self._session.journal
        duration_us = max(journal.now_us() - live.start_us, 0) if journal else 0
        return self._keep(self._call(live, response, fate, duration_us))

    def _call(
        self, live: LiveOutside, response: Response, fate: Fate, duration_us: int
    ) -> OutsideCall:
        if moved := self._session.moved_root:
            response = structs.replace(response, body=moved.as_recorded(response.body))
        return OutsideCall(
            order=live.order,
            start_us=live.start_us,
            duration_us=duration_us,
            request=live.request,
            response=hidden_response(response, self._session.masker, live.request.address),
            fate=fate,
            inside=live.inside,
        )

    def _keep(self, call: OutsideCall) -> OutsideCall:
        if (journal := self._session.journal) and not self.is_between_blocks:
            journal.save(call)
        return call

    def as_seen(self, answer: bytes) -> bytes:
        """No answer, live or recorded, may lead the agent out of its copy of the workspace."""
        moved = self._session.moved_root
        return moved.as_seen(answer) if moved else answer

    def note(self, asked: OutsideRequest, response: Response) -> OutsideCall:
        """Record what has happened already, so that there is nothing to decide."""
        call = self._call(self._begin(asked, None), response, "answered", 0)
        # What the tape has already is no reason to write it again.
        is_known = self._track.holds(call.request)
        return self._keep(structs.replace(call, source="recorded") if is_known else call)

    def _begin(self, asked: OutsideRequest, inside: int | None) -> LiveOutside:
        journal = self._session.journal
        request = hidden_request(asked, self._session.masker)
        order, now = (journal.next_order(), journal.now_us()) if journal else (0, 0)
        return LiveOutside(request, order, now, inside)

    def _serve(self, serve: ServeOutside, inside: int | None) -> OutsideReply:
        session, call = self._session, serve.call
        response = call.response
        if renaming := session.replay.renaming:
            response = _renamed(response, renaming.draft(serve.names))
        session.claim(OutsideMade("served", self.numbers[call], serve.names))
        if session.journal:
            session.journal.copy_outside(structs.replace(call, inside=inside))
        denial = "" if call.was_sent else _denial(call.fate, call.request.name)
        body = self.as_seen(session.masker.restored(response.body))
        return OutsideReply(structs.replace(response, body=body), call, denial)

    def _deny(self, asked: OutsideRequest, deny: Deny, inside: int | None) -> OutsideReply:
        session = self._session
        mask = session.masker.mask_text
        denied = Denied(deny.fate, mask(asked.name), mask(self._reason(asked, deny)))
        if session.spec.repairs:
            # The error that the agent gets must not become part of its tape.
            session.seen.problems[f"Playhead {denied}"] = None
        if deny.divergence and session.spec.compares_results:
            # Its explanation quotes the request, so it must come from one without credentials.
            hidden = self._track.decide(hidden_request(asked, session.masker))
            session.claim((isinstance(hidden, Deny) and hidden.divergence) or deny.divergence)
        session.claim(OutsideMade(deny.fate, denied=(denied.name, denied.reason)))
        message = _denial(deny.fate, denied.name)
        response = error_response(403, f"outside_{deny.fate}", message)
        if session.journal:
            self.save(self._begin(asked, inside), response, deny.fate)
        return OutsideReply(response, None, message)

    def _reason(self, asked: OutsideRequest, deny: Deny) -> str:
        option = partial(option_text, self._shell)
        if deny.cause == "too_large":
            return (
                f"its answer was larger than {self._limits.max_download_mib} MiB, and was not kept."
                f" Raise PLAYHEAD_MAX_DOWNLOAD_MIB and record again, or use"
                f" {option('bypass', asked.target)}."
            )
        if asked.method == "CONNECT":
            return (
                "Playhead cannot record such a connection. To leave it alone, use"
                f" {option('bypass', asked.target)}."
            )
        cause = "the tape has no such call"
        if deny.cause == "repeated":
            cause = "the agent made this write more often than the tape has it"
        elif self._lacks_all:
            cause = "it is a write, and a run that a server or a trace made has no outside calls"
        allowing = allowing_text(self._shell, asked.scope, self._session.spec.repairs)
        if self._session.spec.repairs:
            anew = "`--tape=all`" if self._session.shell == "python" else "`playhead record`"
            return f"{cause}. To send it, {allowing}, or record anew with {anew}."
        if deny.fate == "withheld":
            return f"{cause}. To send it, {allowing}."
        return f"{cause}. Record again, or leave it alone with {option('bypass', asked.target)}."


def withheld_for_marker(name: str) -> OutsideMade:
    denied = name, "it carries a marker for a credential."
    return OutsideMade("withheld", denied=denied, was_live=True)


def _denial(fate: Fate, name: str) -> str:
    """The model may read this, so it says nothing of flags."""
    return f"Playhead {fate} {name}. It was not sent."


def _texts_of(response: Response) -> list[str]:
    text = response.body.decode(errors="replace")
    try:
        return list(texts_in(parse(response.body)))
    except ValueError:
        return [text]


def _renamed(response: Response, renaming: Renaming) -> Response:
    try:
        return structs.replace(response, body=renaming.apply(response.body.decode()).encode())
    except UnicodeError:
        return response
