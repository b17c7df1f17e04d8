"""The runs that a command can name: those in the store, and tape files."""

import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias
from uuid import uuid4

from msgspec import structs

from playhead.core.calls import RunInfo
from playhead.core.errors import NameTaken, RunNotFound
from playhead.core.tape import Tape
from playhead.dialects.pool import Pool
from playhead.store.summary import Summary
from playhead.store.tape_file import read_tape, tape_lines

if TYPE_CHECKING:
    from playhead.store.runs import Runs

RunReference: TypeAlias = str | PathLike[str] | None
"""A run's id or a tape file's path. None is the newest run."""


def new_run(name: str | None) -> RunInfo:
    return RunInfo(
        f"run-{secrets.token_hex(4)}" if name is None else name, str(uuid4()), time.time_ns()
    )


class Workspace:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)

    def open_runs(self, *, create: bool) -> "Runs":
        # Replaying a tape file needs no database, and should not wait for one to load.
        from playhead.store.database import Database, store_location
        from playhead.store.runs import Runs

        return Runs(Database(store_location(self.environment), create=create))

    @contextmanager
    def runs(self, *, create: bool = False) -> Iterator["Runs"]:
        runs = self.open_runs(create=create)
        try:
            yield runs
        finally:
            runs.database.close()

    def load(self, reference: RunReference, pool: Pool) -> Tape:
        if isinstance(reference, PathLike) or (reference and "/" in reference):
            return read_tape(Path(reference), pool)
        try:
            with self.runs() as runs:
                return runs.load(reference, pool)
        except RunNotFound:
            if reference and (reference.endswith(".jsonl") or _is_file(reference)):
                return read_tape(Path(reference), pool)
            raise

    def import_tape(self, path: Path, name: str | None) -> Summary | None:
        """None if the store has this very run already."""
        tape = read_tape(path, Pool())
        renamed = name is not None and name != tape.info.run
        with self.runs(create=True) as runs:
            if name is not None and renamed:
                # Two runs in one store must not share a trace id, or their forks would mix.
                trace_id = (
                    str(uuid4()) if runs.has_trace(tape.info.trace_id) else tape.info.trace_id
                )
                tape.info = structs.replace(tape.info, run=name, trace_id=trace_id)
            try:
                return runs.add(tape)
            except NameTaken:
                held = runs.load(tape.info.run, Pool())
                if list(tape_lines(held))[1:] == list(tape_lines(tape))[1:]:
                    return None
                raise


def _is_file(name: str) -> bool:
    try:
        return Path(name).is_file()
    except (OSError, ValueError):
        return False
