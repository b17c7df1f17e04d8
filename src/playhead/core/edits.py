"""What a fork changes, and how an edited tool result is found again in later requests."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from playhead.core.calls import Request
from playhead.core.errors import UsageError
from playhead.core.history import Pair, Turn
from playhead.core.messages import Answer, ToolCall
from playhead.core.tape import ModelStep, Tape, ToolStep
from playhead.core.values import Json, fingerprint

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

    def is_live(self, index: int) -> bool:
        return self.live_after is not None and index > self.live_after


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


class Issued:
    """The tool calls that answers gave out. Only what is unique among them identifies a call."""

    def __init__(self) -> None:
        self.ids: Counter[str] = Counter()
        self.looks: Counter[bytes] = Counter()

    def add(self, call: ToolCall, position: int) -> None:
        self.looks[_look(call, position)] += 1
        if call.id:
            self.ids[call.id] += 1


def edit_identity(call: ToolCall, position: int, result: Json) -> bytes:
    """The same for a recorded call and its served copy, whose id and arguments may differ."""
    return fingerprint((call.name, position, result))


def _look(call: ToolCall, position: int | None) -> bytes:
    return fingerprint((*call.asks, position))


class Replacement(Struct, frozen=True):
    """An edited tool result, with what is known of the call that it belongs to."""

    result: Json
    call: ToolCall
    position: int
    stem: bytes
    anchor: bytes
    issued: Issued

    @classmethod
    def of(
        cls, result: Json, call: ToolCall, position: int, request: Request, issued: Issued
    ) -> "Replacement":
        history = request.history
        anchor = history.last.digest if history.last else b""
        return cls(result, call, position, history.digest, anchor, issued)

    def locate(self, turns: Sequence[Turn]) -> Pair | None:
        """The result that this replaces."""
        found = [
            (
                (
                    pair.result.id == self.call.id,
                    turn.stem == self.stem,
                    turn.anchor == self.anchor,
                ),
                pair,
            )
            for turn in turns
            for pair in turn.pairs()
            if self._fits(turn, pair)
        ]
        # A lookalike that no answer gave out is history from before the run, so the later wins.
        return max(reversed(found), key=lambda each: each[0])[1] if found else None

    def _fits(self, turn: Turn, pair: Pair) -> bool:
        own, ids, looks = self.call, self.issued.ids, self.issued.looks
        same_id = pair.result.id == own.id
        named = same_id and ids[own.id] == 1
        if pair.position is None:
            return named
        call = turn.calls[pair.position]
        if call.name != own.name or (call.id in ids and not same_id):
            return False
        if named:
            return turn.stem == self.stem or (call.arguments or {}) == (own.arguments or {})
        # The id is absent, reused or the client's own.
        look = _look(call, pair.position)
        if look != _look(own, self.position):
            # A client may respell the arguments, and a sliding window may put another call here.
            return turn.stem == self.stem and pair.position == self.position and look not in looks
        alone = looks[look] == 1 and (same_id or not own.id)
        return alone or turn.stem == self.stem or turn.anchor == self.anchor
