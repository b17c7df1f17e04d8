"""Comparing the data that a marked tool can read beside its arguments."""

from playhead.model.values import Json, JsonObject
from playhead.secrets.markers import NOT_COMPARED as NOT_COMPARED

GLOBALS = "global"
"""The part of a context that holds them. As a keyword, it is no argument's name."""
GIVEN, COMPUTED = "given", "computed"
"""Each global is `{GIVEN: digest}`, or `{COMPUTED: digest}` if it may differ from run to run."""


def comparable(recorded: JsonObject, got: JsonObject) -> tuple[Json, Json]:
    """What must be equal in the two. Of the globals, that is those that were given in both."""
    old, new = _digests(recorded, GIVEN), _digests(got, GIVEN)
    shared = [name for name in old if name in new]
    return _comparable(
        recorded | {GLOBALS: {name: f"<digest {old[name]}>" for name in shared}},
        got | {GLOBALS: {name: f"<digest {new[name]}>" for name in shared}},
    )


def globals_in(context: JsonObject | None) -> dict[str, str]:
    return _digests(context or {}, GIVEN) | _digests(context or {}, COMPUTED)


def is_closer(one: dict[str, str], other: dict[str, str], asked: dict[str, str]) -> bool:
    """Whether, of the globals that all three have, `one` has more as they are asked for."""
    shared = one.keys() & other.keys() & asked.keys()
    return sum((one[name] == asked[name]) - (other[name] == asked[name]) for name in shared) > 0


def _digests(context: JsonObject, kind: str) -> dict[str, str]:
    held = context.get(GLOBALS)
    entries = held.items() if isinstance(held, dict) else ()
    return {name: str(it[kind]) for name, it in entries if isinstance(it, dict) and kind in it}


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
    return recorded, got
