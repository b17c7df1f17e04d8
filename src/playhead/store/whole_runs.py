"""Storing a run that is complete, as a new one or in another's place."""

from msgspec import structs
from sqlalchemy import Connection, select

from playhead.core.calls import RunInfo
from playhead.core.errors import RunErased
from playhead.core.names import LONGEST_NAME
from playhead.core.secrets import Masker
from playhead.core.tape import Tape
from playhead.dialects.pool import Pool
from playhead.store import removal
from playhead.store.codec import Decoder, Encoder
from playhead.store.digest import Digest
from playhead.store.lines import Held, Segment, read_run
from playhead.store.run_rows import insert_run, link_traces
from playhead.store.schema import goldens, runs

_ORIGINAL = ".original"


class WholeRun:
    """Encoded beforehand, so that the transaction is short."""

    def __init__(self, tape: Tape, masker: Masker | None = None) -> None:
        encoder = Encoder(masker)
        self._lines = lines = [encoder.line(record) for record in tape.records]
        self._tape = Tape(tape.info, map(Decoder(Pool()).record, lines)) if masker else tape
        self.digest = Digest.of(Held(self._tape, {0: len(lines)}, sum(map(len, lines))))

    def insert(self, connection: Connection, project: str, *, ended: bool = True) -> int:
        pk = insert_run(connection, project, self._tape.info, {"ended": ended, "draft": False})
        Segment(pk).write(connection, dict(enumerate(self._lines)), 0)
        link_traces(connection, project, pk, self._tape)
        self.digest.save(connection, pk)
        return pk

    def replace(self, connection: Connection, project: str, pk: int, info: RunInfo) -> None:
        """The run `pk` stays golden if it was, and its first form is kept as `NAME.original`."""
        if connection.scalar(select(runs.c.pk).where(runs.c.pk == pk)) is None:
            raise RunErased(f"The run {info.run!r} was removed or replaced just now.")
        # The copy keeps the trace id, so that an erasure finds it.
        first = structs.replace(info, run=info.run[: LONGEST_NAME - len(_ORIGINAL)] + _ORIGINAL)
        holder = select(runs.c.trace_id).where(runs.c.project == project, runs.c.name == first.run)
        is_kept = connection.scalar(holder) == removal.trace_key(info.trace_id)
        original = None if is_kept else WholeRun(read_run(connection, pk, first, Pool()).tape)
        is_golden = connection.scalar(select(goldens).where(goldens.c.run_pk == pk)) is not None
        removal.delete_run(connection, pk)
        successor = self.insert(connection, project)
        if is_golden:
            connection.execute(goldens.insert(), {"run_pk": successor})
        if original:
            original.insert(connection, project)
