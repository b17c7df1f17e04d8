"""The fork's form: what its editor starts with, and what it asks for."""

from contextlib import suppress
from typing import Any, assert_never

from msgspec import UNSET

from playhead.model.errors import UsageError
from playhead.model.tape import ModelStep, Step, ToolStep
from playhead.model.values import Json, parse
from playhead.model.wording import value_text
from playhead.providers.edits import looks_like_message
from playhead.session.edited_media import media_beside
from playhead.session.forks import ForkRequest
from playhead.views.readable import indented


def is_editable(step: Step) -> bool:
    match step:
        case ModelStep():
            return step.request.envelope.api.conversational
        case ToolStep():
            return step.kind == "tool"
        case _:
            assert_never(step)


def editor_text(step: Step) -> tuple[str, str]:
    """The text that the editor starts with, and whether it is "text" or "json"."""
    match step:
        case ModelStep():
            return _recorded_answer(step)
        case ToolStep():
            return _recorded_result(step)
        case _:
            assert_never(step)


def _recorded_result(step: ToolStep) -> tuple[str, str]:
    result = step.result if step.has_result else ""
    if beside := media_beside(step):
        return f"{indented(result)}\n{value_text(beside)}", "text"
    with suppress(ValueError):
        if isinstance(result, str) and isinstance(parse(result), dict):
            return indented(result), "json"
    if isinstance(result, str | tuple):
        return value_text(result), "text"
    return indented(result), "json"


def _recorded_answer(step: ModelStep) -> tuple[str, str]:
    message = step.answer.message
    if not message.calls:
        return message.text, "text"
    calls = [{"name": call.name, "arguments": call.arguments or {}} for call in message.calls]
    return indented({"content": message.text or None, "tool_calls": calls}), "json"


def fork_request(step: Step, form: dict[str, str]) -> ForkRequest:
    model = form["model"].strip() or None
    if model and (not model.isprintable() or model.startswith("-")):
        raise UsageError("That is not a model's name.")
    asked = ForkRequest(step.index, model=model, live=form["live"] != "never")
    if form["live"] == "at":
        return asked
    edit: Json = form["edit"]
    if form["kind"] == "json":
        try:
            edit = parse(edit, exact=True)
        except ValueError as error:
            cause = str(error).removeprefix("JSON is malformed: ")
            raise UsageError(
                f"The edit is not JSON: {cause}. Correct it, or choose Text."
            ) from error
    match step:
        case ModelStep():
            # JSON that is no message is the text of a structured answer.
            is_text = not isinstance(edit, str) and not looks_like_message(edit)
            return asked._replace(response=form["edit"] if is_text else edit)
        case ToolStep():
            return asked._replace(tool_result=edit)
        case _:
            assert_never(step)


def replay_fields(
    run: str, asked: ForkRequest, live_after: int | None, name: str | None
) -> dict[str, Any]:
    edit = {"response": asked.response, "tool_result": asked.tool_result}
    edit = {what: value for what, value in edit.items() if value is not UNSET}
    return {
        "run": run,
        "edits": [{"step": asked.at, **edit}] if edit else [],
        "live_after": live_after,
        "live": asked.live,
        "model": asked.model,
        "save": True,
        "name": name,
    }
