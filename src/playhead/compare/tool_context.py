"""Comparing the data that a marked tool can read beside its arguments."""

from playhead.model.values import Json
from playhead.secrets.markers import NOT_COMPARED as NOT_COMPARED


def comparable(recorded: Json, got: Json) -> tuple[Json, Json]:
    """Both values without the parts that either side leaves out."""
    if NOT_COMPARED in (recorded, got):
        return None, None
    if isinstance(recorded, dict) and isinstance(got, dict):
        old, new = {}, {}
        for name in recorded | got:
            if name in recorded and name in got:
                old[name], new[name] = comparable(recorded[name], got[name])
            elif recorded.get(name, NOT_COMPARED) != NOT_COMPARED:
                old[name] = recorded[name]
            elif got.get(name, NOT_COMPARED) != NOT_COMPARED:
                new[name] = got[name]
        return old, new
    if isinstance(recorded, list) and isinstance(got, list) and len(recorded) == len(got):
        pairs = list(map(comparable, recorded, got))
        return [old for old, _ in pairs], [new for _, new in pairs]
    return recorded, got
