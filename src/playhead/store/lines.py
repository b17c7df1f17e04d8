"""A run's encoded records as rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import zstandard
from sqlalchemy import Connection, bindparam, case, literal, select

from playhead.model.errors import DamagedTape
from playhead.model.records import Record
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import digest
from playhead.providers.parse_cache import ParseCache
from playhead.store import garbage
from playhead.store.schema import records
from playhead.tape_files.codec import Decoder
from playhead.traces.assembly import assemble
from playhead.traces.stored_span import StoredSpan, is_stored_span, read_stored_spans

_INSERT = "INSERT INTO records (run_pk, segment, position, line) VALUES (?, ?, ?, ?)"
_REPLACE = (
    records.update()
    .where(
        records.c.run_pk == bindparam("pk"),
        records.c.segment == bindparam("part"),
        records.c.position == bindparam("at"),
    )
    .values(line=bindparam("data"))
)


LineRow: TypeAlias = tuple[int, int, int, bytes]
"""A run's key, a segment, a position and the compressed line."""


class StoredTape(NamedTuple):
    """A tape, and how much of the store it was read from."""

    tape: Tape
    counts: dict[int, int]
    """Of lines, by segment."""
    size: int
    revision: bytes = b""
    """Differs when a line of an open run has been replaced."""


def compressor() -> Callable[[bytes], bytes]:
    """For one thread at a time. On lines, the quickest usual level packs as well as the default."""
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress


def insert_lines(connection: Connection, rows: Sequence[LineRow]) -> None:
    """Each recorded call waits for this, and binding its values would take as long as the write."""
    if rows:
        is_sqlite = connection.dialect.name == "sqlite"
        connection.exec_driver_sql(_INSERT if is_sqlite else _INSERT.replace("?", "%s"), rows)


class Segment:
    def __init__(self, run_pk: int, number: int = 0) -> None:
        self.run_pk = run_pk
        self._number = number
        self._compress = compressor()

    def write(self, connection: Connection, lines: Mapping[int, bytes], stored: int) -> None:
        """`lines` by position. Those below `stored` replace what is there."""
        rows = []
        for at, line in lines.items():
            data = self._compress(line)
            if at < stored:
                connection.execute(
                    _REPLACE, {"pk": self.run_pk, "part": self._number, "at": at, "data": data}
                )
            else:
                rows.append((self.run_pk, self._number, at, data))
        insert_lines(connection, rows)

    def cut(self, connection: Connection, length: int) -> None:
        ours = (records.c.run_pk == self.run_pk) & (records.c.segment == self._number)
        connection.execute(records.delete().where(ours, records.c.position >= length))


def write_runs(connection: Connection, lines: Mapping[int, list[bytes]]) -> None:
    """All the lines of new runs, by their keys."""
    compress = compressor()
    rows = [
        (pk, 0, at, compress(line))
        for pk, its_lines in lines.items()
        for at, line in enumerate(its_lines)
    ]
    insert_lines(connection, rows)


def read_segments(connection: Connection, run_pk: int) -> Iterator[tuple[int, list[bytes]]]:
    query = select(records.c.segment, records.c.line).where(records.c.run_pk == run_pk)
    rows = connection.execute(query.order_by(records.c.segment, records.c.position)).all()
    decompress = zstandard.ZstdDecompressor().decompress
    for number, lines in groupby(rows, lambda row: row[0]):
        yield number, [decompress(line) for _, line in lines]


def digest_of_lines(connection: Connection, run_pk: int) -> bytes:
    """It changes with any record of a run, and takes far less time than reading them."""
    query = select(records.c.line).where(records.c.run_pk == run_pk)
    lines = connection.scalars(query.order_by(records.c.segment, records.c.position))
    return digest(b"".join(map(digest, lines)))


def read_run(
    connection: Connection,
    run_pk: int,
    info: RunInfo,
    parse_cache: ParseCache,
    upto: Mapping[int, int] | None = None,
) -> StoredTape:
    """With `upto`, the run as it was when its segments had those lengths."""
    # A listing reads many runs, one after another.
    garbage.collect_if_due()
    read: list[Record] = []
    stored_spans: list[StoredSpan] = []
    counts, size, revision = {}, 0, b""
    try:
        for number, lines in read_segments(connection, run_pk):
            if upto is not None:
                del lines[upto.get(number, 0) :]
            counts[number] = len(lines)
            size += sum(map(len, lines))
            revision = digest(revision + b"".join(map(digest, lines)))
            if lines and is_stored_span(lines[0]):
                stored_spans += read_stored_spans(lines, parse_cache)
            else:
                read += map(Decoder(parse_cache).record, lines)
    except (ValueError, zstandard.ZstdError) as error:
        raise DamagedTape(
            f"The run {info.run!r} is damaged in the store: {error}. Restore the store from a "
            "backup, or remove the run."
        ) from error
    garbage.note_parsed(size)
    if len(counts) > 1:
        read = _first_of_each(read, set())
    tape = assemble(info, stored_spans) if stored_spans else Tape(info, read)
    return StoredTape(tape, counts, size, revision)


def _first_of_each(read: list[Record], seen: set[int]) -> list[Record]:
    """A server that takes another's copy of a step for lost may have stored it a second time."""
    kept = []
    for record in read:
        if record.source == "live" or record.order not in seen:
            seen.add(record.order)
            kept.append(record)
    return kept


class Follower:
    """Reads the records that a run has gained since the last look."""

    def __init__(self, run_pk: int, parse_cache: ParseCache) -> None:
        self._run_pk = run_pk
        self._parse_cache = parse_cache
        self._decoders: dict[int, Decoder] = {}
        self._counts: dict[int, int] = {}
        self.orders: set[int] = set()
        """Of the records read so far."""

    def news(self, connection: Connection) -> list[Record]:
        segment, position = records.c.segment, records.c.position
        known = case(self._counts, value=segment, else_=0) if self._counts else literal(0)
        query = select(segment, records.c.line).where(
            records.c.run_pk == self._run_pk, position >= known
        )
        read = []
        for number, line in connection.execute(query.order_by(segment, position)).all():
            decoder = self._decoders.setdefault(number, Decoder(self._parse_cache))
            read.append(decoder.record(zstandard.decompress(line)))
            self._counts[number] = self._counts.get(number, 0) + 1
        return sorted(_first_of_each(read, self.orders), key=lambda record: record.order)
