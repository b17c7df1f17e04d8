"""What OpenAI's models refuse, on either of its APIs."""

import re

from playhead.model.values import Json, JsonObject
from playhead.providers.fit import Fit
from playhead.providers.model_rules import ModelRules, rules_of

_PENALTIES = ("presence_penalty", "frequency_penalty")
_SAMPLING = ("temperature", "top_p", *_PENALTIES, "logit_bias", "logprobs", "top_logprobs")
_MOST_STOPS = 4
# On Azure, only this API has the deployment in its path.
_CHAT_PATH = re.compile(r"(/deployments/[^/]+)?/chat/completions")


def is_reasoning(rules: ModelRules, effort: Json) -> bool:
    if rules.reasons in ("never", "always"):
        return rules.reasons == "always"
    return rules.reasons == "by_default" if effort is None else bool(effort != "none")


def refuses_sampling(rules: ModelRules | None, effort: Json) -> bool:
    if rules is None or rules.sampling != "unless_reasoning":
        return rules is not None and rules.sampling == "refused"
    return rules.maker == "openai" and is_reasoning(rules, effort)


def responses_path(path: str, body: JsonObject) -> str | None:
    """The newest models take function tools on chat completions only with reasoning off."""
    rules = rules_of(model := body.get("model") or "")
    # A router picks the provider's API by itself, and may not serve the other one.
    if rules is None or "/" in model or "chat_tools_while_reasoning" not in rules.refuses:
        return None
    if body.get("tools") and is_reasoning(rules, body.get("reasoning_effort")):
        return _CHAT_PATH.sub("/responses", path)
    return None


def fit_chat(body: JsonObject, fit: Fit) -> None:
    if (rules := fit.rules) is None:
        return
    if rules.maker == "openai":
        fit.effort(body, "reasoning_effort", [each for each in rules.efforts if each != "max"])
        if "stop" in rules.refuses:
            fit.drop(body, "stop")
        fit.shorten(body, "stop", _MOST_STOPS)
        if rules.reasons == "never":
            fit.drop(body, "verbosity")
        elif (limit := body.pop("max_tokens", None)) is not None:
            body.setdefault("max_completion_tokens", limit)
            fit.replaced("max_tokens", "max_completion_tokens")
        if fit.has_lost("chat_audio"):
            fit.drop(body, "audio", "modalities")
            _drop_audio(body["messages"], "text", fit)
    elif rules.maker == "google":
        fit.drop(body, *_PENALTIES)
    if refuses_sampling(rules, body.get("reasoning_effort")):
        fit.drop(body, *_SAMPLING)


def fit_responses(body: JsonObject, fit: Fit) -> None:
    if (rules := fit.rules) is None or rules.maker != "openai":
        return
    reasoning = body.get("reasoning") or {}
    if rules.reasons == "never":
        fit.drop(body, "reasoning")
        fit.drop(body.get("text") or {}, "verbosity")
        _drop_included(body, "reasoning.encrypted_content", fit)
    else:
        fit.effort(reasoning, "effort", rules.efforts)
        if "reasoning_mode" not in rules.takes:
            fit.drop(reasoning, "mode")
        if "reasoning_context" not in rules.takes and reasoning.get("context") == "all_turns":
            fit.drop(reasoning, "context")
    if refuses_sampling(rules, reasoning.get("effort")):
        fit.drop(body, *_SAMPLING)
        _drop_included(body, "message.output_text.logprobs", fit)
    if fit.has_lost("responses_audio"):
        _drop_audio(body.get("input"), "input_text", fit)


def _drop_included(body: JsonObject, name: str, fit: Fit) -> None:
    if name in (body.get("include") or ()):
        body["include"].remove(name)
        fit.changes.append(f"the request for {name}, which the model does not give")


def _drop_audio(messages: Json, text_type: str, fit: Fit) -> None:
    for message in messages if isinstance(messages, list) else ():
        parts = message.get("content")
        for at, part in enumerate(parts) if isinstance(parts, list) else ():
            if part.get("type") == "input_audio":
                parts[at] = {"type": text_type, "text": "(Audio was left out.)"}
                fit.changes.append("audio, which the model does not take")
