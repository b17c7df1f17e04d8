"""What Claude's models refuse, wherever they are served."""

from playhead.model.values import JsonObject
from playhead.providers.fit import Fit, json_instruction
from playhead.providers.model_rules import ModelRules, rules_of
from playhead.providers.prompt import Prompt, Tool
from playhead.providers.schemas import for_claude, open_choices

_SAMPLING = ("temperature", "top_p", "top_k")
_WHILE_THINKING = (("temperature", 1), ("top_p", 0.95))
_LEAST_BUDGET = 1024
_USUAL_BUDGET = 10_000
# For one request: strict tools, and the optional and the union-typed parameters of all its schemas.
_MOST_STRICT, _MOST_OPTIONAL, _MOST_UNIONS = 20, 24, 16
_ASKED_FOR = "the answer schema, replaced by an instruction in the system prompt"


def claude_rules(model: str) -> ModelRules | None:
    rules = rules_of(model)
    return rules if rules and rules.maker == "anthropic" else None


def fit_answer_schema(prompt: Prompt) -> None:
    """For a schema that was written for another provider."""
    if not prompt.answer_schema:
        return
    rules = claude_rules(prompt.model)
    fitted = (
        None if rules and "answer_schema" in rules.refuses else for_claude(prompt.answer_schema)
    )
    if fitted is None:
        prompt.instruct(json_instruction(prompt.answer_schema))
        prompt.answer_schema = None
        prompt.lose(_ASKED_FOR)
        return
    schema, moved = fitted
    if moved:
        prompt.lose(f"{', '.join(moved)} in the answer schema, replaced by descriptions")
    elif schema != prompt.answer_schema:
        prompt.lose("open objects and choices in the answer schema, replaced by Claude's forms")
    prompt.answer_schema = schema


def fit_tools(prompt: Prompt) -> list[Tool]:
    """A tool stays strict if Claude can be held to all of its schema, within the limits."""
    rules = claude_rules(prompt.model)
    room = _MOST_STRICT if rules and "answer_schema" not in rules.refuses else 0
    held = [prompt.answer_schema] if prompt.answer_schema else []
    tools = []
    for tool in prompt.tools:
        fitted = for_claude(tool.schema) if tool.strict and room else None
        if fitted and not fitted[1]:
            optional, unions = open_choices([*held, fitted[0]])
            if optional <= _MOST_OPTIONAL and unions <= _MOST_UNIONS:
                held.append(fitted[0])
                tools.append(tool._replace(schema=fitted[0]))
                room -= 1
                continue
        if tool.strict:
            prompt.lose(f"the strictness of the tool {tool.name}")
        tools.append(tool._replace(strict=False))
    return tools


def fit_messages(body: JsonObject, fit: Fit) -> None:
    if (rules := fit.rules) is None or rules.maker != "anthropic":
        return
    choice = body.get("tool_choice") or {}
    if choice.get("type") in ("any", "tool") and "forced_tool" in rules.refuses:
        choice.pop("name", None)
        choice["type"] = "auto"
        fit.replaced("the forced tool choice", "the model's own")
    _fit_thinking(body, rules, fit)

    if rules.sampling == "refused" or rules.reasons == "always":
        fit.drop(body, *_SAMPLING)
    elif (body.get("thinking") or {}).get("type") in ("enabled", "adaptive"):
        fit.drop(body, *(name for name, least in _WHILE_THINKING if _is_below(body, name, least)))
        fit.drop(body, "top_k")
    if (body.get("temperature") or 0) > 1:
        fit.replaced(f"the temperature of {body['temperature']}", "1")
        body["temperature"] = 1
    if "top_p_with_temperature" in rules.refuses and {"temperature", "top_p"} <= body.keys():
        fit.drop(body, "temperature" if "top_p" in fit.kept else "top_p")
    if "fast_speed" not in rules.takes:
        fit.drop(body, "speed")
    if "answer_schema" in rules.refuses:
        _ask_for_schema(body, fit)
    if body.get("output_config") == {}:
        del body["output_config"]


def _is_below(body: JsonObject, name: str, least: float) -> bool:
    return body.get(name) is not None and body[name] < least


def _fit_thinking(body: JsonObject, rules: ModelRules, fit: Fit) -> None:
    thinking = body.get("thinking") or {}
    kind, efforts = thinking.get("type"), rules.efforts
    if kind == "enabled" and "thinking_budget" in rules.refuses:
        thinking.pop("budget_tokens", None)
        thinking["type"] = "adaptive"
        fit.replaced("the thinking budget", "adaptive thinking")
    elif kind == "adaptive" and "adaptive_thinking" not in rules.takes:
        budget = min(_USUAL_BUDGET, (body.get("max_tokens") or 0) // 2)
        is_forced = (body.get("tool_choice") or {}).get("type") in ("any", "tool")
        if budget < _LEAST_BUDGET or is_forced:
            fit.drop(body, "thinking")
        else:
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
            fit.replaced("adaptive thinking", f"a budget of {budget} tokens")
    elif kind in ("disabled", "between_tools"):
        off = "between_tools" if "thinking_between_tools" in rules.takes else "disabled"
        if rules.reasons == "always":
            fit.drop(body, "thinking")
        elif kind != off:
            body["thinking"] = {"type": off}
            fit.replaced(f"thinking {kind}", off)
        if "top_effort_without_thinking" in rules.refuses:
            efforts = tuple(each for each in efforts if each not in ("xhigh", "max"))
    elif rules.max_tokens and thinking.get("budget_tokens", 0) >= rules.max_tokens:
        thinking["budget_tokens"] = rules.max_tokens // 2
        fit.replaced("the thinking budget", "half of the model's output limit")
    fit.effort(body.get("output_config") or {}, "effort", efforts)


def _ask_for_schema(body: JsonObject, fit: Fit) -> None:
    wanted = (body.get("output_config") or {}).pop("format", None) or body.pop(
        "output_format", None
    )
    if wanted:
        system = body.get("system") or []
        blocks = [{"type": "text", "text": system}] if isinstance(system, str) else system
        body["system"] = [*blocks, {"type": "text", "text": json_instruction(wanted["schema"])}]
        fit.changes.append(_ASKED_FOR)
    for tool in body.get("tools") or ():
        fit.drop(tool, "strict")
