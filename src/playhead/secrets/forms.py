"""The forms in which a secret is searched for."""

import re
from collections.abc import Iterator
from functools import lru_cache

from playhead.secrets import rules, search

_SHORTEST_ENCODED = 12
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
# JSON's own, and those of JSON in a string, up to three strings deep.
_QUOTES = tuple("\\" * (2**depth - 1) + '"' for depth in range(4))
_STARTS = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?<![0-9]\.)"
_ENDS = r"(?![A-Za-z0-9]|\.[0-9])"
# A marker with no quotes would break the JSON in which a number is a value.
_IN_WORDS = r"""(?:(?<=[A-Za-z=] )|(?<=["'`=(])|(?<=[\w']:)|(?<=[\w']: ))"""
_NO_VALUE = r"(?!(?:\s|\\+[nrt])*[,\]}])"


def forms_of(number: int, source: str, first: str, value: str) -> tuple[search.Secret, ...]:
    """`first` is the source that held `value` first, and names its marker."""
    if not rules.worth_searching(value, rules.shortest_for(source)):
        labels = rules.labels_of(source, value)
        in_text = [search.Secret.of(number, first, value, labels)] if labels else []
        # Where both are found, the earlier is replaced.
        if rules.is_long_number(source, value):
            return *_as_whole_number(search.Secret.of(number, first, value)), *in_text
        return *_as_json_number(number, source, first, value), *in_text
    encoded = search.base64_forms(value) if len(value) >= _SHORTEST_ENCODED else ()
    others = (search.Secret.of(number, f"{first}.base64", form) for form in encoded)
    return search.Secret.of(number, first, value), *others


def _as_json_number(number: int, source: str, first: str, value: str) -> Iterator[search.Secret]:
    for quote in _QUOTES if JSON_NUMBER.fullmatch(value) else ():
        if labels := rules.labels_of(source, value, (f"{quote}:", f"{quote}: ")):
            secret = search.Secret.of(number, first, value, labels, in_login=False)
            yield secret._replace(pattern=secret.pattern + rb"(?!\.)", quote=quote.encode())


def _as_whole_number(secret: search.Secret) -> Iterator[search.Secret]:
    """As the value of any field, and in any text."""
    value = secret.value
    patterns = {}
    for quote in _QUOTES if JSON_NUMBER.fullmatch(value) else ():
        names = (rf"(?<=\w{re.escape(quote)}{sign})" for sign in (":", ": ", " :", " : "))
        patterns[quote] = f"(?:{'|'.join(names)}){value}"
    patterns[""] = f"{_STARTS}(?:{_IN_WORDS}{value}|{value}{_NO_VALUE})"
    for quote, pattern in patterns.items():
        yield secret._replace(
            pattern=f"(?={value}){pattern}{_ENDS}".encode(),
            quote=quote.encode(),
            anywhere=False,
            blocks=(),
        )


# Each test of a suite has the same keys. A server keeps no key of its callers'.
kept_forms_of = lru_cache(maxsize=64)(forms_of)
