"""Storing a run that is complete, as a new one or in another's place."""

from collections.abc import Sequence

from msgspec import structs
from sqlalchemy import Connection, select

from playhead.model.errors import RunErased
from playhead.model.names import LONGEST_NAME
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.secrets.masker import MARKER_START, Masker
from playhead.store import listing, removal
from playhead.store.digest import Digest, index
from playhead.store.lines import StoredTape, read_run, write_runs
from playhead.store.run_rows import insert_runs, link_traces
from playhead.store.schema import goldens, runs
from playhead.tape_files.codec import Decoder, Encoder

_ORIGINAL = ".original"
_MARKER = MARKER_START.encode()


class WholeRun:
    """Encoded beforehand, so that the transaction is short."""

    def __init__(self, tape: Tape, masker: Masker | None = None) -> None:
        encoder = Encoder(masker)
        self.lines = lines = [encoder.line(record) for record in tape.records]
        # What is derived from the run must not hold a secret either.
        if masker and any(map(_may_hold_marker, lines)):
            tape = Tape(tape.info, map(Decoder(ParseCache()).record, lines))
        self.tape = tape
        self.digest = Digest.of(StoredTape(tape, {0: len(lines)}, sum(map(len, lines))))

    def replace(self, connection: Connection, project: str, pk: int, info: RunInfo) -> None:
        """The run `pk` stays golden if it was, and its first form is kept as `NAME.original`."""
        if connection.scalar(select(runs.c.pk).where(runs.c.pk == pk)) is None:
            raise RunErased(f"The run {info.run!r} was removed or replaced just now.")
        # The copy keeps the trace id, so that an erasure finds it.
        first = structs.replace(info, run=info.run[: LONGEST_NAME - len(_ORIGINAL)] + _ORIGINAL)
        holder = select(runs.c.trace_id).where(runs.c.project == project, runs.c.name == first.run)
        is_kept = connection.scalar(holder) == removal.trace_key(info.trace_id)
        original = None if is_kept else WholeRun(read_run(connection, pk, first, ParseCache()).tape)
        is_golden = listing.is_golden(connection, pk)
        removal.delete_run(connection, pk)
        (successor,) = put_whole(connection, project, [self])
        if is_golden:
            connection.execute(goldens.insert(), {"run_pk": successor})
        if original:
            put_whole(connection, project, [original])


def _may_hold_marker(line: bytes) -> bool:
    """In a binary stream or an upload, a marker is encoded with the rest of the body."""
    return _MARKER in line or b'"base64":' in line


def put_whole(
    connection: Connection,
    project: str,
    added: Sequence[WholeRun],
    ended: bool = True,
    owner: str | None = None,
) -> list[int]:
    """Many runs take no more statements than one."""
    flags = {"ended": ended, "settled": ended, "draft": False, "owner": owner}
    rows = [(run.tape.info, flags | run.digest.columns()) for run in added]
    by_pk = dict(zip(insert_runs(connection, project, rows), added, strict=True))
    write_runs(connection, {pk: run.lines for pk, run in by_pk.items()})
    index(connection, project, {pk: run.digest for pk, run in by_pk.items()})
    for pk, run in by_pk.items():
        link_traces(connection, project, pk, run.tape)
    return list(by_pk)
