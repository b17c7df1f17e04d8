"""`playhead blame`, and `playhead fork --samples`."""

import os
import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from playhead.cli.confirming import Yes
from playhead.cli.options import (
    Ignore,
    Run,
    Upstreams,
    Volatile,
    agent_command,
    check_program,
    upstreams_of,
)
from playhead.cli.runs import AsJson, print_json
from playhead.cli.trial_options import Check, Jobs, MaxCalls, MaxCost, Timeout
from playhead.model.errors import UsageError

if TYPE_CHECKING:
    from playhead.blame.lab import Lab, Stop
    from playhead.runner.agent_run import LocalSetup
    from playhead.session.forks import ForkRequest
    from playhead.session.spec import RunSpec

_OPERATORS = ("|", "||", "&&", ";", "<", ">", ">>")
_INTERRUPTED_STATUS = 128 + signal.SIGINT


def blame(
    context: typer.Context,
    run: Run = None,
    check: Check = None,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    jobs: Jobs = None,
    timeout: Timeout = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start again, without the stored trials.")
    ] = False,
    ignore: Ignore = None,
    volatile: Volatile = None,
    upstream: Upstreams = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Find the step that made a run fail, by rewinding and going on live.

    It needs --max-cost or --max-calls. Run it again to resume; the cap covers the earlier trials.

    \b
    playhead blame bad-run --check ./passed.sh --max-cost 2 -- python agent.py
    """
    from playhead.blame.searching import Blaming, NotReplayed
    from playhead.cli import blame_listing as listing
    from playhead.cli.launch import MISMATCH_STATUS
    from playhead.cli.summaries import print_mismatch
    from playhead.cli.terminal import say
    from playhead.runner.agent_run import LocalSetup, replay_spec

    if max_cost is None and max_calls is None:
        raise UsageError(
            "Trials make live calls, so they need a cap. Give --max-cost USD or --max-calls N."
        )
    spec = replay_spec(ignore=ignore, volatile=volatile)
    setup = LocalSetup(shell="cli", upstreams=upstreams_of(upstream))
    with open_lab(run, agent_command(context), spec, setup, check, jobs, timeout) as lab:
        blaming = Blaming(lab, max_cost, max_calls, fresh)
        listing.announce(lab, blaming.budget, yes)
        listing.announce_resuming(blaming)
        try:
            failure = blaming.confirm()
        except NotReplayed as error:
            print_mismatch(error.mismatch)
            say(str(error), "red")
            raise typer.Exit(MISMATCH_STATUS) from None
        if failure:
            say(f"the failure reproduces in a strict replay: {failure}")
        found = blaming.search(lambda result: listing.print_search_progress(blaming, result))
    if as_json:
        print_json(found)
    else:
        listing.print_blame(found, lab)
    listing.print_stop(found.stopped, can_resume=True)
    _exit(found.stopped)


def sample(
    lab: "Lab",
    asked: "ForkRequest",
    samples: int,
    max_cost: float | None,
    max_calls: int | None,
    yes: bool,
    as_json: bool,
) -> NoReturn:
    from playhead.blame.sampling import Sampling
    from playhead.cli import blame_listing as listing

    sampling = Sampling(lab, asked, samples, max_cost, max_calls)
    listing.announce(lab, sampling.budget, yes)
    found = sampling.run(lambda result: listing.print_progress(result, sampling.budget))
    if as_json:
        print_json(found)
    else:
        listing.print_samples(found)
    listing.print_stop(found.stopped, can_resume=False)
    _exit(found.stopped)


@contextmanager
def open_lab(
    run: str | None,
    command: list[str],
    spec: "RunSpec",
    setup: "LocalSetup",
    check: str | None,
    jobs: int | None,
    timeout: float | None,
) -> Iterator["Lab"]:
    """Inside, a signal ends the trials, which have no terminal to hear it from."""
    from playhead.blame.judging import TrialCommand
    from playhead.blame.lab import Lab
    from playhead.cli.launch import when_stopped
    from playhead.runner.catalog import RunCatalog
    from playhead.transport.tuning import keep_large_buffers

    subject = TrialCommand(command, None if check is None else _split(check), timeout)
    lab = Lab(RunCatalog(os.environ), run, subject, spec, setup, jobs or 1)
    keep_large_buffers()

    # The signal may arrive while this thread holds the children's lock.
    with when_stopped(lambda _: threading.Thread(target=lab.children.stop).start()):
        yield lab


def _split(check: str) -> list[str]:
    try:
        words = shlex.split(check)
    except ValueError as error:
        raise UsageError(f"--check cannot be split into words: {error}.") from error
    if not words:
        raise UsageError("--check is empty. Name a command, or leave it out.")
    if operator := next((w for w in words if w in _OPERATORS and f" {w} " in check), None):
        raise UsageError(
            f"--check is not run through a shell, so {operator} would be a plain argument. Put"
            " the command in a script, or write --check \"sh -c '...'\"."
        )
    check_program(words[0])
    return words


def _exit(stop: "Stop | None") -> NoReturn:
    statuses = {"interrupted": _INTERRUPTED_STATUS, "mishaps": 1, "no_price": 1}
    raise typer.Exit(statuses.get(stop.cause, 0) if stop else 0)
