"""The `playhead` command. A command imports what it needs when it runs, so `--help` is quick."""

import errno
import os
import sys
from contextlib import suppress
from itertools import takewhile
from typing import Annotated

import typer

from playhead.cli import agents, blaming, importing, runs, serving, testing, trying
from playhead.cli.options import AgentCommand
from playhead.model.errors import PlayheadError, UsageError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    help="Record an unchanged LLM agent, replay it with no model call, and fork it at any step.\n\n"
    "To see it work with no key, run `playhead demo`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (agents.demo, agents.record, agents.replay, agents.fork):
    app.command(cls=AgentCommand)(command)
app.command(cls=AgentCommand)(blaming.blame)
app.command("test", cls=AgentCommand)(testing.run_suite)
app.command(cls=AgentCommand)(testing.doctor)
app.command()(testing.accept)
app.add_typer(testing.golden, name="golden")
app.command("try")(trying.try_runs)
app.command("runs")(runs.list_runs)
for report in (runs.show, runs.diff, runs.forks, runs.rm, runs.export):
    app.command()(report)
app.command("import")(importing.import_files)
app.command()(serving.serve)
app.add_typer(serving.keys, name="keys")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"playhead {version('playhead')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _check_text(arguments: list[str]) -> None:
    """Python passes other bytes on as surrogates, which neither JSON nor a database takes."""
    for text in takewhile(lambda argument: argument != "--", arguments):
        try:
            text.encode()
        except UnicodeEncodeError:
            message = f"The argument {os.fsencode(text)!r} is not UTF-8 text. Convert it to UTF-8."
            raise UsageError(message) from None


def _run() -> None:
    _check_text(sys.argv[1:])
    try:
        try:
            app(prog_name="playhead")
        finally:
            with suppress(BrokenPipeError):
                print(end="", flush=True)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        # Python would try to write what is left once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise PlayheadError(f"Cannot write: {error.strerror}. Make room, and try again.") from error


def main() -> None:
    try:
        _run()
    except PlayheadError as error:
        from playhead.cli.terminal import exit_status, say

        say(str(error), "red")
        sys.exit(exit_status(error))
