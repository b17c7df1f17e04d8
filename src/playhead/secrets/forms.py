"""The forms in which a secret is searched for."""

import re
from collections.abc import Iterator
from functools import lru_cache

from playhead.secrets import rules, search

_SHORTEST_ENCODED = 12
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
# JSON's own, and those of JSON in a string, up to three strings deep.
_QUOTES = tuple("\\" * (2**depth - 1) + '"' for depth in range(4))


def forms_of(number: int, source: str, first: str, value: str) -> tuple[search.Secret, ...]:
    """`first` is the source that held `value` first, and names its marker."""
    if not rules.worth_searching(value, rules.shortest_for(source)):
        labels = rules.labels_of(source, value)
        in_text = [search.Secret.of(number, first, value, labels)] if labels else []
        # Where both are found, the earlier is replaced.
        return *_as_json_number(number, source, first, value), *in_text
    encoded = search.base64_forms(value) if len(value) >= _SHORTEST_ENCODED else ()
    others = (search.Secret.of(number, f"{first}.base64", form) for form in encoded)
    return search.Secret.of(number, first, value), *others


def _as_json_number(number: int, source: str, first: str, value: str) -> Iterator[search.Secret]:
    for quote in _QUOTES if JSON_NUMBER.fullmatch(value) else ():
        if labels := rules.labels_of(source, value, (f"{quote}:", f"{quote}: ")):
            secret = search.Secret.of(number, first, value, labels, in_login=False)
            yield secret._replace(pattern=secret.pattern + rb"(?!\.)", quote=quote.encode())


# Each test of a suite has the same keys. A server keeps no key of its callers'.
kept_forms_of = lru_cache(maxsize=64)(forms_of)
