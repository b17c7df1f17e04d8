"""Finds the values of markers that no variable holds, in a text that has changed around them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import islice

from playhead.model.values import Json, encode, parse
from playhead.secrets.markers import (
    FOUND,
    MARKER_START,
    MARKERS,
    SHOWN,
    Marker,
    check_value,
    field_of,
    is_guessable,
    source_name,
)
from playhead.secrets.masker import Masker
from playhead.secrets.shown_fields import credentials_in

# Each takes a slow hash.
_MOST_GUESSES = 16
_LABEL = re.compile(r"\W{0,8}\w{1,24}")


def lacks_shown(masker: Masker, recorded: Json) -> bool:
    """Whether a tool's result showed a credential that this masker cannot yet give back."""
    return not all(map(masker.given_back, _shown_markers(recorded)))


def _shown_markers(recorded: Json) -> list[Marker]:
    if (MARKER_START + SHOWN).encode() not in (masked := encode(recorded)):
        return []
    held = {Marker.read(each) for each in MARKERS.findall(masked.decode())}
    return [each for each in held if each.source.startswith(SHOWN)]


def find_in_result(masker: Masker, recorded: Json, got: Json) -> None:
    """For a tool's result that is not compared. A token that is new takes the old one's place."""
    if not lacks_shown(masker, recorded):
        return
    shown = credentials_in(parse(encode(got)))
    for source, markers in _by_source(_shown_markers(recorded)).items():
        values = [value for value, name in shown.items() if source_name(name) == field_of(source)]
        _prove(masker, source, markers, values)
        known = {masker.given_back(each) for each in markers}
        lacking = [each for each in markers if not masker.given_back(each)]
        if len(new := [value for value in values if value not in known]) == len(lacking) == 1:
            _give_back(masker, lacking[0], new[0])


def find_in_files(
    masker: Masker, files: Iterable[bytes], lines_with: Callable[[Collection[str]], str]
) -> None:
    """A value is looked for after its field's name, and after the word before its marker."""
    labels: defaultdict[str, set[str]] = defaultdict(set)
    held = set()
    for data in files:
        parts = MARKERS.split(masker.restored(data).decode(errors="replace"))
        for before, each in zip(parts[::2], map(Marker.read, parts[1::2]), strict=False):
            if each.source.startswith(FOUND):
                held.add(each)
                word = _LABEL.match(before[-32:].rpartition("\n")[2][::-1])
                labels[each.source] |= {field_of(each.source), *([word[0][::-1]] if word else [])}
    lines = lines_with({label for each in labels.values() for label in each}) if held else ""
    for source, markers in _by_source(held).items():
        # The longest label is the likeliest to be followed by nothing else.
        ordered = sorted(labels[source], key=len, reverse=True)
        values = (value for label in ordered for value in _after(label, lines))
        _prove(masker, source, markers, dict.fromkeys(values))


def _after(label: str, text: str) -> Iterable[str]:
    """What is quoted there, or stands up to a space, or up to the sign that ends it in a URL."""
    start = re.escape(label) + r"""["']? *(?:[:=] *["']?)?(?:Bearer |Basic )?"""
    for ends in ("\"'", "\"'@&,;)"):
        yield from re.findall(rf"{start}([^\s{ends}]{{8,}})", text)


def _prove(masker: Masker, source: str, markers: list[Marker], values: Collection[str]) -> None:
    lacking = {each.check: each for each in markers if not masker.given_back(each)}
    slow = (value for value in values if is_guessable(source, value))
    quick = (value for value in values if not is_guessable(source, value))
    for value in [*quick, *islice(slow, _MOST_GUESSES)]:
        if lacking and (held := lacking.pop(check_value(source, value), None)):
            _give_back(masker, held, value)


def _give_back(masker: Masker, held: Marker, value: str) -> None:
    masker.learn_if_new(held.source, value)
    masker.give_back(str(held), value)


def _by_source(markers: Iterable[Marker]) -> dict[str, list[Marker]]:
    grouped = defaultdict(list)
    for each in markers:
        grouped[each.source].append(each)
    return grouped
