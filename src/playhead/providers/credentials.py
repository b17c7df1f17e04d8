"""Credentials that travel inside a request's body, such as those for MCP servers."""

import json
import re
from functools import lru_cache
from urllib.parse import unquote

from playhead.model.user_json import USER_JSON
from playhead.model.values import Json
from playhead.providers.headers import KEY_HEADERS
from playhead.secrets.fields import COOKIE_VALUE, SCHEME
from playhead.secrets.markers import FOUND, marker
from playhead.secrets.rules import URL_KEY, URL_PASSWORD, keys_in_path

_FIELDS = frozenset({"access_token", "api_key", "apiKey", "authorization", "authorization_token"})
_GROUPS = frozenset({"authentication", "extra_headers", "headers"})
# In a schema, a property may have any name, and its description is no credential.
_SCHEMAS = frozenset({"properties", "$defs", "definitions", "input_examples"})
# Not stored either, but a value such as a content type is no secret to search for.
_HARMLESS_HEADER = re.compile(r"accept(-.*)?|content-.*|user-agent|.*-version", re.IGNORECASE)
_MCP_SERVERS = frozenset({"mcp_servers", "mcpServers"})
# Azure defines the `parameters` of these itself, and puts credentials there.
_DATA_SOURCES = frozenset({"data_sources", "dataSources"})
_NOT_CREDENTIALS = frozenset(
    {":authority", "authority", "proxy-authenticate", "sec-websocket-key", "www-authenticate"}
)
_NAMES = _FIELDS | _GROUPS | _MCP_SERVERS | {"server_url"}
MENTIONED = re.compile("|".join(f'"{name}"' for name in sorted(_NAMES)).encode())


def without_credentials(name: str, value: Json, found: dict[str, str], within: str = "") -> Json:
    """The field `name` with a marker for each credential. Adds each value to `found`."""
    if isinstance(value, str):
        if name in _FIELDS:
            found.setdefault(value, name)
            return marker(name)
        is_server = name == "server_url" or (name == "url" and within in _MCP_SERVERS)
        if not is_server:
            return value
        # A key in the path may be all that tells two servers apart. It is masked, but compared.
        for key in keys_in_path(value, "mcp"):
            found.setdefault(key, f"{FOUND}url")
        return _url_without_credentials(value, found)
    if name in _SCHEMAS or (name in USER_JSON and within not in _DATA_SOURCES):
        return value
    if name in _MCP_SERVERS or name in _DATA_SOURCES:
        within = name
    if isinstance(value, list):
        return [without_credentials("", inner, found, within) for inner in value]
    if not isinstance(value, dict):
        return value
    if name not in _GROUPS:
        return {key: without_credentials(key, inner, found, within) for key, inner in value.items()}
    secret = [key for key, inner in value.items() if isinstance(inner, str) and key != "type"]
    for key in secret:
        if not _HARMLESS_HEADER.fullmatch(key):
            found.setdefault(value[key], key)
    return value | {key: marker(key) for key in secret}


def _url_without_credentials(url: str, found: dict[str, str]) -> str:
    """The rest of the URL keeps its spelling, and is compared."""

    def hide(source: str, secret: str) -> str:
        found.setdefault(unquote(secret), source)
        return marker(source)

    url = URL_PASSWORD.sub(lambda part: part[1] + hide("password", part[2]), url)
    return URL_KEY.sub(lambda part: f"{part[1]}={hide(part[1], part[2])}", url)


def keys_in_url(url: str) -> dict[str, str]:
    """Each credential, with its source."""
    found: dict[str, str] = {}
    _url_without_credentials(url, found)
    return found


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


@lru_cache(maxsize=1024)
def is_credential_header(name: str) -> bool:
    name = name.lower()
    if name in KEY_HEADERS:
        return True
    if "idempotency" in name or name in _NOT_CREDENTIALS:
        return False
    return bool(
        re.search(r"auth|cookie|(?<![a-z])(api)?(key|token|secret|password)(?![a-z])", name)
    )


def secrets_within(header: str, value: str) -> list[str]:
    """A credential header's value without its scheme, or the values of its cookies."""
    if header == "set-cookie":
        # Attributes such as the domain follow the one cookie.
        return re.findall(r"(?m)^[^=;\n]*=\"?([^;\"\n]+)", value)
    # An AWS signature is new on each call, and serves for no other.
    if signed := re.match(r"AWS4-HMAC-SHA256 Credential=([^/]+)/", value):
        return [signed[1]]
    cookies = COOKIE_VALUE.findall(value) if header == "cookie" else []
    return cookies or [SCHEME.sub("", value)]
