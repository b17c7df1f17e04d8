"""Keeping the recorded answers after an edit. No model is called.

A strict run stops at its first refused request, so the tests run once more to send the rest.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import NamedTuple

from playhead.model.errors import PlayheadError, UsageError
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.providers.parse_cache import ParseCache
from playhead.runner.catalog import RunCatalog, RunStore, secrets_in
from playhead.runner.children import Children
from playhead.secrets.masker import Masker
from playhead.tape_files.files import write_tape
from playhead.tape_tests.cases import Mode, TapeLocation
from playhead.tape_tests.causes import Cause, edits_of
from playhead.tape_tests.last_report import Rerun, load_report, with_secrets, write_report
from playhead.tape_tests.probes import PROBE_VARIABLE, Probe
from playhead.tape_tests.results import CaseResult
from playhead.tape_tests.revisions import digest_of, revised
from playhead.tape_tests.suite import Suite, UnmarkedTools, unmarked_tools

_OUTPUT_SHOWN = 5
_CHANGED = (
    "It has changed since that test run, or what the test sends has. Run the tests again, and then"
    " `playhead accept` with the same environment variables."
)


class Accepted(NamedTuple):
    results: list[CaseResult]
    """Of the tests whose tapes were rewritten."""
    skipped: list[str]
    """A sentence for each tape that was left as it is."""


def save_revisions(
    results: Iterable[CaseResult],
    runs: RunStore | None = None,
    check: Callable[[Sequence[CaseResult]], None] = lambda _: None,
) -> Accepted:
    """Rewrites each tape whose tests have all passed, and all sent the same.

    `check` is given the results for one tape, and raises to leave that tape as it is.
    """
    accepted, by_tape = Accepted([], []), defaultdict(list)
    for result in results:
        by_tape[result.tape].append(result)
    for tape, tests in by_tape.items():
        location = _location(tape, runs)
        try:
            check(tests)
            if any(test.revision for test in tests):
                _save(_agreed_tape(location, tests), location)
                accepted.results.extend(tests)
        except PlayheadError as error:
            accepted.skipped.append(f"{location.shown} was left as it is. {error}")
    return accepted


def _location(tape: str, runs: RunStore | None) -> TapeLocation:
    return TapeLocation(tape, None if os.path.isabs(tape) else runs)


def _check_passed(tests: Sequence[CaseResult]) -> None:
    for test in tests:
        if test.status != "passed":
            advice = "`playhead accept --all` drops those." if test.can_drop_steps else test.advice
            told = f"With the recorded answers, {test.name} still fails: {test.message} {advice}"
            raise PlayheadError(told.rstrip())


def _agreed_tape(location: TapeLocation, tests: Sequence[CaseResult]) -> Tape:
    _check_passed(tests)
    asked = {
        (frozenset((r.step, r.key) for r in each.requests), *each.dropped) if each else ()
        for each in (test.revision for test in tests)
    }
    if len(asked) > 1:
        names = ", ".join(test.name for test in tests)
        raise PlayheadError(f"Its tests send different requests. Give each its own tape: {names}.")
    parse_cache, revision = ParseCache(), tests[0].revision
    assert revision is not None
    tape = location.load(parse_cache)
    if digest_of(tape) != revision.of:
        raise PlayheadError(_CHANGED)
    return revised(tape, revision, parse_cache)


def _save(tape: Tape, location: TapeLocation) -> None:
    if location.runs:
        location.runs.replace(tape)
    else:
        write_tape(tape, Path(location.tape))


class Acceptance:
    """`playhead accept`. With `everything`, it takes every cause and drops unasked steps."""

    def __init__(self, environment: Mapping[str, str], everything: bool) -> None:
        self._environment, self._everything = environment, everything
        self._report = load_report(environment)
        # From all of the results, so that the ids stay as they were reported.
        self._causes = edits_of(self._report.results)
        self.chosen: list[Cause] = []

    @property
    def causes(self) -> list[Cause]:
        """Those that are left, without any that only waits for another."""
        left = [cause for cause in self._causes if cause.tapes - self._report.finished]
        return [cause for cause in left if not cause.keys <= self._report.chosen] or left

    def choose(self, ids: Collection[str]) -> bool:
        """False if none is named and there are several."""
        report = self._report
        if not (self.causes or (self._everything and self.ready)):
            unasked = any(result.tape not in report.finished for result in report.results)
            advice = "`playhead accept --all` drops the steps that were left unasked."
            raise UsageError(f"There is no edit to accept. {advice * unasked}".rstrip())
        if not (ids or self._everything or len(self.causes) == 1):
            return False
        self.chosen = [*map(self._cause, ids)] or self.causes
        report.chosen.update(key for cause in self.chosen for key in cause.keys)
        return True

    def _cause(self, wanted: str) -> Cause:
        for cause in self._causes:
            if cause.id == wanted.strip("[] ").lower() and cause.tapes - self._report.finished:
                return cause
        raise UsageError(
            f"The last test run has no cause {wanted!r} left to accept. `playhead accept --dry-run`"
            " shows those that it has."
        )

    @property
    def waiting(self) -> set[str]:
        """The tapes that also have a cause which was not chosen. A request is stored whole."""
        others = (cause for cause in self._causes if not cause.keys <= self._report.chosen)
        return self._wanted & {tape for cause in others for tape in cause.tapes}

    @property
    def ready(self) -> set[str]:
        return self._wanted - self.waiting

    @property
    def _wanted(self) -> set[str]:
        results = [result for cause in self.chosen for result in cause.results]
        results = self._report.results if self._everything else results
        return {result.tape for result in results} - self._report.finished

    def accept(self, before_running: Callable[[UnmarkedTools], None]) -> Accepted:
        report, ready = self._report, self.ready
        rerun, accepted = with_secrets(self._environment, report.rerun), Accepted([], [])
        if not os.path.isdir(rerun.folder):
            raise UsageError(f"The last test run was in {rerun.folder}. Run the tests again here.")
        if reported := [result for result in report.results if result.tape in ready]:
            with chdir(rerun.folder), ExitStack() as stack:
                catalog = RunCatalog(self._environment)
                in_store = not all(map(os.path.isabs, ready))
                runs = stack.enter_context(catalog.runs()) if in_store else None
                locations = [_location(tape, runs) for tape in sorted(ready)]
                before_running(unmarked_tools(locations))
                results = self._run(catalog, rerun, locations, reported)
                accepted = save_revisions(results, runs, self._check)
        report.finished.update(result.tape for result in accepted.results)
        is_done = all(result.tape in report.finished for result in report.results)
        write_report(self._environment, None if is_done else report)
        return accepted

    def _run(
        self,
        catalog: RunCatalog,
        rerun: Rerun,
        locations: Sequence[TapeLocation],
        reported: Sequence[CaseResult],
    ) -> list[CaseResult]:
        mode: Mode = "accept" if self._everything else "accept-edits"
        if rerun.spec is not None:
            return Suite(
                catalog=catalog,
                command=rerun.command,
                spec=rerun.spec,
                jobs=rerun.jobs,
                timeout=rerun.timeout,
                variables=rerun.variables,
            ).run(locations, mode)
        tapes = {location.tape for location in locations}
        results = [r for r in self._run_pytest(rerun, mode, reported) if r.tape in tapes]
        ran = {(result.name, result.tape) for result in results}
        return results + [
            CaseResult(name=r.name, tape=r.tape, status="error", message="it did not use the tape.")
            for r in reported
            if (r.name, r.tape) not in ran
        ]

    def _run_pytest(
        self, rerun: Rerun, mode: Mode, reported: Sequence[CaseResult]
    ) -> list[CaseResult]:
        with tempfile.TemporaryDirectory(prefix="playhead-") as folder, Children() as children:
            tests = frozenset(result.name for result in reported)
            # In a file, because a variable has no room for the names of many tests.
            listed = Path(folder, "tests.json")
            listed.write_bytes(encode(tests))
            reply_to = str(Path(folder, "results.json"))
            probe = Probe(False, (), (), reply_to, mode=mode, tests_in=str(listed))
            variables = rerun.variables | {PROBE_VARIABLE: encode(probe).decode()}
            finished = children.run(rerun.command, variables)
            if (results := probe.replied()) is not None:
                return results
        masker = Masker(secrets_in(self._environment))
        output = masker.mask_text(finished.stdout + finished.stderr).strip().splitlines()
        ending = " ".join(output[-_OUTPUT_SHOWN:])
        raise PlayheadError(f"pytest ran none of the tests that had failed: {ending}")

    def _check(self, tests: Sequence[CaseResult]) -> None:
        """What the user has seen and chosen must be what the tests still send."""
        _check_passed(tests)
        sent = [set(r.changes) for test in tests if test.revision for r in test.revision.requests]
        reported = (r for r in self._report.results if r.tape == tests[0].tape and r.changes)
        is_as_reported = all({change.key for change in r.changes} in sent for r in reported)
        if not any(test.revision for test in tests) or not (is_as_reported or self._everything):
            raise PlayheadError(_CHANGED)
