"""A request's tools and parameters, spelled so that those of two APIs can be compared."""

from playhead.model.records import Setup
from playhead.model.values import Json, JsonObject
from playhead.providers.prompt import Prompt, Prompts, Tool

# Each says what a request without it says.
_DEFAULTS: JsonObject = {
    "candidateCount": 1,
    "include": [],
    "parallel_tool_calls": True,
    "tool_choice": "auto",
}


def shared_settings(setup: Setup, prompts: Prompts) -> JsonObject:
    """What has no shared spelling keeps its own, so nothing is left out."""
    named = [Tool(tool["name"], None, {}) for tool in setup.tools if "name" in tool]
    prompt = Prompt("", tools=named, parameters=dict(setup.parameters))
    prompts.read_options(prompt)
    if prompt.lost:
        prompt = Prompt("", parameters=dict(setup.parameters))
    settings = prompt.parameters
    # Where a cloud takes the API's version in the body.
    settings.pop("anthropic_version", None)
    if isinstance(stop := settings.get("stop"), str):
        settings["stop"] = [stop]
    if isinstance(reasoning := settings.get("reasoning"), dict):
        del settings["reasoning"]
        settings |= {f"reasoning_{name}": value for name, value in reasoning.items()}
    if "effort" in settings:
        settings["reasoning_effort"] = settings.pop("effort")
    if choice := {"name": prompt.forced_tool} if prompt.forced_tool else prompt.tool_choice:
        settings["tool_choice"] = choice
    if prompt.answer_schema is not None:
        schema = json_schema(prompt.answer_schema)
        settings["response_format"] = {"schema": schema, "strict": prompt.is_strict}
    settings = {n: v for n, v in settings.items() if n not in _DEFAULTS or v != _DEFAULTS[n]}
    return {"tools": [*map(_tool, setup.tools)], **settings}


def _tool(tool: JsonObject) -> JsonObject:
    kept = {name: value for name, value in tool.items() if value is not False}
    return kept | {"parameters": json_schema(kept["parameters"])} if "parameters" in kept else kept


def json_schema(schema: Json) -> Json:
    """Gemini's own schema form writes its types in capitals."""
    if isinstance(schema, list):
        return [json_schema(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    return {name: _schema_value(name, value) for name, value in schema.items()}


def _schema_value(name: str, value: Json) -> Json:
    if name == "type" and isinstance(value, str):
        return value.lower()
    if name == "properties" and isinstance(value, dict):
        # These names are the user's, and one may well be `default`.
        return {field: json_schema(inner) for field, inner in value.items()}
    return value if name in ("const", "default", "enum", "examples") else json_schema(value)
