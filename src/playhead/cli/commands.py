"""What Playhead's commands add to Click's."""

import os
import shutil
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import click

from playhead.model.errors import UsageError

INTERRUPTED_STATUS = 128 + signal.SIGINT

_COMMAND = "playhead.command"
_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Argument(click.Argument):
    """Click 8.1 has no help for arguments."""

    def __init__(self, *names: Any, description: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.description = description


def argument(
    name: str, usage: str, description: str, kind: Any = str
) -> Callable[[_Function], _Function]:
    """`usage` is as in a manual: RUN, [RUN] if it may be left out, and ... after it for several."""
    several = usage.endswith("...")
    # Before Click 8.1.4, a decorator with `cls` can be used only once.
    return lambda function: click.argument(
        name,
        cls=_Argument,
        description=description,
        metavar=usage,
        type=kind,
        required=not usage.startswith("["),
        nargs=-1 if several else 1,
        callback=listed if several else None,
    )(function)


def listed(_context: click.Context, _parameter: click.Parameter, values: Any) -> list[Any] | None:
    """None if it was left out, as with a parameter that takes one value."""
    return list(values) or None


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if arguments := [each for each in self.params if isinstance(each, _Argument)]:
            with formatter.section("Arguments"):
                formatter.write_dl(
                    [(str(a.metavar).strip("[]."), a.description) for a in arguments]
                )
        super().format_options(ctx, formatter)


class AgentCommand(Command):
    """Keeps what follows `--` apart, so that the agent's command is never taken for RUN."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[cut + 1 :]
        if not args[cut + 1 :] and not {"-h", "--help"} & set(args):
            words = {"fork": "fork RUN --at 1", "attach": "attach URL"}.get(
                str(self.name), self.name
            )
            if self.name == "wrap":
                raise UsageError("Give the server's command after `--`.")
            raise UsageError(
                f"Give the agent's command after `--`, as in `playhead {words} -- python agent.py`."
            )
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- CMD..."]


class Group(click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of use, not of the alphabet."""
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args and not ctx.resilient_parsing:
            # Click 8.1 would exit with 0.
            click.echo(ctx.get_help(), err=True)
            ctx.exit(2)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # Click would exit with 1, which from `diff` or `test` is a verdict.
            ctx.exit(INTERRUPTED_STATUS)


def agent_command(must_exist: bool = True) -> list[str]:
    command: list[str] = click.get_current_context().meta[_COMMAND]
    if must_exist:
        check_program(command[0])
    return command


def check_program(name: str) -> None:
    if shutil.which(name) is None:
        hint = " Put its interpreter in front of it." if os.path.isfile(name) else ""
        raise UsageError(f"Cannot run {name!r}: there is no such program.{hint}")
