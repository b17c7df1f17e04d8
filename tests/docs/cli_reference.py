"""Writes the last part of docs/cli.md from the commands' help. Run it with `make docs`."""

import inspect
import textwrap
from collections import Counter
from pathlib import Path

import click

from playhead.cli import app

PAGE = Path(__file__).parents[2] / "docs/cli.md"
MARK = "<!-- `make docs` writes the rest of this page from the commands' help. -->\n"
SHARED_FROM = 3


def contexts(context):
    """Of each command that is no group, in the order of `playhead --help`."""
    if not isinstance(context.command, click.Group):
        yield context
        return
    for name, command in context.command.commands.items():
        yield from contexts(click.Context(command, context, name))


def parameters(context):
    for each in context.command.params:
        if isinstance(each, click.Option):
            yield each.get_help_record(context)
        else:
            yield each.metavar.strip("[]."), each.description


def table(rows):
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    lines = [f"| `{name}` | {meaning} |" for name, meaning in cells]
    return "\n".join(["| Parameter | Meaning |", "|---|---|", *lines])


def paragraph(text):
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def section(context, shared):
    usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
    rows = list(parameters(context))
    # The other pages give examples.
    paragraphs = inspect.cleandoc(context.command.help).split("\n\n")
    about = [each for each in paragraphs if not each.startswith(("\b", "playhead "))]
    if names := [f"`{row[0].split()[0]}`" for row in rows if row in shared]:
        about.append(f"Shared options: {', '.join(names)}.")
    yield f"### `{usage.replace(' [OPTIONS]', '')}`"
    yield paragraph(" ".join(about))
    if own := [row for row in rows if row not in shared]:
        yield table(own)


def page():
    commands = list(contexts(click.Context(app, info_name="playhead")))
    uses = Counter(row for context in commands for row in parameters(context))
    shared = [row for row, count in uses.items() if count >= SHARED_FROM and row[0][0] == "-"]
    parts = ["## Shared options", table(shared), "## Commands"]
    parts += [part for context in commands for part in section(context, shared)]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
