"""The names under which a request holds the user's own JSON, of which the API defines nothing."""

SCHEMAS = frozenset(
    {
        "guided_json",
        "input_schema",
        "output_schema",
        "parameters",
        "parametersJsonSchema",
        "parameters_json_schema",
        "response",
        "responseJsonSchema",
        "responseSchema",
        "response_json_schema",
        "response_schema",
        "schema",
    }
)
USER_JSON = SCHEMAS | {"allowed_tools", "input_examples", "variables"}
"""There, a null or a "cache_control" is content."""
