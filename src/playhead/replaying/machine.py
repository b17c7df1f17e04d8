"""The one state machine behind recording, replaying and forking.

`decide` looks at a request and changes nothing; `apply` takes the event that follows from the
decision. A replay is therefore its tape, its rules and a list of events. It tracks a set of
served steps rather than a cursor, because calls overlap. A recording is a fork of an empty tape.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import msgspec

from playhead.compare.edited_results import edit_identity
from playhead.compare.renaming import Name, Renaming, texts_in
from playhead.compare.volatile import Volatile
from playhead.model.gaps import answer_gap
from playhead.model.history import Turn
from playhead.model.lineage import Lineage, Trail
from playhead.model.messages import Answer, Reasoning
from playhead.model.records import Call, Request
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.replaying.drift import DriftTrack
from playhead.replaying.edits import Plan
from playhead.replaying.events import (
    Decision,
    Drift,
    Drifted,
    Event,
    Forward,
    OutsideMade,
    Refuse,
    Serve,
    Served,
    ToolServed,
    WentLive,
)
from playhead.replaying.progress import Progress
from playhead.replaying.provider_identity import Caller, ProviderMap
from playhead.replaying.refusals import Refuser, ambiguous
from playhead.replaying.step_index import Matched, StepIndex
from playhead.replaying.tools import ServeTool, ToolAsked, ToolTrack
from playhead.secrets.masker import Masker

_UNKNOWN_CALLER = Caller()


class _Exchange(NamedTuple):
    """An answer that the agent has had."""

    step: ModelStep | None
    """None if it was live."""
    edited: bool
    """True if this answer, a result of its tools or an earlier answer was edited."""


class Replay:
    def __init__(
        self,
        tape: Tape,
        *,
        loose: bool = False,
        ignore: Iterable[str] = (),
        plan: Plan | None = None,
        masker: Masker | None = None,
        volatile: Volatile | None = None,
        compares_results: bool = True,
    ) -> None:
        self.tape = tape
        self.loose = loose
        self.plan = plan
        self.renaming = Renaming(volatile) if volatile else None
        self.tools = ToolTrack(tape, plan, loose, masker, self.renaming)
        self.drift = DriftTrack(tape, plan, compares_results, masker, self.renaming)
        self.calls: list[Served] = []
        self.refusals: list[Refuse] = []
        """In order of arrival, each once however often it was retried."""
        self.renamed: list[int] = []
        """The steps whose answers or results had volatile values renamed."""
        self._ignore = frozenset(ignore)
        self._had: Lineage[_Exchange] = Lineage()
        self.went_live = self._gave_edit = False
        self.apply_outside: Callable[[OutsideMade], None] | None = None
        """Set by what takes the outside calls."""
        self._refused: set[bytes] = set()
        self.providers = ProviderMap(step.call for step in tape.model_steps)
        self._steps = StepIndex(tape, plan, self._ignore, masker, self.renaming, compares_results)
        self._progress = Progress(tape, plan, self._steps)
        self._refuser = Refuser(self._steps, self._progress, self.providers)

    @property
    def can_go_live(self) -> bool:
        return self.plan is not None and self.plan.live_after is not None

    @property
    def is_recording(self) -> bool:
        return self.can_go_live and not self.tape.records

    @property
    def running_tools(self) -> list[ToolStep]:
        """The recorded tool calls that the agent has been given, and has yet to report on."""
        tools = (tool for step in self._progress.running for tool in step.tools)
        return [t for t in tools if (t.carrier or t.outside) and t not in self.tools.served]

    @property
    def is_past_cut(self) -> bool:
        """What the agent does now is new. It is not while it runs a tool of the replayed part."""
        if self.plan is None or not self.can_go_live:
            return False
        if self.went_live:
            return True
        running = self.running_tools
        is_done = not running or any(self.plan.is_live(tool.index) for tool in running)
        return is_done and not self._progress.owes_any

    @property
    def served(self) -> list[ModelStep]:
        return [step for step in self.tape.model_steps if self._progress.counts_as_served(step)]

    @property
    def owed(self) -> list[Step]:
        """The unserved steps that the agent must ask for: all, or in a fork those to the cut."""
        return sorted([*self._progress.owed, *self.tools.owed], key=lambda step: step.index)

    def decide(self, request: Request, caller: Caller = _UNKNOWN_CALLER) -> Decision:
        plan = self.plan
        self.drift.find_tokens(request)
        if plan and (plan.live_after == -1 or self._has_only_live_steps(caller)):
            return Forward()
        waiting: list[Matched] = []
        for matches in self._steps.unserved_matches(request):
            matches = (each for each in matches if self._may_answer(each.step, caller))
            if self.providers.is_unclear(caller):
                matches = list(matches)
                if not self.loose and self._spans_providers(matches):
                    return ambiguous(matches[0].step, request, caller)
            if found := self._best(matches, request, caller, waiting):
                return self._serve(found.step, request, names=found.names)
        repeated = self._steps.served_matches(request)
        repeated = [each for each in repeated if self._may_answer(each.step, caller)]
        spent = [each.step for each in repeated]
        if caller.retry and spent and not waiting:
            step, names, _ = min(reversed(repeated), key=lambda each: each.drifts)
            edit = plan.answers.get(step.index) if plan else None
            return Serve(step, step.call, edit=edit, again=True, names=names)
        if plan and plan.repairs:
            return Forward()
        if plan:
            return self._decide_in_fork(plan, request, caller, waiting, spent)
        if self.loose:
            return self._decide_loosely(request, waiting)
        return self._refuser.unmatched(request, caller, waiting, spent)

    def decide_tool(self, asked: ToolAsked) -> ServeTool | Refuse | Forward:
        repairs = self.plan is not None and self.plan.repairs
        is_past_cut = self.can_go_live and not self._progress.owes_any
        may_run = repairs or (is_past_cut and (self.went_live or not self.tools.owes(asked.tool)))
        return self.tools.call(asked, may_run)

    def may_run_ahead(self, request: Request) -> bool:
        """Whether it may follow from a step past the cut, while steps before that are owed."""
        has_passed_cut = self.went_live or self._gave_edit
        return has_passed_cut and self._progress.owes_any and self._previous(request) is None

    def is_routine(self, request: Request) -> bool:
        """Whether serving it takes neither a full comparison nor rendering, as far as is known."""
        step = None if self.renaming else self._steps.first_equal(request)
        if step is None or not self._progress.is_due(step):
            return False
        delivery = "whole" if step.trace else step.request.envelope.delivery
        return delivery == request.envelope.delivery

    def unseen_edits(self, applied: Collection[bytes]) -> list[ToolStep]:
        """The edited results that the agent is due, and that neither it nor a model has had.

        `applied` has the identities of the edits that live requests have carried.
        """
        results = self.plan.results if self.plan else {}
        return [
            step
            for step in (self.tape.steps[index] for index in results)
            if isinstance(step, ToolStep) and step not in self.tools.served
            if step.issuer and not self.is_unasked(step.issuer)
            if edit_identity(step.call, step.position, results[step.index]) not in applied
        ]

    def lost_edit(self, request: Request, applied: Collection[bytes]) -> ToolStep | None:
        """An edited result that this live request should carry, and does not."""
        unseen = self.unseen_edits(applied)
        previous = self._previous(request) if unseen else None
        for step in unseen:
            if previous and previous.step is step.issuer:
                return step
            # If the recorded agent never sent it as a result, no later request is going to.
            if step.carrier is None and not step.is_marked:
                return step
        return None

    def is_unasked(self, step: ModelStep) -> bool:
        return step in self._progress.unserved

    def event(
        self, serve: Serve, request: Request, answer: Callable[[], Answer], now: int
    ) -> Served:
        """The event for serving. `answer` reads what the agent got, and is seldom needed."""
        attempt = serve.call is not serve.step.call
        follows = (self.loose or self.plan) and request.envelope.api.conversational and not attempt
        trail = Trail.of(request, answer()) if follows else None
        drifts = self.drift.served(serve, request) if serve.matched else self.drifts_in(request)
        return Served(
            serve.step.index,
            now,
            serve.matched,
            attempt,
            serve.after_edit,
            trail,
            serve.names,
            drifts=drifts,
        )

    def drifts_in(self, request: Request) -> tuple[Drift, ...]:
        """For a request that matches no step: among the results of the answer that it continues."""
        had, turn = self._continued(request) or (None, None)
        tools = had.step.tools if had and had.step else []
        return self.drift.unmatched(request, tools, turn, self.running_tools)

    def apply(self, event: Event) -> None:
        match event:
            case Served():
                self._apply_served(event)
            case Drifted(drifts):
                self.drift.add(drifts)
            case WentLive(trail):
                self.went_live = True
                self._had.add(trail, _Exchange(None, False))
            case ToolServed():
                self._progress.inside_tools.update(self.tools.apply(event))
                self.renamed += [event.step] * event.renamed
            case OutsideMade() if self.apply_outside:
                self.apply_outside(event)
            case Refuse(key=key) if key not in self._refused:
                self._refused.add(key)
                self.refusals.append(event)

    def _apply_served(self, event: Served) -> None:
        step = self.tape.steps[event.step]
        assert isinstance(step, ModelStep)
        if event.attempt:
            self._progress.spend_attempt(step)
            return
        self._progress.spend(step)
        self.drift.add(event.drifts)
        self.renamed += [step.index] * event.renamed
        if event.matched:
            self.providers.settle(step.call.provider, event.provider)
        if self.renaming:
            said = [part for part in step.answer.message.parts if type(part) is not Reasoning]
            self.renaming.settle(event.names, texts_in(msgspec.to_builtins(said)))
        self.calls.append(event)
        if event.trail:
            edited = event.after_edit or (self.plan is not None and self.plan.changes(step))
            self._had.add(event.trail, _Exchange(step, edited))
            self._gave_edit |= edited

    def _has_only_live_steps(self, caller: Caller) -> bool:
        """Then no match could change the decision, and looking for one reads the whole history."""
        if not self.went_live or caller.retry or self.providers.is_unclear(caller):
            return False
        earliest = next(iter(self._progress.unserved), None)
        return self.can_go_live and (earliest is None or self._progress.is_live(earliest))

    def _decide_in_fork(
        self,
        plan: Plan,
        request: Request,
        caller: Caller,
        waiting: list[Matched],
        spent: list[ModelStep],
    ) -> Decision:
        previous = self._previous(request)
        if previous and previous.edited:
            if step := self._progress.next_after(previous.step, request):
                return self._serve(step, request, matched=False)
            return Forward() if self.can_go_live else self._decide_loosely(request, waiting)
        if (previous and previous.step is None) or any(
            plan.is_live(each.step.index) for each in waiting
        ):
            return Forward()
        if self._progress.owes_any and not self.loose:
            return self._refuser.unmatched(request, caller, waiting, spent)
        owed = self._progress.owed
        if self.can_go_live and not any(self._progress.can_stand_in(s, request) for s in owed):
            return Forward()
        return self._decide_loosely(request, waiting)

    def _decide_loosely(self, request: Request, waiting: list[Matched]) -> Decision:
        if waiting:
            return self._serve(waiting[0].step, request, names=waiting[0].names)
        previous = self._previous(request)
        step = (previous and self._progress.next_after(previous.step, request)) or next(
            (
                step
                for step in self._progress.unserved
                if self._progress.can_stand_in(step, request)
            ),
            None,
        )
        if step:
            return self._serve(step, request, matched=False)
        api = request.envelope.api
        known = self._steps.holds_api(api, any_conversation=True)
        return Refuse("replay_exhausted" if known else "not_recorded", api.name, key=request.key())

    def _spans_providers(self, matches: list[Matched]) -> bool:
        due = (each.step for each in matches if self._progress.is_due(each.step))
        return "provider" not in self._ignore and len({step.call.provider for step in due}) > 1

    def _may_answer(self, step: ModelStep, caller: Caller) -> bool:
        if step.call.inside is not None and step in self._progress.inside_tools:
            return False  # It went with the tool that had made it.
        return "provider" in self._ignore or self.providers.allows(step.call, caller)

    def _best(
        self, matches: Iterable[Matched], request: Request, caller: Caller, waiting: list[Matched]
    ) -> Matched | None:
        """The steps that match, but may not be served now, are added to `waiting`."""
        best, fewest = None, (0, 0)
        for matched in matches:
            if not self._progress.is_due(matched.step) or self._progress.is_live(matched.step):
                waiting.append(matched)
                continue
            disagreements = matched.drifts, _disagreements(matched.step.call, request, caller)
            if not any(disagreements):
                return matched
            if best is None or disagreements < fewest:
                best, fewest = matched, disagreements
        # A step past the live point that has these very results is the one that is meant.
        live = (
            each
            for each in waiting
            if self._progress.is_live(each.step) and self._progress.is_due(each.step)
        )
        return None if best and any(each.drifts < best.drifts for each in live) else best

    def _serve(
        self, step: ModelStep, request: Request, matched: bool = True, names: tuple[Name, ...] = ()
    ) -> Decision:
        plan = self.plan
        previous = self._previous(request) if plan and plan.edits else None
        after_edit = previous is not None and previous.edited
        edit = plan.answers.get(step.index) if plan else None
        call = self.next_try(step) if step.attempts and matched and not edit else step.call
        if call.trace and not edit and answer_gap(call, request):
            if plan and plan.repairs:
                return Forward()
            return Refuse(
                "answer_unreadable", request.envelope.api.name, step.index, key=request.key()
            )
        return Serve(step, call, matched, edit, after_edit=after_edit, names=names)

    def next_try(self, step: ModelStep) -> Call:
        return self._progress.next_try(step)

    def _previous(self, request: Request) -> _Exchange | None:
        found = self._continued(request)
        return found[0] if found else None

    def _continued(self, request: Request) -> tuple[_Exchange, Turn | None] | None:
        return self._had.find(
            request,
            continued=lambda had: (
                had.step is not None
                and not any(child in self._progress.unserved for child in had.step.children)
            ),
        )


def _disagreements(call: Call, got: Request, caller: Caller) -> int:
    """How much of what is not compared differs."""
    if call.trace and not call.trace.exact:
        return 0
    recorded = call.request
    old, new = recorded.envelope, got.envelope
    count = int((call.inside is None) != (caller.inside is None))
    if old is not new:
        names = old.uncompared.keys() | new.uncompared.keys()
        count += 2 * sum(old.uncompared.get(name) != new.uncompared.get(name) for name in names)
    a, b = recorded.history.last, got.history.last
    if a and b and a is not b:
        count += [result.id for result, _ in a.results] != [result.id for result, _ in b.results]
    return count
