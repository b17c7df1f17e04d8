"""The plugin's section of pytest's report."""

import os
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from playhead.model.errors import PlayheadError
from playhead.model.figures import count
from playhead.model.values import printable
from playhead.tape_tests.cases import shown_path
from playhead.tape_tests.causes import causes_of
from playhead.tape_tests.last_report import save_report
from playhead.tape_tests.probes import Probe
from playhead.tape_tests.results import CaseResult
from playhead.tape_tests.wording import Line, report_lines

_UNUSED_SHOWN = 20


def conclude(encoded: Mapping[str, str], unused: Sequence[str]) -> Iterator[Line]:
    """`encoded` are the results by test. They come in any order under xdist."""
    results = [msgspec.json.decode(encoded[test], type=CaseResult) for test in sorted(encoded)]
    if probe := Probe.asked_in(os.environ):
        probe.reply(results)
        return
    # A test's own failure is pytest's to report.
    causes = causes_of([result for result in results if result.status != "exit"])
    yield from report_lines(results, causes, "python")
    try:
        save_report(os.environ, results)
    except PlayheadError as error:
        yield Line(printable(str(error)), "red")
    if unused:
        yield Line(f"{count(len(unused), 'tape')} that no test uses:", "yellow")
        yield from (Line(f"    {printable(shown_path(file))}") for file in unused[:_UNUSED_SHOWN])
    if len(unused) > _UNUSED_SHOWN:
        yield Line(f"    and {len(unused) - _UNUSED_SHOWN:,} more")
