"""What Gemini's models refuse."""

from playhead.model.values import Json, JsonObject
from playhead.providers.fit import Fit, json_instruction
from playhead.providers.gemini.requests import camel, camel_keys
from playhead.providers.model_rules import ModelRules

_MOST_STOPS = 5


def fit_gemini(body: JsonObject, fit: Fit, on_vertex: bool = False) -> None:
    config = _field(body, "generationConfig") or {}
    rules = fit.rules
    if not on_vertex or (rules and "penalties_on_vertex" in rules.refuses):
        fit.drop(config, _key_of(config, "presencePenalty"), _key_of(config, "frequencyPenalty"))
    fit.shorten(config, _key_of(config, "stopSequences"), _MOST_STOPS)
    if rules is None or rules.maker != "google":
        return
    _fit_thinking(config, rules, fit)
    if "json_with_tools" in rules.refuses and _has_functions(body):
        _ask_for_json(body, config, fit)


def _fit_thinking(config: JsonObject, rules: ModelRules, fit: Fit) -> None:
    if rules.reasons == "never":
        fit.drop(config, _key_of(config, "thinkingConfig"))
    thinking = _field(config, "thinkingConfig") or {}
    fit.effort(thinking, _key_of(thinking, "thinkingLevel"), rules.efforts)
    if rules.reasons == "always" and _field(thinking, "thinkingBudget") == 0:
        fit.drop(thinking, _key_of(thinking, "thinkingBudget"))


def _has_functions(body: JsonObject) -> bool:
    tools = body.get("tools") or []
    listed = [tools] if isinstance(tools, dict) else tools
    return any(_field(tool, "functionDeclarations") for tool in listed)


def _ask_for_json(body: JsonObject, config: JsonObject, fit: Fit) -> None:
    if _field(config, "responseMimeType") != "application/json":
        return
    names = ("responseMimeType", "responseJsonSchema", "responseSchema")
    _, *schemas = (config.pop(_key_of(config, name), None) for name in names)
    name = _key_of(body, "systemInstruction")
    system = body.get(name) or {}
    parts = [{"text": system}] if isinstance(system, str) else system.get("parts") or []
    body[name] = {"parts": [*parts, {"text": json_instruction(next(filter(None, schemas), None))}]}
    fit.replaced("the JSON format beside tools", "an instruction in the system prompt")


def _field(holder: JsonObject, name: str) -> Json:
    return camel_keys(holder).get(name)


def _key_of(holder: JsonObject, name: str) -> str:
    """The key under which `holder` has a field, whether in camelCase or snake_case."""
    return next((each for each in holder if camel(each) == name), name)
