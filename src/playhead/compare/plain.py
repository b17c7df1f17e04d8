"""Values and parts without ids or a client's own spelling."""

import re
from contextlib import suppress

from playhead.model.history import History
from playhead.model.messages import (
    Other,
    Part,
    Text,
)
from playhead.model.values import Json, parse

_VARIES = re.compile(r"id|created|usage|system_fingerprint|encrypted_\w+|\w+_(id|at)|\w+Time")
# The wrappers that clients put around a result where the API takes only an object.
_WRAPPERS = ("result", "return_value", "output")
# What a model is given to read, though only Anthropic's API has a form for it.
DOCUMENTS = ("document", "search_result")


def unwrapped(content: Json) -> Json:
    if isinstance(content, dict) and len(content) == 1 and next(iter(content)) in _WRAPPERS:
        (content,) = content.values()
    return content


def as_json(content: Json) -> Json:
    """A tool's result as a value, where it is JSON in a string."""
    if isinstance(content, str) and content.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            return parse(content)
    return content


def without_ids(value: Json) -> Json:
    if isinstance(value, dict):
        return {k: without_ids(v) for k, v in value.items() if not _VARIES.fullmatch(k)}
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return [without_ids(inner) for inner in value]
    return value


def merge_text(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    texts = [part.text for part in parts if isinstance(part, Text)]
    others = [part for part in parts if not isinstance(part, Text)]
    return (Text("\n\n".join(texts)), *others) if texts else tuple(others)


def system_parts(history: History) -> tuple[Part, ...]:
    return tuple(part for entry in history.system for part in entry.message.parts)


def is_document(part: Part) -> bool:
    return type(part) is Other and type(part.value) is dict and part.value.get("type") in DOCUMENTS
