"""Reads the credential fields out of what a model call holds: JSON, and data that was printed.

Unlike a marked tool's data, this is as often a manual or source code, so a field counts only if
its value looks like a credential too.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise

from playhead.model.values import Json, parse
from playhead.secrets import connection_strings, rules, search, stated
from playhead.secrets.fields import SCHEME, hidden_fields, is_ambiguous, is_password_field

_SHORTEST_KEY = 12
_MUCH_BYTES = 16 * 1024

# With these, `"API-Key\": ` and `api_key=` both read `apikey:`.
_FOLD = bytes(range(256)).lower().replace(b"=", b":")
_DROPPED = b"\\\"' _-*"
_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "secretstring", "authorization", "auth", "jwt"),
    *("credential", "credentials", "apikey", "apikeys", "accesskey", "secretkey", "privatekey"),
    *("privatekeydata", "subscriptionkey", "signingkey", "accountkey", "accesssignature"),
)
_OTHER_ENDS = {"ken", "kie", "ies", "lue", "pwd"}
# It starts at the colon, and the three letters before that rule out nearly all. An object is a
# schema, and a short token is a word with its log probability. In a connection string,
# braces enclose a password, and `PWD` is no folder.
_NAMED = re.compile(
    rb":(?<=(?:%b):)(?:(?<=token:)[^,{}\n]{12}|(?<=cookie:)|(?<=cookies:)"
    rb"|(?<=;password:)|(?<=;pwd:)|(?<=pwd:)[^;\n]{8,128}+;"
    rb"|(?<=(?:key|ken|ret|ord|ion),value:)|(?!\{)(?:%b))"
    % (
        "|".join(sorted({end[-3:] for end in _ENDINGS} | _OTHER_ENDS)).encode(),
        "|".join(f"(?<={end}:)" for end in _ENDINGS).encode(),
    )
)
_LOGIN = re.compile(rb"://[^/:@]*+:[^/@]{8,}+@")

_VALUE = r"(?:[Bb]earer |Basic )?[^\s\\]+?|\w++(?: \w++){2,11}+"
_QUOTED = re.compile(
    rf"""(?:["']([\w-]++)["']: ?|\b(\w++)=)(?:(["'])({_VALUE})\3|([0-9]++)(?!\.[0-9]))"""
)
# JSON, perhaps after a label, or a printed object. Other text is often source code.
_DATA_START = re.compile(r"\n(?:[\w .-]{1,40}+: ?)?[{\[(]")
_OBJECT = re.compile(r"[A-Z]\w*+\(|\w++=\S++ \w++=")
# As in a list of variables, a settings file or headers.
_LINE = re.compile(
    r"""(?:export )?(?:([A-Z][A-Z0-9_]*+)=(["']?)|([a-z][\w.-]*+) ?= ?|[ <>-]*+([\w.-]++): )"""
    r"""((?:[Bb]earer |Basic )?[\w!#%&*+./:=?@^|~$-]++)(?(2)\2)\r?"""
)
_HEADER = re.compile(r"(?i)\b(authorization|x-api-key): ((?:bearer |basic )?[\w+/=.~-]++)")
_IDENTIFIER = re.compile(r"(?:[A-Z]{0,5}+[a-z]{3,15}+\d{0,3}+|[_.])++")
_URL = re.compile(r"[\w+]++://\S++")
_SIGNED_LINK = re.compile(r"(?i)[?&](token|sig|signature|x-amz-[\w-]+|x-goog-[\w-]+)=")


def may_name_one(text: bytes) -> bool:
    """A quick look, which spares nearly every message and answer the reading."""
    middle = len(text) // 2
    if len(text) > _MUCH_BYTES and search.ENCODED.match(text, middle):
        # Such as an image. Only what lies near a sign can name a field.
        start = max(text.rfind(sign, 0, middle) for sign in b":=")
        end = min(text.find(sign, middle) % (len(text) + 1) for sign in b":=")
        return may_name_one(text[: start + 512]) or may_name_one(text[max(end - 32, middle) :])
    folded = text.translate(_FOLD, _DROPPED)
    is_named = _NAMED.search(folded) or stated.may_hold_one(folded)
    return bool(is_named or (b"@" in folded and _LOGIN.search(folded)))


def credentials_in(data: Json, messages: Iterable[str] = ()) -> dict[str, str]:
    """Each value with its field's name. In `messages`, a quoted field counts wherever it stands."""
    found: dict[str, str] = {}

    def note(name: str, given: str | int) -> str:
        if _is_telling(name, str(given)):
            found.setdefault(str(given), name)
        return ""

    with suppress(RecursionError):
        hidden_fields([_as_data(data), *([*_quoted_fields(text)] for text in messages)], note)
    return found


def credential_arguments(arguments: Json) -> dict[str, str]:
    """Those that are a whole argument of a tool call. One inside a text or a file is no such.

    Nor is a number: a tool that takes one would reject the marker that a replay gave it. That of a
    connection string counts, if the string is a whole argument.
    """
    whole = {SCHEME.sub("", text) for text in _strings(arguments)}
    for text in [*filter(connection_strings.is_connection_string, whole)]:
        whole.update(value for _, value in connection_strings.shown_in(text))
    return {value: name for value, name in credentials_in(arguments).items() if value in whole}


def _strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _is_telling(name: str, value: str) -> bool:
    if rules.is_example(value):
        return False
    if is_password_field(name):
        return rules.is_telling_password(value)
    return rules.is_telling_key(value, rules.SHORTEST_KEY if is_ambiguous(name) else _SHORTEST_KEY)


def _as_data(value: Json) -> Json:
    """With the JSON in its strings parsed, and other text given as the fields that it prints."""
    if isinstance(value, dict):
        return {name: _as_data(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_data, value)]
    if not isinstance(value, str):
        return value
    if value.startswith(("{", "[")):
        with suppress(ValueError):
            return _as_data(parse(value.encode()))
    if _URL.fullmatch(value):
        # A try must be able to send the link to an image again.
        return None if _SIGNED_LINK.search(value) else value
    said = [{name: secret} for secret, name in stated.credentials_in(value).items()]
    if ":" not in value and "=" not in value:
        return [value, *said] if said else value
    # A login in a URL may stand in any text, such as a manual or a test's code.
    if "://" in value:
        settings = ({name: secret} for name, secret in connection_strings.shown_in(value))
        return [*said, *settings, *_printed_fields(value)]
    return [value, *said, *_printed_fields(value)]


def _printed_fields(text: str) -> Iterator[Json]:
    folded = text.encode(errors="replace").translate(_FOLD, _DROPPED)
    if not (places := [*_NAMED.finditer(folded), *_LOGIN.finditer(folded)]):
        return
    start = _OBJECT.match(text) or _DATA_START.search("\n" + text)
    lines = text.split("\n")
    first_of_data = text.count("\n", 0, start.start()) if start else len(lines)
    starts = sorted(place.start() for place in places)
    skipped = (folded.count(b"\n", *between) for between in pairwise([0, *starts]))
    for number in dict.fromkeys(accumulate(skipped)):
        if number >= first_of_data:
            yield from _quoted_fields(lines[number])
        if found := _LINE.fullmatch(lines[number]):
            variable, _, setting, header, value = found.groups()
            if variable or not _IDENTIFIER.fullmatch(value):
                yield {variable or setting or header: value}
        yield from ({name: value} for name, value in _HEADER.findall(lines[number]))


def _quoted_fields(text: str) -> Iterator[Json]:
    for key, attribute, _, word, number in _QUOTED.findall(text):
        yield {key or attribute: None if _SIGNED_LINK.search(word) else word or number}
