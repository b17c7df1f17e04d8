"""Comparing the data that a marked tool can read beside its arguments."""

from playhead.model.values import Json, JsonObject, encode
from playhead.secrets.markers import NOT_COMPARED as NOT_COMPARED

GLOBALS = "global"
"""The part of a context that holds them. As a keyword, it is no argument's name."""
DIGEST = "<digest "


def comparable(recorded: JsonObject, got: JsonObject) -> tuple[Json, Json]:
    """Which globals a tool names is a matter of its code, so only those on both sides count."""
    old, new = recorded.get(GLOBALS), got.get(GLOBALS)
    if not (isinstance(old, dict) and isinstance(new, dict)):
        old = new = {}
    shared = [name for name in old if name in new]
    return _comparable(
        recorded | {GLOBALS: {name: old[name] for name in shared}},
        got | {GLOBALS: {name: new[name] for name in shared}},
    )


def _comparable(recorded: Json, got: Json) -> tuple[Json, Json]:
    """Both values without the parts that either side leaves out."""
    if NOT_COMPARED in (recorded, got):
        return None, None
    if isinstance(recorded, dict) and isinstance(got, dict):
        old, new = {}, {}
        for name in recorded | got:
            if name in recorded and name in got:
                old[name], new[name] = _comparable(recorded[name], got[name])
            elif recorded.get(name, NOT_COMPARED) != NOT_COMPARED:
                old[name] = recorded[name]
            elif got.get(name, NOT_COMPARED) != NOT_COMPARED:
                new[name] = got[name]
        return old, new
    if isinstance(recorded, list) and isinstance(got, list) and len(recorded) == len(got):
        pairs = list(map(_comparable, recorded, got))
        return [old for old, _ in pairs], [new for _, new in pairs]
    for whole, in_part in ((recorded, got), (got, recorded)):
        is_digest = isinstance(whole, str) and whole.startswith(DIGEST)
        if is_digest and NOT_COMPARED.encode() in encode(in_part):
            return None, None
    return recorded, got
