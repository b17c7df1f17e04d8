"""The forms in which a secret is searched for."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from playhead.secrets import rules
from playhead.secrets.search import VALUE, Secret, base64_forms

_SHORTEST_ENCODED = 12
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
# JSON's own, and those of JSON in a string, up to three strings deep.
_QUOTES = tuple("\\" * (2**depth - 1) + '"' for depth in range(4))
_STARTS = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?<![0-9]\.)"
_ENDS = r"(?![A-Za-z0-9]|\.[0-9])"
# A marker with no quotes would break the JSON in which a number is a value.
_IN_WORDS = r"""(?:(?<=[A-Za-z=] )|(?<=["'`=(])|(?<=[\w']:)|(?<=[\w']: ))"""
_NO_VALUE = r"(?!(?:\s|\\+[nrt])*[,\]}])"
_IN_TEXT = f"{_STARTS}(?:{_IN_WORDS}{VALUE}|{VALUE}{_NO_VALUE}){_ENDS}"


def forms_of(number: int, source: str, first: str, value: str) -> tuple[Secret, ...]:
    """`first` is the source that held `value` first, and names its marker."""
    if not rules.worth_searching(value, rules.shortest_for(source)):
        labels = tuple(rules.labels_of(source, value))
        in_text = [Secret(number, first, value, _in_login_or_after(labels))] if labels else []
        if rules.is_long_number(source, value):
            return *_as_whole_number(Secret(number, first, value)), *in_text
        return *_as_json_number(number, source, first, value), *in_text
    encoded = base64_forms(value) if len(value) >= _SHORTEST_ENCODED else ()
    in_base64 = f"{first}.base64"
    return Secret(number, first, value), *(Secret(number, in_base64, form) for form in encoded)


@lru_cache(maxsize=64)
def _in_login_or_after(labels: tuple[str, ...]) -> str:
    return f"(?<=:){VALUE}(?=@)|{_after(labels)}"


def _after(labels: Sequence[str]) -> str:
    labelled = "|".join(f"(?<={re.escape(label)})" for label in labels)
    return f"(?i:{labelled}){VALUE}(?![A-Za-z0-9])"


def _as_json_number(number: int, source: str, first: str, value: str) -> Iterator[Secret]:
    for quote in _QUOTES if JSON_NUMBER.fullmatch(value) else ():
        if labels := rules.labels_of(source, value, (f"{quote}:", f"{quote}: ")):
            yield Secret(number, first, value, _after(labels) + r"(?!\.)", quote.encode())


def _as_whole_number(secret: Secret) -> Iterator[Secret]:
    """As the value of any field, and in any text."""
    for quote in _QUOTES if JSON_NUMBER.fullmatch(secret.value) else ():
        yield secret._replace(place=_as_field(quote), quote=quote.encode())
    yield secret._replace(place=_IN_TEXT)


@cache
def _as_field(quote: str) -> str:
    names = (rf"(?<=\w{re.escape(quote)}{sign})" for sign in (":", ": ", " :", " : "))
    return f"(?:{'|'.join(names)}){VALUE}{_ENDS}"


# Each test of a suite has the same keys. A server keeps no key of its callers'.
kept_forms_of = lru_cache(maxsize=64)(forms_of)
