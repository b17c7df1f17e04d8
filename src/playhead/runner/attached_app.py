"""The embedded proxy for an agent of a server's replay. It asks the server what to do."""

from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import structs

from playhead.api import bodies as api
from playhead.api.client import Client
from playhead.hooks.routing import lower_case
from playhead.model.errors import PlayheadError
from playhead.model.limits import Limits
from playhead.model.records import Fate, OutsideCall, OutsideRequest, Response
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.providers.headers import FORWARDED_HEADERS
from playhead.providers.registry import provider_named
from playhead.replaying.provider_identity import ProviderMap
from playhead.secrets.outside import hidden_request
from playhead.session.outside import LiveOutside, OutsideReply, OutsideRoutes
from playhead.session.routing import Incoming
from playhead.session.session import Session
from playhead.tape_files.files import compact_lines
from playhead.transport.addresses import guess_root
from playhead.transport.app import SessionApp, provider_call
from playhead.transport.asgi import Receive, Received, Scope, Send, header
from playhead.transport.playback import send_whole

# The prefixes of a model call's headers that the server gets. Any other may hold a provider's key.
_FOR_SERVER = (*FORWARDED_HEADERS, b"content-", b"transfer-encoding", b"x-stainless-")
NO_KEY = "playhead-masked-project-key"
"""What any host but the server gets in place of the project's key."""


class Hosted(NamedTuple):
    """The replay on its server."""

    client: Client
    id: str
    key: str
    shell: Literal["cli", "python"]
    told: api.Attachment


class AttachedApp(SessionApp):
    def __init__(self, session: Session, base_url: str, limits: Limits, hosted: Hosted) -> None:
        super().__init__(session, base_url, limits)
        self.outside = _AskingOutside(session, limits, hosted)
        self._hosted, self._knows_harness = hosted, False

    async def handle_proxied(
        self, url: str, inside: int | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        if url.lower().startswith(f"{self._hosted.client.url.lower()}/"):
            await self._pass_on(url, scope, receive, send)
            return
        # The providers' key variables hold the project's key, and tools and tracers read them too.
        key, no_key = self._hosted.key.encode(), NO_KEY.encode()
        scope["headers"] = [(name, value.replace(key, no_key)) for name, value in scope["headers"]]
        scope["query_string"] = scope["query_string"].replace(key, no_key)
        url = url.replace(self._hosted.key, NO_KEY)
        await super().handle_proxied(url, inside, scope, receive, send)

    async def handle(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        """A model call comes here only if its client has an address of its own."""
        unread = Received(b"", "", False, False)
        call = provider_call(self.session.routing.upstreams, path, scope, unread)
        if call is None:
            await super().handle(path, scope, receive, send)
        elif header(scope, b"upgrade").lower() == b"websocket":
            message = (
                f"A model call to {call.upstream.host} was not sent: a server's replay takes no"
                " WebSocket. Use `playhead replay`."
            )
            await send_whole(self.session.turn_away(400, "not_recorded", message), send)
        else:
            await self._pass_on(*self._leading_on(call, scope), receive, send)

    async def _pass_on(self, url: str, scope: Scope, receive: Receive, send: Send) -> None:
        with self.in_flight():
            await self.proxy.relay.pass_on(urlsplit(url), scope, receive, send)

    def _has_harness(self) -> bool:
        """Any other agent's call to its provider would go live without the fork's edits."""
        hosted = self._hosted
        if self.session.spec.is_live and not (hosted.told.forwards or self._knows_harness):
            with suppress(PlayheadError):
                self._knows_harness = hosted.client.news(hosted.id, 0).has_harness
        return self._knows_harness

    def _leading_on(self, call: Incoming, scope: Scope) -> tuple[str, Scope]:
        hosted, target = self._hosted, call.upstream.target(call.path)
        if self._has_harness():
            return target, scope
        provider = provider_named(call.upstream.name) or provider_named(
            guess_root(call.method, target, lower_case(call.headers))[0]
        )
        assert provider is not None
        path, _, query = call.path.partition("?")
        query = "&".join(each for each in query.split("&") if not each.startswith("key="))
        lines = [line for line in scope["headers"] if line[0].startswith(_FOR_SERVER)]
        lines.append((b"authorization", f"Bearer {hosted.key}".encode()))
        lines.append(self.session.routing.caller(call, ProviderMap(())).as_header())
        url = f"{hosted.client.url}/v1/replays/{hosted.id}/{provider.name}{provider.suffix}{path}"
        return url + (query and f"?{query}"), {**scope, "headers": lines}


class _AskingOutside(OutsideRoutes):
    def __init__(self, session: Session, limits: Limits, hosted: Hosted) -> None:
        super().__init__(session, limits)
        self._hosted = hosted

    def receive(
        self, asked: OutsideRequest, inside: int | None = None
    ) -> OutsideReply | LiveOutside:
        session, hosted = self._session, self._hosted
        # The server compares markers. Matching here first gives each credential the tape's own.
        self._track.decide(asked)
        request = hidden_request(asked, session.masker)
        unanswered = OutsideCall(
            order=0, start_us=0, duration_us=0, request=request, response=Response(None)
        )
        body = api.OutsideAsked(
            self._as_file(unanswered), hosted.shell, list(session.spec.allow_writes)
        )
        try:
            answer = hosted.client.ask_outside(hosted.id, body)
        except PlayheadError as error:
            message = session.masker.mask_text(f"{asked.name} was not sent. {error}")
            return OutsideReply(session.turn_away(403, "outside_refused", message), None, message)
        if answer.ticket:
            return LiveOutside(request, answer.ticket.order, answer.ticket.start_us, None)
        assert answer.response is not None
        restored = session.masker.restored(answer.response.body)
        recorded = None if answer.call is None else session.replay.tape.outside[answer.call]
        response = structs.replace(answer.response, body=restored)
        return OutsideReply(response, recorded, answer.denial)

    def save(self, live: LiveOutside, response: Response, fate: Fate = "answered") -> OutsideCall:
        call, hosted = super().save(live, response, fate), self._hosted
        if hosted.told.fork:
            ticket = api.OutsideTicket(live.order, live.start_us)
            try:
                hosted.client.add_outside(hosted.id, api.OutsideDone(ticket, self._as_file(call)))
            except PlayheadError as error:
                message = f"{call.request.name} was sent, but is not in the fork. {error}"
                self._session.seen.problems[self._session.masker.mask_text(message)] = None
        return call

    def _as_file(self, call: OutsideCall) -> str:
        return b"".join(compact_lines(Tape(new_run(None), [call]), self._session.masker)).decode()
