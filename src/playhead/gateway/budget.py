"""A cap on what live calls may spend, shared by the sessions of an experiment."""

import re
import threading
from collections.abc import Iterable
from typing import Literal, NamedTuple

from playhead.core.calls import Call, Envelope, Request, Spent
from playhead.core.errors import UsageError
from playhead.core.figures import count, dollars
from playhead.core.messages import Usage
from playhead.core.tape import ModelStep, Tape
from playhead.dialects.pricing import cost_usd, estimate_usd, known_usd

# Text has nearer four, and an estimate had better be too high.
_BYTES_PER_TOKEN = 3
_UNBILLED = re.compile(r"token|conversations|files", re.IGNORECASE)
_ASK_FOR_CALLS = "so --max-cost alone cannot hold the spending. Give --max-calls."


class Refusal(NamedTuple):
    cause: Literal["cap", "no_price"]
    message: str


class Budget:
    """A call is counted at its estimate before it is sent, and at its cost once it is answered."""

    def __init__(self, tape: Tape, max_usd: float | None, max_calls: int | None) -> None:
        """`tape` is the run that the trials rewind, and tells what their calls will be like."""
        self.max_usd, self.max_calls = max_usd, max_calls
        self.spent = Spent()
        self.refusal: Refusal | None = None
        """Why a call was turned away, once one was."""
        self._lock = threading.Lock()
        self._start_ns = tape.info.start_ns
        self._dearest: dict[str, float] = {}
        self._longest_answer = 0
        costs = {step: self._cost(step) for step in tape.model_steps if step.source != "edited"}
        self._recorded = {step.index: costs.get(step) or 0 for step in tape.model_steps}
        for step, cost in costs.items() if max_calls is None else ():
            envelope, response = step.call.sent.envelope, step.call.response
            # The model's whole answers tell what one that was cut may cost.
            is_covered = response.cut and envelope.model in self._dearest
            if cost is None and response.ok and not is_covered:
                lacks = "known price" if _usage(step) and not response.cut else "token counts"
                raise UsageError(
                    f"Step {step.index} calls {step.model or envelope.api.name}, with no {lacks},"
                    f" {_ASK_FOR_CALLS}"
                )

    def expected(self, step: int) -> Spent:
        """What the recorded run spent from that step on."""
        costs = [cost for index, cost in self._recorded.items() if index >= step]
        return Spent(len(costs), sum(costs))

    def shortfall(self, more: Spent) -> str | None:
        """The cap that spending this much more would pass, if any."""
        total = self.spent + more
        if self.max_calls is not None and total.calls > self.max_calls:
            return f"the cap of {count(self.max_calls, 'live call')}"
        if self.max_usd is not None and total.usd > self.max_usd:
            return f"the cap of {dollars(self.max_usd)}"
        return None

    def add_unfinished(self, steps: Iterable[ModelStep]) -> None:
        """Count the live calls of a trial that never ended."""
        for step in steps:
            for call in (*step.attempts, step.call):
                if call.source == "live":
                    size = sum(len(entry.raw) for entry in call.sent.history.entries())
                    held = Spent(1, self._estimate(call.sent.envelope, size))
                    self.spent += self._charge(call, held)

    def hold(self, envelope: Envelope, size: int) -> Spent | Refusal:
        """Count a call that is about to be sent, or say why it must not be."""
        with self._lock:
            held = Spent(1, self._estimate(envelope, size))
            if self.max_calls is None and not self._has_price(envelope):
                name = envelope.model or envelope.api.name
                self.refusal = Refusal("no_price", f"{name} has no known price, {_ASK_FOR_CALLS}")
            elif cap := self.shortfall(held):
                self.refusal = Refusal("cap", f"The next live call would pass {cap}.")
            else:
                self.spent += held
                return held
            return self.refusal

    def settle(self, call: Call, held: Spent, counted: Spent) -> Spent:
        """Put what an answered call cost in the place of what was `counted` for it."""
        with self._lock:
            charge = self._charge(call, held)
            usd = max(self.spent.usd + charge.usd - counted.usd, 0)
            self.spent = Spent(self.spent.calls, usd, self.spent.estimated or charge.estimated)
            return charge

    def _charge(self, call: Call, held: Spent) -> Spent:
        cost = self._cost(ModelStep(call, [], call.request.envelope.api.read_answer(call.response)))
        return Spent(1, held.usd, estimated=True) if cost is None else Spent(1, cost)

    def _cost(self, step: ModelStep) -> float | None:
        """None if it is unknown. What is known is learned from."""
        envelope, response = step.call.sent.envelope, step.call.response
        if not _is_billed(envelope) or (response.status and not response.ok):
            return 0.0
        # A stream that was cut may hold the counts of its start alone.
        if (usage := _usage(step)) is None or response.cut:
            return None
        self._longest_answer = max(self._longest_answer, usage.output)
        cost = cost_usd(step, step.provider_answer, self._start_ns)
        if cost is not None:
            self._dearest[envelope.model] = max(self._dearest.get(envelope.model, 0), cost)
        return cost

    def _estimate(self, envelope: Envelope, size: int) -> float:
        if not _is_billed(envelope):
            return 0.0
        usage = Usage(size // _BYTES_PER_TOKEN + 1, self._longest_answer)
        return max(estimate_usd(envelope.model, usage), self._dearest.get(envelope.model, 0))

    def _has_price(self, envelope: Envelope) -> bool:
        # A deployment's name is in no table, but its answers name the model.
        known = not _is_billed(envelope) or envelope.model in self._dearest
        return known or known_usd(envelope.model, Usage(1, 1)) is not None


class Meter:
    """One session's share of a budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._held: dict[int, Spent] = {}
        self._counted: dict[int, Spent] = {}
        self.refused = False

    @property
    def spent(self) -> Spent:
        return sum(self._counted.values(), Spent())

    def admit(self, order: int, sent: Request, size: int) -> str | None:
        """Why the call must not be sent; None if it may."""
        held = self._budget.hold(sent.envelope, size)
        if isinstance(held, Refusal):
            self.refused = True
            return held.message
        self._held[order] = self._counted[order] = held
        return None

    def settle(self, call: Call) -> None:
        """A stream that goes on after its last event is settled again."""
        order = call.order
        self._counted[order] = self._budget.settle(call, self._held[order], self._counted[order])


def _is_billed(envelope: Envelope) -> bool:
    return envelope.method == "POST" and not _UNBILLED.search(envelope.api.name)


def _usage(step: ModelStep) -> Usage | None:
    """Some hosts that count nothing report zeros."""
    usage = step.provider_answer.usage
    return usage if usage and usage.total else None
