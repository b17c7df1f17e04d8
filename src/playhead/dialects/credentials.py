"""Credentials that travel inside a request's body, such as those for MCP servers."""

import json
import re

from playhead.core.secrets import marker
from playhead.core.values import Json

_FIELDS = frozenset({"access_token", "api_key", "apiKey", "authorization", "authorization_token"})
_GROUPS = frozenset({"authentication", "extra_headers", "headers"})
# In a schema, a property may have any name, and its description is no credential.
_SCHEMAS = frozenset({"properties", "$defs", "definitions", "input_examples"})
# Not stored either, but a value such as a content type is no secret to search for.
_HARMLESS_HEADER = re.compile(r"accept(-.*)?|content-.*|user-agent|.*-version", re.IGNORECASE)
MENTIONED = re.compile("|".join(f'"{name}"' for name in sorted(_FIELDS | _GROUPS)).encode())


def without_credentials(name: str, value: Json, found: dict[str, str]) -> Json:
    """The field `name` with a marker for each credential. Adds each value to `found`."""
    if name in _FIELDS and isinstance(value, str):
        found.setdefault(value, name)
        return marker(name)
    if name in _SCHEMAS:
        return value
    if isinstance(value, list):
        return [without_credentials("", inner, found) for inner in value]
    if not isinstance(value, dict):
        return value
    if name not in _GROUPS:
        return {key: without_credentials(key, inner, found) for key, inner in value.items()}
    secret = [key for key, inner in value.items() if isinstance(inner, str) and key != "type"]
    for key in secret:
        if not _HARMLESS_HEADER.fullmatch(key):
            found.setdefault(value[key], key)
    return value | {key: marker(key) for key in secret}


def blob_without_credentials(data: bytes, found: dict[str, str]) -> bytes:
    """For JSON that only a lenient parser reads: it may hold NaN, or half of an emoji."""
    if not MENTIONED.search(data):
        return data
    try:
        value = json.loads(data)
        cleaned = without_credentials("", value, found)
        return data if cleaned == value else json.dumps(cleaned).encode()
    except (ValueError, RecursionError):
        return data


def is_credential_header(name: str) -> bool:
    name = name.lower()
    if "idempotency" in name or name == "sec-websocket-key":
        return False
    return bool(
        re.search(r"auth|cookie|(?<![a-z])(api)?(key|token|secret|password)(?![a-z])", name)
    )
