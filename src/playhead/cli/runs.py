"""The commands that read, compare and export runs."""

import gc
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from playhead.cli.commands import Command, argument
from playhead.cli.options import ignore_option, run_argument, volatile_option
from playhead.model.errors import UsageError
from playhead.model.extras import require_extra

if TYPE_CHECKING:
    from playhead.model.tape import Tape
    from playhead.runner.catalog import RunCatalog

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command("runs", cls=Command)
@argument("words", "[WORD]...", "Keep the runs that hold all of these words.")
@click.option(
    "--outcome",
    type=click.Choice(["success", "failure", "unknown"]),
    help="Keep the runs with this outcome.",
)
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    default=50,
    show_default=True,
    metavar="N",
    help="How many to list; 0 for all.",
)
@json_option
def list_runs(words: list[str] | None, outcome: str | None, limit: int, as_json: bool) -> None:
    """List runs, newest first, or search their text."""
    with _catalog().runs() as runs:
        page = runs.page(" ".join(words or ()), outcome, limit or None)
    if as_json:
        print_json(page)
        return
    from playhead.cli.listings import print_runs

    print_runs(page.runs, filtered=bool(words or outcome), more=page.next_cursor is not None)


@click.command(cls=Command)
@run_argument
@click.option("--step", type=int, metavar="N", help="Show this step in full.")
@click.option("--history", is_flag=True, help="With --step, show earlier messages too.")
@json_option
def show(run: str | None, step: int | None, history: bool, as_json: bool) -> None:
    """Show a run's steps."""
    (tape,) = _load(run)
    if step is not None and not 0 <= step < len(tape.steps):
        raise UsageError(f"There is no step {step}: {tape.info.run!r} has {tape.extent}.")
    if as_json:
        _print_tape_json(tape, step)
        return
    from playhead.cli.listings import print_step, print_tape

    print_tape(tape) if step is None else print_step(tape, tape.steps[step], history)


@click.command(cls=Command)
@argument("a", "A", "A run's id or a tape file.")
@argument("b", "B", "The run to compare it with.")
@ignore_option
@volatile_option
@json_option
def diff(
    a: str, b: str, ignore: list[str] | None, volatile: list[str] | None, as_json: bool
) -> None:
    """Show where two runs part ways. Exits 1 if they differ."""
    from playhead.profiles.diffing import compare_runs
    from playhead.runner.project_settings import read_settings
    from playhead.views.diffs import diff_view

    settings = read_settings(Path())
    first, second = _load(a, b)
    comparison = compare_runs(
        first, second, [*settings.ignore, *(ignore or ())], [*settings.volatile, *(volatile or ())]
    )
    view = diff_view(comparison)
    if as_json:
        print_json(view)
    else:
        from playhead.cli.diff_listing import print_diff
        from playhead.cli.terminal import say
        from playhead.model.gaps import gaps_of

        print_diff(comparison, view)
        for tape in (first, second):
            if any(gap.part != "proof" for gap in gaps_of(tape)):
                say(
                    f"the trace of {tape.info.run} lacks parts that could not be compared."
                    " `playhead show` lists them.",
                    "yellow",
                )
    raise SystemExit(1 if view.differs else 0)


@click.command(cls=Command)
@run_argument
@json_option
def forks(run: str | None, as_json: bool) -> None:
    """List a run's forks, with how each ended and what it cost."""
    from playhead.providers.parse_cache import ParseCache
    from playhead.runner.project_settings import read_settings
    from playhead.views.diffs import Forks, fork_view

    settings = read_settings(Path())
    catalog, shared = _catalog(), ParseCache()
    parent = catalog.load(run, shared)
    with catalog.runs() as runs:
        tapes = (runs.load(name, ParseCache(shared)) for name in runs.forks_of(parent.info))
        views = [fork_view(parent, tape, settings.ignore, settings.volatile) for tape in tapes]
    if as_json:
        print_json(Forks(parent.info.run, views))
        return
    from playhead.cli.listings import print_forks

    print_forks(parent.info.run, views)


@click.command(cls=Command)
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    required=True,
    metavar="FILE",
    help="Where to write; - for standard output.",
)
@run_argument
def export(output: Path, run: str | None) -> None:
    """Write a run as a tape file, or as a page if FILE ends in .html."""
    from playhead.cli.terminal import count, say
    from playhead.tape_files.files import tape_lines, write_tape

    (tape,) = _load(run)
    if str(output) == "-":
        sys.stdout.buffer.writelines(tape_lines(tape))
        return
    if output.suffix.lower() in (".html", ".htm"):
        require_extra("server", "An HTML export")
        from playhead.console.export import run_as_html
        from playhead.tape_files.locations import replace_file

        replace_file(output, [run_as_html(tape)])
    else:
        write_tape(tape, output)
    say(f"exported {tape.info.run} to {output}: {count(len(tape.steps), 'step')}.")


def _catalog() -> "RunCatalog":
    # What is loaded is needed until the command ends, so garbage collection would free nothing.
    gc.disable()
    from playhead.runner.catalog import RunCatalog

    return RunCatalog(os.environ)


def _load(*references: str | None) -> list["Tape"]:
    from playhead.providers.parse_cache import ParseCache

    catalog, parse_cache = _catalog(), ParseCache()
    return [catalog.load(reference, parse_cache) for reference in references]


def print_json(value: object) -> None:
    from playhead.model.values import encode

    sys.stdout.buffer.writelines([encode(value), b"\n"])


def _print_tape_json(tape: "Tape", step: int | None) -> None:
    from playhead.model.values import encode
    from playhead.views.runs import tape_view
    from playhead.views.steps import step_views

    write = sys.stdout.buffer.write
    # The steps come last, so they can be written one by one before the closing brackets.
    write(encode(tape_view(tape, [], is_first=step is None)).removesuffix(b"]}"))
    for at, view in enumerate(step_views(tape, tape.steps if step is None else [tape.steps[step]])):
        write(b",\n" if at else b"\n")
        write(encode(view))
    write(b"\n]}\n")
