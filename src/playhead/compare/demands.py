"""What a request demands of its answer. A trace may lack the demand, but its answer shows."""

from collections.abc import Iterator

from playhead.compare.mismatch import Difference
from playhead.model.messages import Answer
from playhead.model.records import Call
from playhead.model.values import Json, JsonObject, as_text, parse

_ANY_TOOL = ("required", "any")


def unmet_demands(recorded: Call, parameters: JsonObject) -> Iterator[Difference]:
    """The tool choices and formats among `parameters` that the recorded call cannot have had."""
    names = [name for name in _CHECKS if name in parameters]
    if not names or not recorded.response.ok or recorded.trace_gap("answer"):
        return
    answer = recorded.request.envelope.api.read_answer(recorded.response)
    refused = b'"refusal":"' in recorded.response.body
    if refused or answer.truncated or answer.blocked or answer.error:
        return
    for name in names:
        if given := _CHECKS[name](parameters[name], answer):
            yield Difference(field=name, recorded=given, got=as_text(parameters[name])[:200])


def _against_choice(choice: Json, answer: Answer) -> str:
    match choice:
        case {"type": "function" | "tool", "name": str(name)} | {"function": {"name": str(name)}}:
            is_met = any(call.name == name for call in answer.message.calls)
        case str(mode) | {"type": str(mode)} | {"functionCallingConfig": {"mode": str(mode)}}:
            called = bool(answer.message.calls)
            is_met = mode.lower() not in (("none",) if called else _ANY_TOOL)
        case _:
            is_met = True
    calls = ", ".join(call.name for call in answer.message.calls)
    return "" if is_met else f"an answer that calls {calls or 'no tool'}"


def _against_format(wanted: Json, answer: Answer) -> str:
    match wanted:
        case (
            "application/json"
            | {"type": "json_object" | "json_schema"}
            | {"format": {"type": "json_object" | "json_schema"}}
        ) if answer.message.text.strip() and not answer.message.calls:
            # Some hosts put reasoning or a fence around it.
            text = answer.message.text
            try:
                parse((text[text.find("{") : text.rfind("}") + 1] or text).encode())
            except ValueError:
                return "" if text.lstrip().startswith("[") else "an answer that is not JSON"
    return ""


_CHECKS = {
    "tool_choice": _against_choice,
    "toolConfig": _against_choice,
    "response_format": _against_format,
    "text": _against_format,
    "output_config": _against_format,
    "output_format": _against_format,
    "responseMimeType": _against_format,
}
