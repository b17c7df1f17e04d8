"""The commands that keep recorded runs as a regression suite."""

import os
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path

import click

from playhead.cli.commands import AgentCommand, Command, Group, agent_command, argument
from playhead.cli.confirming import confirm_real_tools, yes_option
from playhead.cli.options import bypass_option, ignore_option, results_option, volatile_option
from playhead.cli.runs import json_option, print_json
from playhead.cli.trial_options import positive
from playhead.model.errors import PlayheadError, UsageError

golden = Group("golden", help="Choose the runs that `playhead test` replays by default.")

names_argument = argument("names", "RUN...", "The runs' ids.")
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Cases at a time. Left out: one for each core.",
)
timeout_option = click.option(
    "--timeout",
    type=float,
    default=300,
    show_default=True,
    metavar="SECONDS",
    callback=positive,
    help="The time that a case may take.",
)


def _ended_by_signals() -> AbstractContextManager[None]:
    """By an exception, so that the cases that are running are killed on the way out."""
    from playhead.cli.launch import when_stopped

    return when_stopped(lambda number: sys.exit(128 + number))


@click.command("test", cls=AgentCommand)
@argument("tapes", "[RUN|FILE|FOLDER]...", "The tapes to replay. Left out: the golden runs.")
@click.option(
    "--update",
    is_flag=True,
    help="Go live where a tape no longer matches, and rewrite it if all passes.",
)
@click.option("--junit", type=click.Path(path_type=Path), metavar="FILE", help="Write JUnit XML.")
@jobs_option
@timeout_option
@ignore_option
@volatile_option
@results_option
@bypass_option
@click.option("--allow-empty", is_flag=True, help="Pass if there is no tape.")
@yes_option
@json_option
def run_suite(
    tapes: list[str] | None,
    update: bool,
    junit: Path | None,
    jobs: int | None,
    timeout: float,
    ignore: list[str] | None,
    volatile: list[str] | None,
    results: str | None,
    bypass: list[str] | None,
    allow_empty: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Replay many tapes, and report failures by cause.

    The command runs once for each tape. In its arguments, {run} becomes the run's id, and {input}
    the last user message of its first model call.

    \b
    playhead test tapes/ -- python agent.py {input}
    playhead test --junit report.xml -- node agent.mjs {input}
    """
    from playhead.cli import suite_listing
    from playhead.cli.terminal import say
    from playhead.runner.catalog import RunCatalog
    from playhead.tape_files.locations import replace_file
    from playhead.tape_tests.causes import causes_of
    from playhead.tape_tests.junit import junit_xml
    from playhead.tape_tests.last_report import Rerun, save_report
    from playhead.tape_tests.suite import Suite, locations_of, unmarked_tools

    catalog, began = RunCatalog(os.environ), time.monotonic()
    suite = Suite.checked(
        catalog, agent_command(), ignore, volatile, jobs, timeout, results, bypass
    )
    with _ended_by_signals(), locations_of(catalog, tapes or ()) as locations:
        confirm_real_tools(
            *unmarked_tools(locations), "in the replays", yes or len(locations) == 1, update
        )
        with suite_listing.progress(locations) as done:
            cases = suite.run(locations, "update" if update else "replay", done)
    causes, seconds = causes_of(cases), time.monotonic() - began
    if cases or as_json:
        suite_listing.print_suite(cases, causes, seconds, as_json)
    try:
        rerun = Rerun(os.getcwd(), [*suite.command], suite.spec, jobs, timeout)
        save_report(catalog.environment, cases, rerun)
    except PlayheadError as error:
        # As with a read-only store. The results and the exit status still stand.
        say(f"{error} `playhead accept` will not know of this run.", "yellow")
    if junit:
        replace_file(junit, [junit_xml(cases, causes, seconds)])
    if not cases:
        suite_listing.say_empty(bool(tapes), allow_empty)
    raise SystemExit(suite_listing.exit_status(cases))


@click.command(cls=Command)
@argument("causes", "[CAUSE]...", "A cause's id in the test report. Needed if it has several.")
@click.option(
    "--all", "everything", is_flag=True, help="Take every cause, and drop the steps left unasked."
)
@click.option("--dry-run", is_flag=True, help="Show what would be accepted, and change nothing.")
@yes_option
def accept(causes: list[str] | None, everything: bool, dry_run: bool, yes: bool) -> None:
    """Keep the recorded answers after an edit, with no model call.

    It runs again the tests that failed in the last run of pytest or `playhead test`, and stores
    the requests that they send. Those steps are marked as answered before the change.
    """
    from playhead.cli import suite_listing
    from playhead.cli.terminal import count, say
    from playhead.tape_tests.accepting import Acceptance
    from playhead.tape_tests.suite import UnmarkedTools

    if causes and everything:
        raise UsageError("Give either causes or --all.")
    acceptance = Acceptance(os.environ, everything)
    if not acceptance.choose(causes or ()):
        suite_listing.print_causes(acceptance.causes)
        if dry_run:
            return
        raise UsageError(
            f"The last test run has {len(acceptance.causes)} causes. Name some, as in `playhead"
            f" accept {acceptance.causes[0].id}`, or use --all."
        )
    if waiting := acceptance.waiting:
        suite_listing.say_waiting(len(waiting), [c for c in acceptance.causes if c.tapes & waiting])
    tapes = count(len(acceptance.ready), "tape")
    if dry_run:
        suite_listing.print_causes(acceptance.chosen)
        say(f"this would run the tests of {tapes} again, and store the requests that they send.")
        return

    def before_running(tools: UnmarkedTools) -> None:
        say(f"running the tests of {tapes} again, with the recorded answers…")
        if tools.old_tapes:
            confirm_real_tools(*tools, "in the replays", yes)

    with _ended_by_signals():
        accepted = acceptance.accept(before_running)
    suite_listing.say_accepted(accepted, len(acceptance.causes))
    raise SystemExit(1 if accepted.skipped else 0)


@click.command(cls=AgentCommand)
@argument(
    "tapes",
    "[RUN|FILE|FOLDER]...",
    "The tapes to try. Left out: the newest run, or with pytest each test's own.",
)
@click.option("--write", is_flag=True, help="Write the settings without asking.")
@click.option("--yes", is_flag=True, help="Ask nothing: let the tools run, and write the settings.")
@jobs_option
@timeout_option
@ignore_option
@volatile_option
@results_option
@bypass_option
def doctor(
    tapes: list[str] | None,
    write: bool,
    yes: bool,
    jobs: int | None,
    timeout: float,
    ignore: list[str] | None,
    volatile: list[str] | None,
    results: str | None,
    bypass: list[str] | None,
) -> None:
    """Find the values that change on every run, with no model call.

    It runs the agent against its tape a few times, and offers the settings that make it match.

    \b
    playhead doctor weather-7 -- python agent.py
    playhead doctor -- pytest
    """
    from playhead.cli import suite_listing
    from playhead.cli.terminal import say
    from playhead.runner.catalog import RunCatalog
    from playhead.runner.project_settings import add_volatile, settings_file
    from playhead.tape_tests.cases import shown_path
    from playhead.tape_tests.doctor import examine
    from playhead.tape_tests.suite import Suite, locations_of

    catalog = RunCatalog(os.environ)
    suite = Suite.checked(
        catalog, agent_command(), ignore, volatile, jobs, timeout, results, bypass
    )
    with _ended_by_signals(), locations_of(catalog, tapes or [None]) as locations:
        diagnosis = examine(
            suite,
            locations,
            lambda stage: say(f"{stage}…"),
            lambda tools: confirm_real_tools(*tools, "in each of several replays", yes),
        )
    kinds = [*dict.fromkeys([*(volatile or ()), *diagnosis.proposal])]
    suite_listing.print_diagnosis(diagnosis, kinds)
    if (status := suite_listing.exit_status(diagnosis.results)) or not kinds:
        raise SystemExit(status)
    path = settings_file(Path())
    shown = shown_path(os.path.abspath(path))
    if (
        write
        or yes
        or (sys.stdin.isatty() and click.confirm(f"Write them to {shown}?", True, err=True))
    ):
        add_volatile(path, kinds)
        say(f"wrote {shown}.", "green")
    else:
        say(f"add them to {shown}, or run this again with --write.")


@golden.command("add")
@names_argument
def add_goldens(names: list[str]) -> None:
    """Make runs golden."""
    _set_golden(names, True)


@golden.command("remove")
@names_argument
def remove_goldens(names: list[str]) -> None:
    """Make runs ordinary again. They stay in the store."""
    _set_golden(names, False)


@golden.command("list")
@json_option
def list_goldens(as_json: bool) -> None:
    """List the golden runs, oldest first."""
    from playhead.api.bodies import Goldens
    from playhead.cli.listings import print_runs
    from playhead.cli.terminal import say
    from playhead.runner.catalog import RunCatalog

    with RunCatalog(os.environ).runs() as runs:
        goldens = runs.goldens()
    if as_json:
        print_json(Goldens(goldens))
    elif goldens:
        print_runs(goldens, filtered=False, more=False)
    else:
        say("no run is golden yet. Choose one with `playhead golden add RUN`.")


def _set_golden(names: list[str], is_golden: bool) -> None:
    from playhead.cli.terminal import say
    from playhead.runner.catalog import RunCatalog

    with RunCatalog(os.environ).runs() as runs:
        for name in names:
            runs.set_golden(name, is_golden)
            say(f"{name} is {'' if is_golden else 'not '}golden.")
