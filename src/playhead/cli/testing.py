"""The commands that keep recorded runs as a regression suite."""

import os
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

import typer

from playhead.cli.confirming import Yes, confirm_real_tools
from playhead.cli.options import Ignore, Volatile, agent_command
from playhead.cli.runs import AsJson, print_json
from playhead.cli.trial_options import positive
from playhead.model.errors import PlayheadError, UsageError

golden = typer.Typer(
    help="Choose the runs that `playhead test` replays by default.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Names = Annotated[list[str], typer.Argument(metavar="RUN", help="The runs' ids.")]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, max=256, metavar="N", help="Cases at a time. Left out: one for each core."),
]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", callback=positive, help="The time that a case may take.")
]
_TIMEOUT_S = 300


def _ended_by_signals() -> AbstractContextManager[None]:
    """By an exception, so that the cases that are running are killed on the way out."""
    from playhead.cli.launch import when_stopped

    return when_stopped(lambda number: sys.exit(128 + number))


def run_suite(
    context: typer.Context,
    tapes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN|FILE|FOLDER",
            help="The tapes to replay. Left out: the golden runs.",
            show_default=False,
        ),
    ] = None,
    update: Annotated[
        bool,
        typer.Option(
            "--update", help="Go live where a tape no longer matches, and rewrite it if all passes."
        ),
    ] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    jobs: Jobs = None,
    timeout: Timeout = _TIMEOUT_S,
    ignore: Ignore = None,
    volatile: Volatile = None,
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Pass if there is no tape.")
    ] = False,
    yes: Yes = False,
    as_json: AsJson = False,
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
    from playhead.tape_tests.last_report import save_report
    from playhead.tape_tests.suite import Suite, locations_of, unmarked_tools

    catalog, began = RunCatalog(os.environ), time.monotonic()
    suite = Suite.checked(catalog, agent_command(context), ignore, volatile, jobs, timeout)
    with _ended_by_signals(), locations_of(catalog, tapes or ()) as locations:
        confirm_real_tools(unmarked_tools(locations), "in the replays", yes or len(locations) == 1)
        with suite_listing.progress(locations) as done:
            results = suite.run(locations, "update" if update else "replay", done)
    causes, seconds = causes_of(results), time.monotonic() - began
    if results or as_json:
        suite_listing.print_suite(results, causes, seconds, as_json)
    try:
        save_report(catalog.environment, results)
    except PlayheadError as error:
        # As with a read-only store. The results and the exit status still stand.
        say(f"{error} `playhead accept` will not know of this run.", "yellow")
    if junit:
        replace_file(junit, [junit_xml(results, causes, seconds)])
    if not results:
        suite_listing.say_empty(bool(tapes), allow_empty)
    raise typer.Exit(suite_listing.exit_status(results))


def accept(
    cause: Annotated[
        str | None,
        typer.Argument(
            metavar="CAUSE",
            help="Its id in the report, if there are several.",
            show_default=False,
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be accepted, and change nothing.")
    ] = False,
) -> None:
    """Write an edit that broke tapes into them, with no model call.

    It takes one cause from the last run of pytest or `playhead test`. The recorded answers stay,
    and their steps are marked as answered before the change.
    """
    from playhead.cli import suite_listing
    from playhead.runner.catalog import RunCatalog
    from playhead.tape_tests.accepting import Acceptance

    acceptance = Acceptance(RunCatalog(os.environ))
    chosen = acceptance.cause(cause)
    suite_listing.print_causes([chosen] if chosen else acceptance.causes)
    if chosen:
        accepted = acceptance.accept(chosen, dry_run=dry_run)
        suite_listing.say_accepted(accepted, len(acceptance.causes) - 1, dry_run)
        raise typer.Exit(bool(accepted.skipped))
    if not dry_run:
        raise UsageError(
            f"The last test run has {len(acceptance.causes)} causes. Name one, as in `playhead"
            f" accept {acceptance.causes[0].id}`."
        )


def doctor(
    context: typer.Context,
    tapes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN|FILE|FOLDER",
            help="The tapes to try. Left out: the newest run, or with pytest each test's own.",
            show_default=False,
        ),
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Write the settings without asking.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Ask nothing: let the tools run, and write the settings.")
    ] = False,
    jobs: Jobs = None,
    timeout: Timeout = _TIMEOUT_S,
    ignore: Ignore = None,
    volatile: Volatile = None,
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
    suite = Suite.checked(catalog, agent_command(context), ignore, volatile, jobs, timeout)
    with _ended_by_signals(), locations_of(catalog, tapes or [None]) as locations:
        diagnosis = examine(
            suite,
            locations,
            lambda stage: say(f"{stage}…"),
            lambda tools: confirm_real_tools(tools, "in each of several replays", yes),
        )
    kinds = [*dict.fromkeys([*(volatile or ()), *diagnosis.proposal])]
    suite_listing.print_diagnosis(diagnosis, kinds)
    if (status := suite_listing.exit_status(diagnosis.results)) or not kinds:
        raise typer.Exit(status)
    path = settings_file(Path())
    shown = shown_path(os.path.abspath(path))
    if (
        write
        or yes
        or (sys.stdin.isatty() and typer.confirm(f"Write them to {shown}?", True, err=True))
    ):
        add_volatile(path, kinds)
        say(f"wrote {shown}.", "green")
    else:
        say(f"add them to {shown}, or run this again with --write.")


@golden.command("add")
def add_goldens(names: Names) -> None:
    """Make runs golden."""
    _set_golden(names, True)


@golden.command("remove")
def remove_goldens(names: Names) -> None:
    """Make runs ordinary again. They stay in the store."""
    _set_golden(names, False)


@golden.command("list")
def list_goldens(as_json: AsJson = False) -> None:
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
