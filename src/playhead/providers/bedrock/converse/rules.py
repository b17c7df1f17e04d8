"""What Bedrock's models refuse through Converse."""

from playhead.model.values import JsonObject, parse
from playhead.providers.anthropic.rules import fit_messages
from playhead.providers.fit import Fit, json_instruction
from playhead.providers.model_rules import ModelRules, converse_rules, maker_on_bedrock

_AUTO: JsonObject = {"auto": {}}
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
    if fit.opens:
        fit.changes += open_with_user(body.get("messages") or [])
    makers = maker_on_bedrock(fit.earlier), maker_on_bedrock(fit.model)
    if all(makers) and makers[0] != makers[1]:
        # Bedrock refuses a field of another maker's.
        fit.drop(body, _OWN_FIELDS, "additionalModelResponseFieldPaths")
    if fit.rules:
        _fit_claude(body, fit)
    if fit.model != fit.earlier and (rules := fit.rules or converse_rules(fit.model)):
        _fit_features(body, rules, fit)


def _fit_features(body: JsonObject, rules: ModelRules, fit: Fit) -> None:
    """Those that Converse offers, but not for every model."""
    inference, config = body.get("inferenceConfig") or {}, body.get("toolConfig") or {}
    messages = body.get("messages") or []
    if rules.sampling == "refused":
        fit.drop(inference, "temperature", "topP")
    if "stop" in rules.refuses:
        fit.drop(inference, "stopSequences")
    if "tool_choice" in rules.refuses and config.get("toolChoice", _AUTO) != _AUTO:
        del config["toolChoice"]
        fit.replaced("the forced tool choice", "the model's own")
    if "answer_schema" in rules.refuses:
        _ask_for_schema(body, fit)
        for tool in config.get("tools") or ():
            fit.drop(tool.get("toolSpec") or {}, "strict")
    if "result_status" in rules.refuses:
        for block in (block for message in messages for block in message["content"]):
            if block.get("toolResult", {}).pop("status", None):
                fit.changes.append("the status of tool results, which the model does not take")
    for place, lists in (
        ("tools", [config.get("tools") or []]),
        ("system", [body.get("system") or []]),
        ("messages", [message["content"] for message in messages]),
    ):
        for blocks in lists if f"cached_{place}" in rules.refuses else ():
            if any("cachePoint" in block for block in blocks):
                blocks[:] = [block for block in blocks if "cachePoint" not in block]
                fit.changes.append(f"cache points in `{place}`, which the model does not take")


def _ask_for_schema(body: JsonObject, fit: Fit) -> None:
    match body.get("outputConfig"):
        case {"textFormat": {"structure": {"jsonSchema": {"schema": str(schema)}}}, **others}:
            body["system"] = [*body.get("system", ()), {"text": json_instruction(parse(schema))}]
            del body["outputConfig"]
            body |= {"outputConfig": others} if others else {}
            fit.replaced("the answer schema", "an instruction in the system prompt")


def _fit_claude(body: JsonObject, fit: Fit) -> None:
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
