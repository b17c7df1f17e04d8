"""One try of a run: checked, sent, saved as a run of its own, and compared."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from msgspec import structs

from playhead.core.calls import Ancestor, Origin, Outcome, RunInfo
from playhead.core.errors import PlayheadError
from playhead.core.secrets import Masker
from playhead.core.tape import Tape
from playhead.dialects.fields import new_id
from playhead.dialects.pool import Pool
from playhead.gateway.accounts import Account
from playhead.gateway.provider_client import ProviderClient
from playhead.services.playground.jobs import Job, check_cost, plan_jobs
from playhead.services.playground.overrides import Overrides
from playhead.services.playground.results import TryResult, try_result
from playhead.services.playground.sending import ProviderFailed, Sending
from playhead.services.workspace import new_run
from playhead.store.writer import Destination, RunWriter


class _Store(Protocol):
    def begin(self, info: RunInfo) -> Destination: ...


@dataclass(frozen=True, kw_only=True)
class Means:
    """What a try may use."""

    store: _Store
    accounts: Mapping[str, Account]
    secrets: Mapping[str, str]
    """Variables whose values are to be masked, if their names say so."""
    max_usd: float
    seconds: float
    raise_cap: str
    add_provider: str
    """These two end the messages that tell the user the way out."""


class Try:
    """Making one runs every check, and sends nothing."""

    def __init__(self, tape: Tape, overrides: Overrides, means: Means) -> None:
        self._tape, self._overrides, self._means = tape, overrides, means
        self.jobs: list[Job] = plan_jobs(tape, overrides)
        check_cost(self.jobs, means.max_usd, means.raise_cap)
        for job in self.jobs:
            if job.upstream not in means.accounts:
                raise ProviderFailed(
                    f"Step {job.step.index} needs {job.upstream}, which is not configured."
                    f" {means.add_provider}"
                )

    async def run(
        self, client: ProviderClient, on_progress: Callable[[], None] = lambda: None
    ) -> TryResult:
        """If it is cancelled or fails, the answers that it has are saved all the same."""
        means, overrides, parent = self._means, self._overrides, self._tape.info
        ancestors = (
            *(parent.fork.ancestors if parent.fork else ()),
            Ancestor(parent.run, parent.trace_id),
        )
        origin = Origin(
            new_id("try_"),
            parent.run,
            self.jobs[0].step.index,
            -1,
            0,
            ancestors,
            overrides.model,
            is_try=True,
        )
        info = structs.replace(
            new_run(None, "try"), fork=origin, upstreams=parent.upstreams, keys=parent.keys
        )
        masker = Masker(means.secrets)
        for job in self.jobs:
            for secret, source in job.request.envelope.credentials.items():
                masker.learn(source, secret)
        writer = RunWriter(await asyncio.to_thread(means.store.begin, info), masker)
        sending = Sending(
            client,
            means.accounts,
            writer,
            masker,
            means.max_usd,
            means.seconds,
            _names(overrides),
            on_progress,
        )
        try:
            await sending.run(self.jobs)
        except PlayheadError as error:
            if await asyncio.to_thread(_finish, writer, info, "failure"):
                saved = (
                    f"{len(sending.done)} of the {len(self.jobs)} steps were answered, and are"
                    f" saved as the run {info.run}."
                )
                raise type(error)(f"{str(error).rstrip('.')}. {saved}") from error
            raise
        except BaseException:
            _finish(writer, info, "unknown")
            raise
        replay = await asyncio.to_thread(_finish, writer, info, "success")
        assert replay is not None
        return await asyncio.to_thread(try_result, self._tape, replay)


def _finish(writer: RunWriter, info: RunInfo, outcome: Outcome) -> Tape | None:
    if writer.empty:
        writer.destination.discard()
        return None
    tape = writer.tape(structs.replace(info, outcome=outcome), Pool())
    writer.finish(tape)
    return tape


def _names(overrides: Overrides) -> list[str]:
    names = list(overrides.extra)
    names += ["temperature"] * (overrides.temperature is not None)
    names += ["_tokens", "OutputTokens"] * (overrides.max_tokens is not None)
    return names + ([overrides.model.rpartition(":")[2]] if overrides.model else [])
