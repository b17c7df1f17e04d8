"""Changes one JSON value wherever it stands in an input. Most changes of bytes only break it."""

import json
import random
import re
from contextlib import suppress

from tests.support.shapes import ODD_VALUES

_ODD = [*map(json.dumps, ODD_VALUES), "1e999", str(2**53), str(2**63), '"\\ud800"', '"[x"']
_ODD += ['"[playhead-lost]"', '"[playhead-secret:KEY]"', '"//["', "[" * 199 + "]" * 199]
_BEFORE_VALUE = re.compile(r'(?<!\\)": ?|[\[,] ?(?=[\[{\d])')
_decode_at = json.JSONDecoder().raw_decode


def mutated(data, seed):
    text = data.decode(errors="surrogateescape")
    with suppress(RecursionError):
        text = _changed(text, random.Random(seed))
    return text.encode(errors="replace")


def _changed(text, chance):
    places = [found.end() for found in _BEFORE_VALUE.finditer(text)]
    try:
        start, other = chance.choice(places), chance.choice(places)
        (value, end), (_, other_end) = _decode_at(text, start), _decode_at(text, other)
    except (IndexError, ValueError, RecursionError):
        return text
    if isinstance(value, str) and "{" in value and chance.random() < 0.9:
        new = json.dumps(_changed(value, chance))
    elif value and isinstance(value, dict) and chance.random() < 0.5:
        del value[chance.choice(list(value))]
        new = json.dumps(value)
    elif value and isinstance(value, list) and chance.random() < 0.5:
        new = json.dumps(chance.choices(value, k=chance.randint(1, len(value) + 1)))
    else:
        new = text[other:other_end] if chance.random() < 0.3 else chance.choice(_ODD)
    return text[:start] + new + text[end:]
