"""Whether an earlier difference between two runs accounts for a later one.

Coming later is not enough. A tool that is called alike may fail by itself, and so may a provider.
"""

from collections.abc import Mapping

from playhead.compare.step_summary import StepSummary
from playhead.model.tape import ModelStep, Step, ToolStep


class Causes:
    def __init__(self, summaries: Mapping[ModelStep, StepSummary]) -> None:
        self._summaries = summaries
        self._other_question: set[Step] = set()
        self._other_output: set[Step] = set()

    def note(self, a: Step | None, b: Step | None, asked_otherwise: bool) -> None:
        """Takes each pair that differs, in order. None stands for a step that a run lacks."""
        both = [step for step in (a, b) if step]
        if asked_otherwise:
            self._other_question.update(both)
        if not self._answered_alike(a, b):
            self._other_output.update(both)

    def account_for(self, a: Step | None, b: Step | None) -> bool:
        """For steps that were asked different things, or a step that only one run has."""
        both = [step for step in (a, b) if step]
        follows_output = any(not self._other_output.isdisjoint(_sources(step)) for step in both)
        if not (isinstance(a, ModelStep) and isinstance(b, ModelStep)):
            return follows_output
        carries = follows_output or not self._other_question.isdisjoint((a.parent, b.parent))
        return carries and not self._has_change_of_its_own(a, b)

    def _answered_alike(self, a: Step | None, b: Step | None) -> bool:
        if not (isinstance(a, ModelStep) and isinstance(b, ModelStep)):
            return False
        return self._summaries[a].decision_key == self._summaries[b].decision_key

    def _has_change_of_its_own(self, a: ModelStep, b: ModelStep) -> bool:
        old, new = self._summaries[a], self._summaries[b]
        if old.status != new.status and (a.failed or b.failed):
            return True
        # A tool's result may come back as a user message.
        observed = (s for s in (*_sources(a), *_sources(b)) if isinstance(s, ToolStep))
        if not_results(old) != not_results(new) and not any(
            tool.is_observed and tool in self._other_output for tool in observed
        ):
            return True
        before = [self._summaries[step.parent or step] for step in (a, b)]
        return any(
            ours != theirs and [ours, theirs] != earlier
            for ours, theirs, earlier in (
                (old.system, new.system, [each.system for each in before]),
                (old.config_key, new.config_key, [each.config_key for each in before]),
            )
        )


def not_results(summary: StepSummary) -> tuple[object, ...]:
    """What a request added, apart from its tools' results."""
    return tuple(part for each in summary.newest if each.role != "tool" for part in each.parts)


def _sources(step: Step) -> list[Step]:
    """The steps whose output it takes."""
    if isinstance(step, ToolStep):
        return [step.issuer] if step.issuer else []
    return [step.parent, *step.parent.tools] if step.parent else []
