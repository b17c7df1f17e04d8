"""Rewriting the recorded requests for one reported cause. No model is called."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from playhead.core.errors import PlayheadError, UsageError
from playhead.core.tape import ModelStep, Tape
from playhead.core.volatile import Volatile
from playhead.dialects.pool import Pool
from playhead.dialects.reader import RequestReader
from playhead.services.tape_tests.cases import Shelf
from playhead.services.tape_tests.causes import Cause, causes_of
from playhead.services.tape_tests.changes import Differ
from playhead.services.tape_tests.last_report import load_report, save_report
from playhead.services.tape_tests.results import Result
from playhead.services.tape_tests.rewriting import rewritten
from playhead.services.workspace import Workspace
from playhead.store.tape_file import write_tape


class Accepted(NamedTuple):
    steps: dict[Shelf, int]
    """How many were rewritten in each tape."""
    skipped: list[str]
    """A sentence for each tape that was left as it is."""


class Acceptance:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._results = load_report(workspace.environment)
        self.causes = causes_of(self._results)

    def cause(self, wanted: str | None) -> Cause | None:
        """None if there are several to choose from."""
        if wanted is None:
            return self.causes[0] if len(self.causes) == 1 else None
        for cause in self.causes:
            if cause.id == wanted.strip("[] ").lower():
                return cause
        raise UsageError(
            f"The last test run has no cause {wanted!r} left to accept. `playhead accept --dry-run`"
            " shows those that it has."
        )

    def accept(self, cause: Cause, *, dry_run: bool = False) -> Accepted:
        accepted = Accepted({}, [])
        with ExitStack() as stack:
            in_store = any(not os.path.isabs(result.tape) for result in cause.results)
            runs = stack.enter_context(self._workspace.runs()) if in_store else None
            for result in cause.results:
                shelf = Shelf(result.tape, None if os.path.isabs(result.tape) else runs)
                try:
                    # Two tests may share a tape.
                    if shelf not in accepted.steps:
                        tape, steps = _rewritten(shelf, result, cause)
                        if not dry_run:
                            _save(tape, shelf)
                        accepted.steps[shelf] = steps
                except PlayheadError as error:
                    accepted.skipped.append(f"{shelf.shown} was left as it is. {error}")
                else:
                    result.changes = [
                        c for c in result.changes if dry_run or c.key not in cause.keys
                    ]
        save_report(self._workspace.environment, self._results)
        return accepted


def _save(tape: Tape, shelf: Shelf) -> None:
    if shelf.runs:
        shelf.runs.replace(tape)
    else:
        write_tape(tape, Path(shelf.tape))


def _rewritten(shelf: Shelf, result: Result, cause: Cause) -> tuple[Tape, int]:
    pool, refused = Pool(), result.refused
    assert refused is not None
    tape = shelf.load(pool)
    for step in tape.steps[refused.step : refused.step + 1]:
        if isinstance(step, ModelStep):
            upstream, method = step.request.envelope.upstream, step.request.envelope.method
            got = RequestReader(pool).read(upstream, method, refused.path, refused.body.encode())
            differ = Differ(step.request, got, pool, refused.ignore, Volatile(refused.volatile))
            if cause.keys <= {change.key for change, _ in differ.changes}:
                edits = [edit for change, edit in differ.changes if change.key in cause.keys]
                return rewritten(tape, pool, differ, edits, set(refused.served))
    raise PlayheadError("It has changed since that test run. Run the tests again.")
