"""A session as one server process holds it, behind the checks of a key and of a body."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from playhead.model.errors import PlayheadError, RunEnded, StoreError
from playhead.model.limits import check_values
from playhead.model.records import Call, OutsideCall, Request, Response
from playhead.model.tape import ModelStep, Tape
from playhead.model.values import MAX_DEPTH
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.replaying.events import OutsideKept, Stuck
from playhead.secrets.masker import Masker
from playhead.server.access import require
from playhead.server.bodies import check_depth, check_json_object
from playhead.server.definitions import HostedSpec, decode_spec
from playhead.server.event_log import SqlEventLog
from playhead.server.forwarding import ServerRouting
from playhead.server.settings import ServerSettings
from playhead.server.tapes import SharedTape, TapeCache
from playhead.session.outside import LiveOutside, OutsideRoutes, withheld_for_marker
from playhead.session.routing import Incoming
from playhead.session.session import Live, LoadedRun, Reply, Session
from playhead.session.status import Status
from playhead.session.tool_routes import ToolRoutes
from playhead.store.keys import Key
from playhead.store.lines import Follower
from playhead.store.replays import ReplayRow, Replays, WouldWait
from playhead.store.runs import OpenRun, Runs
from playhead.tape_files.writer import RunWriter

T = TypeVar("T")

_BODY_BYTES_KEPT = 2 * 1024 * 1024


class HostedReplay:
    def __init__(
        self,
        row: ReplayRow,
        runs: Runs,
        replays: Replays,
        tapes: TapeCache,
        settings: ServerSettings,
    ) -> None:
        self.row, self._runs, self._limits = row, runs, settings.limits
        self._tapes = tapes
        self.used_at = time.monotonic()
        self.relaying = 0
        """How many of its live calls this process has under way."""
        self.spec = spec = decode_spec(row.definition)
        if spec.reads and spec.shape and row.reads_pk:
            self._shared = tapes.get(runs, row.reads_pk, spec.reads, spec.shape)
        else:
            assert spec.writes is not None
            self._shared = SharedTape(Tape(spec.writes), ParseCache())
        self.tape = self._shared.tape
        masker = Masker(settings.provider_keys(row.project) if spec.writes else {})
        reader = self._new_reader(ParseCache(self._shared.parse_cache))
        self._writer = self._follower = None
        if spec.writes and row.writes_pk:
            segment = 1 + secrets.randbelow(2**31 - 1)
            self._writer = RunWriter(OpenRun(runs, row.writes_pk, segment), masker)
            self._follower = Follower(row.writes_pk, reader.parse_cache) if spec.fork else None
        read_copies = self._read_copies if self._follower else None
        start_us = spec.writes.start_ns // 1000 if spec.writes else 0
        replayed_us = _replayed_us(spec, self.tape)
        self._log = SqlEventLog(replays, row.pk, self._limits, start_us, replayed_us, read_copies)
        self.session = Session(
            spec,
            LoadedRun(self.tape, self._shared.parse_cache),
            log=self._log,
            routing=ServerRouting(row.project, spec, settings.accounts.get(row.project, {})),
            reader=reader,
            masker=masker,
            environment=settings.environment,
            limits=self._limits,
            shell="http",
            writer=self._writer,
        )
        self.tools = ToolRoutes(self.session)
        self.outside = OutsideRoutes(self.session, self._limits)
        self.session.end_agent = lambda: self._log.append(self.session.replay, Stuck())

    @property
    def write_failure(self) -> PlayheadError | None:
        return self._writer.failure if self._writer else None

    @property
    def may_unload(self) -> bool:
        """It has a tape to free, and no step that is yet to be stored."""
        return bool(self.spec.reads) and not (self.relaying or self.write_failure)

    @property
    def has_begun(self) -> bool:
        """As of the last `status`. A live call counts from when it is sent."""
        return self._log.has_begun

    def fork_so_far(self) -> Tape | None:
        """What any process has stored of a fork's run."""
        written, pk = self.spec.writes, self.row.writes_pk
        if not (written and written.fork and pk):
            return None
        if self.spec.kept:
            return self._tapes.named(self._runs, written.run)
        return self._runs.read(pk, written, ParseCache()).tape

    def act(self, key: Key, action: Callable[[], T], may_wait: bool = True) -> T:
        require(key, "full" if self.spec.kept else "read")

        def and_store() -> T:
            result = action()
            # The next call may reach another process, which reads the copies as rows.
            if self.session.journal:
                self.session.journal.close()
            return result

        return self._log.act(key.id, and_store, may_wait)

    def status(self, key: Key) -> Status:
        def current() -> Status:
            with suppress(RunEnded):
                self._log.catch_up(self.session.replay)
            return self.session.status()

        return self._log.act(key.id, current)

    def receive(self, key: Key, incoming: Incoming, may_wait: bool = True) -> Reply | Live:
        """Unless it `may_wait`, raises WouldWait for any lock and any long work."""

        def decide() -> Reply | Live:
            request = self._read(incoming, may_wait)
            if not (may_wait or self.session.replay.is_routine(request)):
                raise WouldWait
            outcome = self.session.receive(incoming, request, may_hold=True)
            if type(outcome) is Reply and outcome.recorded is None:
                self.drop_buffers()
            return outcome

        return self.act(key, decide, may_wait)

    def add_reported(self, incoming: Incoming, response: Response, duration_us: int) -> None:
        check_values(response.body, self._limits.for_batch())
        self.session.add_reported(incoming, self._read(incoming, True), response, duration_us)
        if self.write_failure:
            raise self.write_failure

    def add_outside(self, call: OutsideCall, order: int, start_us: int) -> None:
        """One that the agent's own machine has sent, or has had to withhold."""
        self.session.claim(OutsideKept(order))
        if call.fate == "withheld":
            self._log.append(self.session.replay, withheld_for_marker(call.request.name))
        live = LiveOutside(call.request, order, min(start_us, self._log.now_us()), None)
        self.outside.save(live, call.response, call.fate)
        if self.write_failure:
            raise self.write_failure

    def retry_writes(self) -> bool:
        """Whether steps are still waiting for the store."""
        if self._writer and self._writer.failure:
            with self._log.lock:
                self._writer.commit(at_once=True)
        return isinstance(self.write_failure, StoreError)

    def drop_buffers(self) -> None:
        """Free what was kept only to read the next request faster."""
        # A writer knows messages by identity, so the cache that made them must stay.
        own = self.session.reader.parse_cache
        cache = own if self._writer else ParseCache(self._shared.parse_cache)
        self.session.reader = self._new_reader(cache)

    def _new_reader(self, parse_cache: ParseCache) -> RequestReader:
        return RequestReader(parse_cache, _BODY_BYTES_KEPT, self._limits)

    def _read(self, incoming: Incoming, may_wait: bool) -> Request:
        # A mebibyte of tiny messages would hold up the event loop for a second.
        self.session.reader.before_much = _go_on if may_wait else _leave_to_a_thread
        request = self.session.read(incoming)
        envelope, depth = request.envelope, self._limits.max_body_depth
        # A run that was recorded with a broken body must still replay.
        if envelope.blob and envelope.api.conversational and not self._holds_broken_body():
            check_json_object(incoming.body, depth)
        elif envelope.blob or depth < MAX_DEPTH:
            check_depth(incoming.body, depth)
        return request

    def _holds_broken_body(self) -> bool:
        envelopes = (step.request.envelope for step in self.tape.model_steps)
        return any(each.blob and each.api.conversational for each in envelopes)

    def _read_copies(self) -> list[Call]:
        assert self._writer is not None
        assert self._follower is not None
        self._writer.commit()
        with self._runs.database.begin() as connection:
            return [each for each in self._follower.news(connection) if isinstance(each, Call)]


def _replayed_us(spec: HostedSpec, tape: Tape) -> int:
    """Where a fork's clock starts, so that what goes live comes after all that is replayed."""
    if spec.writes is None:
        return 0
    last = len(tape.steps) if spec.live_after is None else spec.live_after
    records = [step.call if isinstance(step, ModelStep) else step.run for step in tape.steps]
    return max((each.end_us for each in records[: last + 1] if each), default=0)


def _go_on() -> None:
    pass


def _leave_to_a_thread() -> None:
    raise WouldWait
