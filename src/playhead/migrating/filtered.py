"""What a suite's own filters kept out of its cassettes, which its tapes must not hold either."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from urllib.parse import parse_qsl, unquote, urlsplit

from playhead.compare.volatile import KINDS
from playhead.importers.captured import Captured
from playhead.model.values import Json

_WORDS = re.compile(r"[\w@.+-]*\w|.", re.DOTALL)
# A filter may blank these only to let them vary, which no setting could do behind a marker.
_VOLATILE = re.compile("|".join(KINDS.values()))
_MODEL_IN_PATH = re.compile(r"/(models?|deployments)/[^/]*")
# A tape is read by these, so they stay where a filter has taken an object that holds them.
_KEYWORD = re.compile(r"[a-z_]+|[A-Z_]+|[a-z]+/[\w.+-]+")
_SCHEMAS = {"tools", "functions", "toolConfig", "response_format"}
# One that is gone whole was left out for its size, or to match anything, as is a URL or a body.
_CONVERSATIONS = {"messages", "input", "contents"}
# Comparing two texts word by word takes quadratic time.
_LONGEST_TEXT = 64 * 1024


def hidden_values(sent: Captured, filtered: Captured) -> set[str]:
    pairs = zip(_data(sent), _data(filtered), strict=True)
    changed = (value for ours, kept in pairs if kept is not None for value in _changed(ours, kept))
    return {value for value in map(str.strip, changed) if value and not _VOLATILE.search(value)}


def unfiltered(recorded: bytes, sent: bytes, filtered: bytes) -> bytes:
    """The recorded body with what the filters took from the sent one, even if it is stale.

    The tape then has a marker there, so accepting its drift does not write the value.
    """
    if recorded == filtered:
        return sent
    try:
        old, new, kept = map(json.loads, (recorded, sent, filtered))
        merged = _merged(old, new, kept)
    except (ValueError, RecursionError):
        return recorded
    if merged == old:
        return recorded
    return sent if merged == new else json.dumps(merged).encode()


def _data(call: Captured) -> list[Json]:
    """Its path, its query and its body. None is for one that cannot be compared."""
    text, kind = call.request.body.decode(errors="replace"), call.request.content_type
    is_text = len(text) < _LONGEST_TEXT and "\ufffd" not in text and "multipart" not in kind
    body: Json = dict(parse_qsl(text)) if "urlencoded" in kind else (is_text and text) or None
    with suppress(ValueError, RecursionError):
        body = json.loads(text)
    if "://" not in call.url:
        return [None, None, body]
    url = urlsplit(call.url)
    path = [*map(unquote, _MODEL_IN_PATH.sub("", url.path).split("/"))]
    return [path, dict(parse_qsl(url.query)), body]


def _changed(sent: Json, kept: Json, is_top: bool = True, in_schema: bool = False) -> Iterator[str]:
    match sent, kept:
        case dict(), dict():
            for name in sent.keys() - {"model"}:
                if kept.get(name) or not (is_top and name in _CONVERSATIONS):
                    is_schema = in_schema or (is_top and name in _SCHEMAS)
                    yield from _changed(sent[name], kept.get(name), False, is_schema)
        case list(), list() if len(sent) == len(kept):
            for ours, theirs in zip(sent, kept, strict=True):
                yield from _changed(ours, theirs, False, in_schema)
        case str(), None:
            yield sent
        case str(), str() if sent != kept and not (is_top and len(_WORDS.findall(kept)) < 8):
            yield from (hidden for hidden, _ in _replacements(sent, kept))
        case dict() | list(), _ if not (is_top or in_schema):
            gone = {*_texts(sent)} - {*_texts(kept)}
            yield from (text for text in gone if not _KEYWORD.fullmatch(text))


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _replacements(sent: str, kept: str) -> Iterator[tuple[str, str]]:
    """Each piece that a filter took from a text, and what it put there."""
    words, others = _WORDS.findall(sent), _WORDS.findall(kept)
    for kind, a, b, c, d in SequenceMatcher(None, words, others).get_opcodes():
        if kind != "equal":
            yield "".join(words[a:b]), "".join(others[c:d])


def _merged(old: Json, sent: Json, kept: Json) -> Json:
    if sent == kept or old == kept:
        return old if sent == kept else sent
    match old, sent, kept:
        case dict(), dict(), dict():
            removed = {name: sent[name] for name in sent if name not in kept and name not in old}
            both = sent.keys() & kept.keys()
            return {
                name: _merged(inner, sent[name], kept[name]) if name in both else inner
                for name, inner in old.items()
            } | removed
        case list(), list(), list() if len(sent) == len(kept):
            return [*map(_merged, old, sent, kept), *old[len(sent) :]]
        case str(), str(), str():
            for hidden, stand_in in _replacements(sent, kept):
                old = old.replace(stand_in, hidden, 1) if stand_in.strip() else old
    return old
