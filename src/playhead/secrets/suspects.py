"""Keeps a secret that has changed, and that no variable holds, out of what a difference shows."""

import re
from collections import Counter
from collections.abc import Callable

from playhead.secrets import rules
from playhead.secrets.markers import (
    FOUND,
    MARKER,
    MARKER_START,
    MARKERS,
    SHOWN,
    Marker,
    without_number_quotes,
)

_WORD_OR_MARKER = re.compile(f"{MARKER}|{rules.TOKEN.pattern}", re.ASCII)
_NEAREST_WORD = re.compile(r"\W{0,8}\w{0,24}")
# A longer value needs no place to be suspected.
_LONGEST_IN_PLACE = 512
# Each takes a search of the text.
_MOST_PLACES = 64


def hide_suspects(
    recorded: str,
    got: str,
    note: Callable[[str, str], None] | None = None,
    matches: Callable[[str, str], bool] | None = None,
) -> str:
    """The masked `got`, without what may be a secret whose marker only `recorded` has.

    That is whatever stands in the marker's place. Where the words around a marker have changed too,
    any new word that could be a secret counts. `note` is given a source and each such value.
    The first value in a place that `matches` refuses is shown as another value for its source.
    """
    recorded = without_number_quotes(recorded)
    markers = Counter(MARKERS.findall(recorded))
    if not markers or not (lacked := markers - Counter(MARKERS.findall(got))):
        return got
    pieces: list[str] = []
    at, changed = 0, None
    for start, end, held in _places(recorded, got, lacked):
        value = got[start:end]
        if matches and changed is None and not matches(held, value):
            changed = len(pieces) // 2, held
        if note:
            note(FOUND + Marker.read(held).source, value)
        pieces += got[at:start], held
        at = end
    pieces.append(got[at:])
    # A secret may also have moved, and left an ordinary word in its place.
    moved = lacked - Counter(pieces[1::2]) or lacked
    # A password's rule takes the most words.
    held = min(moved, key=lambda each: rules.shortest_for(Marker.read(each).source))
    hide = _word_hider(recorded, held, note)
    pieces[::2] = [_WORD_OR_MARKER.sub(hide, piece) for piece in pieces[::2]]
    if changed:
        pieces[2 * changed[0] + 1] = another_value(changed[1])
    return "".join(pieces)


def shown_values(recorded: str, got: str) -> list[tuple[str, str]]:
    """Each marker of a credential that only a model call showed, with what `got` has there."""
    if MARKER_START + SHOWN not in recorded:
        return []
    shown = Counter(m for m in MARKERS.findall(recorded) if m.startswith(MARKER_START + SHOWN))
    return [(held, got[start:end]) for start, end, held in _places(recorded, got, shown)]


def another_value(held: str) -> str:
    return f"[another-value-for:{Marker.read(held).source}]"


def _places(recorded: str, got: str, lacked: Counter[str]) -> list[tuple[int, int, str]]:
    """In order, each span of `got` that has the neighbours of a lacked marker, and that marker."""
    parts = MARKERS.split(recorded)
    places: list[tuple[int, int, str]] = []
    for index in [i for i in range(1, len(parts), 2) if parts[i] in lacked][:_MOST_PLACES]:
        before, held, after = parts[index - 1 : index + 2]
        lead, tail = _nearest_word(before[::-1])[::-1], _nearest_word(after)
        start = re.escape(lead) or r"\A"
        end = re.escape(tail) or r"\Z"
        value = rf"\S{{1,{_LONGEST_IN_PLACE}}}?(?={end})"
        # What follows a label is its value, whatever comes after that.
        if lead.endswith(("'", '"')):
            value += rf"|[^\n{lead[-1]}]{{1,{_LONGEST_IN_PLACE}}}(?={lead[-1]})"
        elif lead.rstrip().endswith(("=", ":")):
            value += f"|{rules.TOKEN.pattern}"
        for found in re.compile(f"{start}({value})").finditer(got):
            is_marker = MARKER_START in got[found.start(1) : found.end(1) + len(MARKER_START) - 1]
            is_free = all(b <= found.start(1) or found.end(1) <= a for a, b, _ in places)
            if is_free and not is_marker and found[0] + tail not in recorded:
                places.append((*found.span(1), held))
                break
    return sorted(places)


def _nearest_word(text: str) -> str:
    """With the signs and spaces that come before it."""
    found = _NEAREST_WORD.match(text)
    assert found is not None
    return found[0]


def _word_hider(
    recorded: str, held: str, note: Callable[[str, str], None] | None
) -> Callable[[re.Match[str]], str]:
    before, _, after = recorded.partition(held)
    source = Marker.read(held).source
    # As in `token=`, the words next to a secret may be of its own characters.
    lead, tail = (
        found[0] if (found := rules.TOKEN.match(s)) else "" for s in (before[::-1], after)
    )
    known = set(_WORD_OR_MARKER.findall(recorded))

    def hidden(word: re.Match[str]) -> str:
        value = word[0].removeprefix(lead[::-1]).removesuffix(tail)
        if word[0] in known or not rules.worth_searching(value, rules.shortest_for(source)):
            return word[0]
        if note:
            note(FOUND + source, value)
        return word[0].replace(value, held)

    return hidden
