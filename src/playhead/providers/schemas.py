"""The part of JSON Schema to which a provider can hold an answer or a call's arguments."""

from collections.abc import Iterator
from copy import deepcopy

from playhead.model.values import Json, JsonObject, as_text

_MOST_PARTS = 1000
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", *_DEFINITIONS)
_SHAPES = frozenset({"type", "anyOf", "allOf", "$ref", "enum", "const"})
_COMMON = _SHAPES | {*_BY_NAME, "additionalProperties", "description", "items", "required", "title"}
_OPENAI = (_COMMON - {"allOf"}) | {
    *("exclusiveMaximum", "exclusiveMinimum", "format", "maxItems", "maximum", "minItems"),
    *("minimum", "multipleOf", "pattern", "default", "maxLength", "minLength"),
}
_FORMATS = (
    *("date", "date-time", "duration", "email", "hostname"),
    *("ipv4", "ipv6", "time", "uuid"),
)


def strict_for_openai(schema: JsonObject) -> JsonObject | None:
    """The schema with its objects closed. None if strict mode would refuse it even so."""
    schema = deepcopy(schema)
    for node in _nodes(schema):
        if not _close(node) or node.keys() - _OPENAI or node.get("format", "date") not in _FORMATS:
            return None
        if set(node.get("required") or ()) != set(node.get("properties") or ()):
            return None
        if ("$ref" in node and len(node) > 1) or node.get("default", "") is None:
            return None
    return schema if schema.get("type") == "object" else None


def for_claude(schema: JsonObject) -> tuple[JsonObject, list[str]] | None:
    """With its objects closed, and the keywords that could only be put into descriptions.

    None if Claude cannot be held to it at all.
    """
    schema, moved = deepcopy(schema), set[str]()
    for node in _nodes(schema):
        if isinstance(node, dict) and "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        if not _close(node):
            return None
        if others := {n: node.pop(n) for n in list(node) if not _claude_takes(n, node[n])}:
            node["description"] = f"{node.get('description') or ''}\n\n{as_text(others)}".strip()
            moved.update(others)
    return None if _is_recursive(schema) else (schema, sorted(moved))


def open_choices(schemas: list[JsonObject]) -> tuple[int, int]:
    """How many parameters are optional, and how many have a union of types, wherever used."""
    optional = unions = 0
    waiting = [(schema, schema) for schema in schemas]
    # References can multiply a schema, and no limit is this high.
    for _ in range(_MOST_PARTS):
        if not waiting:
            return optional, unions
        part, root = waiting.pop()
        for node in _nodes({n: it for n, it in part.items() if n not in _DEFINITIONS}):
            optional += len(set(node.get("properties") or ()) - set(node.get("required") or ()))
            unions += "anyOf" in node or isinstance(node.get("type"), list)
            if named := _parts(root).get(node.get("$ref")):
                waiting.append((named, root))
    return _MOST_PARTS, _MOST_PARTS


def _claude_takes(keyword: str, value: Json) -> bool:
    if keyword == "format":
        return value in (*_FORMATS, "uri")
    return value in (0, 1) if keyword == "minItems" else keyword in _COMMON


def _nodes(schema: Json) -> Iterator[Json]:
    """A node may be changed before those below it are visited."""
    yield schema
    if isinstance(schema, dict):
        inner = [each for name in _BY_NAME for each in (schema.get(name) or {}).values()]
        inner += [each for name in ("anyOf", "allOf") for each in schema.get(name) or ()]
        for each in [*inner, schema["items"]] if "items" in schema else inner:
            yield from _nodes(each)


def _close(node: Json) -> bool:
    """False for a node that takes any value, or any keys: closed, it could hold nothing."""
    if not isinstance(node, dict) or not node.keys() & _SHAPES:
        return False
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if node.get("nullable") is True and "type" in node:
        # Gemini's own form.
        del node["nullable"]
        node["type"] = list(dict.fromkeys([*kinds, "null"]))
    if "object" in kinds and node.get("additionalProperties") is not False:
        if not node.get("properties") or isinstance(node.get("additionalProperties"), dict):
            return False
        node["additionalProperties"] = False
    return "array" not in kinds or "items" in node


def _parts(schema: JsonObject) -> dict[str, JsonObject]:
    """By the references that name them."""
    return {"#": schema} | {
        f"#/{holder}/{name}": part
        for holder in _DEFINITIONS
        for name, part in (schema.get(holder) or {}).items()
    }


def _is_recursive(schema: JsonObject) -> bool:
    needs = {
        name: {node["$ref"] for node in _nodes(part) if "$ref" in node}
        for name, part in _parts(schema).items()
    }
    while ends := [name for name, others in needs.items() if not others & needs.keys()]:
        for name in ends:
            del needs[name]
    return bool(needs)
