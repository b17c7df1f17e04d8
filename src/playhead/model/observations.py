"""Tool results that an agent sends as a user message, as smolagents does."""

import re
from collections.abc import Sequence

from msgspec import structs

from playhead.model.history import PairedResult, Turn
from playhead.model.messages import Message, Text, ToolCall, ToolResult
from playhead.model.values import fingerprint

_LABEL = "Observation:\n"
_LABELLED = re.compile(r"(?:Observation|Error|Call id):")
# Such a tool ends the task, so what follows it is the user's next one.
_FINAL_TOOL = re.compile(r"final_?(?:answer|result|output).*|finish|done|attempt_completion", re.I)
_NEW_TASK = "\nNew task:\n"
_ERROR = "\nError:\n"
_AFTER_ERROR = "\nNow let's retry:"


def pieces(message: Message) -> list[str]:
    """A user message's last text, cut before each failure. Line breaks join them again.

    smolagents does not echo a call that failed, and adds the error to the message before it.
    """
    last = message.parts[-1] if message.role == "user" and message.parts else None
    if type(last) is not Text:
        return []
    found, start, searched = [], 0, 0
    while (end := last.text.find(_AFTER_ERROR, searched)) >= 0:
        if (cut := last.text.rfind(_ERROR, searched, end)) >= 0:
            found.append(last.text[start:cut])
            start = cut + 1
        searched = end + 1
    return [*found, last.text[start:]]


def with_pieces(message: Message, texts: list[str]) -> Message:
    last = structs.replace(message.parts[-1], text="\n".join(texts))
    return structs.replace(message, parts=(*message.parts[:-1], last))


def observations(turn: Turn) -> list[PairedResult]:
    """What may be results in a turn with none of the API's own kind. `ordinal` is the piece."""
    if any(entry.results for entry in turn.entries):
        return []
    own = [(at, e) for at, e in enumerate(turn.entries, turn.start) if not e.from_model]
    if not own:
        return []
    index, entry = own[0] if turn.entries[0].from_model else own[-1]
    return [
        PairedResult(None, _as_result(text), fingerprint(text), index, piece)
        for piece, text in enumerate(pieces(entry.message))
    ]


def answers_calls(turn: Turn, observation: PairedResult, calls: Sequence[ToolCall]) -> bool:
    """False where the message is more likely the user's own next turn."""
    text = observation.result.content
    if _NEW_TASK in text:
        return False
    if observation.result.extra:
        return True
    if any(_FINAL_TOOL.fullmatch(call.name) for call in calls):
        return False
    echoed = {call.name for call in turn.calls}
    return bool(_LABELLED.match(text)) or any(
        call.name in echoed or names_call(turn, call) for call in calls
    )


def names_call(turn: Turn, call: ToolCall) -> bool:
    """Whether the turn's answer was echoed as text that holds the call's name and id."""
    echo = "".join([entry.message.text for entry in turn.entries if entry.from_model])
    return bool(call.id) and call.id in echo and call.name in echo


def labelled_like(original: str, edit: str) -> str:
    """The label is how the model knows a result from the user's words."""
    return _LABEL + edit if _LABELLED.match(original) and not _LABELLED.match(edit) else edit


def _as_result(text: str) -> ToolResult:
    return ToolResult("", text, extra={"is_error": True} if _AFTER_ERROR in text else {})
