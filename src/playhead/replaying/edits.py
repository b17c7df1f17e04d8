"""What a fork changes, and where it goes live."""

from collections.abc import Sequence

from msgspec import Struct

from playhead.model.errors import UsageError
from playhead.model.messages import Answer
from playhead.model.sub_agents import calls_within, marked_within
from playhead.model.tape import ModelStep, Tape, ToolStep
from playhead.model.values import Json

MAX_EDITS = 64


class AnswerEdit(Struct, frozen=True):
    step: int
    answer: Answer


class ResultEdit(Struct, frozen=True):
    step: int
    result: Json


class Plan:
    """A fork's edits and live point, checked against its tape."""

    def __init__(
        self, tape: Tape, edits: Sequence[AnswerEdit | ResultEdit], live_after: int | None
    ) -> None:
        _check(tape, edits, live_after)
        self.live_after = live_after
        self.answers = {edit.step: edit.answer for edit in edits if isinstance(edit, AnswerEdit)}
        self.results = {edit.step: edit.result for edit in edits if isinstance(edit, ResultEdit)}
        self.edits = len(edits)
        first_live = len(tape.steps) if live_after is None else live_after + 1
        self.cut = min([first_live, *self.answers, *self.results])
        self.repairs = False
        self.reached_tools = {
            tool
            for tool in tape.tool_steps
            if tool.carrier and tool.carrier.index > self.cut and not self.is_live(tool.index)
            if any(self.is_live(s.index) or self.changes(s) for s in calls_within(tape, tool))
            or any(
                self.is_live(s.index) or s.index in self.results for s in marked_within(tape, tool)
            )
        }
        """Those with a live or edited call inside, whose results follow from that."""
        edited = (tool for tool in tape.tool_steps if tool.index in self.results)
        self.edited_away = {step for tool in edited for step in marked_within(tape, tool)}
        """The marked functions that an edited tool calls. They must not run for it."""

    @classmethod
    def repairing(cls, tape: Tape) -> "Plan":
        """Serves each request that still matches. Any other goes live, and none is owed."""
        plan = cls(tape, (), len(tape.steps) - 1)
        plan.repairs = True
        return plan

    def changes(self, step: ModelStep) -> bool:
        return step.index in self.answers or any(t.index in self.results for t in step.tools)

    def edited_results(self, step: ModelStep) -> dict[int, Json]:
        """The step's result edits by position: this fork's, and those that it inherits."""
        if step.index in self.answers:
            return {}
        inherited = step.call.edited_results
        return {
            tool.position: self.results.get(tool.index, inherited.get(tool.position))
            for tool in step.tools
            if tool.index in self.results
            or (tool.position in inherited and not self.is_live(tool.index))
        }

    def demands(self, index: int) -> bool:
        """Whether the agent must ask for this step."""
        return not self.repairs and index <= self.cut and not self.is_live(index)

    def is_live(self, index: int) -> bool:
        return self.live_after is not None and index > self.live_after


def is_edited(tool: ToolStep, plan: Plan | None) -> bool:
    """Whether its result is an edit: the tape's own or the plan's."""
    return tool.edited or (plan is not None and tool.index in plan.results)


def is_dropped(tool: ToolStep, plan: Plan | None) -> bool:
    """Whether the plan edits the answer that asked for it."""
    return bool(plan and tool.issuer and tool.issuer.index in plan.answers)


def check_edit_count(edits: Sequence[object]) -> None:
    if len(edits) > MAX_EDITS:
        raise UsageError(f"A fork takes at most {MAX_EDITS} edits. Fork the fork to add more.")


def _check(tape: Tape, edits: Sequence[AnswerEdit | ResultEdit], live_after: int | None) -> None:
    last = len(tape.steps) - 1
    extent = f"{tape.info.run!r} has {tape.extent}"
    check_edit_count(edits)
    seen: set[int] = set()
    for edit in edits:
        if not 0 <= edit.step <= last:
            raise UsageError(f"There is no step {edit.step} to edit: {extent}.")
        if edit.step in seen:
            raise UsageError(f"Step {edit.step} is edited twice. Keep one edit for it.")
        seen.add(edit.step)
        if live_after is not None and edit.step > live_after:
            raise UsageError(
                f"Step {edit.step} is edited, but the fork goes live after step {live_after}. "
                f"Set live_after to {edit.step} or more."
            )
        _check_kind(tape, edit)
    if live_after is not None and not -1 <= live_after <= last:
        raise UsageError(f"The fork cannot go live at step {live_after + 1}: {extent}.")
    answered = {edit.step for edit in edits if isinstance(edit, AnswerEdit)}
    for edit in edits:
        step = tape.steps[edit.step]
        if isinstance(step, ToolStep) and step.issuer and step.issuer.index in answered:
            raise UsageError(
                f"Step {edit.step} is a tool call of step {step.issuer.index}, whose answer is "
                "edited too, so that call is never made. Keep one of the two edits."
            )


def _check_kind(tape: Tape, edit: AnswerEdit | ResultEdit) -> None:
    step = tape.steps[edit.step]
    if step.kind == "agent":
        raise UsageError(
            f"Step {edit.step} is the span of an agent, which nothing answers. Edit one of the "
            "model or tool steps after it."
        )
    if isinstance(edit, AnswerEdit) and isinstance(step, ToolStep):
        other = f", or edit the answer of step {step.issuer.index}" if step.issuer else ""
        raise UsageError(
            f"Step {edit.step} is a call of the tool {step.call.name!r}, so it takes a tool "
            f"result (--tool-result, or tool_result), not a response{other}."
        )
    if isinstance(step, ToolStep):
        return
    if not step.request.envelope.api.conversational:
        raise UsageError(
            f"Step {edit.step} is a call to {step.request.envelope.api.name}, whose answer cannot "
            "be edited. Leave the edit out to go live at that step."
        )
    if isinstance(edit, ResultEdit):
        tools = ", ".join(str(tool.index) for tool in (step.tools or tape.tool_steps)[:10])
        other = f"Tool steps: {tools}." if tools else "This run has no tool step."
        raise UsageError(
            f"Step {edit.step} is a model call, so it takes a response (--response, or response), "
            f"not a tool result. {other}"
        )
