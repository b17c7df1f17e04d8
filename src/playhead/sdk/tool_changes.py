"""What marked tools have changed in the program's data, and that data with the changes undone.

No tool runs in a replay, so the undone data is what a replay will find.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from operator import is_
from typing import Any

from playhead.sdk.own_source import own_source

Parts = dict[Any, Any]
"""Of one object, by key or attribute."""
Changes = Mapping[Any, tuple[Any, Any]]
"""By part: what it would be without the tools, and what they left."""

_ABSENT = object()
_BY_VALUE = (str, bytes, int, float, range)

# By id. Holding each object keeps its id from passing to another.
changed: dict[int, tuple[object, Changes]] = {}


class Items(list[Any]):
    """The items of a list or queue at one moment."""


class Members(Items):
    """Those of a set."""


def items_of(collection: Iterable[object]) -> Items:
    return (Members if issubclass(type(collection), set) else Items)(collection)


def are_same(before: Collection[object], now: Collection[object]) -> bool:
    return len(before) == len(now) and all(map(is_, before, now))


def changes_in(holder: object) -> Changes:
    return changed.get(id(holder), (None, {}))[1]


def undone(parts: Parts, changes: Changes) -> Parts:
    """What other code has put there since stays."""
    parts = dict(parts)
    for name, (before, left) in changes.items():
        now = parts.get(name, _ABSENT)
        if _is_same(left, now):
            parts[name] = before
        elif all(map(_is_items, (now, before, left))):
            parts[name] = type(now)(_undone_items(now, before, left))
        elif _is_tally(name, now, before, left):
            parts[name] = now - left + before
    return {name: part for name, part in parts.items() if part is not _ABSENT}


def note_change(holder: object, earlier: Changes, before: Parts, now: Parts) -> bool:
    """Whether it is news. `earlier` are the changes that were known when `before` was read."""
    if are_same(before, now) and are_same(before.values(), now.values()):
        return False
    origin, known = undone(before, earlier), changes_in(holder)
    changes = dict(known)
    for name in origin | before | now:
        changes[name] = pair = origin.get(name, _ABSENT), now.get(name, _ABSENT)
        if _is_same(*pair):
            del changes[name]
    changed[id(holder)] = holder, changes
    if not changes:
        del changed[id(holder)]
    return changes.keys() != known.keys() or not all(
        _is_same(known[name][1], left) for name, (_, left) in changes.items()
    )


def _is_tally(name: object, *values: object) -> bool:
    """Such as a count of tokens, to which both a tool and other code add."""
    is_number = {*map(type, values)} <= {int, float}
    return is_number and type(name) is str and name != "" and own_source().is_tally(name)


def _undone_items(now: Items, before: Items, left: Items) -> list[Any]:
    if are_same(left, now[: len(left)]):
        return before + now[len(left) :]
    if type(now) is Members and (members := set(left)) <= set(now):
        return [*{*before, *(set(now) - members)}]
    added, kept = Counter(map(id, left)) - Counter(map(id, before)), []
    for each in reversed(now):
        added[id(each)] -= 1
        if added[id(each)] < 0:
            kept.append(each)
    return kept[::-1]


def _is_same(before: Any, now: Any) -> bool:
    # Some parts are made anew at each reading.
    if type(before) is type(now) and (type(now) is tuple or _is_items(now)):
        return are_same(before, now) or (
            len(before) == len(now) and all(map(_is_same, before, now))
        )
    is_scalar = type(before) is type(now) and issubclass(type(now), _BY_VALUE)
    return before is now or (is_scalar and before == now)


def _is_items(value: object) -> bool:
    return issubclass(type(value), Items)
