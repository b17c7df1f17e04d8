"""`playhead migrate`."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from playhead.cli.commands import AgentCommand, agent_command
from playhead.cli.options import upstream_option, upstreams_of

if TYPE_CHECKING:
    from playhead.migrating.observed import Observed
    from playhead.migrating.plan import Note, Plan


@click.command(cls=AgentCommand)
@click.option(
    "--accept", is_flag=True, help="Keep the answers of stale cassettes, and mark their steps."
)
@upstream_option
def migrate(accept: bool, upstream: list[str] | None) -> None:
    """Move a pytest suite from cassettes to tapes, with no model call.

    It runs the suite to see what each test plays, writes the tapes, rewrites the markers and the
    `use_cassette` blocks, and runs those tests again. It changes no cassette.

    \b
    playhead migrate -- pytest tests/
    playhead migrate --accept -- pytest -m vcr
    """
    from playhead.cli.terminal import count, say
    from playhead.migrating.plan import Plan
    from playhead.migrating.suite_runs import run_suite, selecting_tapes, without_real_keys
    from playhead.migrating.tapes import TapeMaker
    from playhead.session.upstreams import check_upstreams

    command, environment = agent_command(), without_real_keys(os.environ)
    check_upstreams(upstreams := upstreams_of(upstream))
    maker = TapeMaker(environment, upstreams)
    with tempfile.TemporaryDirectory(prefix="playhead-") as name:
        folder = Path(name)
        say("running the suite with its cassettes…")
        before = run_suite(command, environment, folder)
        plan = Plan(before, maker)
        edited = plan.carry_out()
        if not plan.tests:
            _say_notes(plan)
            say("no test was moved." if before.uses else "no test opened a cassette.", "red")
            raise SystemExit(1)
        say(f"wrote {count(len(plan.tapes), 'tape')}, and edited {count(len(edited), 'file')}.")
        say("running those tests with their tapes…")
        again, written = selecting_tapes(command), _contents(plan.tapes)
        mode = "accept" if accept else "replay"
        after = run_suite(again, environment, folder, plan.tests, f"--tape={mode}")
        changed = {path for path, data in _contents(plan.tapes).items() if data != written[path]}
        # A value that differs on every run passes while it is accepted, and never again.
        if accepted := [test for test, tapes in plan.tests.items() if changed.intersection(tapes)]:
            say("checking the accepted tapes with a strict replay…")
            strict = run_suite(again, environment, folder, accepted, "--tape=replay")
            after.tests |= {test: strict.tests[test] for test in accepted if test in strict.tests}
    plan.note_markers_left(after)
    if again != command:
        say("select these tests with `-m tape` from now on.")
    raise SystemExit(0 if _say_outcome(plan, before, after, accept) else 1)


def _contents(paths: Iterable[str]) -> dict[str, bytes]:
    return {path: Path(path).read_bytes() for path in paths}


def _say_notes(plan: "Plan") -> None:
    _say_places("to look at:", plan.remarks, "")
    _say_places("left to do:", plan.problems, "yellow")


def _say_places(title: str, notes: "set[Note]", style: str) -> None:
    from playhead.cli.terminal import emit_to_stderr, say
    from playhead.model.values import printable
    from playhead.tape_tests.cases import shown_path

    if notes:
        say(title, style)
        emit_to_stderr(
            printable(f"    {shown_path(file)}:{line}: {text}")
            for (file, line), text in sorted(notes)
        )


def _say_outcome(plan: "Plan", before: "Observed", after: "Observed", accept: bool) -> bool:
    """True if nothing is left to do."""
    from playhead.cli.terminal import count, say
    from playhead.migrating.plan import Note
    from playhead.tape_tests.cases import shown_path

    passed_before, passes = (
        {name for name in plan.tests if name in run.tests and run.tests[name].outcome == "passed"}
        for run in (before, after)
    )
    broken = passed_before - passes
    _say_notes(plan)
    failing = {Note((after.tests.get(name) or before.tests[name]).place, name) for name in broken}
    _say_places("these passed with their cassettes, and fail now:", failing, "red")
    say(
        f"moved {count(len(plan.tests), 'test')}: {len(passes):,} pass with tapes, and"
        f" {len(passed_before):,} passed with cassettes.",
        "red" if broken else "green",
    )
    if broken:
        stale = "" if accept else "`playhead accept --all` keeps the answers of stale cassettes. "
        say(f"{stale}`playhead doctor -- pytest` finds values that change on every run.")
    if needed := plan.cassettes_still_used(after):
        say(f"keep these cassettes, which are still played: {', '.join(map(shown_path, needed))}.")
    elif not (broken or plan.problems):
        say("the cassettes of these tests can be deleted.")
    return not (broken or plan.problems)
