"""`playhead checkout`."""

import os
from pathlib import Path

import click

from playhead.cli.commands import Command, argument


@click.command(cls=Command)
@argument("run", "RUN", "A run's id or a tape file.")
@argument("folder", "DIR", "A new or empty folder.")
@click.option("--at", type=int, metavar="STEP", help="Before this step. Left out: at the end.")
def checkout(run: str, folder: str, at: int | None) -> None:
    """Write a run's files, as they were before a step, into a folder.

    \b
    playhead checkout fix --at 7 ../before-it-went-wrong
    """
    from playhead.cli.terminal import say
    from playhead.model.figures import some_of
    from playhead.runner.catalog import RunCatalog
    from playhead.runner.checkout import check_out

    tape = RunCatalog(os.environ).open(run).tape
    if inexact := check_out(tape, at, Path(folder), os.environ):
        say(f"these lack a masked secret, or were too large to keep: {some_of(inexact)}.", "red")
        raise SystemExit(1)
    when = "at its end" if at is None else f"before step {at}"
    say(f"{folder} has the files of {tape.info.run} {when}.", "green")
