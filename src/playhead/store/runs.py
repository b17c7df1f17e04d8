"""The runs of one project.

A run is written in one of two ways: lines are appended to it (`lines.Segment`), or it is put whole
(`whole_runs.put_whole`).
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import Connection, select
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from playhead.model.errors import (
    NameTaken,
    PlayheadError,
    RunErased,
    RunNotFound,
    StoreError,
    UsageError,
)
from playhead.model.limits import Limits
from playhead.model.names import DEFAULT_PROJECT
from playhead.model.runs import Outcome, RunInfo, Summary
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.store import listing, removal, settling
from playhead.store.database import Database
from playhead.store.digest import (
    Digest,
    Shape,
    decode_shape,
    decode_summary,
)
from playhead.store.lines import Segment, StoredTape, read_run
from playhead.store.run_rows import decode_info, insert_run, written_to
from playhead.store.schema import goldens, replays, runs, traces
from playhead.store.spans.ingest import SpanStore, spans_lock
from playhead.store.whole_runs import WholeRun, put_whole
from playhead.traces.spans import Span
from playhead.views.summary import Page, SpansAdded

# A recording notes only this often that it is alive, so that a step costs one statement.
_NOTED_EVERY_S = 60


class StoredRun(NamedTuple):
    pk: int
    info: RunInfo
    ended: bool
    shape: Shape | None
    summary: Summary | None
    """Both are None while they may be out of date."""
    owner: str | None


class Runs:
    def __init__(
        self, database: Database, project: str = DEFAULT_PROJECT, most_settled: int | None = None
    ) -> None:
        """A listing summarises at most `most_settled` changed runs; a server does the rest."""
        self._most_settled = most_settled
        self.database = database
        self.project = project
        self._listed = (runs.c.project == project) & ~runs.c.draft

    def close(self) -> None:
        self.database.close()

    def begin(self, info: RunInfo) -> "OpenRun":
        """Take the name for a run that this process alone will write."""
        with self.database.begin() as connection:
            return OpenRun(self, self.insert(connection, info))

    def add(
        self, tape: Tape, masker: Masker | None = None, ended: bool = True, owner: str | None = None
    ) -> Summary:
        """Store a whole run, or nothing."""
        whole = WholeRun(tape, masker)
        with self.database.begin() as connection:
            put_whole(connection, self.project, [whole], ended, owner)
        return whole.digest.summary

    def replace(self, tape: Tape, masker: Masker | None = None) -> Summary:
        """Give the run of that name and trace id other records."""
        found, whole = self.find(tape.info.run), WholeRun(tape, masker)
        if removal.trace_key(found.info.trace_id) != removal.trace_key(tape.info.trace_id):
            raise NameTaken(f"The run {tape.info.run!r} is another one: its trace id differs.")
        with self.database.alone() as connection:
            whole.replace(connection, self.project, found.pk, found.info)
        return whole.digest.summary

    def add_all(self, tapes: Sequence[tuple[Tape, Masker]]) -> list[Summary | PlayheadError]:
        return self._try_to_add([WholeRun(tape, masker) for tape, masker in tapes])

    def _try_to_add(self, added: list[WholeRun]) -> list[Summary | PlayheadError]:
        if not added:
            return []
        try:
            with self.database.begin() as connection:
                put_whole(connection, self.project, added)
            return [run.digest.summary for run in added]
        except UsageError as error:
            if len(added) == 1:
                return [error]
        half = len(added) // 2
        return self._try_to_add(added[:half]) + self._try_to_add(added[half:])

    def with_traces(self, trace_ids: Sequence[str]) -> list[Summary]:
        return self.search(listing.Filter(trace_ids=trace_ids), None).page.runs

    def add_spans(self, spans: Sequence[Span], masker: Masker, limits: Limits) -> SpansAdded:
        added = SpanStore(self.database, limits).add(self.project, spans, masker)
        grown = select(runs.c.pk, runs.c.info).where(self._listed, runs.c.settled.is_(False))
        with self.database.begin() as connection:
            rows = connection.execute(grown.order_by(runs.c.pk)).all()
        summaries = [
            self.digest(pk, decode_info(info)).summary for pk, info in rows if pk in added.runs
        ]
        return SpansAdded(summaries, added.rejected.total(), added.why)

    def insert(
        self, connection: Connection, info: RunInfo, *, ended: bool = False, draft: bool = False
    ) -> int:
        return insert_run(connection, self.project, info, {"ended": ended, "draft": draft})

    def end(self, found: StoredRun, outcome: Outcome, **changes: object) -> Summary | None:
        """End a run that others wrote. None if it had ended already."""
        info = structs.replace(found.info, outcome=outcome, **changes)
        with self.database.begin() as connection:
            if not _mark_ended(connection, found.pk, info):
                return None
        return self.digest(found.pk, info).summary

    def find(self, name: str | None) -> StoredRun:
        """The run of that name, or the newest."""
        named = runs.c.name == removal.storable(name or "")
        columns = select(
            runs.c.pk,
            runs.c.info,
            runs.c.ended,
            runs.c.settled,
            runs.c.shape,
            runs.c.summary,
            runs.c.owner,
        )
        query = columns.where(self._listed if name is None else self._listed & named)
        with self.database.begin() as connection:
            if row := connection.execute(query.order_by(runs.c.pk.desc()).limit(1)).first():
                shape = decode_shape(row.shape) if row.settled else None
                summary = decode_summary(row.summary) if row.settled else None
                return StoredRun(
                    row.pk, decode_info(row.info), row.ended, shape, summary, row.owner
                )
            newest = select(runs.c.name).where(self._listed).order_by(runs.c.pk.desc())
            raise RunNotFound(_not_found(name, connection.scalars(newest.limit(200)).all()))

    def name_of(self, trace_id: str) -> str | None:
        """The run with that `trace_id`, or else the first that holds that OpenTelemetry trace."""
        query = select(runs.c.name).where(self._listed, runs.c.trace_id == trace_id)
        traced = (
            select(runs.c.name)
            .join(traces)
            .where(
                traces.c.project == self.project,
                ~runs.c.draft,
                traces.c.trace_id == trace_id.replace("-", ""),
            )
        )
        order = runs.c.continues.is_not(None), runs.c.pk
        with self.database.begin() as connection:
            name: str | None = connection.scalar(query.order_by(*order).limit(1))
            return name or connection.scalar(traced.order_by(*order).limit(1))

    def find_to_write(self, name: str, trace_id: str | None = None) -> StoredRun:
        """With `trace_id`, a later run that has taken the name is not mistaken for it."""
        try:
            found = self.find(name)
            if trace_id and removal.trace_key(trace_id) != removal.trace_key(found.info.trace_id):
                raise RunErased(f"The run {name!r} was removed, and another has its name now.")
            return found
        except RunNotFound:
            with self.database.begin() as connection:
                if removal.erased_among(connection, self.project, [removal.storable(name)]):
                    raise RunErased(
                        f"The run {name!r} was erased, and takes no more steps."
                    ) from None
            # A key that may only add runs must not be told the names of others.
            raise RunNotFound(f"There is no run {name!r}. POST /v1/runs begins one.") from None

    def read(
        self, pk: int, info: RunInfo, parse_cache: ParseCache, upto: Mapping[int, int] | None = None
    ) -> StoredTape:
        with self.database.begin() as connection:
            return read_run(connection, pk, info, parse_cache, upto)

    def load(self, name: str | None, parse_cache: ParseCache) -> Tape:
        found = self.find(name)
        tape = self.read(found.pk, found.info, parse_cache).tape
        tape.stored_summary = found.summary
        return tape

    def digest(self, pk: int, info: RunInfo) -> Digest:
        return settling.digest_run(self.database, pk, info)

    def page(
        self,
        words: str = "",
        outcome: str | None = None,
        limit: int | None = None,
        cursor: int | None = None,
    ) -> Page:
        """Newest first."""
        return self.search(listing.Filter(words, outcome), limit, cursor).page

    def search(
        self, kept: listing.Filter, limit: int | None, cursor: int | None = None
    ) -> listing.Listing:
        database = self.database
        if database.is_read_only and settling.runs_behind(database, self.project, 1, fully=True):
            # A run is listed by its digest, which this store cannot take.
            with database.scratch_copy() as copy:
                return Runs(copy, self.project).search(kept, limit, cursor)
        most = self._most_settled and limit and max(limit, self._most_settled)
        self.settle(most, fully=bool(kept.words or kept.model))
        with database.begin() as connection:
            return listing.newest(connection, self.project, kept, limit, cursor)

    def forks_of(self, parent: RunInfo) -> list[str]:
        return [info.run for info in self._children(parent.trace_id)]

    def trials_of(self, trace_id: str) -> list[RunInfo]:
        """Oldest first. The parent itself need not be in the store."""
        return [info for info in self._children(trace_id) if info.trial]

    def _children(self, trace_id: str) -> list[RunInfo]:
        theirs = self._listed & (runs.c.parent_trace_id == removal.trace_key(trace_id))
        with self.database.begin() as connection:
            infos = connection.scalars(select(runs.c.info).where(theirs).order_by(runs.c.pk))
            return list(map(decode_info, infos))

    def descendants(self, ancestor: RunInfo) -> list[tuple[RunInfo, Summary | None]]:
        self.settle(self._most_settled, fully=False)
        with self.database.begin() as connection:
            return listing.descendants(connection, self.project, ancestor)

    def goldens(self) -> list[Summary]:
        """Oldest first."""
        return self.search(listing.Filter(golden=True), None).page.runs[::-1]

    def set_golden(self, name: str, golden: bool) -> None:
        pk = self.find(name).pk
        # Spans that are on their way in must land before the mark, or see it.
        with self.database.alone(spans_lock(self.project), "") as connection:
            connection.execute(goldens.delete().where(goldens.c.run_pk == pk))
            if golden:
                still_there = select(runs.c.pk).where(runs.c.pk == pk)
                connection.execute(goldens.insert().from_select(["run_pk"], still_there))

    def remove(self, name: str, check: removal.Check | None = None) -> None:
        found = self.find(name)
        with self.database.alone() as connection:
            if check:
                check(connection)
            removal.delete_run(connection, found.pk)
            removal.note_removal(connection, self.project, found.info)
        self.after_removal()

    def after_removal(self, may_rewrite: bool = False) -> None:
        from playhead.store.backup import drop_unused_bases
        from playhead.store.space import give_back_space

        drop_unused_bases(self.database)
        # The runs are gone either way, and the next removal tries again.
        with suppress(StoreError):
            give_back_space(self.database, may_rewrite)

    def discard(self, pk: int) -> None:
        # Alone, so that no replay of the run is created between the two halves of this.
        with self.database.alone() as connection:
            removal.delete_run(connection, pk)

    def erase(
        self, subject: removal.ErasureSubject, check: removal.Check | None = None
    ) -> list[str]:
        erased = removal.erase(self.database, self.project, subject, check)
        self.after_removal()
        return erased

    def erase_run(self, name: str, check: removal.Check | None = None) -> list[str]:
        return self.erase(removal.ErasureSubject("session", name), check)

    def settle(self, most: int | None = None, fully: bool = True) -> int:
        return settling.settle(self.database, self.project, most, fully)


class OpenRun:
    """Where a `RunWriter` puts its lines."""

    def __init__(self, owner: Runs, pk: int, segment: int = 0) -> None:
        self._runs = owner
        self._segment = Segment(pk, segment)
        self._is_shared = segment != 0
        self._connection: Connection | None = None
        self._is_in_doubt = False
        self._noted_s = time.time()

    def write(self, lines: Mapping[int, bytes], stored: int) -> None:
        database, pk = self._runs.database, self._segment.run_pk
        try:
            connection = self._connection = self._connection or database.engine.connect()
            if self._is_shared or time.time() > self._noted_s + _NOTED_EVERY_S:
                # A call that was in flight when someone else ended the run still counts. This
                # write also makes a digest wait for these lines before it counts them.
                connection.execute(written_to(runs.c.pk == pk))
                self._noted_s = time.time()
            if self._is_in_doubt:
                self._segment.cut(connection, stored)
            self._segment.write(connection, lines, stored)
            connection.commit()
            self._is_in_doubt = False
        except (DBAPIError, PoolTimeout) as error:
            # The commit may have gone through, and only its reply been lost.
            self._is_in_doubt = True
            self._disconnect()
            if isinstance(error, IntegrityError):
                raise RunErased("The run was removed while it was being recorded.") from error
            raise database.failure(error) from error
        # A server has many writers, and cannot spare each a connection.
        if self._is_shared or not database.is_sqlite:
            self._disconnect()

    def end(self, tape: Tape, size: int) -> Summary:
        self._disconnect()
        digest = Digest.of(StoredTape(tape, {0: len(tape.records)}, size))
        with self._runs.database.begin() as connection:
            _mark_ended(connection, self._segment.run_pk, tape.info)
            digest.save(connection, self._segment.run_pk)
        return digest.summary

    def discard(self) -> None:
        self._disconnect()
        self._runs.discard(self._segment.run_pk)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _mark_ended(connection: Connection, pk: int, info: RunInfo) -> bool:
    writing = replays.update().where(replays.c.writes_pk == pk, replays.c.state == "live")
    connection.execute(writing.values(state="ended"))
    ending = written_to(runs.c.pk == pk, ~runs.c.ended)
    values = {"info": encode(info), "outcome": info.outcome, "ended": True}
    return connection.execute(ending.values(values)).rowcount > 0


def _not_found(name: str | None, names: Sequence[str]) -> str:
    from difflib import get_close_matches

    missing = "There is no run" + ("" if name is None else f" {name[:200]!r}")
    if not names:
        return f"{missing}: the store is empty. Record one with `playhead record -- CMD`."
    close = get_close_matches((name or "")[:200], names, 1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"{missing}.{guess} `playhead runs` lists them."
