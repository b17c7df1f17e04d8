"""The rows that give a new run its name and its ancestry."""

import time
from collections.abc import Sequence

import msgspec
from sqlalchemy import ColumnElement, Connection, Update
from sqlalchemy.exc import IntegrityError

from playhead.model.errors import NameTaken
from playhead.model.names import check_run_name
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import JsonObject, encode
from playhead.store import removal
from playhead.store.schema import ancestry, runs, traces

decode_info = msgspec.json.Decoder(RunInfo).decode
NEW_RUNS = runs.insert().returning(runs.c.name, runs.c.pk)


def run_row(project: str, info: RunInfo, trace_key: str) -> JsonObject:
    return {
        "project": project,
        "name": info.run,
        "trace_id": trace_key,
        "info": encode(info),
        "outcome": info.outcome,
        "settled": False,
        "trial": info.trial is not None,
        "written_ns": time.time_ns(),
    }


def written_to(*conditions: ColumnElement[bool]) -> Update:
    """Notes that these runs have changed: their digests are behind, and they age from now."""
    return runs.update().where(*conditions).values(settled=False, written_ns=time.time_ns())


def insert_run(connection: Connection, project: str, info: RunInfo, flags: JsonObject) -> int:
    return insert_runs(connection, project, [(info, flags)])[0]


def insert_runs(
    connection: Connection, project: str, added: Sequence[tuple[RunInfo, JsonObject]]
) -> list[int]:
    """Each run comes with further columns. An error names the first, whichever caused it."""
    first = added[0][0]
    rows, lineages, ids = [], {}, set[str]()
    for info, columns in added:
        check_run_name(info.run)
        lineage = lineages[info.run] = {
            removal.trace_key(each.trace_id): removal.storable(each.run)
            for each in (info.fork.ancestors if info.fork else ())
        }
        own = removal.trace_key(info.trace_id)
        ids.update(lineage, [own])
        parent = {"parent_trace_id": next(reversed(lineage), None)}
        rows.append(run_row(project, info, own) | parent | columns)
    removal.refuse_if_erased(connection, project, first, ids)
    try:
        pks = {name: int(pk) for name, pk in connection.execute(NEW_RUNS, rows)}
    except IntegrityError:
        raise NameTaken(
            f"A run named {first.run!r} already exists. Choose another name, or remove it "
            "first with `playhead rm`."
        ) from None
    if ancestors := [
        {"run_pk": pks[run], "trace_id": trace_id, "name": name}
        for run, lineage in lineages.items()
        for trace_id, name in lineage.items()
    ]:
        connection.execute(ancestry.insert(), ancestors)
    return [pks[info.run] for info, _ in added]


def link_traces(connection: Connection, project: str, pk: int, tape: Tape) -> None:
    """So that a run which came as a tape file is found, and erased, by its spans' trace ids."""
    if ids := {record.trace.trace_id for record in tape.records if record.trace}:
        removal.refuse_if_erased(connection, project, tape.info, ids)
        rows = [{"project": project, "trace_id": each, "run_pk": pk} for each in ids]
        connection.execute(traces.insert(), rows)
