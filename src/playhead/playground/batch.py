"""Tries of several runs with several sets of overrides, from this machine and with its keys."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import count
from typing import NamedTuple

from playhead.model.errors import PlayheadError
from playhead.model.limits import Limits, playground_max_usd
from playhead.model.runs import Spent
from playhead.playground.jobs import check_cost
from playhead.playground.overrides import TryOverrides
from playhead.playground.trying import Means, Try
from playhead.providers.parse_cache import ParseCache
from playhead.runner.catalog import RunCatalog, RunReference, secrets_in
from playhead.session.accounts import accounts_in
from playhead.session.budget import Budget
from playhead.transport.provider_client import ProviderClient
from playhead.views.tries import TryResult

_RAISE_CAP = "raise --max-cost"


class FinishedTry(NamedTuple):
    run: str
    overrides: TryOverrides
    result: TryResult | None = None
    error: PlayheadError | None = None


def try_all(
    catalog: RunCatalog,
    runs: Sequence[RunReference],
    variants: Sequence[TryOverrides],
    max_usd: float | None,
    on_progress: Callable[[int, int], None],
    on_end: Callable[[Spent], None],
) -> list[FinishedTry]:
    """Checks all of them before it sends any. One that then fails does not stop the others.

    `on_end` is told all that was spent, even after an interruption.
    """
    environment = catalog.environment
    tapes = [catalog.load(run, ParseCache()) for run in runs]
    with closing(catalog.open_runs(create=True)) as store:
        means = Means(
            store=store,
            accounts=accounts_in(
                environment, {name for tape in tapes for name in tape.info.upstreams}
            ),
            secrets=secrets_in(environment),
            max_usd=playground_max_usd(environment) if max_usd is None else max_usd,
            seconds=Limits.read(environment).playground_seconds,
            raise_cap=_RAISE_CAP,
            add_provider="Set its key, such as OPENAI_API_KEY, or its base URL.",
            is_local=True,
        )
        budget = Budget(means.max_usd)
        tries = [
            (FinishedTry(tape.info.run, each), Try(tape, each, means, budget))
            for each in variants
            for tape in tapes
        ]
        jobs = [job for _, each in tries for job in each.quotes]
        check_cost(jobs, budget, _RAISE_CAP)
        done = count(1)

        async def run_all() -> list[FinishedTry]:
            client, results = ProviderClient(environment), []
            try:
                for tried, each in tries:
                    try:
                        result = await each.run(client, lambda: on_progress(next(done), len(jobs)))
                        results.append(tried._replace(result=result))
                    except PlayheadError as error:
                        results.append(tried._replace(error=error))
            finally:
                await client.close()
            return results

        on_progress(0, len(jobs))
        try:
            return asyncio.run(run_all())
        finally:
            on_end(budget.spent)
