"""A fork as the command line, Python and the console ask for one: a step, and at most one edit."""

from typing import NamedTuple

from msgspec import UNSET

from playhead.model.errors import UsageError
from playhead.model.tape import Tape
from playhead.model.values import Json, encode, parse
from playhead.providers.edits import read_edit
from playhead.replaying.edits import AnswerEdit, ResultEdit
from playhead.session.fork_rewriter import Overrides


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

    def edits_and_live_point(self, tape: Tape) -> tuple[list[AnswerEdit | ResultEdit], int | None]:
        if self.response is not UNSET or self.tool_result is not UNSET:
            edit = edit_of(self.at, self.response, self.tool_result)
            return [edit], self.at if self.live else None
        if not self.live:
            raise UsageError(
                "A fork that neither edits nor goes live is a replay. Add a response or a tool"
                " result."
            )
        if self.at >= len(tape.steps) > 0:
            raise UsageError(
                f"The fork cannot go live at step {self.at}: {tape.info.run!r} has {tape.extent}."
            )
        return [], self.at - 1


def edit_of(step: int, response: object, tool_result: object) -> AnswerEdit | ResultEdit:
    if (response is UNSET) == (tool_result is UNSET):
        raise UsageError(
            f"The edit of step {step} takes a response or a tool result: one, and not both."
        )
    if response is UNSET:
        return ResultEdit(step, as_json(tool_result, "tool result"))
    return AnswerEdit(step, read_edit(as_json(response, "response")))


def as_json(value: object, what: str) -> Json:
    try:
        return parse(encode(value), exact=True)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The {what} must be a JSON value: {error}.") from error
