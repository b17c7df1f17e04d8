"""Finding the credentials in a JSON value by the names of their fields."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

from playhead.model.values import Json, parse
from playhead.secrets import connection_strings
from playhead.secrets.markers import MARKER_START, NOT_COMPARED
from playhead.secrets.rules import SHORTEST_PASSWORD, is_path, is_plain_words

Hide = Callable[[str, str | int], str]
"""Given a field's name and a credential, returns what to store."""

_NO_TEXT = frozenset({int, float, bool, type(None)})
_CREDENTIAL = re.compile(
    r"(password|passwd|passphrase|secret(string|binary)?|privatekeydata|authorization|cookies?"
    r"|(api|secret|secretaccess|private|subscription|signing)keys?"
    r"|(access|refresh|auth|api|bearer|id|session|security|bot|private)token)$"
)
_PASSWORD = re.compile(r"(password|passwd|passphrase)$", re.IGNORECASE)
# Below this, a number is a flag or a count, as in `"weak_password": 0`.
_LEAST_PASSWORD = 100
_FLAG = re.compile(r"(?i:has|is|use|needs?|requires?|show|allow|reset|change)[_A-Z]")
# These also name a coin, a word of a text, a folder or a way of signing in.
_AMBIGUOUS = re.compile(r"(token|pwd|auth|jwt|credentials?|accesskey)$")
_ALSO_A_WORD = re.compile(r"authorization|cookies?|secret", re.IGNORECASE)
_PROSE = re.compile(r"(?:(?:[A-Za-z][a-z]{0,11}+)(?:[ ,.!]++|$))++")
_CURSOR = re.compile(
    r"page|paging|pagination|next|prev|continu|cursor|sync|resume|delta|start|idempoten|request"
)
SCHEME = re.compile(r"(?i)^(bearer|basic|token|key)\s+")
COOKIE_VALUE = re.compile(r'(?<==)"?([^;"]+)')
_IN_URL = re.compile(r"://[^/?#@:\s]*:([^/?#@\s]+)@|[?&]([\w.-]+)=([^&#\s\"'<>\\]+)")
_URL_ONLY = re.compile(r"(?i)key|sig|(.*[-_])?signature")


def hidden_fields(value: Json, hide: Hide, name: str = "") -> Json:
    """`value` with `hide` applied to each credential, at any depth."""
    if isinstance(value, str):
        may_hold_one = _kind(name) or "=" in value or "://" in value or value.startswith(("{", "["))
        return _text(name, value, hide) if may_hold_one and value != NOT_COMPARED else value
    if isinstance(value, list | tuple):
        if len(value) == 2 and not _kind(name) and _is_header(value[0]):
            return [value[0], hidden_fields(value[1], hide, value[0])]
        return [
            inner if type(inner) in _NO_TEXT else hidden_fields(inner, hide, name)
            for inner in value
        ]
    if type(value) is int and value >= _LEAST_PASSWORD and is_password_field(name):
        return hide(name, value)
    if not isinstance(value, dict):
        return value
    is_jar = _kind(name) == "cookie"
    if "value" in value and isinstance(label := value.get("name"), str):
        names = {"value": "cookie_secret" if is_jar else label}
    else:
        names = dict.fromkeys(value, "cookie_secret") if is_jar else {}
    return {
        key: inner
        if type(inner) in _NO_TEXT and not is_password_field(key)
        else hidden_fields(inner, hide, names.get(key) or str(key))
        for key, inner in value.items()
    }


def _is_header(name: Json) -> bool:
    """In a pair. A list of two column names, such as password and email, is no header."""
    return (
        isinstance(name, str)
        and len(name) < 40
        and ("-" in name or name.lower() in ("authorization", "cookie"))
        and bool(_kind(name))
    )


def is_credential_field(name: str) -> bool:
    return bool(_kind(name))


def is_ambiguous(name: str) -> bool:
    return _kind(name) == "ambiguous"


@lru_cache(maxsize=4096)
def is_password_field(name: str) -> bool:
    """One that may be a number. `has_password` and the like are flags."""
    return bool(_PASSWORD.search(str(name))) and not _FLAG.match(str(name))


@lru_cache(maxsize=4096)
def _kind(name: str) -> str:
    letters = re.sub(r"[^a-z]", "", str(name).lower())
    if found := _CREDENTIAL.search(letters):
        return "cookie" if found[0].startswith("cookie") else "credential"
    return "ambiguous" if _AMBIGUOUS.search(letters) and not _CURSOR.search(letters) else ""


def _is_credential(name: str, text: str) -> bool:
    if name == "SecretString" and text.startswith("{"):
        # Its reader parses it, so only the fields inside are hidden.
        return False
    if _ALSO_A_WORD.fullmatch(str(name)) and _PROSE.fullmatch(text) and not SCHEME.match(text):
        return False
    if (kind := _kind(name)) != "ambiguous":
        return bool(kind and text.strip())
    is_address = text.startswith("0x")
    return len(text) >= SHORTEST_PASSWORD and not (
        is_plain_words(text) or is_path(text) or is_address
    )


def _text(name: str, text: str, hide: Hide) -> str:
    if MARKER_START not in text and _is_credential(name, text):
        if _kind(name) == "cookie" and "=" in text:
            # Attributes such as the path follow the one cookie that is set.
            count = 1 if name.lower().startswith("set") else 0
            return COOKIE_VALUE.sub(
                lambda c: c[0].replace(c[1], hide(name, c[1])), text, count=count
            )
        scheme = found[0] if (found := SCHEME.match(text)) else ""
        return scheme + hide(name, text[len(scheme) :])
    # Text keeps its spelling. What `hide` learns from it is masked when it is stored.
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            hidden_fields(parse(text.encode()), hide)
    for field, secret in connection_strings.shown_in(text):
        hide(field, secret)
    if "://" in text:
        for password, parameter, given in _IN_URL.findall(text):
            field = "token" if _URL_ONLY.fullmatch(parameter) else parameter or "password"
            secret = unquote(password or given)
            if MARKER_START not in secret and _is_credential(field, secret):
                hide(parameter or field, secret)
    return text
