"""A replay as one server process holds it: a cache of rows that other processes move on too."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from urllib.parse import unquote

from playhead.compare.volatile import Volatile
from playhead.model.errors import ApiError, PlayheadError, RunEnded, StoreError, UsageError
from playhead.model.records import Call, Request, Response
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import MAX_DEPTH
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.providers.rendering import dialect_of
from playhead.providers.routes import route
from playhead.providers.translation import target_of
from playhead.replaying.edits import AnswerEdit, Plan, ResultEdit
from playhead.replaying.events import Event, Refuse, Serve, Served, WentLive
from playhead.replaying.machine import Replay
from playhead.replaying.provider_identity import Caller
from playhead.secrets.masker import Masker
from playhead.server.access import require
from playhead.server.bodies import check_depth, check_json_object
from playhead.server.definitions import decode_definition, provider_missing
from playhead.server.errors import NO_REPLAY, unauthorized
from playhead.server.settings import ServerSettings
from playhead.server.tapes import SharedTape, TapeCache
from playhead.session.fork_rewriter import ForkRewriter, Rewritten
from playhead.session.journal import Journal
from playhead.session.session import Incoming, Live, Reply, Session
from playhead.session.tool_routes import ToolRoutes
from playhead.session.upstreams import PROVIDERS, Upstream
from playhead.store.keys import Key
from playhead.store.lines import Follower
from playhead.store.replays import ReplayRow, Replays, WouldWait
from playhead.store.runs import OpenRun, Runs
from playhead.tape_files.writer import RunWriter

T = TypeVar("T")

_UPSTREAMS = {each.name: Upstream("", each.name, "", suffix=each.suffix) for each in PROVIDERS}
# Any other header may hold the project's key, or choose an account or an address.
_PASSED_ON = (
    b"accept",
    b"anthropic-beta",
    b"anthropic-version",
    b"content-type",
    b"idempotency-key",
    b"openai-beta",
    b"user-agent",
    b"x-goog-api-client",
    b"x-goog-upload-",
    b"x-stainless-",
)
_REFUSALS_KEPT = 1000
_RECORDS_PER_EVENT = 1024
_BODY_BYTES_KEPT = 2 * 1024 * 1024


class _MovedOn(Exception):
    """Another process claimed an event first, so the decision must be made again."""


class HostedSession(Session):
    def __init__(
        self,
        row: ReplayRow,
        runs: Runs,
        replays: Replays,
        tapes: TapeCache,
        settings: ServerSettings,
    ) -> None:
        self.row, self._runs, self._replays = row, runs, replays
        self.definition = definition = decode_definition(row.definition)
        self.events = 0
        self._limits = settings.limits
        self._lock = threading.Lock()
        self._caller = ""
        self._patient = True
        self._uncopied: dict[int, Served] = {}
        """The served steps whose copies this process has not read yet, by the copy's order."""
        if definition.reads and definition.shape and row.reads_pk:
            self._shared = tapes.get(runs, row.reads_pk, definition.reads, definition.shape)
        else:
            assert definition.writes is not None
            self._shared = SharedTape(Tape(definition.writes), ParseCache())
        tape, written = self._shared.tape, definition.writes
        edits: list[AnswerEdit | ResultEdit] = [*definition.answers, *definition.results]
        plan = Plan(tape, edits, definition.live_after) if written else None
        masker = Masker(settings.provider_keys(row.project) if written else {})
        super().__init__(
            replay=Replay(
                tape,
                loose=definition.mode == "loose",
                ignore=definition.ignore,
                plan=plan,
                masker=masker,
                volatile=Volatile(definition.volatile),
            ),
            reader=self._new_reader(),
            masker=masker,
            upstreams=_UPSTREAMS,
            accounts=settings.accounts.get(row.project, {}),
            environment=settings.environment,
            shell="http",
            fork_id=written.fork.id if written and written.fork else None,
        )
        if plan and written and row.writes_pk:
            segment = 1 + secrets.randbelow(2**31 - 1)
            self.writer = RunWriter(OpenRun(runs, row.writes_pk, segment), masker)
            self.journal = _SharedJournal(self, plan, written.start_ns)
            if written.fork:
                self.fork_rewriter = ForkRewriter(
                    tape, definition.overrides, self.reader.parse_cache
                )
                self._follower = Follower(row.writes_pk, self.reader.parse_cache)
        self.tools = ToolRoutes(self)

    def act(self, key: Key, action: Callable[[], T], patient: bool = True) -> T:
        """Run `action` on the current state. Unless `patient`, raises WouldWait for any lock
        and any long work."""
        require(key, "full" if self.definition.kept else "read")
        if not self._lock.acquire(blocking=patient):
            raise WouldWait
        try:
            self._caller, self._patient = key.id, patient
            while True:
                try:
                    result = action()
                except _MovedOn:
                    continue
                if self.journal:
                    # The next call may reach another process, which reads the copies as rows.
                    self.journal.close()
                return result
        finally:
            self._lock.release()

    def look(self, key: Key, view: Callable[[], T]) -> T:
        with self._lock:
            self._caller = key.id
            with suppress(RunEnded):
                self._catch_up()
            return view()

    def claim(self, event: Event | None) -> None:
        refusals = self.replay.refusals
        if isinstance(event, Refuse):
            self.drop_buffers()
            if len(refusals) >= _REFUSALS_KEPT or any(each.key == event.key for each in refusals):
                event = None
        if event and self._replays.claim(
            self.row.pk, self.events, event, self._caller, self._patient
        ):
            self._apply(event)
        elif self._catch_up() or event:
            raise _MovedOn

    def read(self, incoming: Incoming) -> Request:
        # A mebibyte of tiny messages would hold up the event loop for a second.
        self.reader.before_much = _go_on if self._patient else _leave_to_a_thread
        request = super().read(incoming)
        if not self._patient and not self.replay.is_routine(request):
            raise WouldWait
        envelope, depth = request.envelope, self._limits.max_body_depth
        # A run that was recorded with a broken body must still replay.
        if envelope.blob and envelope.api.conversational and not self._holds_broken_body():
            check_json_object(incoming.body, depth)
        elif envelope.blob or depth < MAX_DEPTH:
            check_depth(incoming.body, depth)
        return request

    def rewrite(self, request: Request, path: str, body: bytes) -> Rewritten | Response:
        self.claim(None)
        if self.fork_rewriter:
            self._restore_edits()
        return super().rewrite(request, path, body)

    def note_given(self, call: Call) -> None:
        """Every process's calls are read back from the store, so that they come in order."""

    def report(self, incoming: Incoming, response: Response, duration_us: int) -> None:
        """Take a call that the client made to its own provider."""
        if not self.replay.can_go_live:
            raise UsageError("This replay has no live point, so it takes no live calls.")
        self._limits.for_batch().spend_on(response.body)
        request = self.read(incoming)
        self.learn_credentials(incoming.headers, request)
        live = self.begin_live(incoming, request)
        if isinstance(live, Reply):
            raise UsageError("`rewrite` refuses this call, so it cannot be part of the fork.")
        live.start_us = max(live.start_us - duration_us, 0)
        self.answered(live, response)
        if self.writer.failure:
            raise self.writer.failure

    def begin_live(self, incoming: Incoming, request: Request) -> Reply | Live:
        self._limits.check_steps(self.events // (2 if self.fork_id else 1) + 1)
        return super().begin_live(incoming, request)

    async def commit(self, live: Live, response: Response) -> None:
        def answered() -> None:
            with self._lock:
                self._patient = True
                self.answered(live, response)

        # Shielded, so that an agent that hangs up cannot cancel it while it waits for a thread.
        await asyncio.shield(asyncio.to_thread(answered))

    def retry_writes(self) -> bool:
        """Whether steps are still waiting for the store."""
        if self.journal and self.writer.failure:
            with self._lock:
                self.writer.commit(at_once=True)
        return self.journal is not None and isinstance(self.writer.failure, StoreError)

    def went_live(self, event: WentLive) -> None:
        # The agent has paid for this answer, and gets it even if the replay is gone by now.
        with suppress(PlayheadError):
            while True:
                with suppress(_MovedOn):
                    self.claim(event)
                    return

    def drop_buffers(self) -> None:
        """Free what was kept only to read the next request faster."""
        if self.journal is None:
            self.reader = self._new_reader()
        else:
            # The writer knows messages by identity, so the pool that made them must stay.
            self.reader = RequestReader(self.reader.parse_cache, _BODY_BYTES_KEPT, self._limits)

    def _apply(self, event: Event) -> None:
        self.events += 1
        self.replay.apply(event)
        if self.fork_rewriter and isinstance(event, Served) and not event.attempt:
            self._uncopied[self.events * _RECORDS_PER_EVENT] = event

    def _follow(self) -> None:
        assert self.fork_rewriter is not None
        self.writer.commit()
        with self._runs.database.begin() as connection:
            records = self._follower.news(connection)
        for call in (record for record in records if isinstance(record, Call)):
            self.fork_rewriter.note(call)
        stored = self._follower.orders
        self._uncopied = {at: served for at, served in self._uncopied.items() if at not in stored}

    def _serve(self, serve: Serve, request: Request, caller: Caller) -> Reply:
        reply = super()._serve(serve, request, caller)
        if serve.again and self.fork_rewriter:
            # The first try may have failed because its server died before it stored the copy.
            self._follow()
            for order, served in self._uncopied.items():
                if served.step == serve.step.index:
                    self._copy_late(order, serve, request, reply.response)
        return reply

    def _restore_edits(self) -> None:
        """A copy carries its step's edits, and may have been lost with the server that made it."""
        self._follow()
        plan, edited = self.replay.plan, set[int]()
        assert plan is not None
        for order, served in self._uncopied.items():
            step = self.replay.tape.steps[served.step]
            if isinstance(step, ModelStep) and plan.edited_results(step):
                edited.add(order)
                self._copy_late(order, Serve(step, step.call), step.request, step.call.response)
        if edited:
            self._follow()
        if edited & self._uncopied.keys():
            raise StoreError("A replayed step that carries an edit could not be stored.")

    def _copy_late(self, order: int, serve: Serve, request: Request, response: Response) -> None:
        assert isinstance(self.journal, _SharedJournal)
        self.journal.reserved = order
        self.journal.copy_served(serve, request, response, Caller())

    def _holds_broken_body(self) -> bool:
        envelopes = (step.request.envelope for step in self.replay.tape.model_steps)
        return any(each.blob and each.api.conversational for each in envelopes)

    def _new_reader(self) -> RequestReader:
        return RequestReader(ParseCache(self._shared.parse_cache), _BODY_BYTES_KEPT, self._limits)

    def _forward(self, incoming: Incoming, request: Request) -> Reply | Live:
        if not self.definition.forwards:
            return Reply(self.refuse(Refuse("replay_live", request.envelope.api.name)))
        account = self.accounts.get(incoming.upstream.name)
        if account is None and self._is_translated(request):
            return self.begin_live(incoming, request)
        if account is None:
            raise provider_missing(self.row.project, incoming.upstream.name)
        path = route(incoming.method, incoming.path).path
        if {".", ".."} & set(unquote(path.partition("?")[0]).replace("\\", "/").split("/")):
            raise UsageError("A path with '.' or '..' segments is not forwarded.")
        headers = [each for each in incoming.headers if each[0].startswith(_PASSED_ON)]
        incoming = incoming._replace(
            upstream=account.upstream, path=path, headers=headers + account.credentials
        )
        return self.begin_live(incoming, request)

    def _is_translated(self, request: Request) -> bool:
        model, envelope = self.definition.overrides.model, request.envelope
        if model is None or envelope.blob or not envelope.api.conversational:
            return False
        return target_of(model, dialect_of(envelope), envelope.model).dialect is not envelope.api

    def _catch_up(self) -> bool:
        news = self._replays.news(self.row.pk, self.events, self._caller)
        if not news.key_is_valid:
            raise unauthorized()
        check_state(news.state)
        for event in news.events:
            self._apply(event)
        if news.state == "ended":
            raise RunEnded("The run that this replay writes has ended, and takes no more steps.")
        return bool(news.events)


def _go_on() -> None:
    pass


def _leave_to_a_thread() -> None:
    raise WouldWait


def check_state(state: str | None) -> None:
    if state is None:
        raise ApiError(404, "not_found", NO_REPLAY)
    if state == "erased":
        raise ApiError(
            410,
            "replay_erased",
            "A run that this replay held was removed or erased, so it was withdrawn.",
        )


class _SharedJournal(Journal):
    """Takes order and time from what all processes share: the events, and the wall clock."""

    def __init__(self, session: HostedSession, plan: Plan, start_ns: int) -> None:
        super().__init__(session.writer, plan)
        self._session = session
        self._last_order = -1
        self.reserved: int | None = None
        """The next record's order, if it stands in for a lost one."""
        replayed = [
            step.call.end_us
            for step in session.replay.tape.model_steps
            if not plan.is_live(step.index)
        ]
        self._start_us = start_ns // 1000 - max(replayed, default=0)

    def close(self) -> None:
        super().close()
        # This journal is closed after every call, and must not write them each time.
        self._inside_tools.clear()

    def now_us(self) -> int:
        return max(time.time_ns() // 1000 - self._start_us, 0)

    def next_order(self) -> int:
        order, self.reserved = self.reserved, None
        if order is not None:
            return order
        self._last_order = max(self._last_order + 1, self._session.events * _RECORDS_PER_EVENT)
        return self._last_order
