"""Rewriting the recorded requests for one reported cause. No model is called."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from playhead.compare.schemas import order_is_known
from playhead.compare.volatile import Volatile
from playhead.model.errors import PlayheadError, UsageError
from playhead.model.tape import ModelStep, Tape
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.runner.catalog import RunCatalog
from playhead.tape_files.files import write_tape
from playhead.tape_tests.cases import TapeLocation
from playhead.tape_tests.causes import Cause, causes_of
from playhead.tape_tests.changes import Differ
from playhead.tape_tests.last_report import load_report, save_report
from playhead.tape_tests.results import CaseResult
from playhead.tape_tests.rewriting import rewritten


class Accepted(NamedTuple):
    steps: dict[TapeLocation, int]
    """How many were rewritten in each tape."""
    skipped: list[str]
    """A sentence for each tape that was left as it is."""


class Acceptance:
    def __init__(self, catalog: RunCatalog) -> None:
        self._catalog = catalog
        self._results = load_report(catalog.environment)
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
            runs = stack.enter_context(self._catalog.runs()) if in_store else None
            for result in cause.results:
                location = TapeLocation(result.tape, None if os.path.isabs(result.tape) else runs)
                try:
                    # Two tests may share a tape.
                    if location not in accepted.steps:
                        tape, steps = _rewritten(location, result, cause)
                        if not dry_run:
                            _save(tape, location)
                        accepted.steps[location] = steps
                except PlayheadError as error:
                    accepted.skipped.append(f"{location.shown} was left as it is. {error}")
                else:
                    result.changes = [
                        c for c in result.changes if dry_run or c.key not in cause.keys
                    ]
        save_report(self._catalog.environment, self._results)
        return accepted


def _save(tape: Tape, location: TapeLocation) -> None:
    if location.runs:
        location.runs.replace(tape)
    else:
        write_tape(tape, Path(location.tape))


def _rewritten(location: TapeLocation, result: CaseResult, cause: Cause) -> tuple[Tape, int]:
    parse_cache, refused = ParseCache(), result.refused
    assert refused is not None
    tape = location.load(parse_cache)
    for step in tape.steps[refused.step : refused.step + 1]:
        if isinstance(step, ModelStep):
            upstream, method = step.request.envelope.upstream, step.request.envelope.method
            got = RequestReader(parse_cache).read(
                upstream, method, refused.path, refused.body.encode()
            )
            order_counts = order_is_known(step.call, bool(tape.info.imported_from))
            differ = Differ(
                step.request,
                got,
                parse_cache,
                refused.ignore,
                Volatile(refused.volatile),
                order_counts,
            )
            if cause.keys <= {change.key for change, _ in differ.changes}:
                edits = [edit for change, edit in differ.changes if change.key in cause.keys]
                return rewritten(tape, parse_cache, differ, edits, set(refused.served))
    raise PlayheadError("It has changed since that test run. Run the tests again.")
