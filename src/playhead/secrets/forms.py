"""The forms in which a secret is searched for."""

from functools import lru_cache

from playhead.secrets import rules, search

_SHORTEST_ENCODED = 12


def forms_of(number: int, source: str, first: str, value: str) -> tuple[search.Secret, ...]:
    """`first` is the source that held `value` first, and names its marker."""
    if not rules.worth_searching(value, rules.shortest_for(source)):
        labels = rules.labels_of(source, value)
        return (search.Secret.of(number, first, value, labels),) if labels else ()
    encoded = search.base64_forms(value) if len(value) >= _SHORTEST_ENCODED else ()
    others = (search.Secret.of(number, f"{first}.base64", form) for form in encoded)
    return search.Secret.of(number, first, value), *others


# Each test of a suite has the same keys. A server keeps no key of its callers'.
kept_forms_of = lru_cache(maxsize=64)(forms_of)
