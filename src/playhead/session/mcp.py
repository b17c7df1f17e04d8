"""A session's MCP traffic, apart from how it travels: what is served, sent and recorded."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from itertools import count
from urllib.parse import SplitResult

from msgspec import structs

from playhead.compare.mismatch import Comparer
from playhead.compare.walker import first
from playhead.model.limits import MIB, Limits
from playhead.model.records import JSON_HEADERS, OutsideCall, OutsideRequest, Response
from playhead.model.values import JsonObject, encode, fingerprint, parse
from playhead.secrets.sent_markers import Outgoing
from playhead.session import mcp_calls as calls
from playhead.session.logins import Made, SendAgain
from playhead.session.mcp_calls import Client, Message, Recording, part
from playhead.session.mcp_servers import RandomPorts, StdioServers, http_server
from playhead.session.outside import LiveOutside, OutsideReply, OutsideRoutes
from playhead.session.session import Session
from playhead.session.status import Denied

EXITED = "notifications/playhead/exited"
"""Stands on the tape for a server that ended by itself between two requests."""

# The server's own requests whose reply decides what it does next.
_QUESTIONS = ("sampling/createMessage", "elicitation/create")
# How long after its recorded moment a client has to cancel again.
_CANCEL_GRACE_S = 1.0


class McpRoutes:
    """What the connections of one session share."""

    def __init__(self, session: Session, outside: OutsideRoutes, limits: Limits) -> None:
        self.session, self.outside = session, outside
        self.limit = limits.max_download_mib * MIB
        self.read_only: defaultdict[str, set[str]] = defaultdict(set)
        self.following: defaultdict[OutsideCall, list[OutsideCall]] = defaultdict(list)
        """The notifications that a server sent after a call, and before its next one."""
        self.recordings: set[Recording] = set()
        self.waiting: dict[object, Playback] = {}
        """By the id under which a server's recorded request was put to the client."""
        self.stdio_servers = StdioServers(session)
        self._ports = RandomPorts(session.replay.tape.outside)
        self.guests: dict[Connection, None] = {}
        """The shared connections that this run needs."""
        self.introduced: set[tuple[str, bytes]] = set()
        """By server, which of their introductions were made during this run."""
        self.numbers = count(1)
        self._streams: set[str] = set()
        last: dict[str, OutsideCall] = {}
        listings: dict[tuple[str, bytes], None] = {}
        final = max((step.call.order for step in session.replay.tape.model_steps), default=0)
        for call in session.replay.tape.outside:
            target, method = call.request.target, call.request.method
            if call.request.protocol != "mcp":
                continue
            if not method.startswith("notifications/"):
                last[target] = call
            # An agent may end its servers by a signal, long after their last call.
            elif target in last and (
                method != EXITED or not last[target].order < final < call.order
            ):
                self.following[last[target]].append(call)
            if method == calls.STREAM:
                self._streams.add(target)
            elif method == "tools/list":
                listings[target, call.response.body] = None
        for target, body in listings:
            self.learn_tools(target, body)

    def name_at(self, url: SplitResult) -> str:
        name = http_server(url, self.session.masker)[0]
        return name if self.outside.passes(name) else self._ports.recorded_name(name)

    def has_stream(self, url: SplitResult) -> bool:
        """The tape knows this URL as that of an HTTP+SSE server."""
        name = http_server(url, self.session.masker)[0] if self._streams else ""
        return self._ports.is_recorded(name, self._streams)

    def learn_tools(self, server: str, listing: bytes) -> None:
        calls.note_read_only(self.read_only[server], listing)

    def close(self) -> None:
        for recording in list(self.recordings):
            recording.finish({}, "agent")
        for guest in self.guests if self.session.journal else ():
            assert guest.name_in is not None
            name = guest.name_in(self)
            for key, call in guest.introductions.items():
                if (name, key) not in self.introduced:
                    self.introduced.add((name, key))
                    self.outside.note(structs.replace(call.request, target=name), call.response)


class Connection:
    """One client's connection to one server."""

    def __init__(
        self, routes: McpRoutes, name: str, query: JsonObject, notify: Callable[[Message], None]
    ) -> None:
        """`notify` gives the client a recorded notification that belongs to no request."""
        self.routes, self.name, self._query, self._notify = routes, name, query, notify
        self.is_live = routes.session.replay.is_recording
        """The client's messages reach the real server."""
        self.setup: list[Message] = []
        """What the real server has missed, and needs before its first request."""
        self.live: dict[object, Recording] = {}
        self.playing: dict[object, Playback] = {}
        self.listen_id: object = None
        self.name_in: Callable[[McpRoutes], str] | None = None
        """Set if it is shared, and so goes on from one session to the next."""
        self.introductions: dict[bytes, OutsideCall] = {}
        """Its handshake and listings. A client asks once, in whichever test comes first, so the
        tape of each test that shares the connection needs them."""

    def follow(self, routes: McpRoutes) -> None:
        if routes is not self.routes and self.name_in:
            for playback in list(self.playing.values()):
                playback.stop()
            self.routes, self.name = routes, self.name_in(routes)
            for call in self.introductions.values():
                if call.request.method == "tools/list":
                    routes.learn_tools(self.name, call.response.body)

    def note_stream(self) -> None:
        opened = OutsideRequest("mcp", self.name, calls.STREAM)
        self._remember(self.routes, self.routes.outside.note(opened, Response(200)))

    def _remember(self, routes: McpRoutes, call: OutsideCall) -> None:
        asked = call.request
        if self.name_in and calls.is_introduction(asked.method) and not call.response.cut:
            key = fingerprint([asked.method, asked.address, asked.body])
            self.introductions[key] = call
            routes.introduced.add((asked.target, key))
            routes.outside.introductions += asked.method != calls.STREAM

    def request(
        self,
        message: Message,
        client: Client,
        outgoing: Outgoing,
        send_again: SendAgain,
        inside: int | None = None,
    ) -> "Playback | Recording":
        """The caller starts a playback, or clears and sends the request and feeds its recording."""
        routes = self.routes
        if message["method"] == calls.LISTEN:
            self.listen_id = message["id"]
        if message["method"] == "ping":
            # A client pings by the clock, so the tape has no place for it.
            if self.is_live and routes.session.spec.is_live:
                self.live[message["id"]] = ping = Recording(message, self._forget)
                return ping
            pong = OutsideReply(Response(200, body=b'{"result":{}}'))
            return Playback(self, message, "", pong, client)
        if self.name_in:
            routes.guests[self] = None
        is_read_only = routes.read_only[self.name].__contains__
        asked = calls.outside_request(self.name, self._query, message, is_read_only)
        outcome = routes.outside.receive(asked, inside)
        made = Made(asked, outgoing, send_again)
        if isinstance(outcome, OutsideReply):
            if outcome.recorded and not outcome.denial:
                routes.outside.noted(made, outcome)
                self._remember(routes, outcome.recorded)
            return Playback(self, message, asked.name, outcome, client)
        save = partial(self._save, routes, outcome)
        self.live[message["id"]] = recording = Recording(message, save)
        routes.recordings.add(recording)
        if routes.outside.logins.are_needed_by(outgoing):
            recording.clear = partial(self._clear, routes, made, outcome, recording)
        return recording

    async def _clear(
        self, routes: McpRoutes, made: Made, live: LiveOutside, recording: Recording
    ) -> Message | None:
        if (reply := await routes.outside.clear(made, live)) is None:
            return None
        recording.is_saved = True
        routes.recordings.discard(recording)
        self._forget(recording, reply.response)
        return calls.answer_to(recording.request, calls.failure(recording.request, reply.denial))

    def from_client(self, message: Message) -> bool:
        """Take a notification or a reply. True if it is for the real server."""
        method = message.get("method")
        if method is None:
            if playback := self.routes.waiting.pop(message.get("id"), None):
                playback.take_reply(message)
                return False
            for recording in self.live.values():
                if event := recording.asked.pop(message.get("id"), None):
                    is_kept = event["method"] in _QUESTIONS
                    event["reply"] = calls.outcome_of(message) if is_kept else {}
        elif method == calls.CANCELLED:
            cancelled = part(message, "params").get("requestId")
            if isinstance(cancelled, str | int) and cancelled in self.playing:
                self.playing[cancelled].stop()
                return False
            if isinstance(cancelled, str | int) and cancelled in self.live:
                self.live[cancelled].finish({}, "agent")
        elif not method.startswith("notifications/"):
            # With no id it cannot be answered, yet a server might act on it.
            return self.routes.session.replay.is_recording
        elif method == "notifications/initialized" and not self.is_live:
            self.setup.append(message)
        return self.is_live

    def from_server(self, message: Message, owner: Recording | None = None) -> None:
        """Call it before the client has the message. `owner` is the request on whose stream."""
        method = message.get("method", "")
        if owner is None or owner.is_saved:
            owner = self._owner(message)
        if owner:
            owner.add(message)
        elif method == EXITED or method.endswith(("/list_changed", "/updated", "/status")):
            body = encode(calls.stored_event(message))
            asked = OutsideRequest("mcp", self.name, method)
            self.routes.outside.note(asked, Response(200, JSON_HEADERS, body))

    def served(self, request: Message, call: OutsideCall) -> None:
        if request["method"] in calls.SETUP and not self.is_live:
            self.setup.append(request)
        journal = self.routes.session.journal
        for notification in self.routes.following.pop(call, ()):
            if journal:
                journal.copy_outside(notification)
            event = part(parse(self.routes.outside.as_seen(notification.response.body), exact=True))
            self._notify({"jsonrpc": "2.0", **calls.for_subscription(event, self.listen_id)})

    def _owner(self, message: Message) -> Recording | None:
        method = message.get("method")
        if method is None:
            return self.live.get(message.get("id"))
        recordings = [each for each in self.live.values() if each.request["method"] != "ping"]
        if method == calls.PROGRESS:
            token = part(message, "params").get("progressToken")
            return next((r for r in recordings if calls.progress_token(r.request) == token), None)
        listens = method == calls.ACKNOWLEDGED
        # Nothing else names its request. The one that has run longest is the likeliest.
        return next(
            (r for r in recordings if (r.request["method"] == calls.LISTEN) == listens), None
        )

    def _forget(self, recording: Recording, _response: Response) -> None:
        if self.live.get(recording.request["id"]) is recording:
            del self.live[recording.request["id"]]

    def _save(
        self, routes: McpRoutes, live: LiveOutside, recording: Recording, response: Response
    ) -> None:
        routes.recordings.discard(recording)
        self._forget(recording, response)
        if live.request.method == "tools/list":
            routes.learn_tools(self.name, response.body)
        if len(response.body) > routes.limit:
            routes.outside.save(live, structs.replace(response, body=b""), "too_large")
        else:
            self._remember(routes, routes.outside.save(live, response))


class Playback:
    """An answer from the tape, or a denial. It pauses where the server waited for the client."""

    def __init__(
        self,
        connection: Connection,
        request: Message,
        name: str,
        reply: OutsideReply,
        client: Client,
    ) -> None:
        self._connection, self._request, self._client = connection, request, client
        self._name = name
        self.reply = reply
        self._stored: Message = {}
        self._before: deque[Message] = deque()
        self._question: Message = {}
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._connection.playing[self._request["id"]] = self
        response = self.reply.response
        if self.reply.denial:
            self._fail(self.reply.denial)
        elif response.status != 200:
            self._fail(f"The server answered with HTTP status {response.status}.")
        else:
            try:
                self._stored = part(parse(response.body, exact=True))
            except ValueError as error:
                message = f"The recorded answer to {self._name} cannot be read: {error}."
                session = self._connection.routes.session
                session.seen.problems[session.masker.mask_text(message)] = None
                self._fail(message)
                return
            self._before.extend(self._stored.get("before", ()))
            self._advance()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._stored, self._question = {}, {}
        if self._connection.playing.get(self._request["id"]) is self:
            del self._connection.playing[self._request["id"]]

    def take_reply(self, message: Message) -> None:
        question, self._question = self._question, {}
        if not question:
            return
        session = self._connection.routes.session
        if question["method"] in _QUESTIONS:
            renaming = session.replay.renaming
            compare = Comparer(session.masker, renaming and renaming.draft())
            if first(compare.values("reply", question["reply"], calls.outcome_of(message))):
                name = session.masker.mask_text(self._name)
                cause = f"the agent replied otherwise to the server's {question['method']}"
                session.seen.denied[Denied("refused", name, f"{cause}. Record again.")] += 1
                self._fail(f"Playhead refused {name}: {cause}. It was not sent.")
                return
        self._advance()

    def _advance(self) -> None:
        routes = self._connection.routes
        while self._before:
            event = self._before.popleft()
            message = {
                "jsonrpc": "2.0",
                **calls.for_subscription(event, self._connection.listen_id),
            }
            if event["method"] == calls.PROGRESS:
                if (token := calls.progress_token(self._request)) is None:
                    continue
                message["params"] = event["params"] | {"progressToken": token}
            elif "id" in event:
                # A real server that starts later must not choose the same id.
                message["id"] = f"playhead-{next(routes.numbers)}"
                routes.waiting[message["id"]] = self
                if message.pop("reply", None) is not None:
                    self._question = event
            self._client.send(message)
            if self._question:
                return
        self._end()

    def _end(self) -> None:
        response, recorded = self.reply.response, self.reply.recorded
        if response.cut == "provider":
            self.stop()
            self._client.hang_up(response)
        elif response.cut and recorded:
            text = "The agent gave up on this call when it was recorded, so the tape has no answer."
            seconds = recorded.duration_us / 1e6 + _CANCEL_GRACE_S
            self._timer = asyncio.get_running_loop().call_later(seconds, self._fail, text)
        else:
            if outcome := calls.outcome_of(self._stored):
                self.stop()
                self._client.send(calls.answer_to(self._request, outcome))
            if recorded:
                self._connection.served(self._request, recorded)

    def _fail(self, text: str) -> None:
        self.stop()
        self._client.send(calls.answer_to(self._request, calls.failure(self._request, text)))
