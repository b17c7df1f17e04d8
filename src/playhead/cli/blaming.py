"""`playhead blame`, and `playhead fork --samples`."""

import os
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import click

from playhead.cli.commands import INTERRUPTED_STATUS, AgentCommand, agent_command, check_program
from playhead.cli.confirming import yes_option
from playhead.cli.options import (
    allow_writes_option,
    bypass_option,
    ignore_option,
    results_option,
    run_argument,
    upstream_option,
    upstreams_of,
    volatile_option,
)
from playhead.cli.runs import json_option, print_json
from playhead.cli.trial_options import (
    check_option,
    jobs_option,
    max_calls_option,
    max_cost_option,
    timeout_option,
)
from playhead.model.errors import UsageError

if TYPE_CHECKING:
    from playhead.blame.trials import Stop, TrialRunner
    from playhead.runner.local_setup import LocalSetup
    from playhead.session.forks import ForkRequest
    from playhead.session.spec import RunSpec

_OPERATORS = ("|", "||", "&&", ";", "<", ">", ">>")


@click.command(cls=AgentCommand)
@run_argument
@check_option
@max_cost_option
@max_calls_option
@jobs_option
@timeout_option
@click.option("--fresh", is_flag=True, help="Start again, without the stored trials.")
@ignore_option
@volatile_option
@results_option
@bypass_option
@allow_writes_option
@upstream_option
@yes_option
@json_option
def blame(
    run: str | None,
    check: str | None,
    max_cost: float | None,
    max_calls: int | None,
    jobs: int | None,
    timeout: float | None,
    fresh: bool,
    ignore: list[str] | None,
    volatile: list[str] | None,
    results: str | None,
    bypass: list[str] | None,
    allow_writes: list[str] | None,
    upstream: list[str] | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Find the step that made a run fail, by rewinding and going on live.

    It needs --max-cost or --max-calls. Run it again to resume; the cap covers the earlier trials.

    \b
    playhead blame bad-run --check ./passed.sh --max-cost 2 -- python agent.py
    """
    from playhead.blame.searching import BlameSearch, NotReplayed
    from playhead.cli import blame_listing as listing
    from playhead.cli.launch import MISMATCH_STATUS
    from playhead.cli.summaries import print_mismatch
    from playhead.cli.terminal import say
    from playhead.runner.local_setup import LocalSetup, replay_spec

    if max_cost is None and max_calls is None:
        raise UsageError(
            "Trials make live calls, so they need a cap. Give --max-cost USD or --max-calls N."
        )
    spec = replay_spec(
        ignore=ignore, volatile=volatile, results=results, bypass=bypass, allow_writes=allow_writes
    )
    setup = LocalSetup(shell="cli", upstreams=upstreams_of(upstream))
    with open_runner(run, agent_command(), spec, setup, check, jobs, timeout) as runner:
        search = BlameSearch(runner, max_cost, max_calls, fresh)
        listing.announce(runner, search.budget, yes)
        listing.announce_resuming(search)
        try:
            failure = search.confirm()
        except NotReplayed as error:
            print_mismatch(error.mismatch)
            say(str(error), "red")
            raise SystemExit(MISMATCH_STATUS) from None
        if failure:
            say(f"the failure reproduces in a replay: {failure}")
        with listing.search_progress(search) as on_result:
            found = search.search(on_result)
    if as_json:
        print_json(found)
    else:
        listing.print_blame(found, runner)
    listing.print_notices(runner)
    listing.print_stop(found.stopped, can_resume=True)
    _exit(found.stopped)


def sample(
    runner: "TrialRunner",
    asked: "ForkRequest",
    samples: int,
    max_cost: float | None,
    max_calls: int | None,
    yes: bool,
    as_json: bool,
) -> NoReturn:
    from playhead.blame.sampling import Sampling
    from playhead.cli import blame_listing as listing
    from playhead.cli.terminal import say
    from playhead.runner.writes_ahead import writes_ahead

    sampling = Sampling(runner, asked, samples, max_cost, max_calls)
    for notice in writes_ahead(runner.tape, runner.spec.forked_at(runner.tape, asked), "cli"):
        say(notice, "yellow")
    listing.announce(runner, sampling.budget, yes)
    with listing.sampling_progress(sampling.budget, 2 * samples) as on_result:
        found = sampling.run(on_result)
    if as_json:
        print_json(found)
    else:
        listing.print_samples(found)
    listing.print_notices(runner)
    listing.print_stop(found.stopped, can_resume=False)
    _exit(found.stopped)


@contextmanager
def open_runner(
    run: str | None,
    command: list[str],
    spec: "RunSpec",
    setup: "LocalSetup",
    check: str | None,
    jobs: int | None,
    timeout: float | None,
) -> Iterator["TrialRunner"]:
    """Inside, a signal ends the trials, which have no terminal to hear it from."""
    from playhead.blame.judging import TrialCommand
    from playhead.blame.trials import TrialRunner
    from playhead.cli.launch import when_stopped
    from playhead.runner.catalog import RunCatalog
    from playhead.transport.tuning import keep_large_buffers

    subject = TrialCommand(command, None if check is None else _split(check), timeout)
    runner = TrialRunner(RunCatalog(os.environ), run, subject, spec, setup, jobs or 1)
    keep_large_buffers()

    # The signal may arrive while this thread holds the children's lock.
    with when_stopped(lambda _: threading.Thread(target=runner.children.stop).start()):
        yield runner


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
    statuses = {"interrupted": INTERRUPTED_STATUS, "mishaps": 1, "no_price": 1}
    raise SystemExit(statuses.get(stop.cause, 0) if stop else 0)
