"""Running a command once for each of many tapes."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from playhead.compare.volatile import Volatile
from playhead.model.errors import PlayheadError, RunNotFound, UsageError
from playhead.model.tape import Tape
from playhead.profiles.steps import task_of
from playhead.providers.parse_cache import ParseCache
from playhead.runner.catalog import RunCatalog, RunStore
from playhead.runner.children import Children, Finished
from playhead.runner.local_setup import LocalSetup, replay_spec
from playhead.runner.project_settings import read_settings
from playhead.session.spec import RunSpec
from playhead.tape_tests.cases import Case, Mode, TapeLocation
from playhead.tape_tests.results import CaseResult, CaseVerdict

_PLACEHOLDER = re.compile(r"\{(run|input)\}")
_OUTPUT_KEPT = 4000


@contextmanager
def locations_of(
    catalog: RunCatalog, references: Sequence[str | None]
) -> Iterator[list[TapeLocation]]:
    """Files, folders and runs, or with none given the golden runs. None is the newest run."""
    with ExitStack() as stack:
        # Files need no store.
        @cache
        def runs() -> RunStore:
            return stack.enter_context(catalog.runs())

        locations = (
            [] if references else [TapeLocation(each.run, runs()) for each in runs().goldens()]
        )
        for reference in references:
            locations += _newest(runs()) if reference is None else _locations(reference, runs)
        yield list(dict.fromkeys(locations))


class UnmarkedTools(NamedTuple):
    names: set[str]
    old_tapes: int
    """How many of the tapes that have such a tool did not record outside calls."""


def unmarked_tools(locations: Sequence[TapeLocation]) -> UnmarkedTools:
    names, old_tapes = set[str](), 0
    for location in locations:
        # A tape that cannot be read is its own case's failure.
        with suppress(PlayheadError):
            tape = location.load(ParseCache())
            names |= (own := tape.unmarked_tools)
            old_tapes += bool(own) and not tape.info.holds_writes
    return UnmarkedTools(names, old_tapes)


def _newest(runs: RunStore) -> list[TapeLocation]:
    try:
        return [TapeLocation(runs.load(None, ParseCache()).info.run, runs)]
    except RunNotFound:
        return []


def _locations(reference: str, runs: Callable[[], RunStore]) -> list[TapeLocation]:
    path = Path(os.path.abspath(reference))
    files = sorted(path.rglob("*.jsonl")) if os.path.isdir(reference) else []
    is_path = "/" in reference or (reference.endswith(".jsonl") and os.path.isfile(path))
    if not files and not is_path:
        try:
            runs().load(reference, ParseCache())
            return [TapeLocation(reference, runs())]
        except RunNotFound:
            if not os.path.exists(reference) and not reference.endswith(".jsonl"):
                raise
    if not os.path.exists(path):
        raise UsageError(f"There is no tape file or folder at {reference}.")
    return [TapeLocation(str(file)) for file in (files if path.is_dir() else [path])]


@dataclass(frozen=True, kw_only=True)
class Suite:
    catalog: RunCatalog
    command: Sequence[str]
    spec: RunSpec
    jobs: int | None = None
    timeout: float | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def checked(
        cls,
        catalog: RunCatalog,
        command: Sequence[str],
        ignore: Sequence[str] | None,
        volatile: Sequence[str] | None,
        jobs: int | None,
        timeout: float,
        results: str | None = None,
        bypass: Sequence[str] | None = None,
    ) -> "Suite":
        """A wrong setting is one wrong call, not a failure of each case."""
        read_settings(Path())
        spec = replay_spec(
            ignore=ignore, volatile=Volatile(volatile or ()).kinds, results=results, bypass=bypass
        )
        return cls(catalog=catalog, command=command, spec=spec, jobs=jobs, timeout=timeout)

    def run(
        self,
        locations: Sequence[TapeLocation],
        mode: Mode,
        done: Callable[[CaseResult], None] = lambda _: None,
    ) -> list[CaseResult]:
        """`done` is called on this thread as each case ends. The results are in the given order."""
        pool = ThreadPoolExecutor(self.jobs or os.cpu_count())
        try:
            with Children() as children:
                cases = [
                    pool.submit(self._run_case, location, mode, children) for location in locations
                ]
                for case in as_completed(cases):
                    done(case.result())
        finally:
            pool.shutdown(cancel_futures=True)
        return [case.result() for case in cases]

    def _run_case(self, location: TapeLocation, mode: Mode, children: Children) -> CaseResult:
        case = Case(
            location.shown,
            location,
            mode,
            self.spec,
            LocalSetup(shell="cli", command=self.command),
            ParseCache(),
        )
        agent_run = case.prepare(self.catalog)
        agent_run.start()
        finished, own = None, case.obstacle
        try:
            if own is None:
                command, variables = agent_run.launch(self._filled(agent_run.tape))
                variables = {**variables, **self.variables}
                finished = children.run(
                    command,
                    variables,
                    self.timeout,
                    leaves_nothing=agent_run.is_contained,
                    started=agent_run.watch,
                    spawn=agent_run.restraint.spawn,
                )
                agent_run.note_exit(finished.status, finished.stderr)
                own = self._failure(finished)
        except UsageError as error:
            own = CaseVerdict("error", str(error))
        report = agent_run.finish("failure" if own else "success")
        result = case.conclude(
            report, case.refusal() or own or case.shortfall(report) or CaseVerdict()
        )
        if finished and result.status != "passed":
            # Masking comes before cutting, or the text could start with half a secret.
            output = agent_run.masker.mask_text(finished.stdout + finished.stderr)
            result.output = output.strip()[-_OUTPUT_KEPT:]
        return result

    def _filled(self, tape: Tape) -> list[str]:
        values = {"run": tape.info.run, "input": task_of(tape)}
        program, *arguments = self.command
        # In one pass, so that an input that holds a placeholder stays as it is.
        return [program, *(_PLACEHOLDER.sub(lambda m: values[m[1]], each) for each in arguments)]

    def _failure(self, finished: Finished) -> CaseVerdict | None:
        if finished.timed_out:
            message = f"the command was stopped after {self.timeout:g} s."
            return CaseVerdict("timeout", message, None, "If it needs longer, raise `--timeout`.")
        if finished.status:
            return CaseVerdict("exit", f"the command exited with status {finished.status}.")
        return None
