"""What is derived from a run and kept beside it: its summary, its shape and its words."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import zstandard
from msgspec import Struct
from sqlalchemy import Connection, func, select

from playhead.model.gaps import GapSummary, gaps_of
from playhead.model.names import LONGEST_NAME
from playhead.model.runs import Summary
from playhead.model.values import JsonObject, encode
from playhead.store import search
from playhead.store.lines import StoredTape
from playhead.store.schema import records, run_models, runs
from playhead.views.summary import searchable_texts, summarise

RECORD_COUNT = select(func.count()).where(records.c.run_pk == runs.c.pk).scalar_subquery()
HAS_SUMMARY_ONLY = func.coalesce(runs.c.digested, 0) == -1 - RECORD_COUNT
"""An upgrade has left its words to be indexed again, and it has not changed since."""


class Shape(Struct, frozen=True):
    """Enough to create a replay without reading the run."""

    counts: dict[int, int]
    size: int
    steps: int
    llm_steps: int
    unreadable_tool_steps: list[int]
    revision: bytes = b""
    gaps: list[GapSummary] = []


decode_summary = msgspec.json.Decoder(Summary).decode
decode_shape = msgspec.json.Decoder(Shape).decode


class Digest(NamedTuple):
    summary: Summary
    shape: Shape
    words: str
    models: set[str]

    @classmethod
    def of(cls, held: StoredTape) -> "Digest":
        tape = held.tape
        unreadable = [step.index for step in tape.tool_steps if not step.has_result]
        shape = Shape(
            held.counts,
            held.size,
            len(tape.steps),
            len(tape.model_steps),
            unreadable,
            held.revision,
            gaps_of(tape),
        )
        words = " ".join(search.words_of(searchable_texts(tape)))
        models = {step.model[:LONGEST_NAME] for step in tape.model_steps}
        return cls(summarise(tape), shape, words, {m for m in models if m and m.isprintable()})

    def save(self, connection: Connection, pk: int) -> None:
        count = sum(self.shape.counts.values())
        ours = runs.update().where(runs.c.pk == pk)
        # Another server may have saved a newer digest meanwhile. This write also locks the row,
        # so that no one else changes the words between here and below.
        current = ours.where(
            (runs.c.outcome == self.summary.outcome) | runs.c.span_epoch.is_not(None),
            (func.coalesce(runs.c.digested, 0) <= count) | (count == RECORD_COUNT),
        )
        columns = self.columns()
        words = columns.pop("words")
        changed = current.values(columns | {"outcome": self.summary.outcome})
        if before := connection.execute(changed.returning(runs.c.words, runs.c.project)).first():
            unindex(connection, pk, before.words)
            connection.execute(run_models.delete().where(run_models.c.run_pk == pk))
            index(connection, before.project, {pk: self})
            # Counted only now: a statement that waits for a lock does not see the rows that the
            # lock's holder added.
            settled = runs.c.ended & (count == RECORD_COUNT)
            connection.execute(ours.values(words=words, settled=settled))

    def columns(self) -> JsonObject:
        return {
            "digested": sum(self.shape.counts.values()),
            "summary": encode(self.summary),
            "shape": encode(self.shape),
            "words": zstandard.compress(self.words.encode()),
        }


def index(connection: Connection, project: str, digests: Mapping[int, Digest]) -> None:
    """`digests` are by their runs' keys."""
    search.add(connection, {pk: digest.words for pk, digest in digests.items()})
    if rows := [
        {"run_pk": pk, "project": project, "model": model}
        for pk, digest in digests.items()
        for model in digest.models
    ]:
        connection.execute(run_models.insert(), rows)


def unindex(connection: Connection, pk: int, words: bytes | None) -> None:
    if words:
        search.remove(connection, pk, zstandard.decompress(words).decode())
