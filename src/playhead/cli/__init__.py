"""The `playhead` command. A command imports what it needs when it runs, so `--help` is quick."""

import atexit
import errno
import gc
import os
import sys
from contextlib import suppress
from itertools import takewhile

import click

from playhead.cli import (
    agents,
    attaching,
    blaming,
    checking_out,
    importing,
    mcp,
    migrating,
    runs,
    serving,
    testing,
    trying,
    upkeep,
)
from playhead.cli.commands import Group
from playhead.model.errors import PlayheadError, UsageError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@click.group(
    cls=Group,
    commands=[
        agents.demo,
        agents.record,
        agents.replay,
        agents.fork,
        attaching.attach,
        blaming.blame,
        testing.run_suite,
        testing.doctor,
        testing.accept,
        migrating.migrate,
        trying.try_runs,
        runs.list_runs,
        runs.show,
        runs.diff,
        checking_out.checkout,
        runs.forks,
        upkeep.rm,
        upkeep.retention,
        upkeep.backup,
        runs.export,
        importing.import_files,
        serving.serve,
        testing.golden,
        serving.keys,
        mcp.mcp,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="playhead", message="playhead %(version)s")
def app() -> None:
    """Record an unchanged LLM agent, replay it with no model call, and fork it at any step.

    To see it work with no key, run `playhead demo`.
    """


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
    # Python would otherwise search every library for garbage as it exits.
    atexit.register(gc.freeze)
    try:
        _run()
    except PlayheadError as error:
        from playhead.cli.terminal import exit_status, say

        say(str(error), "red")
        sys.exit(exit_status(error))
