"""The plugin's section of pytest's report."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import pytest

from playhead.model.errors import PlayheadError
from playhead.model.figures import count
from playhead.model.values import printable
from playhead.tape_tests.accepting import save_revisions
from playhead.tape_tests.cases import shown_path
from playhead.tape_tests.causes import causes_of
from playhead.tape_tests.last_report import Rerun, save_report
from playhead.tape_tests.probes import Probe
from playhead.tape_tests.results import CaseResult
from playhead.tape_tests.wording import Line, accepted_lines, accepted_text, report_lines

_UNUSED_SHOWN = 20


def conclude(
    session: pytest.Session, encoded: Mapping[str, str], unused: Sequence[str]
) -> Iterator[Line]:
    """`encoded` are the results by test. They come in any order under xdist."""
    decode = msgspec.json.Decoder(list[CaseResult]).decode
    results = [result for test in sorted(encoded) for result in decode(encoded[test])]
    if probe := Probe.asked_in(os.environ):
        probe.reply(results)
        return
    if session.config.getoption("tape") == "accept":
        yield from _accept(session, results)
    # A test's own failure is pytest's to report.
    causes = causes_of([result for result in results if result.status != "exit"])
    yield from report_lines(results, causes, "python")
    try:
        save_report(os.environ, results, _rerun(session.config))
    except PlayheadError as error:
        yield Line(printable(str(error)), "red")
    if unused:
        yield Line(f"{count(len(unused), 'tape')} that no test uses:", "yellow")
        yield from (Line(f"    {printable(shown_path(file))}") for file in unused[:_UNUSED_SHOWN])
    if len(unused) > _UNUSED_SHOWN:
        yield Line(f"    and {len(unused) - _UNUSED_SHOWN:,} more")


def _accept(session: pytest.Session, results: Sequence[CaseResult]) -> Iterator[Line]:
    accepted = save_revisions(results)
    if accepted.results:
        yield from accepted_lines(accepted.results)
        yield Line(f"Accepted: {accepted_text(accepted.results)}", "green")
    yield from (Line(printable(reason), "red") for reason in accepted.skipped)
    if accepted.skipped and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _rerun(config: pytest.Config) -> Rerun:
    """The same command, which goes on past failures and leaves this run's JUnit file alone."""
    invoked = config.invocation_params
    arguments = [*map(str, invoked.args)]
    at = arguments.index("--") if "--" in arguments else len(arguments)
    arguments[at:at] = ["--maxfail=0", *["--junitxml="] * bool(config.getoption("xmlpath", None))]
    return Rerun(str(invoked.dir), [sys.executable, "-m", "pytest", *arguments])
