"""What `test`, `accept` and `doctor` show."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

from msgspec import structs

from playhead.cli.launch import MISMATCH_STATUS
from playhead.cli.runs import print_json
from playhead.cli.terminal import emit, emit_to_stderr, is_terminal, progress_bar, say
from playhead.cli.text import Text
from playhead.model.errors import PlayheadError
from playhead.model.figures import count, duration
from playhead.model.values import encode, printable
from playhead.tape_tests.accepting import Accepted
from playhead.tape_tests.causes import Cause, causes_of
from playhead.tape_tests.doctor import Diagnosis
from playhead.tape_tests.results import MISMATCHES, CaseResult
from playhead.tape_tests.wording import (
    Line,
    accepted_lines,
    accepted_text,
    cause_lines,
    report_lines,
)

_INTERNAL = ("changes", "volatile", "variables", "can_drop_steps", "revision", "suspected", "title")
_CAUSES_SHOWN, _EXAMPLES_SHOWN = 5, 10


@contextmanager
def progress(cases: Sequence[object]) -> Iterator[Callable[[CaseResult], None]]:
    """A terminal gets a bar and the failures. A log gets a line for each case."""
    ended = 0
    with progress_bar("replaying") as update:
        update(0, len(cases))

        def done(result: CaseResult) -> None:
            nonlocal ended
            ended += 1
            update(ended, len(cases))
            passed = result.status == "passed"
            if not (passed and is_terminal(sys.stderr)):
                status = f"{result.status:<10}", "green" if passed else "red"
                number = f"{ended:>{len(str(len(cases)))}}/{len(cases)} "
                emit_to_stderr([Text.assemble(number, status, f" {printable(result.name)}")])

        yield done


def exit_status(results: Sequence[CaseResult]) -> int:
    failures = {result.status for result in results} - {"passed"}
    return int(bool(failures)) if failures.isdisjoint(MISMATCHES) else MISMATCH_STATUS


def print_suite(
    results: Sequence[CaseResult], causes: Sequence[Cause], seconds: float, as_json: bool
) -> None:
    statuses = Counter(result.status for result in results)
    passed = statuses.pop("passed", 0)
    if as_json:
        cases = [structs.asdict(result) for result in results]
        print_json(
            {
                "passed": passed,
                "failed": statuses.total(),
                "cases": [{n: v for n, v in case.items() if n not in _INTERNAL} for case in cases],
                "causes": [*map(_cause_view, causes)],
            }
        )
        return
    kinds = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
    failed = f", {statuses.total():,} failed ({kinds})" if statuses else ""
    total = f"{passed:,} passed{failed} in {duration(int(seconds * 1e9))}."
    blank_line = [Line("")] * bool(causes)
    _print(
        [
            *blank_line,
            *report_lines(results, causes, "cli"),
            Line(total, "red" if failed else "green"),
        ]
    )


def _cause_view(cause: Cause) -> dict[str, object]:
    return {
        "id": cause.id,
        "title": cause.title,
        "cases": [result.name for result in cause.results],
        "changes": [{"place": c.place, "old": c.old, "new": c.new} for c in cause.changes],
    }


def say_empty(named: bool, allowed: bool) -> None:
    message = "there is no tape there." if named else "no run is golden."
    if allowed:
        say(message, "yellow")
        return
    advice = "Tape files end in .jsonl" if named else "Name tapes, or use `playhead golden add RUN`"
    raise PlayheadError(f"The suite is empty: {message} {advice}. With --allow-empty that passes.")


def print_causes(causes: Sequence[Cause]) -> None:
    _print(line for cause in causes for line in (*cause_lines(cause), Line("")))


def say_accepted(accepted: Accepted, causes_left: int) -> None:
    _print(accepted_lines(accepted.results))
    for reason in accepted.skipped[:_EXAMPLES_SHOWN]:
        say(reason, "red")
    if more := len(accepted.skipped[_EXAMPLES_SHOWN:]):
        say(f"and {count(more, 'more tape')}.", "red")
    if not accepted.results:
        return
    message = accepted_text(accepted.results)
    if not all(os.path.isabs(result.tape) for result in accepted.results):
        message += " A stored run's first form is kept as RUN.original."
    if causes_left:
        message += f" Left to accept: {count(causes_left, 'cause')}."
    say(message, "green")


def say_waiting(tapes: int, causes: Sequence[Cause]) -> None:
    say(
        f"{count(tapes, 'tape')} also failed for another cause, and will be rewritten once that is"
        f" accepted too: `playhead accept {' '.join(cause.id for cause in causes)}`.",
        "yellow",
    )


def print_diagnosis(diagnosis: Diagnosis, kinds: Sequence[str]) -> None:
    lines = []
    if diagnosis.proposal:
        width = max(map(len, diagnosis.proposal))
        lines.append(Line("These values vary:", "bold"))
        for kind, examples in diagnosis.proposal.items():
            shown = examples[:_EXAMPLES_SHOWN]
            if more := len(examples) - len(shown):
                shown.append(f"and in {count(more, 'more place')}")
            for label, example in zip_longest([kind], shown, fillvalue=""):
                lines.append(Line(printable(f"    {label:<{width}}  {example}")))
    if kinds:
        listed = ", ".join(encode(kind).decode() for kind in kinds)
        lines += map(Line, ["", "[tool.playhead]", printable(f"volatile = [{listed}]"), ""])
    with_them = " with these settings" * bool(kinds)
    if causes := causes_of(diagnosis.results):
        lines.append(
            Line(f"A strict replay{with_them} still fails, for what no setting should hide:")
        )
        lines += [line for cause in causes[:_CAUSES_SHOWN] for line in cause_lines(cause)]
    elif kinds:
        lines.append(Line("A strict replay passes with these settings.", "green"))
    else:
        lines.append(Line("Nothing more varies: a strict replay passes as it is.", "green"))
    _print(lines)


def _print(lines: Iterable[Line]) -> None:
    emit(Text(*line) for line in lines)
