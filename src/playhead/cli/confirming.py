"""Asking before a command runs an agent's own tools several times."""

import sys
from collections.abc import Iterable

import click

yes_option = click.option(
    "--yes", is_flag=True, help="Do not ask before the agent's own tools run for real."
)


def confirm_real_tools(
    names: Iterable[str], old_tapes: int, when: str, yes: bool, updates: bool = False
) -> None:
    """`old_tapes` is how many tapes did not record outside calls."""
    from playhead.cli.terminal import count, say

    if listed := ", ".join(sorted(names)):
        say(f"tools that will run for real {when}: {listed}.", "yellow")
        held = "their HTTP and MCP calls are answered from the tapes"
        held += ", but --update sends any other read." if updates else ", or refused."
        if old_tapes:
            held += f" That leaves out {count(old_tapes, 'tape')} that did not record such calls."
        say(
            f"{held} Not held back: what is bypassed and, in a run with no workspace, files, other"
            " protocols such as a database's, and HTTP to this machine.",
            "yellow",
        )
        confirm(yes)


def confirm(yes: bool) -> None:
    """Only someone at a terminal can answer."""
    asks = not yes and sys.stdin.isatty() and sys.stderr.isatty()
    if asks and not click.confirm("Go on?", default=False, err=True):
        raise SystemExit(1)
