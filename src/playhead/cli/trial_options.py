"""The options that `blame` and `fork --samples` share."""

from typing import Annotated

import typer

_MOST_JOBS = 64
_LARGEST = 10**6


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value <= _LARGEST:
        raise typer.BadParameter(f"it must be above 0, and at most {_LARGEST:,}.")
    return value


Check = Annotated[
    str | None,
    typer.Option(
        metavar="CMD",
        help="Exits 0 if a trial succeeded. It gets the run's id in PLAYHEAD_RUN, and the agent's"
        " output as input. Left out: the agent's exit status decides.",
    ),
]
MaxCost = Annotated[
    float | None,
    typer.Option(metavar="USD", callback=positive, help="The cap on what all trials cost."),
]
MaxCalls = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="The cap on the live calls of all trials.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=_MOST_JOBS,
        metavar="N",
        help="Trials at a time, if the agent is safe to run in parallel; 1 by default.",
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", callback=positive, help="A trial whose agent takes longer has failed."
    ),
]
