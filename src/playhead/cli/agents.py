"""The commands that run an agent."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from playhead.cli.confirming import Yes
from playhead.cli.options import (
    Ignore,
    Loose,
    Name,
    Run,
    Upstreams,
    Volatile,
    agent_command,
    upstreams_of,
    value_of,
)
from playhead.cli.trial_options import Check, Jobs, MaxCalls, MaxCost, Timeout
from playhead.model.errors import UsageError


class Pace(StrEnum):
    instant = "instant"
    recorded = "recorded"


def demo() -> None:
    """Record, replay, fork and diff a small agent, with no key."""
    from playhead.cli.demo.tour import run_tour

    raise typer.Exit(run_tour())


def record(context: typer.Context, name: Name = None, upstream: Upstreams = None) -> None:
    """Run an agent and record its model calls.

    \b
    playhead record --name weather-7 -- python agent.py
    """
    from playhead.cli.launch import launch
    from playhead.runner.agent_run import AgentRun, LocalSetup
    from playhead.runner.catalog import RunCatalog

    command = agent_command(context)
    setup = LocalSetup(shell="cli", upstreams=upstreams_of(upstream))
    launch(AgentRun.record(RunCatalog(os.environ), name, setup), command)


def replay(
    context: typer.Context,
    run: Run = None,
    loose: Loose = False,
    ignore: Ignore = None,
    volatile: Volatile = None,
    pace: Annotated[
        Pace, typer.Option(help="recorded keeps the recorded waits and chunk timing.")
    ] = Pace.instant,
) -> None:
    """Run an agent against a recording, with no model call.

    Exits 3 if the agent asks anything that was not recorded, or leaves steps unasked.

    \b
    playhead replay weather-7 -- python agent.py
    playhead replay tapes/weather.jsonl --ignore model -- node agent.mjs
    """
    from playhead.cli.launch import launch
    from playhead.runner.agent_run import AgentRun, LocalSetup, replay_spec
    from playhead.runner.catalog import RunCatalog

    command = agent_command(context)
    spec = replay_spec(loose=loose, ignore=ignore, volatile=volatile, paced=pace is Pace.recorded)
    catalog = RunCatalog(os.environ)
    launch(AgentRun(catalog, catalog.open(run), spec, LocalSetup(shell="cli")), command)


def fork(
    context: typer.Context,
    at: Annotated[
        int, typer.Option(metavar="STEP", help="The step to edit, or with no edit, to go live at.")
    ],
    run: Run = None,
    response: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE", help="A model step's new answer: text, or a message as JSON."
        ),
    ] = None,
    tool_result: Annotated[
        str | None, typer.Option(metavar="JSON", help="A tool step's new result.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="M", help="The model for the live calls.")
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The system prompt for the live calls.")
    ] = None,
    no_live: Annotated[
        bool, typer.Option("--no-live", help="After the edit, let the recording play on.")
    ] = False,
    name: Name = None,
    loose: Loose = False,
    ignore: Ignore = None,
    volatile: Volatile = None,
    upstream: Upstreams = None,
    samples: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1000,
            metavar="N",
            help="Run the fork and an unedited rewind N times each, and compare their success"
            " rates. The options below go with it.",
        ),
    ] = None,
    check: Check = None,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    jobs: Jobs = None,
    timeout: Timeout = None,
    yes: Yes = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
) -> None:
    """Replay up to a step, change it, and go on live.

    The result is a new run. `playhead show RUN` numbers the steps. A value may be @FILE.

    \b
    playhead fork weather-7 --at 1 --tool-result '{"forecast": "sun"}' -- python agent.py
    playhead fork weather-7 --at 2 --model gpt-4o -- python agent.py
    playhead fork bad-run --at 4 --system @prompt.txt --samples 20 -- python agent.py
    """
    from msgspec import UNSET

    from playhead.cli.launch import launch
    from playhead.runner.agent_run import AgentRun, LocalSetup, replay_spec
    from playhead.runner.catalog import RunCatalog
    from playhead.session.forks import ForkRequest

    command = agent_command(context)
    asked = ForkRequest(
        at,
        UNSET if response is None else _response(value_of(response)),
        UNSET if tool_result is None else _tool_result(value_of(tool_result)),
        model,
        None if system is None else value_of(system),
        not no_live,
    )
    spec = replay_spec(loose=loose, ignore=ignore, volatile=volatile)
    setup = LocalSetup(shell="cli", upstreams=upstreams_of(upstream))
    if samples:
        from playhead.cli.blaming import open_lab, sample

        if name:
            raise UsageError("--samples makes many runs, and names them itself. Leave --name out.")
        with open_lab(run, command, spec, setup, check, jobs, timeout) as lab:
            sample(lab, asked, samples, max_cost, max_calls, yes, as_json)
    if as_json or {check, max_cost, max_calls, jobs, timeout} != {None}:
        raise UsageError(
            "--check, --max-cost, --max-calls, --jobs, --timeout and --json go with --samples. Add"
            " --samples N, or leave them out."
        )
    catalog = RunCatalog(os.environ)
    loaded = catalog.open(run)
    launch(AgentRun(catalog, loaded, spec.forked_at(loaded.tape, asked, name), setup), command)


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
