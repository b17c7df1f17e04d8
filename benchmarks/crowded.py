"""A store of very many small runs, written in bulk: recording each would take minutes."""

from contextlib import closing
from random import Random
from uuid import UUID

import zstandard
from msgspec import structs
from sqlalchemy import select

from benchmarks.workloads import Workload
from playhead.model.runs import RunInfo
from playhead.model.values import encode
from playhead.store import schema, search
from playhead.store.database import Database
from playhead.store.runs import Runs

COMMON_WORD, RARE_WORD = "weather", "quokka"
COMMON_MODEL, RARE_MODEL = "gpt-4o-mini", "claude-opus-4-1"
# The rare things are in the oldest runs, where a scan from the newest would find them last.
RARE_RUNS = 5
_WORDS_EACH = 40
_BATCH = 5_000


def fill(store: str, template: str, count: int) -> None:
    """Adds `count` runs with the records of `template`, each with a name and words of its own."""
    random = Random(0)
    vocabulary = Workload(1, text_bytes=200_000).tool_result(0)["content"].split()
    with closing(Database(store, create=False)) as database:
        found = Runs(database).find(template)
        with database.begin() as connection:
            runs, records = schema.runs, schema.records
            row = connection.execute(select(runs).where(runs.c.pk == found.pk)).one()._asdict()
            lines = connection.execute(select(records).where(records.c.run_pk == found.pk)).all()
            del row["pk"]
            for first in range(0, count, _BATCH):
                numbers = range(first, min(first + _BATCH, count))
                texts = [_words(n, random.choices(vocabulary, k=_WORDS_EACH)) for n in numbers]
                rows = [
                    row | _own(n, found, text, random)
                    for n, text in zip(numbers, texts, strict=True)
                ]
                pks = sorted(connection.scalars(runs.insert().returning(runs.c.pk), rows))
                copies = [line._asdict() | {"run_pk": pk} for pk in pks for line in lines]
                connection.execute(records.insert(), copies)
                models = [
                    {"run_pk": pk, "project": row["project"], "model": _model(n)}
                    for n, pk in zip(numbers, pks, strict=True)
                ]
                connection.execute(schema.run_models.insert(), models)
                search.add(connection, dict(zip(pks, texts, strict=True)))
                if first == 0:
                    goldens = [{"run_pk": pk} for pk in pks[:RARE_RUNS]]
                    connection.execute(schema.goldens.insert(), goldens)


def _model(number: int) -> str:
    return RARE_MODEL if number < RARE_RUNS else COMMON_MODEL


def _words(number: int, drawn: list[str]) -> str:
    return " ".join(sorted({*drawn, COMMON_WORD, *[RARE_WORD] * (number < RARE_RUNS)}))


def _own(number: int, found, words: str, random: Random) -> dict[str, object]:
    name, trace_id = f"run-{number}", str(UUID(int=random.getrandbits(128), version=4))
    outcome = "failure" if number < RARE_RUNS else "success"
    summary = structs.replace(
        found.summary, run=name, trace_id=trace_id, outcome=outcome, input=words[:200]
    )
    return {
        "name": name,
        "trace_id": trace_id,
        "outcome": outcome,
        "info": encode(RunInfo(name, trace_id, found.info.start_ns, outcome)),
        "summary": encode(summary),
        "words": zstandard.compress(words.encode()),
    }
