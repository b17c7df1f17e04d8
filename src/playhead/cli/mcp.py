"""`playhead mcp wrap`."""

import os
import signal

import click

from playhead.cli.commands import AgentCommand, Group, agent_command


@click.group(cls=Group)
def mcp() -> None:
    """Capture an MCP server that Playhead does not reach by itself."""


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
