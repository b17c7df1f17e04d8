"""`with playhead.record(...)`, `replay(...)` and `fork(...)`."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

from msgspec import UNSET

from playhead.compare.mismatch import Difference
from playhead.model.errors import RecordingError, UsageError
from playhead.model.gaps import gaps_of
from playhead.model.runs import Outcome, Summary
from playhead.model.values import printable
from playhead.profiles.diffing import compare_runs
from playhead.providers.parse_cache import ParseCache
from playhead.runner.agent_run import AgentRun
from playhead.runner.catalog import RunCatalog, RunReference
from playhead.runner.local_setup import LocalSetup, listed, replay_spec
from playhead.runner.project_settings import read_settings
from playhead.runner.report import Report
from playhead.runner.writes_ahead import writes_ahead
from playhead.sdk import hosting
from playhead.sdk.hosting import Prepared
from playhead.sdk.takeover import Takeover
from playhead.session.forks import ForkRequest
from playhead.session.spec import Results
from playhead.views.diffs import Diff, diff_view


class TapeMismatch(AssertionError):
    """A strict replay diverged from its tape, overran it or left it unfinished."""

    def __init__(
        self, message: str, step: int | None = None, difference: Difference | None = None
    ) -> None:
        super().__init__(message)
        self.step = step
        self.difference = difference


class Block:
    """Use it with `with` or `async with`."""

    def __init__(self, prepare: Callable[[RunCatalog], Prepared]) -> None:
        self._prepare = prepare
        self._takeover: Takeover | None = None
        self._report: Report | None = None

    @property
    def run(self) -> str:
        """The id of the run that is written, or in a replay of the one that is read."""
        return (self._entered.spec.writes or self._entered.tape.info).run

    @property
    def url(self) -> str:
        """The value of PLAYHEAD_REPLAY_URL."""
        return self._entered.base_url

    @property
    def served(self) -> int:
        """How many model steps the tape has answered so far."""
        return len(self._entered.report.status.served)

    @property
    def remaining(self) -> int:
        return self._entered.report.status.remaining

    @property
    def renamed(self) -> list[int]:
        """The steps whose answers or results had volatile values renamed."""
        return self._entered.report.status.renamed

    @property
    def drifted(self) -> list[int]:
        """The tool steps whose results were not the recorded ones, and were not compared."""
        return self._entered.report.drifted

    @property
    def summary(self) -> Summary | None:
        """Of the run that was written, once the block has ended."""
        return self._report.summary if self._report else None

    @property
    def _entered(self) -> AgentRun:
        if self._takeover is None:
            raise UsageError("This block has not started. Use it in a `with` statement.")
        return self._takeover.agent_run

    def _prepare_run(self, catalog: RunCatalog) -> AgentRun:
        agent_run, self._ended = self._prepare(catalog)
        return agent_run

    def __enter__(self) -> Self:
        self._takeover = Takeover(self._prepare_run)
        try:
            tape, spec = self._entered.tape, self._entered.spec
            for notice in (*gaps_of(tape), *writes_ahead(tape, spec, "python")):
                warnings.warn(printable(str(notice)), stacklevel=2)
        except Warning:
            self._takeover.end("unknown")
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        outcome: Outcome = "success" if error is None else "failure"
        if isinstance(error, SystemExit):
            outcome = "failure" if error.code else "success"
        elif error is not None and not isinstance(error, Exception):
            outcome = "unknown"
        assert self._takeover is not None
        report = self._report = self._takeover.end(outcome)
        for notice in report.notices:
            warnings.warn(printable(notice), stacklevel=2)
        if report.unfiltered:
            import logging

            # On macOS an ordinary agent gets this, so `-W error` must not make it a failure.
            logging.getLogger("playhead").warning(printable(str(report.unfiltered)))
        if outcome != "unknown":
            failed = outcome == "failure"
            _raise_for(self._ended(report, failed), error if failed else None)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.__exit__(kind, error, trace)


def _raise_for(report: Report, error: BaseException | None) -> None:
    refusals = report.status.refusals
    # When the code failed by itself, its own error is the reason that steps are left.
    if report.mismatches and (refusals or error is None):
        first = report.mismatches[0]
        if isinstance(error, TapeMismatch):
            return
        mismatch = TapeMismatch(
            first.in_lines(), refusals[0].event.step if refusals else None, first.difference
        )
        # A call that was turned away may be why steps are left.
        for problem in report.status.seen.problems:
            mismatch.add_note(problem)
        raise mismatch from error
    if report.failures and error is None:
        raise RecordingError(" ".join(report.failures))
    if error is None:
        return
    for problem in report.status.seen.problems:
        error.add_note(f"Playhead: {problem}")
    if report.store_error:
        error.add_note(f"Playhead: the recording is incomplete. {report.store_error}")


def record(
    name: str | None = None,
    *,
    upstreams: Mapping[str, str] | None = None,
    bypass: Iterable[str] = (),
) -> Block:
    """Record the model, HTTP and MCP calls that are made inside the block."""
    setup = LocalSetup(shell="python", upstreams=upstreams or {}, is_block=True)
    return Block(lambda catalog: Prepared(AgentRun.record(catalog, name, setup, bypass)))


def replay(
    run: RunReference = None,
    *,
    loose: bool = False,
    ignore: Iterable[str] = (),
    volatile: Iterable[str] = (),
    pace: Literal["instant", "recorded"] = "instant",
    results: Results | None = None,
    bypass: Iterable[str] = (),
) -> Block:
    """Answer the block's model calls from a run or a tape file. Raises TapeMismatch at its end."""
    if pace not in ("instant", "recorded"):
        raise UsageError(f"pace must be 'instant' or 'recorded', not {pace!r}.")
    spec = replay_spec(
        loose=loose,
        ignore=ignore,
        volatile=volatile,
        paced=pace == "recorded",
        results=results,
        bypass=bypass,
    )
    setup = LocalSetup(shell="python")

    def prepare(catalog: RunCatalog) -> Prepared:
        path = _tape_file(run)
        in_test = hosting.prepare(catalog, path, spec) if hosting.prepare and path else None
        return in_test or Prepared(AgentRun(catalog, catalog.open(run), spec, setup))

    return Block(prepare)


def _tape_file(run: RunReference) -> str | None:
    if isinstance(run, str) and "/" not in run:
        return os.path.abspath(run) if run.endswith(".jsonl") else None
    return None if run is None else os.path.abspath(run)


def fork(
    run: RunReference = None,
    *,
    at: int,
    response: object = UNSET,
    tool_result: object = UNSET,
    model: str | None = None,
    system: str | None = None,
    live: bool = True,
    name: str | None = None,
    loose: bool = False,
    ignore: Iterable[str] = (),
    volatile: Iterable[str] = (),
    upstreams: Mapping[str, str] | None = None,
    results: Results | None = None,
    bypass: Iterable[str] = (),
    allow_writes: Iterable[str] = (),
) -> Block:
    """Replay a run up to step `at`, apply the edit, and go on live. The result is a new run."""
    asked = ForkRequest(at, response, tool_result, model, system, live)
    spec = replay_spec(
        loose=loose,
        ignore=ignore,
        volatile=volatile,
        results=results,
        bypass=bypass,
        allow_writes=allow_writes,
    )
    setup = LocalSetup(shell="python", upstreams=upstreams or {})

    def prepare(catalog: RunCatalog) -> Prepared:
        loaded = catalog.open(run)
        return Prepared(AgentRun(catalog, loaded, spec.forked_at(loaded.tape, asked, name), setup))

    return Block(prepare)


def diff(
    a: RunReference, b: RunReference, *, ignore: Iterable[str] = (), volatile: Iterable[str] = ()
) -> Diff:
    """Compare two runs or tape files, with the project's settings."""
    settings = read_settings(Path())
    ignore, volatile = (*settings.ignore, *listed(ignore)), (*settings.volatile, *listed(volatile))
    catalog, parse_cache = RunCatalog(os.environ), ParseCache()
    return diff_view(
        compare_runs(catalog.load(a, parse_cache), catalog.load(b, parse_cache), ignore, volatile)
    )
