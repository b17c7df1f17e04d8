"""Which model steps have been served, and which may be served next."""

from collections import Counter
from collections.abc import Iterator

from playhead.model.lineage import carries
from playhead.model.records import Call, Request
from playhead.model.tape import ModelStep, Tape
from playhead.replaying.edits import Plan
from playhead.replaying.step_index import StepIndex


class Progress:
    def __init__(self, tape: Tape, plan: Plan | None, steps: StepIndex) -> None:
        self._plan, self._steps = plan, steps
        self.unserved = dict.fromkeys(tape.model_steps)
        self._demanded = {s: None for s in self.unserved if plan is None or plan.demands(s.index)}
        self.inside_tools: set[ModelStep] = set()
        """The steps that a served tool had made. The agent need not ask for them."""
        self.running: dict[ModelStep, None] = {}
        """The served answers with tool calls that no served request has continued."""
        self._attempts_served: Counter[ModelStep] = Counter()
        self._carries_parent: dict[ModelStep, bool] = {}

    @property
    def owed(self) -> Iterator[ModelStep]:
        plan = self._plan
        for step in self._demanded:
            if step not in self.inside_tools or (plan and plan.changes(step)):
                yield step

    @property
    def owes_any(self) -> bool:
        return next(self.owed, None) is not None

    def spend(self, step: ModelStep) -> None:
        del self.unserved[step]
        self._demanded.pop(step, None)
        self._steps.spend(step)
        if step.parent:
            self.running.pop(step.parent, None)
        if step.tools and not (self._plan and step.index in self._plan.answers):
            self.running[step] = None

    def spend_attempt(self, step: ModelStep) -> None:
        self._attempts_served[step] += 1

    def next_try(self, step: ModelStep) -> Call:
        # Where every try failed, the agent expects as many failures as it had.
        attempts = [
            attempt
            for attempt in step.attempts
            if attempt.response.cut != "agent" and (attempt.response.status or step.failed)
        ]
        return [*attempts, step.call][self._attempts_served[step]]

    def next_after(self, parent: ModelStep | None, request: Request) -> ModelStep | None:
        children = parent.children if parent else []
        return next(
            (c for c in children if c in self.unserved and self.can_stand_in(c, request)), None
        )

    def can_stand_in(self, step: ModelStep, request: Request) -> bool:
        """Whether the step may answer a request that it does not match."""
        recorded, asked = step.request.envelope.api, request.envelope.api
        fits = recorded.name == asked.name or (recorded.conversational and asked.conversational)
        return fits and not self.is_live(step) and step not in self.inside_tools

    def is_live(self, step: ModelStep) -> bool:
        return self._plan is not None and self._plan.is_live(step.index)

    def counts_as_served(self, step: ModelStep) -> bool:
        return step not in self.unserved or step in self.inside_tools

    def is_due(self, step: ModelStep) -> bool:
        """False while the agent has yet to be given the answer that the step builds on."""
        parent = step.parent
        if parent is None or self.counts_as_served(parent):
            return True
        if step not in self._carries_parent:
            self._carries_parent[step] = carries(step.request, parent.answer)
        if not self._carries_parent[step]:
            return True
        # Of several identical exchanges, nothing tells which one a request continued.
        twins = self._steps.served_twins(parent)
        return any(twin.answer.message.echo() == parent.answer.message.echo() for twin in twins)
