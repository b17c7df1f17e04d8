"""Google's generated clients, such as `vertexai` over REST, send and ask for enums as numbers."""

from playhead.model.values import Json

# By field, from the number 1 on.
_NAMES = {
    "finishReason": (
        *("STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER", "BLOCKLIST"),
        *("PROHIBITED_CONTENT", "SPII", "MALFORMED_FUNCTION_CALL"),
    ),
    "modality": ("TEXT", "IMAGE", "VIDEO", "AUDIO", "DOCUMENT"),
    "mode": ("AUTO", "ANY", "NONE"),
    "trafficType": ("ON_DEMAND", "PROVISIONED_THROUGHPUT", "ON_DEMAND_PRIORITY", "ON_DEMAND_FLEX"),
    "type": ("STRING", "NUMBER", "INTEGER", "BOOLEAN", "ARRAY", "OBJECT"),
}
_OWN_DATA = ("default", "example", "parametersJsonSchema", "responseJsonSchema")


def named(value: Json, field: str = "") -> Json:
    """With a name for each such number in it. Not for messages, which hold the agent's own data."""
    if field in _OWN_DATA:
        return value
    if isinstance(value, dict):
        is_by_name = field == "properties"
        return {name: named(each, "" if is_by_name else name) for name, each in value.items()}
    if isinstance(value, list):
        return [named(each) for each in value]
    names = _NAMES.get(field, ())
    if type(value) is int and 0 < value <= len(names):
        return names[value - 1]
    return value
