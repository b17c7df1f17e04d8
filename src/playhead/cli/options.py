"""The arguments and options that several commands share."""

import os
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from playhead.model.errors import UsageError

_COMMAND = "playhead.command"


class AgentCommand(TyperCommand):
    """Keeps what follows `--` apart, so that the agent's command is never taken for RUN."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[cut + 1 :]
        if self.name != "demo" and not args[cut + 1 :] and not {"-h", "--help"} & set(args):
            words = "fork RUN --at 1" if self.name == "fork" else self.name
            raise UsageError(
                f"Give the agent's command after `--`, as in `playhead {words} -- python agent.py`."
            )
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return super().collect_usage_pieces(ctx) + ["-- CMD..."] * (self.name != "demo")


Run = Annotated[
    str | None,
    typer.Argument(
        metavar="RUN",
        help="A run's id or a tape file. Left out: the newest run.",
        show_default=False,
    ),
]


Name = Annotated[
    str | None, typer.Option(metavar="ID", help="The new run's id. Left out: a generated one.")
]


Upstreams = Annotated[
    list[str] | None,
    typer.Option(
        "--upstream",
        metavar="VAR=URL",
        help="Another base-URL variable that the agent reads, and its provider.",
    ),
]


Loose = Annotated[
    bool, typer.Option("--loose", help="Serve the next step even if the request differs.")
]


Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD", help="A top-level request field not to compare, such as model."),
]


Volatile = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KIND",
        help="Values that change on every run: date, time, uuid, path or a regular expression.",
    ),
]


def agent_command(context: typer.Context) -> list[str]:
    command: list[str] = context.meta[_COMMAND]
    check_program(command[0])
    return command


def check_program(name: str) -> None:
    if shutil.which(name) is None:
        hint = " Put its interpreter in front of it." if os.path.isfile(name) else ""
        raise UsageError(f"Cannot run {name!r}: there is no such program.{hint}")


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
