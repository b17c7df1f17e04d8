"""`playhead try`."""

import os

import click

from playhead.cli.commands import Command, argument, listed
from playhead.cli.options import value_of
from playhead.cli.runs import json_option, print_json
from playhead.model.errors import UsageError

_OPTIONS = {
    "systemPrompt": "--system",
    "systemPrompts": "--system-of",
    "allowHostedTools": "--allow-hosted-tools",
    "maxTokens": "--max-tokens",
    "temperature": "--temperature",
    "model": "--model",
    "step": "--step",
    "messages": "--messages",
}


@click.command("try", cls=Command)
@argument("runs", "[RUN]...", "Ids or tape files. Left out: the newest run.")
@click.option(
    "--model",
    multiple=True,
    callback=listed,
    metavar="M",
    help="Repeat it to compare several. PROVIDER:NAME calls another provider.",
)
@click.option("--system", metavar="TEXT", help="The system prompt of every step, or @FILE.")
@click.option(
    "--system-of",
    type=(click.IntRange(0), str),
    multiple=True,
    metavar="N TEXT",
    help="Replace only the system prompt that step N has, wherever it is used. Repeatable.",
)
@click.option("--temperature", type=float, metavar="T", help="The temperature, from 0 to 2.")
@click.option("--max-tokens", type=int, metavar="N", help="The limit on each answer.")
@click.option("--step", type=int, metavar="N", help="Only this model step.")
@click.option("--messages", metavar="JSON", help="Another conversation for that step, or @FILE.")
@click.option(
    "--allow-hosted-tools",
    is_flag=True,
    help="Also send steps in which the provider calls MCP servers, or searches without limit.",
)
@click.option(
    "--max-cost",
    type=click.FloatRange(0),
    metavar="USD",
    help="The cap on what all of it costs; 10 by default.",
)
@json_option
def try_runs(
    runs: list[str] | None,
    model: list[str] | None,
    system: str | None,
    system_of: tuple[tuple[int, str], ...],
    temperature: float | None,
    max_tokens: int | None,
    step: int | None,
    messages: str | None,
    allow_hosted_tools: bool,
    max_cost: float | None,
    as_json: bool,
) -> None:
    """Send a run's model calls again with overrides, and compare. No agent and no tool is run.

    \b
    playhead try weather-7 --system 'Answer in French.'
    playhead try run-1 run-2 --model gpt-4o-mini --model anthropic:claude-haiku-4-5
    """
    from playhead.cli.terminal import exit_status
    from playhead.cli.try_listing import print_spent, print_tries, progress
    from playhead.model.values import parse
    from playhead.playground.batch import try_all
    from playhead.playground.overrides import fields_called, read_overrides
    from playhead.runner.catalog import RunCatalog

    try:
        turns = None if messages is None else parse(value_of(messages))
    except ValueError as error:
        raise UsageError(
            f"--messages must be a JSON list of {{role, content}}: {error}."
        ) from error
    given = {
        "systemPrompt": None if system is None else value_of(system),
        "systemPrompts": {str(at): value_of(text) for at, text in system_of},
        "temperature": temperature,
        "maxTokens": max_tokens,
        "step": step,
        "messages": turns,
        "allowHostedTools": allow_hosted_tools,
    }
    models: list[str | None] = [*model] if model else [None]
    with fields_called(_OPTIONS), progress() as advance:
        variants = [
            read_overrides({n: v for n, v in (given | {"model": name}).items() if v is not None})
            for name in models
        ]
        catalog = RunCatalog(os.environ)
        tried = try_all(catalog, runs or [None], variants, max_cost, advance, print_spent)
    if as_json:
        results = [each.result for each in tried if each.result]
        print_json(results[0] if len(tried) == len(results) == 1 else {"results": results})
    print_tries(tried, with_results=not as_json)
    failures = [each.error for each in tried if each.error]
    raise SystemExit(max(map(exit_status, failures), default=0))
