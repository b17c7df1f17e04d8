"""Asking before a command runs an agent's own tools several times."""

import sys
from collections.abc import Iterable

import click

yes_option = click.option(
    "--yes", is_flag=True, help="Do not ask before the agent's own tools run for real."
)


def confirm_real_tools(names: Iterable[str], when: str, yes: bool) -> None:
    from playhead.cli.terminal import say

    if listed := ", ".join(sorted(names)):
        say(f"tools that will run for real {when}: {listed}.", "yellow")
        confirm(yes)


def confirm(yes: bool) -> None:
    """Only someone at a terminal can answer."""
    asks = not yes and sys.stdin.isatty() and sys.stderr.isatty()
    if asks and not click.confirm("Go on?", default=False, err=True):
        raise SystemExit(1)
