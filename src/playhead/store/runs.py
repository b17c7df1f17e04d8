"""The runs of one project."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import zstandard
from msgspec import structs
from sqlalchemy import ColumnElement, Connection, Row, func, select
from sqlalchemy.exc import IntegrityError

from playhead.core.calls import Record, RunInfo
from playhead.core.errors import DamagedTape, NameTaken, RunNotFound, UsageError
from playhead.core.tape import Tape
from playhead.core.values import encode
from playhead.dialects.pool import Pool
from playhead.store import search
from playhead.store.codec import Decoder, Encoder
from playhead.store.database import Database
from playhead.store.schema import records, runs
from playhead.store.summary import Summary, searchable_texts, summarise

DEFAULT_PROJECT = "default"
_LONGEST_NAME = 200
_DERIVED = ("steps", "tokens", "cost_usd", "duration_ns", "errors", "input")

_decode_info = msgspec.json.Decoder(RunInfo).decode


class Page(NamedTuple):
    runs: list[Summary]
    next_cursor: int | None


def check_name(name: str) -> None:
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or "/" in name:
        raise UsageError(
            f"{name[:_LONGEST_NAME]!r} cannot be a run's name. Use 1 to {_LONGEST_NAME} printable "
            "characters other than '/'."
        )
    if name[0] in "-@. " or name[-1] == " ":
        raise UsageError(
            "A run's name cannot start with '-', '@' or '.', or have a space at either end:"
            f" {name!r}."
        )


class Runs:
    def __init__(self, database: Database, project: str = DEFAULT_PROJECT) -> None:
        self.database = database
        self.project = project

    def create(self, info: RunInfo) -> int:
        """Take the name for a run that is about to be written. Returns the run's key."""
        with self.database.begin() as connection:
            return self._insert(connection, info)

    def add(self, tape: Tape) -> Summary:
        """Store a whole run, or nothing."""
        encoder, compress = Encoder(), zstandard.ZstdCompressor(write_checksum=True).compress
        lines = [compress(encoder.line(record)) for record in tape.records]
        summary, words = summarise(tape), _words(tape)
        with self.database.begin() as connection:
            pk = self._insert(connection, tape.info)
            rows = [{"run_pk": pk, "position": at, "line": line} for at, line in enumerate(lines)]
            if rows:
                connection.execute(records.insert(), rows)
            self._digest(connection, pk, len(rows), summary, words)
            connection.execute(runs.update().where(runs.c.pk == pk).values(ended=True))
        return summary

    def end(self, pk: int, tape: Tape) -> Summary:
        summary, words = summarise(tape), _words(tape)
        closing = {"info": encode(tape.info), "outcome": tape.info.outcome, "ended": True}
        with self.database.begin() as connection:
            connection.execute(runs.update().where(runs.c.pk == pk).values(closing))
            self._digest(connection, pk, len(tape.records), summary, words)
        return summary

    def has_trace(self, trace_id: str) -> bool:
        query = select(runs.c.pk).where(runs.c.project == self.project, runs.c.trace_id == trace_id)
        with self.database.begin() as connection:
            return connection.scalar(query.limit(1)) is not None

    def load(self, name: str | None, pool: Pool) -> Tape:
        """The run of that name, or the newest."""
        with self.database.begin() as connection:
            row = self._find(connection, name)
            return self._read(connection, row.pk, row.info, pool)

    def page(
        self,
        words: str = "",
        outcome: str | None = None,
        limit: int | None = None,
        cursor: int | None = None,
    ) -> Page:
        """Newest first."""
        self._digest_open_runs()
        shown = [runs.c.pk, runs.c.info, *(runs.c[name] for name in _DERIVED)]
        query = select(*shown).where(runs.c.project == self.project).order_by(runs.c.pk.desc())
        if words.strip():
            query = query.where(search.holds(words))
        if outcome:
            query = query.where(runs.c.outcome == outcome)
        if cursor is not None:
            query = query.where(runs.c.pk < cursor)
        with self.database.begin() as connection:
            rows = connection.execute(query.limit(limit and limit + 1)).all()
        rows, more = rows[:limit], rows[limit:] if limit else ()
        return Page([_summary(row) for row in rows], rows[-1].pk if more else None)

    def forks_of(self, parent: RunInfo) -> list[str]:
        query = select(runs.c.name).order_by(runs.c.pk)
        theirs = (runs.c.project == self.project) & (runs.c.parent_trace_id == parent.trace_id)
        with self.database.begin() as connection:
            return list(connection.scalars(query.where(theirs)))

    def remove(self, name: str) -> None:
        with self.database.begin() as connection:
            self._delete(connection, self._find(connection, name).pk)

    def discard(self, pk: int) -> None:
        with self.database.begin() as connection:
            self._delete(connection, pk)

    def _named(self, name: str) -> ColumnElement[bool]:
        # The driver cannot take every string that a command line can hold.
        return (runs.c.project == self.project) & (
            runs.c.name == (name if name.isprintable() else "")
        )

    def _find(self, connection: Connection, name: str | None) -> Row[Any, Any]:
        ours = runs.c.project == self.project
        newest = select(runs.c.pk, runs.c.info).order_by(runs.c.pk.desc()).limit(1)
        row = connection.execute(newest.where(ours if name is None else self._named(name))).first()
        if row:
            return row
        names = select(runs.c.name).where(ours).order_by(runs.c.pk.desc()).limit(1000)
        raise RunNotFound(self._not_found(name, connection.scalars(names).all()))

    def _not_found(self, name: str | None, names: Sequence[str]) -> str:
        from difflib import get_close_matches

        missing = "There is no run" + ("" if name is None else f" {name!r}")
        if not names:
            return (
                f"{missing}: the store at {self.database.name} is empty. "
                "Record one with `playhead record -- CMD`."
            )
        close = get_close_matches(name or "", names, 1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        return f"{missing}.{guess} `playhead runs` lists them."

    def _insert(self, connection: Connection, info: RunInfo) -> int:
        check_name(info.run)
        row = {
            "project": self.project,
            "name": info.run,
            "trace_id": info.trace_id,
            "parent_trace_id": (
                info.fork.ancestors[-1] if info.fork and info.fork.ancestors else None
            ),
            "info": encode(info),
            "outcome": info.outcome,
            "ended": False,
        }
        try:
            return int(connection.execute(runs.insert().returning(runs.c.pk), row).scalar_one())
        except IntegrityError:
            raise NameTaken(
                f"A run named {info.run!r} already exists. Choose another name, or remove it "
                "first with `playhead rm`."
            ) from None

    def _read(self, connection: Connection, pk: int, info: bytes, pool: Pool) -> Tape:
        run = _decode_info(info)
        decoder, decompress = Decoder(pool), zstandard.ZstdDecompressor().decompress
        query = select(records.c.line).where(records.c.run_pk == pk).order_by(records.c.position)
        read: list[Record] = []
        try:
            for line in connection.scalars(query).all():
                read.append(decoder.record(decompress(line)))
        except (ValueError, zstandard.ZstdError) as error:
            raise DamagedTape(
                f"Record {len(read)} of the run {run.run!r} is damaged in the store at "
                f"{self.database.name}: {error}. Restore the store, or remove the run."
            ) from error
        return Tape(run, read)

    def _digest_open_runs(self) -> None:
        """Bring up to date the runs that are being written, or whose writer was killed."""
        count = select(func.count()).where(records.c.run_pk == runs.c.pk).scalar_subquery()
        behind = select(runs.c.pk, runs.c.info).where(
            runs.c.ended.is_(False),
            runs.c.project == self.project,
            runs.c.digested.is_distinct_from(count),
        )
        with self.database.begin() as connection:
            rows = connection.execute(behind).all()
        for pk, info in rows:
            with self.database.begin() as connection:
                try:
                    tape = self._read(connection, pk, info, Pool())
                except DamagedTape:
                    # It must still be listed, so that it can be removed.
                    tape = Tape(_decode_info(info))
                still_open = runs.c.ended.is_(False)
                self._digest(
                    connection, pk, len(tape.records), summarise(tape), _words(tape), still_open
                )

    def _digest(
        self,
        connection: Connection,
        pk: int,
        count: int,
        summary: Summary,
        words: str,
        *conditions: ColumnElement[bool],
    ) -> None:
        derived = {name: structs.asdict(summary)[name] for name in _DERIVED}
        update = runs.update().where(runs.c.pk == pk, *conditions)
        # This write comes first, so that no one else changes the words between here and below.
        before = connection.execute(
            update.values(digested=count, **derived).returning(runs.c.words)
        ).first()
        if before is None:
            return
        if before.words:
            search.remove(connection, pk, zstandard.decompress(before.words).decode())
        search.add(connection, pk, words)
        connection.execute(update.values(words=zstandard.compress(words.encode())))

    def _delete(self, connection: Connection, pk: int) -> None:
        words = connection.scalar(runs.delete().where(runs.c.pk == pk).returning(runs.c.words))
        if words:
            search.remove(connection, pk, zstandard.decompress(words).decode())


def _words(tape: Tape) -> str:
    return " ".join(search.words_of(searchable_texts(tape)))


def _summary(row: Row[*tuple[Any, ...]]) -> Summary:
    info = _decode_info(row.info)
    return Summary(
        run=info.run,
        trace_id=info.trace_id,
        steps=row.steps or 0,
        tokens=row.tokens,
        cost_usd=row.cost_usd,
        duration_ns=row.duration_ns or 0,
        errors=row.errors or 0,
        outcome=info.outcome,
        start_ns=info.start_ns,
        input=row.input or "",
        parent=info.fork.parent if info.fork else None,
    )
