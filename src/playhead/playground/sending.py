"""Sends the jobs a few at a time, and saves each answer as it arrives."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from itertools import count

from playhead.model.errors import PlayheadError, ProviderFailed, UsageError
from playhead.model.records import Call, Response
from playhead.playground.jobs import Job
from playhead.providers.pricing import vendor_at
from playhead.providers.tool_names import with_own_names
from playhead.secrets.masker import Masker
from playhead.session.accounts import Account, json_headers
from playhead.session.budget import Budget, Meter, Quote
from playhead.transport.provider_client import Overlong, ProviderClient, Unreachable, vendor_of

AT_ONCE = 8
_MOST_TRIES = 5
_POLL_S = 1


@dataclass
class Sending:
    client: ProviderClient
    accounts: Mapping[str, Account]
    save: Callable[[Call], None]
    masker: Masker
    meter: Meter
    seconds: float
    overridden: Sequence[str]
    """Words by which a provider's refusal would name an override."""
    on_progress: Callable[[], None]
    answered: int = 0
    _failure: PlayheadError | None = None
    _numbers: Iterator[int] = field(default_factory=count)

    async def run(self, jobs: Sequence[Job]) -> None:
        """After a failure no more are sent, but those in flight are paid for, and are awaited."""
        self._began = time.monotonic()
        waiting = iter(jobs)

        async def work() -> None:
            for job in waiting:
                if self._failure:
                    return
                try:
                    await self._send(job)
                except PlayheadError as error:
                    self._failure = self._failure or error

        try:
            async with asyncio.timeout(self.seconds), asyncio.TaskGroup() as workers:
                for _ in range(AT_ONCE):
                    workers.create_task(work())
        except TimeoutError:
            raise ProviderFailed(
                f"The provider had not answered every step after {self.seconds:g} s."
            ) from None
        if self._failure:
            raise self._failure

    async def _send(self, job: Job) -> None:
        for tries in range(1, _MOST_TRIES + 1):
            if (sent := await self._attempt(job)) is None:
                return
            call, response = sent, sent.response
            wait = _retry_after(response, tries) if response.status == 429 else None
            if wait is None or tries == _MOST_TRIES or self._now_us() / 1e6 + wait > self.seconds:
                break
            await asyncio.sleep(wait)
        api = job.request.envelope.api
        answer = api.read_answer(response)
        if not response.ok or answer.error is not None or not api.whole_body(response):
            reason = self.masker.mask_text(answer.error or "an answer that is not JSON")
            raise self._refusal(job, response, reason[:500])
        self.save(call)
        self.answered += 1
        self.on_progress()

    async def _attempt(self, job: Job) -> Call | None:
        """One request, under the cap. None if another step has failed meanwhile."""
        meter, number = self.meter, next(self._numbers)
        if refusal := await meter.admit(number, quote_for(job, meter.budget, self.accounts)):
            raise UsageError(f"Step {job.step.index} was not sent. {refusal}")
        if self._failure:
            meter.end(number, sent=False)
            return None
        try:
            start = self._now_us()
            response = await self._ask(job, "POST", job.path, job.body)
            is_polled = response.ok and "background" in job.request.envelope.compared
            if is_polled:
                response = await self._completed(job, response)
            response = with_own_names(response, job.step.call.sent.envelope)
            call = Call(
                order=job.step.index,
                repeats=job.step.index,
                start_us=start,
                duration_us=self._now_us() - start,
                request=job.request,
                response=response,
                vendor=vendor_of(self.accounts[job.upstream].upstream),
                api_headers=job.headers,
                dropped=job.dropped,
            )
            # The provider goes on with a background call whose poll has failed.
            if response.ok or not is_polled:
                meter.settle(number, call)
            return call
        finally:
            meter.end(number)

    async def _completed(self, job: Job, response: Response) -> Response:
        api, path = job.request.envelope.api, job.path.partition("?")[0]
        while (body := api.whole_body(response)).get("status") in ("queued", "in_progress"):
            await asyncio.sleep(_POLL_S)
            response = await self._ask(job, "GET", f"{path}/{body.get('id')}", b"")
        return response

    async def _ask(self, job: Job, method: str, path: str, body: bytes) -> Response:
        account = self.accounts[job.upstream]
        headers = account.authenticated(method, path, json_headers(job.headers), body)
        try:
            return await self.client.fetch(account.upstream, method, path, headers, body)
        except (Unreachable, Overlong) as error:
            raise ProviderFailed(
                f"Step {job.step.index}: {self.masker.mask_text(str(error))}"
            ) from error

    def _refusal(self, job: Job, response: Response, reason: str) -> PlayheadError:
        named = any(
            re.search(rf"(?i)(?<!\w){re.escape(word)}(?!\w)", reason) for word in self.overridden
        )
        if response.status in (400, 404, 422) and named:
            return UsageError(
                f"Step {job.step.index}: {job.upstream} cannot take an override: {reason}"
            )
        return ProviderFailed(
            f"Step {job.step.index}: {job.upstream} answered {response.status}: {reason}"
        )

    def _now_us(self) -> int:
        return int((time.monotonic() - self._began) * 1e6)


def quote_for(job: Job, budget: Budget, accounts: Mapping[str, Account]) -> Quote:
    account = accounts.get(job.upstream)
    return budget.quote(job.bounds, vendor_at(account.upstream.url) if account else "")


def _retry_after(response: Response, tries: int) -> float:
    headers = response.headers
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return float(2 ** (tries - 2))
