"""Why a model call is refused: the step that it was most likely meant to be, and how it differs."""

from playhead.compare.matching import likeness
from playhead.compare.mismatch import Difference
from playhead.model.records import Request
from playhead.model.tape import ModelStep
from playhead.replaying.events import Refuse
from playhead.replaying.progress import Progress
from playhead.replaying.provider_identity import Caller, ProviderMap
from playhead.replaying.step_index import Matched, StepIndex


class Refuser:
    def __init__(self, steps: StepIndex, progress: Progress, providers: ProviderMap) -> None:
        self._steps, self._progress, self._providers = steps, progress, providers

    def unmatched(
        self, request: Request, caller: Caller, waiting: list[Matched], spent: list[ModelStep]
    ) -> Refuse:
        """`waiting` match it but are not due. `spent` match it and have been served."""
        api, key = request.envelope.api.name, request.key()
        repeats = spent[-1].index if spent else None
        if not self._steps.holds_api(request.envelope.api):
            return Refuse("not_recorded", api, key=key)
        left = [step for step in self._progress.unserved if step not in self._progress.inside_tools]
        if not left:
            return Refuse("replay_exhausted", api, repeats=repeats, key=key)
        first = waiting[0].step.parent if waiting else None
        while first and first.parent and not self._progress.is_due(first):
            first = first.parent
        due = [
            step
            for step in left
            if self._progress.is_due(step) and not self._progress.is_live(step)
        ]
        nearest = first or max(
            due or left,
            key=lambda step: (
                step.request.envelope.api.name == api,
                likeness(step.request, request),
            ),
        )
        match, cure = self._steps.explain(nearest, request)
        difference = match.difference
        if difference is None and not self._providers.allows(nearest.call, caller):
            difference = _other_provider(nearest, caller)
        difference = difference or Difference(
            field="api", recorded=nearest.request.envelope.api.name, got=api
        )
        waits_for = first.index if first else None
        return Refuse(
            "replay_divergence",
            api,
            nearest.index,
            difference,
            repeats,
            waits_for,
            key,
            cure,
            match.clash,
            in_result=self._steps.is_in_result(nearest, request, match),
        )


def ambiguous(step: ModelStep, request: Request, caller: Caller) -> Refuse:
    """For a request that several recorded providers were asked."""
    api, difference = request.envelope.api.name, _other_provider(step, caller)
    return Refuse(
        "replay_divergence", api, step.index, difference, key=request.key(), ambiguous=True
    )


def _other_provider(step: ModelStep, caller: Caller) -> Difference:
    return Difference(field="provider", recorded=step.call.provider, got=caller.provider)
