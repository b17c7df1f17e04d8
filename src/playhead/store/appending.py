"""Checks the lines that a client uploads, and appends them to an open run."""

from collections.abc import Mapping, Sequence
from io import BytesIO

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, select

from playhead.model.errors import ApiError, DamagedTape, RunEnded
from playhead.model.limits import Limits
from playhead.model.records import Record
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import Masker
from playhead.store.database import Database
from playhead.store.lines import Segment, read_segments
from playhead.store.resending import is_same_step
from playhead.store.run_rows import written_to
from playhead.store.runs import StoredRun
from playhead.store.schema import records, runs
from playhead.store.upload_cache import UploadCache
from playhead.tape_files.codec import Decoder, Encoder
from playhead.tape_files.intake import CheckedDecoder

# What a line's parsed form takes beside its text.
_LINE_BYTES = 1024


class _Numbered(Struct):
    n: int


class _CheckedLines:
    """The uploaded lines of one run, read and written again so that only checked ones are kept."""

    def __init__(self, masker: Masker, limits: Limits) -> None:
        self.positions: dict[int, int] = {}
        self.size = 0
        self.decoder = CheckedDecoder(ParseCache(), limits)
        self._encoder = Encoder(masker)

    def add(self, line: bytes) -> bytes:
        record: Record = self.decoder.record(line)
        self.positions[record.order] = len(self.positions)
        self.size += len(line) + _LINE_BYTES
        return self._encoder.line(record)


class Appender:
    def __init__(self, database: Database, limits: Limits, most_bytes: int) -> None:
        self._database = database
        self._limits = limits
        # Without these, each upload would read the whole run again.
        self._recent = UploadCache[_CheckedLines](database, most_bytes)

    def append(self, run: StoredRun, body: bytes, masker: Masker) -> None:
        """All of the lines or none. One whose `n` is taken must be the same step again."""
        self._limits.check_steps(body.count(b"\n"))
        given = _by_number(body)
        checker = self._recent.take(run.pk)
        with self._database.begin() as connection:
            # The write also keeps other uploads to this run waiting.
            if not connection.execute(written_to(runs.c.pk == run.pk, ~runs.c.ended)).rowcount:
                raise has_ended(run.info.run)
            last = select(func.max(records.c.position)).where(
                records.c.run_pk == run.pk, records.c.segment == 0
            )
            stored = connection.scalar(select(func.coalesce(last.scalar_subquery() + 1, 0))) or 0
            old: Sequence[bytes] = ()
            if (
                checker is None
                or len(checker.positions) != stored
                or given.keys() & checker.positions.keys()
            ):
                checker, old = (
                    _CheckedLines(masker, self._limits),
                    _stored_lines(connection, run.pk),
                )
            lines = dict(zip(map(_number, old), old, strict=True)) | given
            first = len(checker.positions)
            self._limits.check_steps(first + len(lines))
            values = self._limits.for_batch(sum(map(len, old)))
            checker.decoder.admit(body, values, len(old))
            changed = {}
            for position, (number, line) in enumerate(lines.items(), first):
                try:
                    checked = checker.add(line)
                except ValueError as error:
                    raise DamagedTape(
                        f"The step with n = {number} cannot be read: {error}."
                    ) from error
                if position >= stored or checked != old[position]:
                    changed[position] = checked
            _check_resent(old, changed, {n: checker.positions[n] for n in given})
            Segment(run.pk).write(connection, changed, stored)
        self._recent.keep(run.pk, checker, checker.size)

    def sweep(self) -> None:
        self._recent.sweep()


def has_ended(run: str) -> RunEnded:
    return RunEnded(f"The run {run!r} has ended, and takes no more steps.")


def _check_resent(
    old: Sequence[bytes], changed: Mapping[int, bytes], given: Mapping[int, int]
) -> None:
    """`changed` has lines by position, and `given` the position of each `n` that was sent."""
    resent = {at: n for n, at in given.items() if at < len(old) and at in changed}
    before, after = Decoder(ParseCache()), Decoder(ParseCache())
    for at in range(max(resent, default=-1) + 1):
        stored, sent = before.record(old[at]), after.record(changed.get(at, old[at]))
        if at in resent and not is_same_step(stored, sent):
            message = (
                f"The run already has another step with n = {resent[at]}, and a stored step is "
                "never replaced. Give this one a new `n`."
            )
            raise ApiError(409, "step_taken", message)


def _stored_lines(connection: Connection, run_pk: int) -> list[bytes]:
    return dict(read_segments(connection, run_pk)).get(0, [])


def _number(line: bytes) -> int:
    return msgspec.json.decode(line, type=_Numbered).n


def _by_number(body: bytes) -> dict[int, bytes]:
    lines = {}
    for place, line in enumerate(BytesIO(body), 1):
        try:
            if line := line.strip():
                lines[_number(line)] = line
        except RecursionError:
            raise DamagedTape(f"Line {place} is nested too deeply.") from None
        except ValueError as error:
            raise DamagedTape(f"Line {place} is not a record of a tape file: {error}.") from error
    return lines
