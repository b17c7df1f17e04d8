"""Strings that a stream sends in pieces."""

from playhead.model.surrogates import joined
from playhead.model.values import Json, JsonObject


class _Pieces(list[str]):
    """A growing string. Adding to a `str` would copy it on every delta."""


def extend(target: JsonObject, name: str, piece: str) -> None:
    pieces = target.get(name)
    if not isinstance(pieces, _Pieces):
        pieces = target[name] = _Pieces([pieces] if isinstance(pieces, str) else [])
    pieces.append(piece)


def settle(value: Json) -> Json:
    """`value` with each string that `extend` grew joined."""
    if isinstance(value, _Pieces):
        return joined("".join(value))
    if isinstance(value, dict):
        return {name: settle(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [settle(inner) for inner in value]
    return value
