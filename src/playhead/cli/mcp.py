"""`playhead mcp serve` and `playhead mcp wrap`."""

import os
import signal

import click

from playhead.cli.commands import AgentCommand, Command, Group, agent_command
from playhead.model.extras import require_extra


@click.group(cls=Group)
def mcp() -> None:
    """Give a coding agent the runs, or capture an MCP server."""


@mcp.command(cls=Command)
def serve() -> None:
    """Let a coding agent read runs, as an MCP server on standard input and output.

    It reads the local store, or the server that PLAYHEAD_URL names.
    """
    require_extra("mcp", "`playhead mcp serve`")
    from playhead.cli.mcp_server import serve as serve_runs
    from playhead.runner.catalog import RunCatalog

    # What it prints goes to a model, which has no use for colours.
    os.environ.pop("FORCE_COLOR", None)
    serve_runs(RunCatalog(os.environ))


@mcp.command(cls=AgentCommand)
@click.option("--name", default="", metavar="NAME", help="The server's name in runs and flags.")
def wrap(name: str) -> None:
    """Run the stdio MCP server CMD so that its calls are recorded and replayed.

    Put this in the client's settings in place of CMD. Outside a run, it only runs CMD.
    """
    from playhead.hooks import SESSION
    from playhead.hooks.mcp_stdio import wrapped_command

    if os.environ.get(SESSION):
        command = wrapped_command(agent_command(must_exist=False), name)
    else:
        command = agent_command()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(command[0], command)
