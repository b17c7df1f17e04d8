"""The names in a request of things that only the provider holds."""

from collections.abc import Iterator

from playhead.model.records import Request
from playhead.model.user_json import USER_JSON
from playhead.model.values import Json, parse
from playhead.providers.reader import request_body
from playhead.providers.registry import PROVIDERS

_FIELDS = frozenset(name for each in PROVIDERS for name in each.reference_fields)
_MOST_NAMED = 5


def held_references(request: Request) -> list[str]:
    """Such as `file_id file-abc`."""
    body = {} if request.envelope.blob else parse(request_body(request))
    return [*dict.fromkeys(_references("", body))][:_MOST_NAMED]


def _references(name: str, value: Json) -> Iterator[str]:
    if isinstance(value, str) and name in _FIELDS:
        yield f"{name} {value[:200]}"
    elif isinstance(value, list):
        for inner in value:
            yield from _references(name, inner)
    elif isinstance(value, dict) and name not in USER_JSON:
        kind = name if name in _FIELDS or name == "prompt" else value.get("type")
        if "id" in value and (kind == name or kind in ("item_reference", "reasoning")):
            yield f"{kind} {str(value['id'])[:200]}"
        for key, inner in value.items():
            yield from _references(key, inner)
