"""The rows that give a new run its name and its ancestry."""

import msgspec
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from playhead.core.calls import RunInfo
from playhead.core.errors import NameTaken
from playhead.core.names import check_run_name
from playhead.core.tape import Tape
from playhead.core.values import JsonObject, encode
from playhead.store import removal
from playhead.store.schema import ancestry, runs, traces

decode_info = msgspec.json.Decoder(RunInfo).decode


def run_row(project: str, info: RunInfo, trace_key: str) -> JsonObject:
    return {
        "project": project,
        "name": info.run,
        "trace_id": trace_key,
        "info": encode(info),
        "outcome": info.outcome,
        "settled": False,
        "trial": info.trial is not None,
    }


def insert_run(connection: Connection, project: str, info: RunInfo, flags: JsonObject) -> int:
    check_run_name(info.run)
    removal.refuse_if_erased(connection, project, info)
    ancestors = info.fork.ancestors if info.fork else ()
    lineage = {removal.trace_key(each.trace_id): removal.storable(each.run) for each in ancestors}
    row = run_row(project, info, removal.trace_key(info.trace_id)) | flags
    row["parent_trace_id"] = next(reversed(lineage), None)
    try:
        pk = int(connection.execute(runs.insert().returning(runs.c.pk), row).scalar_one())
    except IntegrityError:
        raise NameTaken(
            f"A run named {info.run!r} already exists. Choose another name, or remove it "
            "first with `playhead rm`."
        ) from None
    for trace_id, name in lineage.items():
        connection.execute(ancestry.insert(), {"run_pk": pk, "trace_id": trace_id, "name": name})
    return pk


def link_traces(connection: Connection, project: str, pk: int, tape: Tape) -> None:
    """So that a run which came as a tape file is found, and erased, by its spans' trace ids."""
    if ids := {record.trace.trace_id for record in tape.records if record.trace}:
        removal.refuse_if_erased(connection, project, tape.info, ids)
        rows = [{"project": project, "trace_id": each, "run_pk": pk} for each in ids]
        connection.execute(traces.insert(), rows)
