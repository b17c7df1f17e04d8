"""The options that `blame` and `fork --samples` share."""

import click

_MOST_JOBS = 64
_LARGEST = 10**6


def positive(
    _context: click.Context, _option: click.Parameter, value: float | None
) -> float | None:
    if value is not None and not 0 < value <= _LARGEST:
        raise click.BadParameter(f"it must be above 0, and at most {_LARGEST:,}.")
    return value


check_option = click.option(
    "--check",
    metavar="CMD",
    help="Exits 0 if a trial succeeded. It gets the run's id in PLAYHEAD_RUN, and the agent's"
    " output as input. Left out: the agent's exit status decides.",
)
max_cost_option = click.option(
    "--max-cost",
    type=float,
    metavar="USD",
    callback=positive,
    help="The cap on what all trials cost.",
)
max_calls_option = click.option(
    "--max-calls",
    type=click.IntRange(0),
    metavar="N",
    help="The cap on the live calls of all trials.",
)
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(1, _MOST_JOBS),
    metavar="N",
    help="Trials at a time, if the agent is safe to run in parallel; 1 by default.",
)
timeout_option = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    callback=positive,
    help="A trial whose agent takes longer has failed.",
)
