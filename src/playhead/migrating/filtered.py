"""What a suite's own filters kept out of its cassettes, which its tapes must not hold either."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from urllib.parse import parse_qsl, urlsplit

from playhead.compare.volatile import KINDS
from playhead.importers.captured import Captured
from playhead.model.values import Json

_WORDS = re.compile(r"[\w@.+-]*\w|.", re.DOTALL)
# A filter may blank these only to let them vary, which no setting could do behind a marker.
_VOLATILE = re.compile("|".join(KINDS.values()))


def hidden_values(sent: Captured, filtered: Captured) -> set[str]:
    values = {value.strip() for value in _changed(_data(sent), _data(filtered))}
    return {value for value in values if value and not _VOLATILE.search(value)}


def _data(call: Captured) -> Json:
    text = call.request.body.decode(errors="replace")
    body: Json = dict(parse_qsl(text)) if "urlencoded" in call.request.content_type else None
    with suppress(ValueError, RecursionError):
        body = json.loads(text)
    return [dict(parse_qsl(urlsplit(call.url).query)) if "://" in call.url else None, body]


def _changed(sent: Json, kept: Json) -> Iterator[str]:
    """A whole URL, body or list that is gone was left out for its size, or to match anything."""
    match sent, kept:
        case dict(), dict():
            for name in sent.keys() - {"model"}:
                yield from _changed(sent[name], kept.get(name))
        case list(), list() if len(sent) == len(kept):
            for pair in zip(sent, kept, strict=True):
                yield from _changed(*pair)
        case str(), None:
            yield sent
        case str(), str() if sent != kept:
            words = _WORDS.findall(sent)
            changes = SequenceMatcher(None, words, _WORDS.findall(kept)).get_opcodes()
            yield from ("".join(words[a:b]) for kind, a, b, _, _ in changes if kind != "equal")
