"""Finding a secret in bytes: escaped, encoded, or split across the deltas of a stream."""

import json
import re
import sys
from base64 import b64encode, urlsafe_b64encode
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

# No stream sends these in pieces, and most repeat them in each event.
_WHOLE_FIELDS = (
    b"id type object model obfuscation item_id role service_tier system_fingerprint modality"
    b" modelVersion responseId"
)
# It starts at the colon, since a search for one byte is several times quicker.
STREAM_FIELD = re.compile(
    rb':(?:(?=\s*+")%b\s*+"([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)"|(?<=index":) ?(\d+))'
    % b"".join(rb'(?<!"%b":)' % name for name in _WHOLE_FIELDS.split())
)
_ESCAPED = re.compile(rb"[bfnrt]|u[0-9a-fA-F]{4}")
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_PLAIN = {'"': r'\\++"', "/": r"\\*+/", "\\": r"(?:\\\\){1,4}", " ": "[ +]"}
_BLOCK = 8
SHORTEST_PART = 8
_MUCH_BYTES = 16 * 1024
_LONG_WORD = b"a" * (2 * _BLOCK - 1)
_LONG_WORDS = re.compile(_LONG_WORD + b"a*+")
_WORDS_AS_A = re.sub(rb"[^a]", b" ", re.sub(rb"[\w-]", b"a", bytes(range(256))))
ENCODED = re.compile(rb"[\w+/-]{4096}")
NEEDS_ESCAPING = re.compile(r'["\\\x00-\x1f\ud800-\udfff]')
_SIGN = re.compile(r"[^A-Za-z0-9]")

VALUE = "\0"
"""Stands for the value in a secret's `place`."""

Span = tuple[int, int]
Cut = tuple[int, int, bytes]


class Secret(NamedTuple):
    number: int
    source: str
    value: str
    place: str = ""
    """If the value is a secret only in some places: a pattern that looks around `VALUE`."""
    quote: bytes = b""
    """For a JSON number: what goes around its marker, escaped as deeply as that JSON is."""

    @property
    def anywhere(self) -> bool:
        return not self.place


Found = tuple[int, int, Secret]


def head_of(secret: Secret) -> bytes:
    """The shortest start of a secret that is masked where an answer was cut short."""
    return secret.value.encode()[:SHORTEST_PART]


def literal_of(value: str) -> bytes:
    """A part that no escaping changes. Data without it needs no search by pattern."""
    longest: str = max(re.findall(r"[A-Za-z0-9]*", value), key=len)
    return longest.encode()


def is_long(literal: bytes) -> bool:
    """It can only be part of one of the `long_words`."""
    return len(literal) >= len(_LONG_WORD)


def blocks_of(literal: bytes) -> list[int]:
    """Wherever a long literal lies, one of these is among the `blocks_in` the data."""
    shifts = range(_BLOCK if is_long(literal) else 0)
    return [int.from_bytes(literal[at : at + _BLOCK], sys.byteorder) for at in shifts]


def starts(part: bytes, data: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(part, at + 1)) >= 0:
        yield at


def spans(secret: Secret, data: bytes, as_it_is: bool = False) -> Iterator[Found]:
    """Of its value. With `as_it_is`, also where signs that JSON would escape are not escaped."""
    yield from ((*found.span(), secret) for found in pattern_of(secret.value).finditer(data))
    if as_it_is and secret.anywhere and NEEDS_ESCAPING.search(secret.value):
        plain = secret.value.encode()
        yield from ((at, at + len(plain), secret) for at in starts(plain, data))


def to_mask(found: list[Found], data: bytes) -> list[Found]:
    """Those that stand in their place. Of two that overlap the longer, or a part would stay."""
    kept, taken = [], bytearray(len(data) if found else 0)
    found.sort(key=lambda it: (-len(it[2].value), it[2].number, not it[2].quote, it[0], -it[1]))
    for start, end, secret in found:
        if taken.find(1, start, end) < 0 and (
            secret.anywhere or _place(secret.place, end - start).match(data, start)
        ):
            taken[start:end] = b"\1" * (end - start)
            kept.append((_after_escape(data, start, end), end, secret))
    return kept


@lru_cache(maxsize=1024)
def _place(place: str, length: int) -> re.Pattern[bytes]:
    return re.compile(place.replace(VALUE, f"(?s:.{{{length}}})").encode())


def _after_escape(data: bytes, start: int, end: int) -> int:
    # A match can start inside an escape, as at the n of \n. Half an escape is not JSON.
    before = start
    while data[before - 1 : before] == b"\\":
        before -= 1
    escape = _ESCAPED.match(data, start, end) if (start - before) % 2 else None
    return escape.end() if escape else start


def is_encoded(data: bytes) -> bool:
    """Such as an image. It is nearly all long words, so picking them only takes time."""
    return len(data) > _MUCH_BYTES and bool(ENCODED.match(data, len(data) // 2))


def long_words(data: bytes) -> bytes:
    """The few stretches that could be a key, each with the byte before it, such as a backslash."""
    if is_encoded(data):
        return data
    shape = data.translate(_WORDS_AS_A)
    # A stream has the same ids in every event.
    words = {data[(it.start() or 1) - 1 : it.end()]: None for it in _LONG_WORDS.finditer(shape)}
    return b"".join(words)


def blocks_in(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) - len(data) % _BLOCK].cast("Q")


def spellings(value: str) -> str:
    """A pattern for `value` as it is, percent-encoded, or escaped in any layers of JSON."""
    # Tried at each of many backslashes in a row, an escape would take quadratic time.
    opening = "" if value[0].isascii() and value[0].isalnum() else r"(?!(?<=\\)\\{64})"
    return opening + _SIGN.sub(lambda sign: _spellings(sign[0]), value)


def pattern_of(value: str) -> re.Pattern[bytes]:
    return re.compile(spellings(value).encode())


def unescaped_forms(text: str) -> list[str]:
    """`text` as it is, and with percent-encoding or JSON escapes undone."""
    forms = [text, unquote(text), unquote_plus(text)]
    with suppress(ValueError):
        while "\\" in text:
            forms.append(text := json.loads(f'"{text}"'))
    return list(dict.fromkeys(forms))


def base64_forms(value: str) -> list[str]:
    """The characters that `value` alone decides, at each of its three places in base64."""
    data = value.encode()
    forms = (
        encode(bytes(shift) + data)[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6].decode()
        for shift in range(3)
        for encode in (b64encode, urlsafe_b64encode)
    )
    return list(dict.fromkeys(forms))


@lru_cache(maxsize=256)
def _spellings(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    units = char.encode("utf-16-be").hex(":", 2).split(":")
    escaped = "".join(rf"\\++u(?i:{unit})" for unit in units)
    quoted = "".join(f"%(?:25)?(?i:{byte:02x})" for byte in char.encode())
    if char in _SHORT_ESCAPES:
        plain = rf"\\++{_SHORT_ESCAPES[char]}"
    else:
        # A bare quote would be JSON's own, and must stay.
        plain = _PLAIN.get(char, re.escape(char))
    return f"(?:{escaped}|{quoted}|{plain})"


def delta_spans(body: bytes) -> list[list[Span]]:
    """Where the pieces of each streamed string lie. Indexes keep parallel tool calls apart."""
    strings: defaultdict[tuple[bytes, int], list[Span]] = defaultdict(list)
    indexes, line_end = 0, -1
    pending: list[tuple[bytes, Span]] = []
    # A line is filed when the next one has a field, so one is added after the last.
    for found in STREAM_FIELD.finditer(body + b'\n:""'):
        if (at := found.start()) > line_end:
            for name, span in pending:
                strings[name, indexes].append(span)
            indexes, pending, line_end = 0, [], body.find(b"\n", at) % (len(body) + 1)
        if found.lastindex == 1:
            pending.append((body[body.rfind(b'"', 0, at - 2) : at], found.span(1)))
        else:
            indexes = hash((indexes, found[2]))
    return [spans for spans in strings.values() if len(spans) > 1]


def joined(body: bytes, spans: list[Span]) -> bytes:
    return b"".join([body[start:end] for start, end in spans])


def cuts_in(cuts: list[Cut], spans: list[Span]) -> Iterator[Cut]:
    """What to replace for `cuts` in the joined `spans`. Each marker goes in the first piece."""
    offsets = list(accumulate((end - start for start, end in spans if cuts), initial=0))
    for start, end, marker in cuts:
        first = bisect_right(offsets, start) - 1
        for piece in range(first, bisect_right(offsets, end - 1)):
            yield (
                spans[piece][0] + max(start - offsets[piece], 0),
                spans[piece][0] + min(end, offsets[piece + 1]) - offsets[piece],
                marker if piece == first else b"",
            )


def with_cuts(body: bytes, cuts: list[Cut]) -> bytes:
    if not cuts:
        return body
    pieces, at = [], 0
    for start, end, replacement in sorted(cuts, key=lambda cut: (cut[0], -cut[1])):
        pieces += [body[at:start], replacement if start >= at else b""]
        at = max(at, end)
    return b"".join([*pieces, body[at:]])
