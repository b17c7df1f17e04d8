"""Which variables, values and parts of a URL are secrets.

The TypeScript client has the same rules. `tests/secrets/secret_cases.json` holds both to them.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from urllib.parse import unquote

from playhead.secrets.markers import FOUND, MARKER_START

# A shorter value, such as a key of "ollama", would be found in ordinary text.
SHORTEST_KEY = 16
SHORTEST_PASSWORD = 8
_SHORTEST_PASSPHRASE = 12
SHADOWED = " in .env"
"""Ends the name under which a variable's second value, that of the `.env` file, is given."""

TOKEN = re.compile(r"[\w!#$%&*+./:=?@^|~-]+", re.ASCII)
"""A word that could be a secret, and that needs no escaping in JSON."""
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PASSWORD_NAME = re.compile(r"PASS(WORD|WD|PHRASE)|(^|[_.-]|DB|PG)PASS$|[_.-](PWD|PW)$", re.I)
_ENDS_AS_PASSWORD = re.compile(r"(PASS(WORD|WD|PHRASE)?|PWD?)$", re.I)
_KEY_VARIABLE = re.compile(r"[A-Z0-9_]*(?<!MAX_)(?<!EOS_)(?<!PAD_)(KEY|TOKEN|SECRET)")
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null", re.I)
_PLACEHOLDER = re.compile(r"pass(word|wd)?|pwd?|x+|\W+|[$<{%].*|your.*", re.I)
# In a shell, code, ODBC, YAML and JSON, which may itself be in a string. A bare quote is JSON's
# own, and a marker after that needs quotes: see `forms`.
_SIGNS = (
    *(sign + quote for sign in ("=", " = ", ": ") for quote in ("", "'", '"', '\\"')),
    *(quote + sign + quote for sign in (":", ": ") for quote in ("'", '"', '\\"', '\\\\\\"')),
    *(quote + sign for sign in (":", ": ") for quote in ("'", '\\"')),
    "={",
)
# In a form, and in a tool call's arguments, which may be JSON in a string.
_FOUND_PASSWORD_LABELS = (
    "password=",
    *(f"password{quote}{sign}{quote}" for sign in (":", ": ") for quote in ('"', '\\"')),
)
_CREDENTIAL_NAME = re.compile(
    r"(API|ACCESS|AUTH|PRIVATE|MASTER|SIGNING|ENCRYPTION|LICENSE|SECRET)_?KEY"
    r"|(OPENAI|ANTHROPIC|GEMINI|PROVIDER)[._]KEY|(TOKEN|SECRETS?)(?![A-Z0-9])",
    re.I,
)
# These words also name things that are no secret, such as a sort key.
_AMBIGUOUS_NAME = re.compile(
    r"(?<![A-Z0-9])(KEYS?|TOKENS|PAT|CREDENTIALS?|CREDS)(?![A-Z0-9])"
    r"|(?<![A-Z0-9])(AUTH|AUTHORIZATION|BEARER|JWT|COOKIE|SALT)$",
    re.I,
)
_WORD = re.compile(r"[A-Z]?[a-z]{1,15}([A-Z][a-z]{1,15})*\d{0,2}|[A-Z]{1,15}\d{0,2}|\d{0,4}")
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}|([A-Z][a-z]){3}")
_NUMBER = re.compile(r"[-+]?[\d.,_]+")
_LONG_NUMBER = re.compile(rf"[0-9]{{{SHORTEST_PASSWORD},}}")
_PATH = re.compile(r"(~|\.{1,2})?/[\w .@/-]*|[\w.-]+/[\w ./-]+\.[a-z0-9]{2,5}|[A-Za-z]:\\.*")
_BASE64 = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[A-Za-z0-9+]{20})[A-Za-z0-9+/]+=*")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:[^/@:]*:(?P<password>[^/]+)@)?", re.IGNORECASE)
URL_PASSWORD = re.compile(r"^([\w+]+://[^/?#@:]*:)([^/?#]+)(?=@)")
URL_KEY = re.compile(
    r"(?<=[?&])([\w.-]*(?:apikey|token|secret|password)|(?:[\w.-]*[-_])?(?:key|auth|sig))=([^&#]+)",
    re.IGNORECASE,
)
_CONNECTION_ENDINGS = ("URL", "URI", "DSN", "CONN", "CONNECTION", "STRING", "CONNSTR", "CONNINFO")
_URL_PARTS = re.compile(r"[\w+]+://(?:([^/?#@:]+)@)?[^/?#]*([^?#]*)")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[\w=:-]{20,}", re.ASCII)
_HEX = re.compile(r"[0-9a-f-]{32,}")
_SECRET_URL = re.compile(r"hook|rpc|mcp|dsn", re.IGNORECASE)

# The issuer, its prefixes, and what follows them.
_ISSUED = (
    ("github", "ghp_ gho_ ghu_ ghs_ ghr_", r"[A-Za-z0-9]{36,}"),
    ("github", "github_pat_", r"\w{40,}"),
    ("gitlab", "glpat-", r"[\w-]{20,}"),
    ("slack", "xoxb- xoxp- xoxa- xapp-", r"[A-Za-z0-9-]{24,}"),
    ("anthropic", "sk-ant-", r"[\w-]{40,}"),
    ("openai", "sk-proj- sk-svcacct- sk-admin-", r"[\w-]{40,}"),
    ("openrouter", "sk-or-v1-", r"[0-9a-f]{64}"),
    ("stripe", "sk_live_ rk_live_ sk_test_ whsec_", r"[A-Za-z0-9]{24,}"),
    ("huggingface", "hf_", r"[A-Za-z0-9]{34,}"),
    ("npm", "npm_", r"[A-Za-z0-9]{36,}"),
    ("pypi", "pypi-", r"AgE[\w-]{50,}"),
    ("groq", "gsk_", r"[A-Za-z0-9]{48,}"),
    ("xai", "xai-", r"[A-Za-z0-9]{60,}"),
    ("google", "AIzaSy", r"[\w-]{33}(?![\w-])"),
)
_ISSUED_TOKEN = re.compile(
    rb"(?:(?<![\w-])|(?<=\\[nrt]))(?:%b)"
    % "|".join(f"((?:{starts.replace(' ', '|')}){rest})" for _, starts, rest in _ISSUED).encode()
)
_PREFIXES = [each for _, starts, _ in _ISSUED for each in starts.split()]
# Looking for a prefix's last character is several times quicker than for its first. The two before
# it rule out most places at once, such as all in a line of dashes.
_ISSUED_PREFIX = re.compile(
    rb"[_-](?<=[%b][%b].)(?=[\w-]{20})(?:%b)"
    % (
        *(re.escape("".join(each[at] for each in _PREFIXES)).encode() for at in (-3, -2)),
        "|".join(f"(?<={each})" for each in _PREFIXES).encode(),
    )
)
# An example in documentation repeats one character.
_EXAMPLE = re.compile(rb"(.)\1{7}")
_STANDS_IN = re.compile(
    r"(?i)example|placeholder|redacted|changeme|(?<![a-z0-9])(your|dummy|fake)(?![a-z0-9])"
    r"|x{6}|\*{3}|\.{3}|…"
)
_CALL_ID = re.compile(r"(call|toolu|srvtoolu|tooluse|fc|rs|msg|resp|chatcmpl)[_-]")
_KEY = re.compile(r"[\w+/=.~:|!*%-]++|-----BEGIN [A-Z ]++-----[\w\s+/=:,-]{64,}", re.ASCII)
# What remarks and placeholders are made of, and passphrases seldom are.
_REMARK_WORDS = frozenset(
    """a an the this that it is are was be been has have must should will can cannot may do does not
    no none n to of in on at by for from with as or and if via see ask use used enter insert put
    type choose provide provided replace change changed here goes same set unset reset sent stored
    saved given left leave blank empty missing required optional unknown hidden masked omitted
    removed withheld encrypted hashed generated auto random default invalid incorrect wrong expired
    too short long weak strong secure least min max minimum characters chars letters match field
    value string str text new old current temporary some test sample todo tbd user admin db database
    login env environment variable vault available configured defined applicable only please
    password passwd passphrase pass pwd secret credentials key""".split()  # noqa: SIM905
)


def may_hold_secret(name: str, value: str) -> bool:
    return is_secret_name(name.removesuffix(SHADOWED)) or may_have_parts(value) or is_issued(value)


def may_have_parts(value: str) -> bool:
    """Such as a URL, a connection string or JSON."""
    return "=" in value or "://" in value or "@" in value or value.lstrip().startswith(("{", "["))


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    return any(each.search(name) for each in (_PASSWORD_NAME, _CREDENTIAL_NAME, _AMBIGUOUS_NAME))


def is_key_variable(name: str) -> bool:
    return bool(VARIABLE_NAME.fullmatch(name)) and is_secret_name(name)


@lru_cache(maxsize=1024)
def is_password_name(name: str) -> bool:
    return _PASSWORD_NAME.search(name) is not None


@lru_cache(maxsize=1024)
def is_watched(name: str) -> bool:
    """Whether a variable is read again for each call, in case the agent has set it since."""
    # Inside a block, a provider's base URL is the gateway's own.
    is_connection = name.endswith(_CONNECTION_ENDINGS) and not name.endswith("_BASE_URL")
    return is_connection or is_secret_name(name)


def shortest_for(source: str) -> int:
    """The length from which its value is searched for in any text."""
    is_short = source.startswith(FOUND) or any(map(is_password_name, source.split(",")))
    return SHORTEST_PASSWORD if is_short else SHORTEST_KEY


def labels_of(source: str, value: str, signs: Sequence[str] = _SIGNS) -> list[str]:
    """What, standing before it, shows that a value which ordinary text could hold is the secret."""
    if not value.isprintable() or is_path(value) or MARKER_START in value or "://" in value:
        return []
    names = [name for name in source.split(",") if is_password_name(name)]
    if source.startswith(FOUND):
        is_password = names and not _PLACEHOLDER.fullmatch(value)
        return [*_FOUND_PASSWORD_LABELS] if is_password and "=" in signs else []
    if not names and not _SWITCH.fullmatch(value):
        keys = filter(_KEY_VARIABLE.fullmatch, source.split(","))
        return [name + sign for name in keys if _CREDENTIAL_NAME.search(name) for sign in signs]
    # PASSWORD_MIN_LENGTH holds none, nor does ALLOW_EMPTY_PASSWORD.
    if _SWITCH.fullmatch(value):
        return []
    if not any(map(_ENDS_AS_PASSWORD.search, names)):
        return [f"{name}=" for name in names if len(value) > 3 and "=" in signs]
    if not _PLACEHOLDER.fullmatch(value):
        names += ["password", "passwd", "pwd"]
    return [name + sign for name in names for sign in signs]


def is_long_number(source: str, value: str) -> bool:
    """A password of so many digits that no other number is likely to be the same."""
    is_password = any(map(_ENDS_AS_PASSWORD.search, filter(is_password_name, source.split(","))))
    return is_password and bool(_LONG_NUMBER.fullmatch(value))


def is_telling_password(value: str) -> bool:
    """Neither a remark nor a placeholder, and rare enough to be masked in any text."""
    is_words = not any(map(str.isdigit, value)) and is_plain_words(value.strip("[]"))
    if _PLACEHOLDER.fullmatch(value) or ((is_words or " " in value) and not _is_passphrase(value)):
        return False
    return bool(_LONG_NUMBER.fullmatch(value)) or worth_searching(value, SHORTEST_PASSWORD)


def _is_passphrase(value: str) -> bool:
    """Several words that are no remark, placeholder or name in code."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", value)]
    common = sum(word in _REMARK_WORDS for word in words)
    if " " in value:
        is_phrase = len(value) >= SHORTEST_KEY and re.fullmatch(r"[\w!&-]+( [\w!&-]+){2,11}", value)
        return bool(is_phrase) and 3 * common < len(words)
    if len(value) < _SHORTEST_PASSPHRASE or len(words) < 2 or not re.fullmatch(r"[\w.-]+", value):
        return False
    is_name = "-" not in value and (value.isupper() or words[-1] in _REMARK_WORDS)
    return not is_name and 2 * common < len(words)


def is_telling_key(value: str, shortest: int) -> bool:
    return (
        _KEY.fullmatch(value) is not None
        and worth_searching(value, shortest)
        and not (is_plain_words(value) or _CALL_ID.match(value))
    )


def is_example(value: str) -> bool:
    return _STANDS_IN.search(value) is not None


def is_plain_words(value: str) -> bool:
    words = re.split(r"[-_ .,:/#]", value)
    return all(_WORD.fullmatch(word) and not _UNSPEAKABLE.search(word) for word in words)


def is_ordinary(name: str, value: str) -> bool:
    """Whether a variable holds plain words, and its name leaves room for them to be no secret."""
    return not (is_password_name(name) or _CREDENTIAL_NAME.search(name)) and is_plain_words(value)


def is_path(value: str) -> bool:
    # One base64 key in 64 starts with a slash, and is no path.
    return bool(_PATH.fullmatch(value)) and not _BASE64.fullmatch(value)


def worth_searching(value: str, shortest: int = SHORTEST_KEY) -> bool:
    """Whether any text that holds `value` can be taken to hold the secret."""
    if len(value) < shortest or _NUMBER.fullmatch(value) or MARKER_START in value:
        return False
    if re.fullmatch(r"[A-Za-z][a-z]{0,10}", value) or is_path(value):
        return False
    if not value.replace("\n", "").replace("\r", "").replace("\t", "").isprintable():
        return False
    url = _URL.match(value)
    return url is None or url["password"] is not None


def keys_in_path(url: str, name: str = "") -> list[str]:
    """The segments of a URL's path, and a user with no password, that look like keys.

    Hexadecimal is more often an id, so it counts only in a webhook's URL or the like.
    """
    if (parts := _URL_PARTS.match(url)) is None:
        return []
    is_secret = _SECRET_URL.search(f"{name} {parts[0]}")
    return [
        each
        for each in map(unquote, [parts[1] or "", *parts[2].split("/")])
        if (_RANDOM.fullmatch(each) and not is_plain_words(each))
        or (is_secret and _HEX.fullmatch(each))
    ]


def issued_tokens(data: bytes) -> Iterator[tuple[str, str]]:
    """Each token that its issuer's prefix gives away, after that issuer's name."""
    if b"AIzaSy" in data or _ISSUED_PREFIX.search(data):
        for found in _ISSUED_TOKEN.finditer(data):
            if found.lastindex and not _EXAMPLE.search(found[0]):
                yield _ISSUED[found.lastindex - 1][0], found[0].decode()


def is_issued(value: str) -> bool:
    data = value.encode(errors="replace")
    return bool(_ISSUED_TOKEN.match(data)) and any(t == value for _, t in issued_tokens(data))
