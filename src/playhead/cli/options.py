"""The arguments and options that several commands share."""

import os
from pathlib import Path

import click

from playhead.cli.commands import argument, listed
from playhead.model.errors import UsageError

run_argument = argument("run", "[RUN]", "A run's id or a tape file. Left out: the newest run.")
name_option = click.option(
    "--name", metavar="ID", help="The new run's id. Left out: a generated one."
)
upstream_option = click.option(
    "--upstream",
    multiple=True,
    callback=listed,
    metavar="VAR=URL",
    help="Another base-URL variable that the agent reads, and the provider's real URL.",
)
loose_option = click.option(
    "--loose", is_flag=True, help="Serve the next step even if the request differs."
)
ignore_option = click.option(
    "--ignore",
    multiple=True,
    callback=listed,
    metavar="FIELD",
    help="A top-level request field not to compare, such as model.",
)
volatile_option = click.option(
    "--volatile",
    multiple=True,
    callback=listed,
    metavar="KIND",
    help="Values that change on every run: date, time, uuid, path, duration or a regular"
    " expression.",
)
bypass_option = click.option(
    "--bypass",
    multiple=True,
    callback=listed,
    metavar="NAME",
    help="A host or an MCP server whose calls are neither recorded nor replayed.",
)
allow_writes_option = click.option(
    "--allow-writes",
    multiple=True,
    callback=listed,
    metavar="NAME",
    help="Send writes past the cut for real: to a host, an MCP server, SERVER.TOOL or all.",
)
seal_option = click.option(
    "--seal/--no-seal",
    default=None,
    help="Let the agent reach nothing but Playhead. On by default for a run with a workspace,"
    " or with a program that ignores the proxy.",
)
results_option = click.option(
    "--results",
    type=click.Choice(["strict", "recorded"]),
    help="With 'recorded', tool results are not compared, and a live model sees the recorded ones."
    " That is the default for a run with a workspace, and for the replayed part of a fork.",
)


def upstreams_of(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise UsageError("--upstream takes VAR=URL, as in GROQ_BASE_URL=https://api.groq.com.")
    return dict(pair.split("=", 1) for pair in pairs or ())


def value_of(text: str) -> str:
    if not text.startswith("@") or text.startswith("@@"):
        return text.removeprefix("@")
    try:
        # The line break at the end of a file is the editor's, not the user's.
        return Path(os.path.expanduser(text[1:])).read_text("utf-8-sig").rstrip("\n")
    except OSError as error:
        raise UsageError(
            f"Cannot read {text[1:]}: {error.strerror}. For text that starts with @, write @@."
        ) from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{text[1:]} is not UTF-8 text. Save it as UTF-8.") from error
