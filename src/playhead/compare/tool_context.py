"""Comparing the data that a marked tool can read beside its arguments."""

from typing import TYPE_CHECKING, cast

from playhead.model.values import Json, JsonObject
from playhead.secrets.markers import MARKER_START, slow_digest
from playhead.secrets.markers import NOT_COMPARED as NOT_COMPARED

if TYPE_CHECKING:
    from playhead.secrets.masker import Masker

UNREADABLE = "[could not be read]"
"""Stands for data that raised an error. It equals nothing, not even itself."""
_UNREAD = "data to compare", UNREADABLE

GLOBALS = "global"
"""The part of a context that holds them. As a keyword, it is no argument's name."""
_CHANGED = "*"

# The fields of a global's entry, each of which it may lack.
DIGEST = "digest"
CREDENTIAL = "api_key"
"""Under this name, the session stores a marker in its place."""
VARIES = "varies"
"""It may differ from run to run. A digest of the literals that it is made from, or empty."""
WORDS = "words"
"""It is from a variable such as `SORT_KEY` that holds plain words: data, or else a dummy key."""
TEXT = "text"
"""It may hold a token, under any name. Never stored, nor sent to a server."""
MASKED = "masked"
"""A digest of its text with markers, which is how a replayed login leaves it."""
MISSING = "missing"
"""A variable that the tool cannot run without is unset. A replay needs no value for it."""


def with_tokens_masked(context: JsonObject | None, masker: "Masker") -> JsonObject | None:
    """Only a session knows which values are secrets, and that a replay has markers for them."""
    entries = _entries(context or {})
    if context is None or not entries:
        return context
    return context | {GLOBALS: {name: _masked(entry, masker) for name, entry in entries.items()}}


def without_global_values(context: JsonObject, masker: "Masker") -> JsonObject:
    """For a server."""
    entries = {name: _masked(entry, masker) for name, entry in _entries(context).items()}
    return context | {GLOBALS: masker.hide_credentials(entries)} if entries else context


def _masked(entry: JsonObject, masker: "Masker") -> JsonObject:
    entry = dict(entry)
    text = str(entry.pop(TEXT, ""))
    if text and MARKER_START in (masked := masker.mask_text(text)):
        entry[MASKED] = slow_digest("password.masked", masked)
    return entry


def with_changed(context: JsonObject, as_changed: JsonObject) -> JsonObject:
    """Beside each part that has tools' changes undone, that part as it is, under `*NAME`.

    Other code may have given it the very value that a tool had left, and does so in a replay too.
    """

    def beside(parts: JsonObject, others: JsonObject) -> JsonObject:
        differing = (name for name in others if name != GLOBALS and others[name] != parts.get(name))
        return parts | {_CHANGED + name: others[name] for name in differing}

    entries = beside(_entries(context), _entries(as_changed))
    return beside(context, as_changed) | ({GLOBALS: entries} if entries else {})


def comparable(recorded: JsonObject, got: JsonObject) -> tuple[Json, Json]:
    """What must be equal in the two, apart from their globals."""
    return _comparable(_both_ways(recorded | {GLOBALS: None}), _both_ways(got | {GLOBALS: None}))


def comparable_globals(recorded: JsonObject, got: JsonObject) -> tuple[Json, Json]:
    old, new = _both_ways(_entries(recorded)), _both_ways(_entries(got))
    pairs = {}
    for name in old[0] | new[0]:
        tried = [_pair(a[name], b[name]) for a in old for b in new if name in a and name in b]
        if tried and not any(pair is None or pair[0] == pair[1] for pair in tried):
            pairs[name] = cast("tuple[Json, Json]", tried[0])
    return (
        {GLOBALS: {name: pair[0] for name, pair in pairs.items()}},
        {GLOBALS: {name: pair[1] for name, pair in pairs.items()}},
    )


def _both_ways(parts: JsonObject) -> list[JsonObject]:
    """With tools' changes undone, and then as it is, if that differs."""
    changed = {name[1:]: parts[name] for name in parts if name.startswith(_CHANGED)}
    if not changed:
        return [parts]
    undone = {name: parts[name] for name in parts if not name.startswith(_CHANGED)}
    return [undone, undone | changed]


def _pair(old: JsonObject, new: JsonObject) -> tuple[Json, Json] | None:
    """None if the two are the same, or need not be."""
    both = old.keys() & new.keys()
    if UNREADABLE in (old.get(DIGEST), new.get(DIGEST)):
        return _UNREAD
    if MISSING in new or any(old[each] == new[each] for each in both & {DIGEST, MASKED}):
        return None
    if WORDS not in both:
        if CREDENTIAL in both:
            return old[CREDENTIAL], new[CREDENTIAL]
        if VARIES in both and (old[VARIES] == new[VARIES] or "" in (old[VARIES], new[VARIES])):
            return None
    return _shown(old), _shown(new)


def _shown(entry: JsonObject) -> str:
    shown = entry.get(MASKED, entry.get(DIGEST))
    return "<a credential>" if shown is None else f"<digest {shown}>"


def globals_in(context: JsonObject | None, only_fixed: bool = False) -> dict[str, str]:
    """Their digests."""
    return {
        name: str(entry.get(MASKED, entry[DIGEST]))
        for name, entry in _entries(context or {}).items()
        if DIGEST in entry and not name.startswith(_CHANGED)
        if not (only_fixed and entry.keys() != {DIGEST})
    }


def is_closer(one: dict[str, str], other: dict[str, str], asked: dict[str, str]) -> bool:
    """Whether, of the globals that all three have, `one` has more as they are asked for."""
    shared = one.keys() & other.keys() & asked.keys()
    return sum((one[name] == asked[name]) - (other[name] == asked[name]) for name in shared) > 0


def _entries(context: JsonObject) -> dict[str, JsonObject]:
    held = context.get(GLOBALS)
    entries = held.items() if isinstance(held, dict) else ()
    return {name: entry for name, entry in entries if isinstance(entry, dict)}


def _comparable(old: list[Json], new: list[Json]) -> tuple[Json, Json]:
    """The first of each, without the parts that either side leaves out or that have a match."""
    recorded, got = old[0], new[0]
    if NOT_COMPARED in (recorded, got):
        return None, None
    if UNREADABLE in (recorded, got):
        return _UNREAD
    if recorded != got and any(each in new for each in old):
        return None, None
    if isinstance(recorded, dict) and isinstance(got, dict):
        pairs = {name: _comparable(_at(old, name), _at(new, name)) for name in recorded | got}
        return (
            {name: pair[0] for name, pair in pairs.items() if pair[0] is not ...},
            {name: pair[1] for name, pair in pairs.items() if pair[1] is not ...},
        )
    if isinstance(recorded, list) and isinstance(got, list) and len(recorded) == len(got):
        rows = [_comparable(_at(old, at), _at(new, at)) for at in range(len(got))]
        return [one for one, _ in rows], [other for _, other in rows]
    return recorded, got


def _at(values: list[Json], key: str | int) -> list[Json]:
    """`...` stands for a part that a dict lacks."""
    if isinstance(key, str):
        return [each.get(key, ...) for each in values if isinstance(each, dict)]
    return [each[key] for each in values if isinstance(each, list) and len(each) == len(values[0])]
