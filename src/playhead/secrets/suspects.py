"""Keeps a secret that has changed, and that no variable holds, out of what a difference shows."""

import re
from collections import Counter
from collections.abc import Callable

from playhead.secrets import rules
from playhead.secrets.markers import FOUND, MARKER, MARKERS, Marker

_WORD_OR_MARKER = re.compile(f"{MARKER}|{rules.TOKEN.pattern}", re.ASCII)


def hide_suspects(recorded: str, got: str, note: Callable[[str, str], None] | None = None) -> str:
    """The masked `got`, without what may be a secret whose marker only `recorded` has.

    Where the words around a marker have changed too, its place no longer tells the secret, so any
    new word that could be one counts. `note` is given a source and each such word.
    """
    markers = Counter(MARKERS.findall(recorded))
    if not markers or not (lacked := markers - Counter(MARKERS.findall(got))):
        return got
    before, held, after = recorded.partition(next(iter(lacked)))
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

    return _WORD_OR_MARKER.sub(hidden, got)
