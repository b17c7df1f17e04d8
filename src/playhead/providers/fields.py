"""Helpers for reading the JSON that the wire formats have in common."""

from collections.abc import Callable, Mapping
from uuid import uuid4

from playhead.model.messages import Other, Part, Text, ToolCall, Usage
from playhead.model.user_json import USER_JSON
from playhead.model.values import Json, JsonObject, as_text, parse

# In a message, a hosted tool's arguments and results are content as well.
_TOOL_JSON = USER_JSON | {"arguments", "attributes", "input", "output", "outputs", "result"}
# No call uses more, and any run's total of these fits a 64-bit column.
_MOST_TOKENS = 2**40
_MOST_USD = 10**6
_CACHE_HINTS = frozenset({"cache_control", "prompt_cache_breakpoint"})
_FAILED_CHOICES = ("error", "insufficient_system_resource", "network_error")


def rest(item: JsonObject, *taken: str) -> JsonObject:
    """The fields that were not `taken`, less nulls and cache hints."""
    return {
        name: value
        for name, value in item.items()
        if name not in taken and value is not None and name not in _CACHE_HINTS
    }


def tidy(value: Json, kept: frozenset[str] = USER_JSON) -> Json:
    """`rest` at every depth of a value that the API defines, stopping at the user's own JSON."""
    if isinstance(value, dict):
        return {k: v if k in kept else tidy(v, kept) for k, v in rest(value).items()}
    if isinstance(value, list):
        return [tidy(inner, kept) for inner in value]
    return value


def read_other(item: JsonObject) -> Other:
    """A part that has no neutral form, such as the call or the result of a hosted tool."""
    return Other(tidy(item, _TOOL_JSON))


def read_content(content: Json, read_part: Callable[[JsonObject], Part]) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Text(content),)
    if isinstance(content, list):
        return tuple([read_part(p) if isinstance(p, dict) else Other(p) for p in content])
    return () if content is None else (Other(content),)


def read_result(content: Json, read_part: Callable[[JsonObject], Part]) -> Json:
    if not isinstance(content, list):
        return content
    match parts := read_content(content, read_part):
        case (Text(text, extra),) if not extra:
            return text
        case _:
            return parts


def read_call(call_id: Json, name: Json, arguments: Json, extra: JsonObject) -> ToolCall:
    """A call whose arguments are JSON in a string, as far as the model got that right."""
    if isinstance(arguments, str):
        try:
            arguments = parse(arguments)
        except ValueError:
            extra = {**extra, "unparsed": True}
    return ToolCall(string(call_id), string(name), arguments, extra)


def arguments_text(call: ToolCall) -> str:
    return "{}" if call.arguments is None else as_text(call.arguments)


def arguments_object(call: ToolCall) -> JsonObject:
    if isinstance(call.arguments, dict):
        return call.arguments
    return {"input": call.arguments} if call.arguments else {}


def string(value: Json) -> str:
    return "" if value is None else as_text(value)


def count_usage(inputs: list[Json], outputs: list[Json]) -> Usage | None:
    """Add up the counts that the provider gave. With none at all, usage is unknown."""
    known = [
        [count for count in side if type(count) is int and 0 <= count <= _MOST_TOKENS]
        for side in (inputs, outputs)
    ]
    return Usage(sum(known[0]), sum(known[1])) if any(known) else None


def stated_cost(usage: JsonObject) -> float | None:
    """With a user's own provider key, a router's `cost` is its fee alone."""
    cost = usage.get("cost")
    # Perplexity itemises it, and xAI counts in ticks.
    if type(cost) is dict:
        cost = cost.get("total_cost")
    elif type(ticks := usage.get("cost_in_usd_ticks")) is int and 0 <= ticks < 2**63:
        cost = ticks / 10**10
    amounts: list[Json] = [cost]
    if usage.get("is_byok"):
        details = usage.get("cost_details")
        amounts.append(details.get("upstream_inference_cost") if type(details) is dict else None)
    if all(type(amount) in (int, float) and 0 <= amount < _MOST_USD for amount in amounts):
        return float(sum(amounts))
    return None


def function_tool(name: Json, description: Json, schema: Json, extra: JsonObject) -> JsonObject:
    return rest({"name": name, "description": description or None, "parameters": schema, **extra})


def renamed(settings: JsonObject, names: Mapping[str, str], *taken: str) -> JsonObject:
    """The request's parameters under the names that all dialects share."""
    return {
        names.get(name, name): value
        for name, value in settings.items()
        if name not in taken and name not in ("model", ":method", ":path")
    }


def ended_with(reason: Json, detail: Json = None) -> str:
    """The error of an answer that came with a good status."""
    if isinstance(detail, dict):
        detail = detail.get("message")
    return f"The answer ended with {as_text(reason)}" + (f": {as_text(detail)}" if detail else ".")


def choice_error(body: JsonObject) -> str | None:
    for choice in body.get("choices") or ():
        if isinstance(choice, dict) and choice.get("finish_reason") in _FAILED_CHOICES:
            return ended_with(f'finish_reason "{choice["finish_reason"]}"', choice.get("error"))
    return None


def without_breakpoints(value: Json) -> Json:
    """For input parts that lie in JSON of which nothing else is known."""
    if isinstance(value, list):
        return [without_breakpoints(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    hint = "prompt_cache_breakpoint" if str(value.get("type")).startswith("input_") else None
    return {name: without_breakpoints(inner) for name, inner in value.items() if name != hint}


def new_id(prefix: str) -> str:
    return prefix + uuid4().hex[:24]
