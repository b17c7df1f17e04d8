"""Writes a run to the store while it happens."""

import zstandard
from sqlalchemy import Connection, bindparam
from sqlalchemy.exc import DBAPIError, IntegrityError

from playhead.core.calls import Record, RunInfo
from playhead.core.errors import StoreError
from playhead.core.secrets import Masker
from playhead.core.tape import Tape
from playhead.dialects.pool import Pool
from playhead.store.codec import Decoder, Encoder
from playhead.store.runs import Runs
from playhead.store.schema import records
from playhead.store.summary import Summary

_INSERT = records.insert()
_UPDATE = (
    records.update()
    .where(records.c.run_pk == bindparam("pk"), records.c.position == bindparam("at"))
    .values(line=bindparam("data"))
)


class RunWriter:
    """A write that fails raises nothing: the agent must get its answer. It is tried again with
    the next one, and `finish` reports whatever is still missing."""

    def __init__(self, runs: Runs, info: RunInfo, masker: Masker) -> None:
        self._runs = runs
        self._pk = runs.create(info)
        self._masker = masker
        self._secrets_known = len(masker)
        self._encoder = Encoder(masker)
        self._compress = zstandard.ZstdCompressor(write_checksum=True).compress
        self._connection: Connection | None = None
        self._waiting: list[Record] = []
        self._lines: list[bytes] = []
        self._positions: dict[int, int] = {}
        self._stored = 0
        self._outdated: set[int] = set()
        self._failure: StoreError | None = None

    @property
    def empty(self) -> bool:
        return not self._lines and not self._waiting

    def add(self, record: Record) -> None:
        """Queue a record, or a fuller form of an earlier one."""
        self._waiting.append(record)

    def commit(self) -> None:
        if len(self._masker) > self._secrets_known:
            self._mask_again()
        for record in self._waiting:
            position = self._positions.setdefault(record.order, len(self._lines))
            self._set_line(position, self._encoder.line(record))
        self._waiting.clear()
        if self._stored == len(self._lines) and not self._outdated:
            return
        try:
            self._write()
            self._failure = None
        except DBAPIError as error:
            removed = isinstance(error, IntegrityError)
            self._failure = (
                StoreError("The run was removed from the store while it was being recorded.")
                if removed
                else self._runs.database.failure(str(error.orig))
            )
            self._disconnect()

    def tape(self, info: RunInfo, pool: Pool) -> Tape:
        """The run as it is stored, masks included."""
        self.commit()
        return Tape(info, map(Decoder(pool).record, self._lines))

    def finish(self, tape: Tape) -> Summary:
        """Raises StoreError if any record is not in the store."""
        self._disconnect()
        if self._failure:
            raise self._failure
        return self._runs.end(self._pk, tape)

    def discard(self) -> None:
        self._disconnect()
        self._runs.discard(self._pk)

    def _mask_again(self) -> None:
        # A key that shows up in a header only now may have been in an earlier message.
        for position, line in enumerate(self._lines):
            if (masked := self._masker.mask_json(line, since=self._secrets_known)) != line:
                self._set_line(position, masked)
        self._secrets_known = len(self._masker)

    def _set_line(self, position: int, line: bytes) -> None:
        self._lines[position : position + 1] = [line]
        if position < self._stored:
            self._outdated.add(position)

    def _write(self) -> None:
        connection = self._connection = self._connection or self._runs.database.engine.connect()
        for at in self._outdated:
            data = self._compress(self._lines[at])
            connection.execute(_UPDATE, {"pk": self._pk, "at": at, "data": data})
        if rows := [
            {"run_pk": self._pk, "position": at, "line": self._compress(self._lines[at])}
            for at in range(self._stored, len(self._lines))
        ]:
            connection.execute(_INSERT, rows)
        connection.commit()
        self._stored = len(self._lines)
        self._outdated.clear()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
