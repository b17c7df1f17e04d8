"""Finding known secrets in what is about to be stored, and matching around their markers."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import NamedTuple

MARKER_START = "[playhead-secret:"
_MARKER = r"\[playhead-secret:[\w.-]+\]"

# A shorter value, such as a key of "ollama", would be found in ordinary text.
_SHORTEST = 16
SECRET_NAME = re.compile(r"(?<![A-Z0-9])(KEY|TOKEN|SECRET|PASSWORD)(?![A-Z0-9])", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,_]+")
_PATH = re.compile(r"(~|\.{1,2})?/[\w .@/-]*|[\w.-]+/[\w ./-]+\.[a-z0-9]{2,5}|[A-Za-z]:\\.*")
_BASE64 = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[A-Za-z0-9+]{20})[A-Za-z0-9+/]+=*")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:[^/@:]*:(?P<password>[^/]+)@)?", re.IGNORECASE)
_STREAM_FIELD = re.compile(
    rb'"(?!(?:id|object|model|type|role|item_id|obfuscation)")(\w+)"\s*:\s*'
    rb'(?:"([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)"|(?<=index":)(\d+)|(?<=index": )(\d+))|\n'
)
_ESCAPED = re.compile(rb"[bfnrt]|u[0-9a-fA-F]{4}")
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}


def marker(source: str) -> str:
    return MARKER_START + re.sub(r"[^\w.-]", "_", source, flags=re.ASCII) + "]"


def matches_around_markers(recorded: str, got: str) -> bool:
    """Whether `got` is `recorded` with one secret, masked or not, in each marker's place."""
    stand_in = rf"(?:{_MARKER}|(?:(?!{re.escape(MARKER_START)})\S)+)"
    first, *rest = re.split(_MARKER, recorded)
    if not rest or not got.startswith(first) or not got.endswith(rest[-1]):
        return False
    at, end = len(first), len(got) - len(rest[-1])
    for literal in rest[:-1]:
        masked = re.compile(_MARKER).match(got, at)
        found = got.find(literal, masked.end() if masked else at + 1, end)
        if found < 0 or not re.fullmatch(stand_in, got[at:found]):
            return False
        at = found + len(literal)
    return re.fullmatch(stand_in, got[at:end]) is not None


class _Secret(NamedTuple):
    number: int
    value: bytes
    marker: bytes
    landmark: bytes
    """A stretch that no encoding changes, so that most searches end at one `in`."""
    spellings: str


class Masker:
    """Replaces known secrets with markers that name their source."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._secrets: list[_Secret] = []
        self._seen: set[str] = set()
        for name, value in environment.items():
            if SECRET_NAME.search(name):
                self.learn(name, value)

    def __len__(self) -> int:
        return len(self._secrets)

    def learn(self, source: str, value: str) -> None:
        value = value.strip()
        if value in self._seen:
            return
        self._seen.add(value)
        if not _worth_searching(value):
            return
        landmark = max(re.findall(r"[A-Za-z0-9]*", value), key=len).encode()
        spellings = "".join(map(_spellings, value))
        self._secrets.append(
            _Secret(len(self), value.encode(), marker(source).encode(), landmark, spellings)
        )
        # A secret that contains another must go first, or part of it would stay.
        self._secrets.sort(key=lambda secret: -len(secret.value))

    def mask_json(self, data: bytes, since: int = 0) -> bytes:
        """Mask inside JSON strings, however often escaped. Skips the first `since` secrets."""
        for secret in self._secrets:
            if secret.number >= since and secret.landmark in data:
                data = re.sub(secret.spellings.encode(), partial(_replace, secret.marker), data)
        return data

    def mask_bytes(self, data: bytes) -> bytes:
        data = self.mask_json(data)
        for secret in self._secrets:
            data = data.replace(secret.value, secret.marker)
        return data

    def mask_text(self, text: str) -> str:
        return self.mask_bytes(text.encode()).decode()

    def mask_stream(self, body: bytes) -> bytes:
        """Mask secrets that are split across deltas. The marker goes where the secret starts."""
        if not self._secrets:
            return body
        cuts: list[tuple[int, int, bytes]] = []
        for spans in _delta_spans(body):
            joined = b"".join([body[start:end] for start, end in spans])
            for secret in self._secrets:
                if secret.landmark in joined:
                    offsets = list(accumulate((end - start for start, end in spans), initial=0))
                    for found in re.finditer(secret.spellings.encode(), joined):
                        cuts += _cuts(found.span(), spans, offsets, secret.marker)
        pieces, at = [], 0
        for start, end, replacement in sorted(cuts):
            pieces += [body[at:start], replacement if start >= at else b""]
            at = max(at, end)
        return b"".join([*pieces, body[at:]])


def _replace(marker: bytes, found: re.Match[bytes]) -> bytes:
    # A match can start inside an escape, as at the n of \n. Half an escape is not JSON.
    start = before = found.start()
    while found.string[before - 1 : before] == b"\\":
        before -= 1
    escape = _ESCAPED.match(found[0]) if (start - before) % 2 else None
    return escape[0] + marker if escape else marker


def _worth_searching(value: str) -> bool:
    if len(value) < _SHORTEST or _NUMBER.fullmatch(value) or value.startswith(MARKER_START):
        return False
    if not value.replace("\n", "").replace("\r", "").replace("\t", "").isprintable():
        return False
    # One base64 key in 64 starts with a slash, and is no path.
    if _PATH.fullmatch(value) and not _BASE64.fullmatch(value):
        return False
    url = _URL.match(value)
    return url is None or url["password"] is not None


def _spellings(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    units = char.encode("utf-16-be").hex(":", 2).split(":")
    escaped = "".join(rf"\\++u(?i:{unit})" for unit in units)
    quoted = "".join(f"%(?i:{byte:02x})" for byte in char.encode())
    if char in _SHORT_ESCAPES:
        plain = rf"\\++{_SHORT_ESCAPES[char]}"
    else:
        # A bare quote would be JSON's own, and must stay.
        plain = {'"': r'\\++"', "/": r"\\*+/", "\\": r"(?:\\\\){1,4}"}.get(char, re.escape(char))
    return f"(?:{escaped}|{quoted}|{plain})"


def _delta_spans(body: bytes) -> list[list[tuple[int, int]]]:
    """Where the pieces of each streamed string lie. Indexes keep parallel tool calls apart."""
    strings: defaultdict[bytes, list[tuple[int, int]]] = defaultdict(list)
    indexes = b""
    pending: list[tuple[bytes, tuple[int, int]]] = []
    for found in _STREAM_FIELD.finditer(body + b"\n"):
        if found.lastindex == 2:
            pending.append((found[1], found.span(2)))
        elif found.lastindex:
            indexes += b"/" + found[found.lastindex]
        elif pending or indexes:
            for name, span in pending:
                strings[name + indexes].append(span)
            indexes, pending = b"", []
    return [spans for spans in strings.values() if len(spans) > 1]


def _cuts(
    found: tuple[int, int], spans: list[tuple[int, int]], offsets: list[int], marker: bytes
) -> list[tuple[int, int, bytes]]:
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
