"""Comparing the data that a marked tool can read beside its arguments."""

from playhead.model.values import Json, JsonObject
from playhead.secrets.markers import NOT_COMPARED as NOT_COMPARED

GLOBALS = "global"
"""The part of a context that holds them. As a keyword, it is no argument's name."""

# The fields of a global's entry, each of which it may lack.
DIGEST = "digest"
CREDENTIAL = "api_key"
"""Under this name, the session stores a marker in its place."""
VARIES = "varies"
"""It may differ from run to run. A digest of the literals that it is made from, or empty."""
WORDS = "words"
"""It is from a variable such as `SORT_KEY` that holds plain words: data, or else a dummy key."""
MASKED = "masked"
"""It holds a marker that a replay gave it, with which no digest can be compared."""
MISSING = "missing"
"""A variable that the tool cannot run without is unset. A replay needs no value for it."""


def comparable(recorded: JsonObject, got: JsonObject) -> tuple[Json, Json]:
    """What must be equal in the two, apart from their globals."""
    return _comparable(recorded | {GLOBALS: None}, got | {GLOBALS: None})


def comparable_globals(recorded: JsonObject, got: JsonObject) -> tuple[Json, Json]:
    old, new = _entries(recorded), _entries(got)
    pairs = {name: pair for name in old if name in new if (pair := _pair(old[name], new[name]))}
    return (
        {GLOBALS: {name: pair[0] for name, pair in pairs.items()}},
        {GLOBALS: {name: pair[1] for name, pair in pairs.items()}},
    )


def _pair(old: JsonObject, new: JsonObject) -> tuple[Json, Json] | None:
    """None if the two are the same, or need not be."""
    both = old.keys() & new.keys()
    if MISSING in new or (DIGEST in both and old[DIGEST] == new[DIGEST]):
        return None
    if WORDS not in both:
        if CREDENTIAL in both:
            return old[CREDENTIAL], new[CREDENTIAL]
        if VARIES in both and (old[VARIES] == new[VARIES] or "" in (old[VARIES], new[VARIES])):
            return None
    return None if MASKED in old or MASKED in new else (_shown(old), _shown(new))


def _shown(entry: JsonObject) -> str:
    return f"<digest {entry[DIGEST]}>" if DIGEST in entry else "<a credential>"


def globals_in(context: JsonObject | None, only_fixed: bool = False) -> dict[str, str]:
    """Their digests."""
    return {
        name: str(entry[DIGEST])
        for name, entry in _entries(context or {}).items()
        if DIGEST in entry and not (only_fixed and entry.keys() != {DIGEST})
    }


def is_closer(one: dict[str, str], other: dict[str, str], asked: dict[str, str]) -> bool:
    """Whether, of the globals that all three have, `one` has more as they are asked for."""
    shared = one.keys() & other.keys() & asked.keys()
    return sum((one[name] == asked[name]) - (other[name] == asked[name]) for name in shared) > 0


def _entries(context: JsonObject) -> dict[str, JsonObject]:
    held = context.get(GLOBALS)
    entries = held.items() if isinstance(held, dict) else ()
    return {name: entry for name, entry in entries if isinstance(entry, dict)}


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
