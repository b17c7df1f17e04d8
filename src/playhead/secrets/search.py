"""Finding a secret in bytes: escaped, encoded, or split across the deltas of a stream."""

import json
import re
import sys
from base64 import b64encode, urlsafe_b64encode
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain, takewhile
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
_SHORTEST_PART = 8
# Past this many, one pass over the data is quicker than a search for each short secret.
_MANY_SHORT = 64
_MUCH_BYTES = 16 * 1024
_LONG_WORD = b"a" * (2 * _BLOCK - 1)
_LONG_WORDS = re.compile(_LONG_WORD + b"a*+")
_WORDS_AS_A = re.sub(rb"[^a]", b" ", re.sub(rb"[\w-]", b"a", bytes(range(256))))
ENCODED = re.compile(rb"[\w+/-]{4096}")
_SIGN = re.compile(r"[^A-Za-z0-9]")

Span = tuple[int, int]


class Secret(NamedTuple):
    number: int
    source: str
    value: str
    literal: bytes
    """A part that no escaping changes. Data without it needs no search by pattern."""
    pattern: bytes
    anywhere: bool
    """Otherwise the value is a secret only after the text that `pattern` looks behind for."""
    blocks: tuple[int, ...]
    """Wherever a long literal lies, one of these is a whole block of the data."""
    quote: bytes = b""
    """For a JSON number: what goes around its marker, escaped as deeply as that JSON is."""

    @classmethod
    def of(
        cls, number: int, source: str, value: str, labels: Sequence[str] = (), in_login: bool = True
    ) -> "Secret":
        """With `labels`, it is a secret only after one of them, or `in_login` of a URL."""
        literal = literal_of(value)
        pattern = _in_place(value, labels, in_login) if labels else spellings(value)
        starts = range(_BLOCK if len(literal) >= len(_LONG_WORD) else 0)
        blocks = tuple([int.from_bytes(literal[at : at + _BLOCK], sys.byteorder) for at in starts])
        return cls(number, source, value, literal, pattern.encode(), not labels, blocks)


def head_of(secret: Secret) -> bytes:
    """The shortest start of a secret that is masked where an answer was cut short."""
    return secret.value.encode()[:_SHORTEST_PART]


def literal_of(value: str) -> bytes:
    longest: str = max(re.findall(r"[A-Za-z0-9]*", value), key=len)
    return longest.encode()


class SecretIndex:
    """Picks the secrets that some bytes may hold, in one pass however many keys there are."""

    def __init__(self) -> None:
        self.all: list[Secret] = []
        self._short: list[Secret] = []
        self._by_gram: dict[int, list[Secret]] = {}
        """Has every four bytes in a row of the other short literals, and each secret under one."""
        self._by_block: defaultdict[int, list[Secret]] = defaultdict(list)

    def add(self, secret: Secret) -> None:
        self.all.append(secret)
        for block in secret.blocks:
            self._by_block[block].append(secret)
        if secret.blocks:
            return
        if len(self._short) < _MANY_SHORT or len(secret.literal) < 4:
            self._short.append(secret)
        else:
            shelves = [self._by_gram.setdefault(gram, []) for gram in _four_grams(secret.literal)]
            min(shelves, key=len).append(secret)

    def since(self, number: int) -> Iterator[Secret]:
        return takewhile(lambda secret: secret.number >= number, reversed(self.all))

    def within(self, data: bytes, words: bytes, since: int = 0) -> list[Secret]:
        """`words` are the data's `long_words`.

        The longest come first: if a secret contained another, part of it would stay.
        """
        blocks = self._by_block.keys() & _blocks(words) if words and self._by_block else ()
        likely = {secret for block in blocks for secret in self._by_block[block]}
        short = [*self._short, *self._other_short(data)] if self._by_gram else self._short
        found = [s for s in (*short, *likely) if s.number >= since and s.literal in data]
        return sorted(found, key=lambda secret: (-len(secret.value), secret.number))

    def _other_short(self, data: bytes) -> list[Secret]:
        """Leaves out those whose literal has four bytes in a row that `data` lacks."""
        grams = self._by_gram.keys() & _four_grams(data)
        likely = [secret for gram in grams for secret in self._by_gram[gram]]
        if len(data) <= _MUCH_BYTES:
            return likely
        return [secret for secret in likely if grams.issuperset(_four_grams(secret.literal))]


def _four_grams(data: bytes) -> Iterator[int]:
    rests = (memoryview(data)[start:] for start in range(min(4, len(data))))
    return chain.from_iterable(rest[: len(rest) - len(rest) % 4].cast("I") for rest in rests)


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


def _blocks(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) - len(data) % _BLOCK].cast("Q")


def spellings(value: str) -> str:
    """A pattern for `value` as it is, percent-encoded, or escaped in any layers of JSON."""
    # Tried at each of many backslashes in a row, an escape would take quadratic time.
    opening = "" if value[0].isascii() and value[0].isalnum() else r"(?!(?<=\\)\\{64})"
    return opening + _SIGN.sub(lambda sign: _spellings(sign[0]), value)


def unescaped_forms(text: str) -> list[str]:
    """`text` as it is, and with percent-encoding or JSON escapes undone."""
    forms = [text, unquote(text), unquote_plus(text)]
    with suppress(ValueError):
        while "\\" in text:
            forms.append(text := json.loads(f'"{text}"'))
    return list(dict.fromkeys(forms))


def _in_place(value: str, labels: Sequence[str], in_login: bool) -> str:
    # A pattern that starts with a literal is searched for many times faster.
    first = value[0] if value[0].isascii() and value[0].isalnum() else ""
    rest = "".join(map(_spellings, value[1:])) if first else spellings(value)
    labelled = "|".join(f"(?<={re.escape(label)}{first})" for label in labels)
    login = f"(?<=:{first}){rest}(?=@)|" if in_login else ""
    ends = f"(?:{login}(?i:{labelled}){rest}(?![A-Za-z0-9]))"
    return f"{first}(?={rest}){ends}"


def base64_forms(value: str) -> list[str]:
    """The characters that `value` alone decides, at each of its three places in base64."""
    data = value.encode()
    forms = (
        encode(bytes(shift) + data)[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6].decode()
        for shift in range(3)
        for encode in (b64encode, urlsafe_b64encode)
    )
    return list(dict.fromkeys(forms))


def replace(secret: Secret, data: bytes, marker: Callable[[], bytes]) -> bytes:
    return re.sub(secret.pattern, lambda found: _whole_escapes(marker(), found), data)


def _whole_escapes(marker: bytes, found: re.Match[bytes]) -> bytes:
    # A match can start inside an escape, as at the n of \n. Half an escape is not JSON.
    start = before = found.start()
    while found.string[before - 1 : before] == b"\\":
        before -= 1
    escape = _ESCAPED.match(found[0]) if (start - before) % 2 else None
    return escape[0] + marker if escape else marker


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


def cuts_in(found: Span, spans: list[Span], marker: bytes) -> list[tuple[int, int, bytes]]:
    """What to replace for a secret at `found` in the joined `spans`. The marker goes first."""
    offsets = list(accumulate((end - start for start, end in spans), initial=0))
    first = bisect_right(offsets, found[0]) - 1
    last = bisect_right(offsets, found[1] - 1) - 1
    return [
        (
            spans[piece][0] + max(found[0] - offsets[piece], 0),
            spans[piece][0] + min(found[1], offsets[piece + 1]) - offsets[piece],
            marker if piece == first else b"",
        )
        for piece in range(first, last + 1)
    ]


def with_cuts(body: bytes, cuts: Iterable[tuple[int, int, bytes]]) -> bytes:
    pieces, at = [], 0
    for start, end, replacement in sorted(cuts, key=lambda cut: (cut[0], -cut[1])):
        pieces += [body[at:start], replacement if start >= at else b""]
        at = max(at, end)
    return b"".join([*pieces, body[at:]])
