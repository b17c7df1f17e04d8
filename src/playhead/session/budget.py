"""A cap on what live calls may spend. Each call first reserves the most that it can cost."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from typing import Literal, NamedTuple

from playhead.model.figures import count, dollars
from playhead.model.messages import Usage
from playhead.model.records import Call
from playhead.model.runs import Spent
from playhead.model.tape import ModelStep, Tape
from playhead.providers.hosted_fees import most_fees_usd
from playhead.providers.pricing import cost_usd, estimate_usd, most_usd
from playhead.providers.reader import request_body
from playhead.providers.token_bounds import TokenBounds, is_billed, reasoning_ids, token_bounds

ASK_FOR_CALLS = "so --max-cost alone cannot hold the spending. Give --max-calls."
# A model with no known price is mostly a local one. Its price is assumed, and so is its window.
_UNPRICED_WINDOW = 131_072


class Refusal(NamedTuple):
    cause: Literal["cap", "no_price"]
    message: str


class Quote(NamedTuple):
    """The most that one call can cost."""

    bounds: TokenBounds
    usd: float
    priced: bool
    unpriced_model: str = ""


class Budget:
    """Any number of threads and event loops may share one."""

    def __init__(
        self, max_usd: float | None, max_calls: int | None = None, needs_price: bool = False
    ) -> None:
        """A call with no known most is refused if `needs_price`, or else taken to be dear."""
        self.max_usd, self.max_calls, self.needs_price = max_usd, max_calls, needs_price
        self.spent = Spent()
        """Has every call that was sent, and the cost of those that have ended."""
        self.refusal: Refusal | None = None
        """Why a call was turned away, once one was."""
        self._lock = threading.Lock()
        self._reserved: list[float] = []
        self._waiting: list[Future[None]] = []
        # A deployment's name is in no table, but its answers name the model.
        self._priced_as: dict[str, set[tuple[str, str]]] = {}
        # An account may have a dearer tier as its default, which only its answers show.
        self._tiers: dict[str, set[str]] = {}
        self._held_tokens: dict[str, int] = {}
        self._overruns: dict[str, float] = {}

    def learn(self, tape: Tape) -> None:
        """Take model names, and the size of what the provider holds, from a recorded run."""
        for step in tape.model_steps:
            if step.source != "edited":
                self._learn(step)

    def quote(self, bounds: TokenBounds, vendor: str = "") -> Quote:
        if not bounds.billed:
            return Quote(bounds, 0, True)
        own = self._quote_alone(bounds, vendor)
        shares = [own] + [
            self._quote_alone(bounds._replace(model=model, output=output), vendor)
            for model, output in bounds.other_models
        ]
        rounds = 1 + sum(uses or 0 for _, uses in bounds.hosted)
        usd = sum(share.usd for share in shares) * rounds + most_fees_usd(bounds.hosted)
        usd = max(usd, self._overruns.get(bounds.model, 0))
        unpriced = next((share.bounds.model for share in shares if not share.priced), None)
        return Quote(own.bounds, usd, unpriced is None, unpriced or "")

    def _quote_alone(self, bounds: TokenBounds, vendor: str) -> Quote:
        with self._lock:
            bounds = bounds._replace(tiers=bounds.tiers.union(self._tiers.get(bounds.model, ())))
            held = [self._held_tokens.get(name) for name in bounds.references]
            names = {(bounds.model, vendor), *self._priced_as.get(bounds.model, ())}
        if bounds.input is not None:
            tokens = None if None in held else bounds.input + sum(filter(None, held))
            bounds = bounds._replace(input=tokens)
        prices = [usd for name, at in names if (usd := most_usd(name, at, bounds)) is not None]
        if prices:
            return Quote(bounds, max(prices), True)
        output = (bounds.output or _UNPRICED_WINDOW) * bounds.answers
        usage = Usage(bounds.inputs_within(_UNPRICED_WINDOW), output)
        return Quote(bounds, estimate_usd(bounds.model, usage), False)

    def shortfall(self, more: Spent) -> str | None:
        """The cap that spending this much more would pass, if any."""
        total = self.spent + more
        if self.max_calls is not None and total.calls > self.max_calls:
            return f"the cap of {count(self.max_calls, 'live call')}"
        if self.max_usd is not None and total.usd > self.max_usd:
            return f"the cap of {dollars(self.max_usd)}"
        return None

    def add_unfinished(self, steps: Iterable[ModelStep], next_call: Call) -> None:
        """Count the live calls of a trial that never ended, and one that may have been sent."""
        for step in steps:
            for call in (*step.attempts, step.call):
                if call.source == "live":
                    self.spent += self.charge(call, self.quote_again(call))
        self.spent += Spent(1, self.quote_again(next_call).usd, estimated=True)

    async def reserve(self, quote: Quote, on_wait: Callable[[], None]) -> Refusal | None:
        """Waits while calls in flight hold the room that this one needs."""
        while True:
            with self._lock:
                if self.needs_price and not quote.priced:
                    name = quote.unpriced_model or quote.bounds.model or "A call with no model"
                    refusal = Refusal("no_price", f"{name} has no known price, {ASK_FOR_CALLS}")
                    break
                if self.needs_price and quote.bounds.unbounded:
                    refusal = Refusal("no_price", f"The next live call {unbounded(quote.bounds)}")
                    break
                if self.max_calls is not None and self.spent.calls >= self.max_calls:
                    cap = self.shortfall(Spent(1))
                    refusal = Refusal("cap", f"The next live call would pass {cap}.")
                    break
                if not (cap := self.shortfall(Spent(1, sum(self._reserved) + quote.usd))):
                    self._reserved.append(quote.usd)
                    self.spent += Spent(1)
                    return None
                if not self._reserved:
                    refusal = Refusal("cap", self._too_dear(quote, cap))
                    break
                room: Future[None] = Future()
                self._waiting.append(room)
            on_wait()
            await asyncio.wrap_future(room)
        self.refusal = refusal
        return refusal

    def settle(self, quote: Quote, charge: Spent, earlier: Spent | None = None) -> None:
        """Put a call's cost in the place of its reservation, or of an `earlier` charge."""
        with self._lock:
            if earlier is None:
                self._reserved.remove(quote.usd)
                earlier = Spent(1)
            self.spent = Spent(
                self.spent.calls + charge.calls - earlier.calls,
                max(self.spent.usd + charge.usd - earlier.usd, 0),
                self.spent.estimated or charge.estimated,
            )
            if charge.usd > quote.usd:
                self._overruns[quote.bounds.model] = charge.usd
            waiting, self._waiting = self._waiting, []
        for room in waiting:
            if room.set_running_or_notify_cancel():
                room.set_result(None)

    def charge(self, call: Call, quote: Quote) -> Spent:
        """What a call cost; where that is unknown, the most that it can have."""
        step = ModelStep(call, [], call.request.envelope.api.read_answer(call.response))
        self._learn(step)
        if (cost := known_cost(step, time.time_ns())) is not None:
            return Spent(1, cost)
        if quote.priced or call.response.cut:
            return Spent(1, quote.usd, estimated=True)
        usage = usage_of(step) or Usage(quote.bounds.input or 0, len(call.response.body))
        return Spent(1, min(estimate_usd(quote.bounds.model, usage), quote.usd), estimated=True)

    def quote_again(self, call: Call) -> Quote:
        return self.quote(token_bounds(call.sent.envelope, request_body(call.sent)), call.vendor)

    def _learn(self, step: ModelStep) -> None:
        call, answer = step.call, step.provider_answer
        if (usage := usage_of(step)) is None:
            return
        items = reasoning_ids((call.provider_response or call.response).body)
        with self._lock:
            names = self._priced_as.setdefault(call.sent.envelope.model, set())
            names.add((answer.model or step.model, call.vendor))
            self._tiers.setdefault(call.sent.envelope.model, set()).add(answer.tier)
            self._held_tokens |= dict.fromkeys(items, usage.output) | {answer.id: usage.total}

    def _too_dear(self, quote: Quote, cap: str) -> str:
        limit = "Give the call an" if quote.bounds.output is None else "Lower the call's"
        fewer = ", let its hosted tools run less often" if quote.bounds.hosted else ""
        return (
            f"The next live call can cost up to {dollars(quote.usd)}, which would pass {cap}."
            f" {limit} output limit{fewer}, or allow at least"
            f" {rounded_up(self.spent.usd + quote.usd)}."
        )


class Meter:
    """One trial's or try's share of a budget. Its calls are told apart by a key."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._quotes: dict[Hashable, Quote] = {}
        self._charges: dict[Hashable, Spent] = {}
        self.refused = False
        """A call was not sent: it did not fit, or its caller gave up waiting."""
        self.waited = False

    @property
    def spent(self) -> Spent:
        return sum(self._charges.values(), Spent())

    async def admit(self, key: Hashable, quote: Quote) -> str | None:
        """Why the call must not be sent. If None, it may, and `end` must follow."""
        try:
            refusal = await self.budget.reserve(quote, self._note_wait)
        except asyncio.CancelledError:
            self.refused = True
            raise
        if refusal:
            self.refused = True
            return refusal.message
        self._quotes[key] = quote
        return None

    def settle(self, key: Hashable, call: Call) -> None:
        """A stream that goes on after its last event is settled again."""
        self._count(key, self.budget.charge(call, self._quotes[key]))

    def end(self, key: Hashable, sent: bool = True) -> None:
        """A call that was sent and never settled counts at the most that it can cost."""
        if key in self._quotes and key not in self._charges:
            most = Spent(1, self._quotes[key].usd, estimated=True)
            self._count(key, most if sent else Spent())

    def _note_wait(self) -> None:
        self.waited = True

    def _count(self, key: Hashable, charge: Spent) -> None:
        self.budget.settle(self._quotes[key], charge, self._charges.get(key))
        self._charges[key] = charge


def unbounded(bounds: TokenBounds, way_out: str = "give --max-calls") -> str:
    return (
        f"lets the provider run {bounds.unbounded} any number of times, so no cap on cost can hold."
        f" Set max_uses or max_tool_calls where the API has one, or {way_out} to accept that one"
        " call may pass the cap."
    )


def cap_needed(calls: Sequence[tuple[float, Quote]]) -> float:
    """For calls that each cost what is expected of them, and must first reserve their quote."""
    spent = needed = 0.0
    for expected, quote in calls:
        needed = max(needed, spent + quote.usd)
        spent += min(expected, quote.usd)
    return needed


def known_cost(step: ModelStep, when_ns: int) -> float | None:
    response = step.call.response
    if not is_billed(step.call.sent.envelope) or (response.status and not response.ok):
        return 0.0
    # A stream that was cut may hold the counts of its start alone.
    if usage_of(step) is None or response.cut:
        return None
    return cost_usd(step, step.provider_answer, when_ns)


def usage_of(step: ModelStep) -> Usage | None:
    """Some hosts that count nothing report zeros."""
    usage = step.provider_answer.usage
    return usage if usage and usage.total else None


def rounded_up(usd: float) -> str:
    """To a whole cent, so that the amount can be given as a cap."""
    return f"${math.floor(usd * 100 + 1) / 100:.2f}"


def spending(spent: Spent) -> str:
    guess = "an estimated " if spent.estimated else ""
    return f"{count(spent.calls, 'live call')} and {guess}{dollars(spent.usd)}"
