"""The commands that remove runs, say how long they are kept, and back them up."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from playhead.cli.commands import Command, argument
from playhead.cli.confirming import confirm
from playhead.model.errors import RunNotFound, UsageError

if TYPE_CHECKING:
    from playhead.api.client import Client
    from playhead.store.retention import Retention

_UNITS_S = {"w": 7 * 86_400, "d": 86_400, "h": 3600, "s": 1}
_yes_option = click.option("--yes", is_flag=True, help="Do not ask before old runs are removed.")
_project_option = click.option(
    "--project", metavar="NAME", help="Whose old runs. Left out: default, or the key's on a server."
)


@click.command(cls=Command)
@argument("names", "[RUN]...", "The runs' ids.")
@click.option(
    "--erase",
    is_flag=True,
    help="Also remove all that descends from them, and leave none of their text in the store.",
)
@click.option(
    "--older-than",
    metavar="AGE",
    help="In place of RUN: all that came to this store and last grew over 12h, 30d or 8w ago, say."
    " Golden runs stay.",
)
@_project_option
@_yes_option
def rm(
    names: list[str] | None, erase: bool, older_than: str | None, project: str | None, yes: bool
) -> None:
    """Remove runs. Their forks stay, unless --erase is given."""
    if older_than is None and names:
        if project is not None:
            raise UsageError(
                "--project goes with --older-than. To remove a project's run by name, set "
                "PLAYHEAD_URL and one of its keys."
            )
        _remove_named(names, erase)
    elif older_than is None or names:
        raise UsageError("Name the runs to remove, or else give --older-than, such as 30d.")
    elif erase:
        raise UsageError("--erase would take new and golden forks too. Name the runs to erase.")
    else:
        age_s = _seconds(older_than)
        with _old_runs(project) as (runs, where):
            _remove_old(runs, where, age_s, _agreed(runs, age_s, yes))


@click.command(cls=Command)
@argument("age", "[AGE]", "Such as 90d, or off. Left out: show the setting.")
@_project_option
@_yes_option
def retention(age: str | None, project: str | None, yes: bool) -> None:
    """Have the server remove a project's runs once they are old. Golden runs stay."""
    from playhead.cli.terminal import say

    age_s = None if age in (None, "off") else _seconds(str(age))
    with _old_runs(project, create=age is not None) as (runs, where):
        if age is not None:
            names = _agreed(runs, age_s, yes) if age_s else []
            runs.set_retention(age_s)
            if age_s and names:
                _remove_old(runs, where, age_s, names)
        if kept_s := runs.retention():
            say(
                f"runs are kept for {_age(kept_s)} in {where}. A running server removes older ones."
            )
        else:
            say(f"retention is off in {where}: runs are kept until you remove them.")


@click.command(cls=Command)
@argument("folder", "FOLDER", "A new or empty folder.", click.Path(path_type=Path))
def backup(folder: Path) -> None:
    """Copy the store, even while it is in use. The copy is a store itself."""
    from playhead.cli.terminal import say
    from playhead.model.figures import count, some_of
    from playhead.store.backup import back_up
    from playhead.store.database import Database
    from playhead.tape_files.locations import store_location

    if os.environ.get("PLAYHEAD_URL") and not os.environ.get("PLAYHEAD_STORE"):
        raise UsageError(
            "A server cannot be backed up through PLAYHEAD_URL. Run this on its machine, with "
            "PLAYHEAD_STORE set. For the local store, unset PLAYHEAD_URL."
        )
    with closing(Database(store_location(os.environ), create=False)) as database:
        made = back_up(database, folder)
    projects = f" of {made.projects} projects" if made.projects > 1 else ""
    say(f"backed up {count(made.runs, 'run')}{projects} from {database.name} to {folder}.")
    if made.without_base:
        say(
            f"this machine does not keep the starting commit of {some_of(made.without_base)}. A"
            " replay takes it from a clone of the repository.",
            "yellow",
        )


def _remove_named(names: list[str], erase: bool) -> None:
    from playhead.cli.terminal import count, say
    from playhead.runner.catalog import RunCatalog
    from playhead.tape_tests.last_report import save_report
    from playhead.workspace.places import drop_unneeded

    with RunCatalog(os.environ).runs() as runs:
        for name in names:
            if not erase:
                runs.remove(name)
                drop_unneeded(runs.with_traces, os.environ, erase=False)
                say(f"removed {name}.")
            elif erased := runs.erase_run(name):
                # What the last test run kept for `accept` may hold their text too.
                save_report(os.environ, [])
                drop_unneeded(runs.with_traces, os.environ, erase=True)
                say(f"erased {count(len(erased), 'run')}: {', '.join(erased)}.")
            else:
                raise RunNotFound(f"There is no run {name!r}, and none that descends from one.")


def _agreed(project: "Retention | Client", age_s: int, yes: bool) -> list[str]:
    """Lists the old runs, and returns their names if the user lets them go."""
    from playhead.cli.listings import print_runs
    from playhead.cli.terminal import count, say

    page = project.old_runs(age_s)
    found = list(page.runs)
    while page.next_cursor:
        page = project.old_runs(age_s, cursor=page.next_cursor)
        found += page.runs
    if found:
        print_runs(found, filtered=True, more=False)
        if not yes:
            what = f"{count(len(found), 'run')} older than {_age(age_s)}"
            if not (sys.stdin.isatty() and sys.stderr.isatty()):
                raise UsageError(f"Nothing was changed. To remove the {what}, give --yes.")
            say(f"this removes the {what}.", "yellow")
            confirm(yes)
    return [each.run for each in found]


def _remove_old(project: "Retention | Client", where: str, age_s: int, names: list[str]) -> None:
    from playhead.cli.terminal import count, say
    from playhead.runner.catalog import RunCatalog
    from playhead.workspace.places import drop_unneeded

    gone = project.remove_old_runs(age_s, names)
    with RunCatalog(os.environ).runs() as runs:
        drop_unneeded(runs.with_traces, os.environ, erase=False)
    say(f"removed {count(len(gone), 'run')} older than {_age(age_s)} from {where}.")
    if not names:
        say("a run ages from when this store last took a step of it, whatever its own dates.")


@contextmanager
def _old_runs(
    project: str | None = None, create: bool = False
) -> Iterator[tuple["Retention | Client", str]]:
    """With the words for where they are, since a mistyped store is just an empty one."""
    if os.environ.get("PLAYHEAD_URL"):
        from playhead.api.client import Client

        if project is not None:
            raise UsageError("With PLAYHEAD_URL, the key names the project. Leave --project out.")
        with Client() as client:
            yield client, "the key's project"
        return
    from playhead.model.names import DEFAULT_PROJECT
    from playhead.store.database import Database
    from playhead.store.keys import Keys
    from playhead.store.retention import Retention
    from playhead.store.runs import Runs
    from playhead.tape_files.locations import store_location

    with closing(Database(store_location(os.environ), create=create)) as database:
        if project not in (None, DEFAULT_PROJECT) and not Keys(database).all(project):
            raise UsageError(f"There is no project {project!r}. `playhead keys list` shows them.")
        runs = Runs(database, project or DEFAULT_PROJECT)
        yield Retention(runs), f"the project {runs.project} of {database.name}"


def _seconds(age: str) -> int:
    """There is no `m`, which could be taken for months."""
    from playhead.api.retention import LONGEST_AGE_S

    found = re.fullmatch(r"([0-9]{1,12})([wdhs])", age.lower())
    if not found or not 0 < (seconds := int(found[1]) * _UNITS_S[found[2]]) <= LONGEST_AGE_S:
        raise UsageError(
            f"{age!r} is no age. Give seconds, hours, days or weeks, from 1s to 100 years: 12h, "
            "30d or 8w, say."
        )
    return seconds


def _age(seconds: int) -> str:
    unit = next(unit for unit in "dhs" if seconds % _UNITS_S[unit] == 0)
    return f"{seconds // _UNITS_S[unit]}{unit}"
