"""What particular models refuse, from the providers' errors and not from Playhead's table."""

import json
import re

from .exchange import Refusal

_REASONS_BY_DEFAULT = re.compile(r"o\d|gpt-5(-(?!chat)|$)|gpt-5\.[5-9]|gpt-[6-9]|gpt-5\.\d-pro")
_CAN_REASON = re.compile(r"o\d|gpt-(?!5-chat)[5-9]")
_CANNOT_STOP_REASONING = re.compile(r"o\d|gpt-5(-|$)|gpt-[6-9].*(astra|\.\d-sol)")
_NO_TOOLS_WHILE_REASONING = re.compile(r"gpt-(5\.[46]|[6-9])")
_CURRENT_CLAUDE = re.compile(r"claude-(opus-(4-[78]|[5-9])|fable|(sonnet|haiku)-[5-9])")
_NEWEST_CLAUDE = re.compile(r"claude-((opus|sonnet)-(5-[5-9]|[6-9])|fable-5-[1-9])")
_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "logit_bias")
_NOT_FOR_CLAUDE = {
    *("exclusiveMaximum", "exclusiveMinimum", "maxItems", "maxLength", "maximum", "minLength"),
    *("minimum", "multipleOf", "nullable", "oneOf", "prefixItems", "propertyOrdering"),
}


def _refuse_if(condition, message):
    if condition:
        raise Refusal(message)


def _schemas_in(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for each in [*inner, *schema.get("anyOf", ()), schema.get("items")]:
        if isinstance(each, dict):
            yield from _schemas_in(each)


def _check_names(names):
    for name in names:
        _refuse_if(not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"Invalid tool name {name!r}.")


def _check_strict(holder, field):
    for node in _schemas_in(holder[field]) if holder.get("strict") and field in holder else ():
        if node.get("type") == "object":
            _refuse_if(node.get("additionalProperties") is not False, "An object must be closed.")
            missing = node.get("properties", {}).keys() - set(node.get("required", ()))
            _refuse_if(missing, f"'required' must include every key in properties: {missing}.")


def _openai(body, effort, functions, wanted, messages):
    """Returns whether the model reasons."""
    name = body.get("model") or ""
    _refuse_if(effort == "none" and _CANNOT_STOP_REASONING.match(name), "Unsupported: 'none'.")
    _refuse_if(effort == "minimal" and re.match(r"o\d|gpt-(5\.|6)", name), "Unsupported: minimal.")
    by_default = effort is None and _REASONS_BY_DEFAULT.match(name)
    reasons = by_default or (_CAN_REASON.match(name) and effort not in (None, "none"))
    for parameter in _SAMPLING if reasons else ():
        is_default = body.get(parameter) in (None, int(parameter in ("temperature", "top_p")))
        _refuse_if(not is_default, f"Unsupported parameter: '{parameter}'.")
    _check_names(each["name"] for each in functions)
    if re.match(r"gpt-|o\d", name):
        for function in functions:
            _check_strict(function, "parameters")
        _check_strict(wanted.get("json_schema", wanted), "schema")
    if wanted.get("type") == "json_object":
        said = json.dumps(messages).lower()
        _refuse_if("json" not in said, "The messages must contain the word 'json' in some form.")
    return reasons


def openai_chat(body):
    name, messages, stop = body.get("model") or "", body["messages"], body.get("stop")
    functions = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
    effort = body.get("reasoning_effort")
    reasons = _openai(body, effort, functions, body.get("response_format") or {}, messages)
    _refuse_if(effort and name.startswith("gpt-4"), "Unrecognized argument: reasoning_effort.")
    if _CAN_REASON.match(name):
        _refuse_if("max_tokens" in body, "Use 'max_completion_tokens' instead of 'max_tokens'.")
        _refuse_if(stop and "o3-mini" not in name, "'stop' is not supported with this model.")
    if reasons and functions and _NO_TOOLS_WHILE_REASONING.match(name):
        raise Refusal("Function tools with reasoning are not supported here. Use /v1/responses.")
    _refuse_if(isinstance(stop, list) and len(stop) > 4, "Invalid 'stop': array too long.")
    for message in messages:
        parts = message.get("content") if isinstance(message.get("content"), list) else ()
        if any(part.get("type") == "input_audio" for part in parts) and name.startswith("gpt-"):
            _refuse_if("audio" not in name, "Content blocks are expected to be text or image_url.")
        _compatible_host(name, message)


def _compatible_host(name, message):
    calls = message.get("tool_calls") or []
    if calls and name == "deepseek-reasoner":
        _refuse_if("reasoning_content" not in message, "Missing `reasoning_content` field.")
    for call in calls if name.startswith("mistral") else ():
        is_short = re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"])
        _refuse_if(not is_short, "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")
    if calls and name.startswith("gemini-3"):
        signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
        _refuse_if(not signature, "Function call is missing a thought_signature.")
        is_valid = signature in ("skip_thought_signature_validator", f"signed by {name}")
        _refuse_if(not is_valid, "Corrupted thought signature.")


def openai_responses(body):
    functions = [tool for tool in body.get("tools") or () if tool["type"] == "function"]
    effort, wanted = (body.get("reasoning") or {}).get("effort"), body.get("text") or {}
    _openai(body, effort, functions, wanted.get("format") or {}, body.get("input"))


def claude(body):
    name, kind = body["model"], (body.get("thinking") or {}).get("type")
    _check_names(tool["name"] for tool in body.get("tools") or () if "name" in tool)
    if _CURRENT_CLAUDE.search(name):
        has_sampling = body.get("temperature", 1) != 1 or body.keys() & {"top_p", "top_k"}
        _refuse_if(has_sampling, "`temperature`, `top_p` and `top_k` are deprecated here.")
        _refuse_if(kind == "enabled", '"thinking.type.enabled" is not supported for this model.')
    if _NEWEST_CLAUDE.search(name):
        is_forced = (body.get("tool_choice") or {}).get("type") in ("any", "tool")
        _refuse_if(is_forced, 'tool_choice: type "tool" and "any" are not supported here.')
        _refuse_if(kind == "disabled", '"thinking.type.disabled" is not supported for this model.')
    config = body.get("output_config") or {}
    if "claude-haiku-4-5" in name:
        _refuse_if({"temperature", "top_p"} <= body.keys(), "Give `temperature` or `top_p`.")
        _refuse_if(kind == "adaptive", "Adaptive thinking is not supported on this model.")
        _refuse_if("effort" in config, "This model does not support the effort parameter.")
        _refuse_if(body.get("max_tokens", 0) > 64_000, "max_tokens: the maximum is 64000.")
    _refuse_if(body.get("temperature", 0) > 1, "temperature: range: 0..1")
    held = [tool["input_schema"] for tool in body.get("tools") or () if tool.get("strict")]
    _refuse_if(len(held) > 20, "Too many strict tools.")
    held += [config["format"]["schema"]] if "format" in config else []
    nodes = [node for schema in held for node in _schemas_in(schema)]
    _refuse_if(sum("anyOf" in node for node in nodes) > 16, "Too many parameters with unions.")
    for node in nodes:
        is_open = node.get("type") == "object" and node.get("additionalProperties") is not False
        _refuse_if(is_open, "For 'object' type, 'additionalProperties' must be set to false.")
        _refuse_if(node.keys() & _NOT_FOR_CLAUDE, f"Unsupported keywords in {sorted(node)}.")


def converse(body, name):
    messages, inference = body["messages"], body.get("inferenceConfig", {})
    _refuse_if(messages[0]["role"] != "user", "A conversation must start with a user message.")
    config = body.get("toolConfig", {})
    _check_names(each["toolSpec"]["name"] for each in config.get("tools", ()) if "toolSpec" in each)
    own = body.get("additionalModelRequestFields", {})
    if "anthropic." in name:
        shared = {"temperature": inference.get("temperature"), "top_p": inference.get("topP")}
        choice = {"type": next(iter(config.get("toolChoice", ["auto"])))}
        given = {name: value for name, value in shared.items() if value is not None}
        claude({"model": name, "tool_choice": choice} | own | given)
    else:
        _refuse_if("thinking" in own, "Malformed input request: extraneous key [thinking].")
        _other_on_bedrock(body, name, inference, config)
    _refuse_if("inferenceConfig" in own and "nova" not in name, "Extraneous key [inferenceConfig].")


def _other_on_bedrock(body, name, inference, config):
    def unsupported(makers, condition, field):
        _refuse_if(re.search(makers, name) and condition, f"This model doesn't support {field}.")

    unsupported("", any("cachePoint" in each for each in config.get("tools", ())), "cachePoint")
    unsupported("meta|openai|writer", '"cachePoint"' in json.dumps(body), "cachePoint")
    unsupported("meta|writer", config.get("toolChoice", {}).keys() - {"auto"}, "toolChoice")
    unsupported("openai|qwen|xai", "stopSequences" in inference, "stopSequences")
    unsupported(r"openai\.gpt-\d|xai", inference.keys() & {"temperature", "topP"}, "sampling")
    unsupported("meta|nova", "outputConfig" in body, "outputConfig")
    unsupported("meta|nova", '"strict"' in json.dumps(config), "strict")
    unsupported("nova-lite", inference.get("maxTokens", 0) > 10_000, "so many tokens")
    unsupported("writer", '"status"' in json.dumps(body["messages"]), "the status field")


def gemini(config, name, has_functions, on_vertex):
    """`config` has its keys in camel case."""
    if not on_vertex or name.startswith("gemini-4"):
        has_penalty = config.keys() & {"presencePenalty", "frequencyPenalty"}
        _refuse_if(has_penalty, "Penalty is not enabled for this model.")
    _refuse_if(len(config.get("stopSequences") or ()) > 5, "At most 5 stop sequences are taken.")
    level = (config.get("thinkingConfig") or {}).get("thinkingLevel")
    _refuse_if(level == "MINIMAL" and name.startswith("gemini-4"), "MINIMAL is not supported.")
    if name.startswith(("gemini-1", "gemini-2")):
        _refuse_if(level, "Thinking level is not supported for this model.")
        is_json = config.get("responseMimeType") == "application/json"
        _refuse_if(is_json and has_functions, "Function calling with JSON output is unsupported.")
