"""What Bedrock's models refuse through Converse."""

from playhead.model.values import JsonObject
from playhead.providers.anthropic.rules import fit_messages
from playhead.providers.fit import Fit

_OWN_FIELDS = "additionalModelRequestFields"
# By the names that Anthropic gives them.
_INFERENCE = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP"}


def open_with_user(messages: list[JsonObject]) -> list[str]:
    if not messages or messages[0]["role"] == "user":
        return []
    # Some models refuse blank text.
    messages.insert(0, {"role": "user", "content": [{"text": "."}]})
    return ['the opening by the assistant, which now follows a user\'s "."']


def fit_converse(body: JsonObject, fit: Fit) -> None:
    fit.changes += open_with_user(body.get("messages") or [])
    if fit.rules is None:
        if fit.earlier and not fit.model.startswith("arn:"):
            # They were Claude's. An ARN may stand for Claude too.
            fit.drop(body, _OWN_FIELDS)
        return
    # Bedrock hands these on as a request of Anthropic's, and so Anthropic's rules judge them.
    inference, tools = body.pop("inferenceConfig", None) or {}, body.get("toolConfig") or {}
    own = body.pop(_OWN_FIELDS, None) or {}
    shared = {name: inference.pop(to) for name, to in _INFERENCE.items() if to in inference}
    choice = {"type": next(iter(tools.get("toolChoice") or ()), "auto")}
    request = own | shared | {"tool_choice": choice}
    fit_messages(request, fit)
    if request.pop("tool_choice")["type"] == "auto" and "toolChoice" in tools:
        tools["toolChoice"] = {"auto": {}}
    inference |= {_INFERENCE[name]: request.pop(name) for name in shared if name in request}
    request |= {"tool_choice": own["tool_choice"]} if "tool_choice" in own else {}
    body |= {
        name: it for name, it in (("inferenceConfig", inference), (_OWN_FIELDS, request)) if it
    }
