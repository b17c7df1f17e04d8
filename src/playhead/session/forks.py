"""What a user asks of a fork, checked and turned into a plan."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import UNSET

from playhead.model.errors import UsageError
from playhead.model.runs import Origin
from playhead.model.tape import Tape
from playhead.model.values import Json, encode, parse
from playhead.providers.edits import read_edit
from playhead.providers.fields import new_id
from playhead.replaying.edits import AnswerEdit, Plan, ResultEdit
from playhead.session.fork_rewriter import Overrides, check_can_go_live


class ForkRequest(NamedTuple):
    at: int
    response: Json = UNSET
    tool_result: Json = UNSET
    model: str | None = None
    system: str | None = None
    live: bool = True

    @property
    def overrides(self) -> Overrides:
        return Overrides(self.model, self.system)


def plan_fork(tape: Tape, asked: ForkRequest) -> Plan:
    edited = asked.response is not UNSET or asked.tool_result is not UNSET
    edits = [edit_of(asked.at, asked.response, asked.tool_result)] if edited else []
    if not asked.live and not edits:
        raise UsageError(
            "A fork that neither edits nor goes live is a replay. Add a response or a tool result."
        )
    if not edits and asked.at >= len(tape.steps) > 0:
        raise UsageError(
            f"The fork cannot go live at step {asked.at}: {tape.info.run!r} has {tape.extent}."
        )
    live_after = None if not asked.live else asked.at if edits else asked.at - 1
    return checked_plan(tape, edits, live_after, asked.overrides)


def edit_of(step: int, response: object, tool_result: object) -> AnswerEdit | ResultEdit:
    if (response is UNSET) == (tool_result is UNSET):
        raise UsageError(
            f"The edit of step {step} takes a response or a tool result: one, and not both."
        )
    if response is UNSET:
        return ResultEdit(step, _as_json(tool_result, "tool result"))
    return AnswerEdit(step, read_edit(_as_json(response, "response")))


def checked_plan(
    tape: Tape,
    edits: Sequence[AnswerEdit | ResultEdit],
    live_after: int | None,
    overrides: Overrides,
) -> Plan:
    plan = Plan(tape, edits, live_after)
    if live_after is not None:
        _as_json(list(overrides), "model or system prompt")
        _check_model(overrides.model)
        check_can_go_live(tape, live_after, overrides)
    elif overrides != Overrides():
        raise UsageError(
            "A model or system prompt changes only live calls. Drop it, or let the fork go live."
        )
    return plan


def _as_json(value: object, what: str) -> Json:
    try:
        return parse(encode(value), exact=True)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The {what} must be a JSON value: {error}.") from error


def _check_model(model: str | None) -> None:
    if model is not None and not model.strip():
        raise UsageError("The model's name is empty. Name one, or leave it out.")


def origin_of(tape: Tape, plan: Plan, model: str | None) -> Origin:
    parent = tape.info
    return Origin(
        new_id("fork_"), parent.run, plan.cut, plan.live_after, plan.edits, parent.lineage, model
    )
