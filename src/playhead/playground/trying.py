"""One try of a run: checked, sent, saved as a run of its own, and compared."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec import structs

from playhead.model.errors import PlayheadError, ProviderFailed
from playhead.model.records import Call
from playhead.model.runs import Origin, RunInfo, Tried, new_run
from playhead.model.tape import Tape
from playhead.model.values import encode, parse
from playhead.playground.jobs import Job, check_cost, plan_jobs
from playhead.playground.overrides import TryOverrides
from playhead.playground.results import try_result
from playhead.playground.saving import Saving, Store
from playhead.playground.sending import Sending, quote_for
from playhead.providers.fields import new_id
from playhead.runner.catalog import masked_info
from playhead.secrets.masker import Masker
from playhead.session.accounts import Account, login_advice
from playhead.session.budget import Budget, Meter, spending
from playhead.transport.provider_client import ProviderClient
from playhead.views.steps import stop_reason
from playhead.views.tries import TryResult

_LONGEST_CAUSE = 1000
_CANCELLED = "It was cancelled. The provider may still bill the calls that were under way."


@dataclass(frozen=True, kw_only=True)
class Means:
    """What a try may use."""

    store: Store
    accounts: Mapping[str, Account]
    secrets: Mapping[str, str]
    """Variables whose values are to be masked, if their names say so."""
    max_usd: float
    seconds: float
    raise_cap: str
    add_provider: str
    """These two end the messages that tell the user the way out."""
    is_local: bool = False
    """The accounts come from the user's own environment."""


class Try:
    """Making one runs every check, and sends nothing."""

    def __init__(
        self, tape: Tape, overrides: TryOverrides, means: Means, budget: Budget | None = None
    ) -> None:
        """Tries that share a cap are given one `budget`."""
        self._tape, self._overrides, self._means = tape, overrides, means
        self.saved_as: str | None = None
        """Its run, once it has ended with any answer."""
        self.jobs: list[Job] = plan_jobs(tape, overrides)
        self._budget = budget or Budget(means.max_usd)
        self._budget.learn(tape)
        self.quotes = [(job, quote_for(job, self._budget, means.accounts)) for job in self.jobs]
        check_cost(self.quotes, self._budget, means.raise_cap)
        for job in self.jobs:
            if job.upstream not in means.accounts:
                advice = means.add_provider
                if means.is_local and (login := login_advice(job.upstream)):
                    advice = f"To call it, {login}."
                raise ProviderFailed(
                    f"Step {job.step.index} needs {job.upstream}, which is not configured. {advice}"
                )

    async def run(
        self,
        client: ProviderClient,
        on_progress: Callable[[], None] = lambda: None,
        name: str | None = None,
    ) -> TryResult:
        """If it is cancelled or fails, the answers that it has are saved all the same."""
        means, info = self._means, self._new_run(name)
        # A masker is not to be shared between threads.
        saving = Saving(means.store, info, self._masker())
        recorded = {job.step.index: stop_reason(job.step.provider_answer) for job in self.jobs}
        unfinished: list[Call] = []

        def save(call: Call) -> None:
            saving.add(call)
            reason = stop_reason(call.request.envelope.api.read_answer(call.response))
            if reason not in (None, recorded[call.order]):
                unfinished.append(call)

        sending = Sending(
            client=client,
            accounts=means.accounts,
            save=save,
            masker=self._masker(),
            meter=Meter(self._budget),
            seconds=means.seconds,
            overridden=_names(self._overrides),
            on_progress=on_progress,
        )
        try:
            await saving.begun()
            await sending.run(self.jobs)
        except PlayheadError as error:
            said, spent = [], sending.meter.spent
            if spent.usd:
                said.append(f"This try took {spending(spent)}.")
            if await saving.end("failure", self._masker().mask_text(str(error))[:_LONGEST_CAUSE]):
                self.saved_as = info.run
                said.append(
                    f"The answers to {sending.answered} of the {len(self.jobs)} steps are saved as"
                    f" the run {info.run}."
                )
            if not said:
                raise
            raise type(error)(" ".join([f"{str(error).rstrip('.')}.", *said])) from error
        except BaseException as error:
            broke = isinstance(error, Exception)
            await saving.end("unknown", "Playhead itself failed." if broke else _CANCELLED)
            raise
        replay = await saving.end("failure" if unfinished else "success")
        assert replay is not None
        self.saved_as = info.run
        return await asyncio.to_thread(try_result, self._tape, replay)

    def _new_run(self, name: str | None) -> RunInfo:
        parent, first = self._tape.info, self.jobs[0].step.index
        model, masker = self._overrides.model, self._masker()
        given = masker.mask_json(encode(masker.hide_credentials(self._overrides.as_given())))
        tried = Tried(len(self.jobs), parse(given), self._overrides.otel_trace_id)
        origin = Origin(
            new_id("try_"), parent.run, first, -1, 0, parent.lineage, model, True, tried=tried
        )
        info = structs.replace(
            new_run(name, "try"), fork=origin, upstreams=parent.upstreams, keys=parent.keys
        )
        return masked_info(info, masker)

    def _masker(self) -> Masker:
        masker = Masker(self._means.secrets)
        for job in self.jobs:
            for secret, source in job.request.envelope.credentials.items():
                masker.learn(source, secret)
        return masker


def _names(overrides: TryOverrides) -> list[str]:
    names = list(overrides.extra)
    if overrides.temperature is not None:
        names.append("temperature")
    if overrides.max_tokens is not None:
        names += ["max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"]
    if overrides.model:
        names.append(overrides.model.rpartition(":")[2])
    return list(filter(None, names))
