"""The commands that run an agent."""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from playhead.cli.commands import AgentCommand, Command, agent_command
from playhead.cli.confirming import yes_option
from playhead.cli.options import (
    allow_writes_option,
    bypass_option,
    ignore_option,
    loose_option,
    name_option,
    results_option,
    run_argument,
    seal_option,
    upstream_option,
    upstreams_of,
    value_of,
    volatile_option,
)
from playhead.cli.trial_options import (
    check_option,
    jobs_option,
    max_calls_option,
    max_cost_option,
    timeout_option,
)
from playhead.model.errors import UsageError

if TYPE_CHECKING:
    from playhead.runner.agent_run import AgentRun


@click.command(cls=Command)
def demo() -> None:
    """Record, replay, fork and diff a small agent, with no key."""
    from playhead.cli.demo.tour import run_tour

    raise SystemExit(run_tour())


@click.command(cls=AgentCommand)
@name_option
@upstream_option
@bypass_option
@click.option(
    "--workspace",
    type=Path,
    metavar="DIR",
    help="The folder that the agent works on, to keep its state at each step."
    " For a known coding agent: the current repository.",
)
def record(
    workspace: Path | None, name: str | None, upstream: list[str] | None, bypass: list[str] | None
) -> None:
    """Run an agent and record its model, HTTP and MCP calls.

    \b
    playhead record --name weather-7 -- python agent.py
    """
    launch = _launcher()
    from playhead.runner.agent_run import AgentRun
    from playhead.runner.catalog import RunCatalog
    from playhead.runner.local_setup import LocalSetup

    command = agent_command()
    setup = LocalSetup(
        shell="cli", upstreams=upstreams_of(upstream), command=command, workspace=workspace
    )
    launch(AgentRun.record(RunCatalog(os.environ), name, setup, bypass))


@click.command(cls=AgentCommand)
@run_argument
@loose_option
@ignore_option
@volatile_option
@results_option
@bypass_option
@seal_option
@click.option(
    "--pace",
    type=click.Choice(["instant", "recorded"]),
    default="instant",
    show_default=True,
    help="With 'recorded', answers take as long as they did.",
)
def replay(
    run: str | None,
    loose: bool,
    ignore: list[str] | None,
    volatile: list[str] | None,
    results: str | None,
    bypass: list[str] | None,
    seal: bool | None,
    pace: str,
) -> None:
    """Run an agent against a recording, with no model call.

    Exits 3 if the agent asks anything that was not recorded, or leaves steps unasked.

    \b
    playhead replay weather-7 -- python agent.py
    playhead replay tapes/weather.jsonl --ignore model -- node agent.mjs
    """
    launch = _launcher()
    from playhead.runner.agent_run import AgentRun
    from playhead.runner.catalog import RunCatalog
    from playhead.runner.local_setup import LocalSetup, replay_spec

    command = agent_command()
    spec = replay_spec(
        loose=loose,
        ignore=ignore,
        volatile=volatile,
        paced=pace == "recorded",
        results=results,
        bypass=bypass,
    )
    catalog = RunCatalog(os.environ)
    launch(
        AgentRun(
            catalog, catalog.open(run), spec, LocalSetup(shell="cli", command=command, seal=seal)
        )
    )


@click.command(cls=AgentCommand)
@click.option(
    "--at",
    type=int,
    required=True,
    metavar="STEP",
    help="The step to edit, or with no edit, to go live at.",
)
@run_argument
@click.option(
    "--response", metavar="VALUE", help="A model step's new answer: text, or a message as JSON."
)
@click.option("--tool-result", metavar="JSON", help="A tool step's new result.")
@click.option("--model", metavar="M", help="The model for the live calls.")
@click.option("--system", metavar="TEXT", help="The system prompt for the live calls.")
@click.option("--no-live", is_flag=True, help="After the edit, let the recording play on.")
@name_option
@loose_option
@ignore_option
@volatile_option
@results_option
@bypass_option
@allow_writes_option
@seal_option
@upstream_option
@click.option(
    "--samples",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Run the fork and an unedited rewind N times each, and compare their success"
    " rates. The options below go with it.",
)
@check_option
@max_cost_option
@max_calls_option
@jobs_option
@timeout_option
@yes_option
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
def fork(
    at: int,
    run: str | None,
    response: str | None,
    tool_result: str | None,
    model: str | None,
    system: str | None,
    no_live: bool,
    name: str | None,
    loose: bool,
    ignore: list[str] | None,
    volatile: list[str] | None,
    results: str | None,
    bypass: list[str] | None,
    allow_writes: list[str] | None,
    seal: bool | None,
    upstream: list[str] | None,
    samples: int | None,
    check: str | None,
    max_cost: float | None,
    max_calls: int | None,
    jobs: int | None,
    timeout: float | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Replay up to a step, change it, and go on live.

    The result is a new run. `playhead show RUN` numbers the steps. A value may be @FILE.

    \b
    playhead fork weather-7 --at 1 --tool-result '{"forecast": "sun"}' -- python agent.py
    playhead fork weather-7 --at 2 --model gpt-4o -- python agent.py
    playhead fork bad-run --at 4 --system @prompt.txt --samples 20 -- python agent.py
    """
    launch = _launcher()
    from msgspec import UNSET

    from playhead.runner.agent_run import AgentRun
    from playhead.runner.catalog import RunCatalog
    from playhead.runner.local_setup import LocalSetup, replay_spec
    from playhead.session.forks import ForkRequest

    command = agent_command()
    asked = ForkRequest(
        at,
        UNSET if response is None else _response(value_of(response)),
        UNSET if tool_result is None else _tool_result(value_of(tool_result)),
        model,
        None if system is None else value_of(system),
        not no_live,
    )
    spec = replay_spec(
        loose=loose,
        ignore=ignore,
        volatile=volatile,
        results=results,
        bypass=bypass,
        allow_writes=allow_writes,
    )
    setup = LocalSetup(shell="cli", upstreams=upstreams_of(upstream), command=command, seal=seal)
    if samples:
        from playhead.cli.blaming import open_runner, sample

        gc.enable()
        if name:
            raise UsageError("--samples makes many runs, and names them itself. Leave --name out.")
        with open_runner(run, command, spec, setup, check, jobs, timeout) as runner:
            sample(runner, asked, samples, max_cost, max_calls, yes, as_json)
    if as_json or {check, max_cost, max_calls, jobs, timeout} != {None}:
        raise UsageError(
            "--check, --max-cost, --max-calls, --jobs, --timeout and --json go with --samples. Add"
            " --samples N, or leave them out."
        )
    catalog = RunCatalog(os.environ)
    loaded = catalog.open(run)
    launch(AgentRun(catalog, loaded, spec.forked_at(loaded.tape, asked, name), setup))


def _launcher() -> Callable[["AgentRun"], NoReturn]:
    # What loads before the agent starts is no garbage. `launch` turns collection on again.
    gc.disable()
    from playhead.cli.launch import launch

    return launch


def _response(text: str) -> object:
    from playhead.model.values import parse
    from playhead.providers.edits import looks_like_message

    try:
        value = parse(text)
    except ValueError as error:
        if text.lstrip().startswith("{") and ('"tool_calls"' in text or '"role"' in text):
            raise UsageError(
                f"--response looks like a message, but is not valid JSON: {error}."
            ) from error
        return text
    return value if isinstance(value, str) or looks_like_message(value) else text


def _tool_result(text: str) -> object:
    from playhead.model.values import parse

    try:
        return parse(text, exact=True)
    except ValueError as error:
        raise UsageError(
            f"--tool-result must be JSON: {error}. Plain text needs quotes, as in '\"sun\"'."
        ) from error
