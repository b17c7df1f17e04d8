"""The commands of whoever runs a server. They work on the store itself, not through a URL."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

import click

from playhead.cli.commands import Command, Group, argument
from playhead.cli.runs import json_option, print_json
from playhead.model.errors import UsageError
from playhead.model.extras import require_extra

if TYPE_CHECKING:
    from playhead.store.database import Database
    from playhead.store.keys import Keys, Scope

DEFAULT_PORT = 7529

keys = Group("keys", help="Create, list and revoke a server's project keys.")


@click.command(cls=Command)
@click.option(
    "--host", default="127.0.0.1", show_default=True, metavar="H", help="The address to listen on."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    metavar="P",
    help="The port to listen on; 0 takes a free one.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    metavar="N",
    help="How many processes.",
)
def serve(host: str, port: int, workers: int) -> None:
    """Serve the console and the HTTP API, to yourself or to a team."""
    require_extra("server", "`playhead serve`")
    import socket

    from playhead.cli.terminal import say
    from playhead.console.sessions import new_link
    from playhead.server.process import run_server
    from playhead.server.settings import ServerSettings
    from playhead.session.upstreams import is_loopback

    settings = ServerSettings.read(os.environ)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UsageError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port."
        ) from error
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    with _keys(create=True) as (store_keys, database):
        if first := store_keys.create_first():
            say(f"a full key for the project default, shown only this once: {first}", "yellow")
        say(f"serving {database.name} at {url}", "green")
        # No browser opens the address that means "every address".
        url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        # Output that is no terminal may be a log, whose readers a link would sign in.
        if sys.stderr.isatty() or is_loopback(host):
            say(
                f"open the console; this link signs you in once: {url}{new_link(database)}", "green"
            )
        else:
            say(f"the console is at {url}/dashboard. Sign in with a key.", "green")
    run_server("playhead.console.app:server", listener, workers, settings)


@keys.command()
@click.option(
    "--project",
    default="default",
    show_default=True,
    metavar="NAME",
    help="The project that the key opens. Local runs are in 'default'.",
)
@click.option(
    "--scope",
    type=click.Choice(["read", "ingest", "full"]),
    default="read",
    show_default=True,
    help="read replays and forks; ingest only adds runs; full does everything.",
)
@click.option("--name", default="", metavar="TEXT", help="Who or what the key is for.")
def create(project: str, scope: "Scope", name: str) -> None:
    """Print a new key. It cannot be shown again."""
    with _keys(create=True) as (store_keys, _):
        print(store_keys.create(project, scope, name))


@keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the keys by their ids."""
    from playhead.cli.terminal import say, table

    with _keys() as (store_keys, _):
        found = store_keys.all()
    if as_json:
        print_json({"keys": found})
    elif found:
        rows = [
            [
                key.id,
                key.project,
                key.scope,
                key.name or "-",
                _day(key.created_ns),
                _day(key.used_ns, "%Y-%m-%d %H:%M") if key.used_ns else "-",
                f"revoked {_day(key.revoked_ns)}" if key.revoked_ns else "active",
            ]
            for key in found
        ]
        table(["ID", "PROJECT", "SCOPE", "NAME", "CREATED", "LAST USED", "STATE"], rows)
    else:
        say("no keys yet. Make one with `playhead keys create --project NAME --scope read`.")


@keys.command()
@argument("key", "ID", "A key's id, or the key itself.")
def revoke(key: str) -> None:
    """Stop a key from working, at once and on every server."""
    from playhead.cli.terminal import say

    with _keys() as (store_keys, _):
        say(f"revoked {store_keys.revoke(key)}.")


@contextmanager
def _keys(create: bool = False) -> Iterator[tuple["Keys", "Database"]]:
    from playhead.store.database import Database
    from playhead.store.keys import Keys
    from playhead.tape_files.locations import store_location

    with closing(Database(store_location(os.environ), create=create)) as database:
        yield Keys(database), database


def _day(nanoseconds: int, form: str = "%Y-%m-%d") -> str:
    return datetime.fromtimestamp(nanoseconds // 10**9).strftime(form)
