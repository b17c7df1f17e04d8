"""What a user asks of a fork, checked and turned into a plan."""

from typing import NamedTuple

from msgspec import UNSET

from playhead.core.calls import Origin
from playhead.core.edits import AnswerEdit, Plan, ResultEdit
from playhead.core.errors import UsageError
from playhead.core.tape import Tape
from playhead.core.values import Json, encode, parse
from playhead.dialects.edits import read_edit
from playhead.dialects.fields import new_id
from playhead.gateway.forking import Overrides, check_can_go_live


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
    edits: list[AnswerEdit | ResultEdit] = []
    if asked.response is not UNSET and asked.tool_result is not UNSET:
        raise UsageError("A step takes a response or a tool result, not both. Keep one.")
    if asked.response is not UNSET:
        edits.append(AnswerEdit(asked.at, read_edit(_as_json(asked.response, "response"))))
    if asked.tool_result is not UNSET:
        edits.append(ResultEdit(asked.at, _as_json(asked.tool_result, "tool result")))
    if not asked.live:
        if not edits:
            raise UsageError(
                "A fork that neither edits nor goes live is a replay. Add a response or a tool"
                " result."
            )
        if asked.overrides != Overrides():
            raise UsageError(
                "A model or system prompt changes only live calls. Drop it, or let the fork go"
                " live."
            )
        return Plan(tape, edits, None)
    if asked.model is not None and not asked.model.strip():
        raise UsageError("The model's name is empty. Name one, or leave it out.")
    live_after = asked.at if edits else asked.at - 1
    plan = Plan(tape, edits, live_after)
    check_can_go_live(tape, live_after, asked.overrides)
    _check_model(tape, asked.model)
    return plan


def _as_json(value: object, what: str) -> Json:
    try:
        return parse(encode(value))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The {what} must be a JSON value: {error}.") from error


def _check_model(tape: Tape, model: str | None) -> None:
    apis = {step.request.envelope.api.name for step in tape.model_steps}
    provider, colon, _ = (model or "").partition(":")
    if colon and provider in ("openai", "anthropic", "gemini", "google"):
        raise UsageError(
            f"A fork calls the provider that the agent calls ({', '.join(sorted(apis))}). "
            "Name one of its models, without a provider in front."
        )


def origin_of(tape: Tape, plan: Plan, model: str | None) -> Origin:
    parent = tape.info
    ancestors = (*(parent.fork.ancestors if parent.fork else ()), parent.trace_id)
    return Origin(
        new_id("fork_"), parent.run, plan.cut, plan.live_after, plan.edits, ancestors, model
    )
