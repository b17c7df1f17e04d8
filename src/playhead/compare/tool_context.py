"""Comparing the data that a marked tool can read beside its arguments."""

from typing import TYPE_CHECKING

from playhead.model.values import Json, JsonObject, encode
from playhead.secrets.markers import MARKER_START, MARKERS, slow_digest
from playhead.secrets.markers import NOT_COMPARED as NOT_COMPARED

if TYPE_CHECKING:
    from playhead.secrets.masker import Masker

UNREADABLE = "[could not be read]"
"""Stands for data that raised an error. It equals nothing, not even itself."""
_UNREAD = "data to compare", UNREADABLE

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
TEXT = "text"
"""It may hold a token, under any name. Never stored, nor sent to a server."""
MASKED = "masked"
"""A digest of its text with markers, which is how a replayed login leaves it."""
FOREIGN = "foreign"
"""It holds a marker from an earlier replay, whose secret this recording may not have known."""
MISSING = "missing"
"""A variable that the tool cannot run without is unset. A replay needs no value for it."""


def with_tokens_masked(context: JsonObject | None, masker: "Masker") -> JsonObject | None:
    """Only a session knows which values are secrets, and that a replay has markers for them."""
    entries = _entries(context or {})
    if context is None or not entries:
        return context
    return context | {GLOBALS: {name: _masked(entry, masker) for name, entry in entries.items()}}


def without_global_values(context: JsonObject, masker: "Masker") -> JsonObject:
    """For a server. Of a text it gets the markers alone, to tell which of them it gave out."""
    entries = {}
    for name, entry in _entries(context).items():
        entries[name] = sent = _masked(entry, masker)
        sent.pop(FOREIGN, None)
        if markers := MARKERS.findall(entry.get(TEXT, "")):
            sent[TEXT] = " ".join(markers)
    return context | {GLOBALS: masker.hide_credentials(entries)} if entries else context


def _masked(entry: JsonObject, masker: "Masker") -> JsonObject:
    entry = dict(entry)
    text = str(entry.pop(TEXT, ""))
    if text and MARKER_START in (masked := masker.mask_text(text)):
        entry.setdefault(MASKED, slow_digest("password.masked", masked))
        if not masker.unrestored.keys() >= {*masker.lacking(encode(text))}:
            entry[FOREIGN] = True
    return entry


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
    if UNREADABLE in (old.get(DIGEST), new.get(DIGEST)):
        return _UNREAD
    if MISSING in new or any(old[each] == new[each] for each in both & {DIGEST, MASKED}):
        return None
    if WORDS not in both:
        if CREDENTIAL in both:
            return old[CREDENTIAL], new[CREDENTIAL]
        if VARIES in both and (old[VARIES] == new[VARIES] or "" in (old[VARIES], new[VARIES])):
            return None
    if MASKED not in both and FOREIGN in old | new:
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
        if DIGEST in entry and not (only_fixed and entry.keys() != {DIGEST})
    }


def leaves_out(recorded: JsonObject | None, got: JsonObject | None) -> bool:
    if recorded is None or got is None:
        return False
    lacks_global = not _entries(got).keys() <= _entries(recorded).keys()
    return lacks_global or NOT_COMPARED.encode() in encode(recorded)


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
    if UNREADABLE in (recorded, got):
        return _UNREAD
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
