"""Finds any number of secrets in one pass over the data, such as all those of a table of users."""

import re
import sys
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator
from itertools import compress
from typing import Literal
from urllib.parse import quote

from playhead.secrets.search import Found, Secret, pattern_of

_FORMATS: dict[int, Literal["Q", "I", "B"]] = {8: "Q", 4: "I", 1: "B"}
_ESCAPE = re.compile(
    rb"\\++(?:u([dD][89abAB]\w\w)\\++u([dD][c-fC-F]\w\w)|u(\w{4})|([bfnrt]))?"
    rb"|%(?:25)?([0-9a-fA-F]{2})|\+".replace(rb"\w", b"[0-9a-fA-F]")
)
_CONTROLS = dict(zip(b"bfnrt", "\b\f\n\r\t", strict=True))
# Where such a value stands as it is, that may be JSON's own sign, or part of an escape.
_NEEDS_PATTERN = re.compile(r'["\\\x00-\x1f]|\A/|%2?5?\Z')
_LONGEST_ESCAPE = 32


class Crowd:
    """Looks up each place in the data, as that is and with its escapes undone."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self._by_text: dict[bytes, tuple[Secret, ...]] = {}
        self._lengths: dict[int, dict[int, tuple[int, ...]]] = {width: {} for width in _FORMATS}
        """By the width of a head and then by that head, the lengths of the texts that it starts."""
        for secret in secrets:
            self.add(secret)

    def add(self, secret: Secret) -> None:
        texts = {plain := secret.value.encode(), _unescaped(plain)}
        if b"\\" in plain or b"%" in plain:
            # What follows either sign may look like the rest of an escape.
            quoted = quote(plain)
            texts |= {_unescaped(quoted.encode()), _unescaped(quote(quoted).encode())}
        for text in filter(None, texts):
            self._by_text[text] = (*self._by_text.get(text, ()), secret)
            width = 8 if len(text) >= 8 else 4 if len(text) >= 4 else 1
            lengths, head = self._lengths[width], int.from_bytes(text[:width], sys.byteorder)
            if len(text) not in (known := lengths.get(head, ())):
                lengths[head] = (*known, len(text))

    def find(self, data: bytes, since: int = 0, as_it_is: bool = False) -> Iterator[Found]:
        """As `search.spans`, for each secret. A place may come twice."""
        for start, end, secret in self._look_up(data, since):
            if not _NEEDS_PATTERN.search(secret.value):
                if data[start:end] == secret.value.encode():
                    yield start, end, secret
            elif found := pattern_of(secret.value).search(
                data, max(start - 8, 0), end + _LONGEST_ESCAPE
            ):
                yield *found.span(), secret
            elif as_it_is and secret.anywhere and data[start:end] == secret.value.encode():
                yield start, end, secret
        if (view := _Unescaped(data)).text == data:
            return
        for start, end, secret in self._look_up(view.text, since):
            start, end = view.origin(start - 1) if start else 0, view.origin(end)
            is_known = secret.value.encode() in data[start:end]
            if (not is_known or _NEEDS_PATTERN.search(secret.value)) and (
                found := pattern_of(secret.value).search(data, start, end + _LONGEST_ESCAPE)
            ):
                yield *found.span(), secret

    def _look_up(self, data: bytes, since: int) -> Iterator[Found]:
        for width, lengths in self._lengths.items():
            for at in places_of(lengths, width, data) if lengths else ():
                for length in lengths[int.from_bytes(data[at : at + width], sys.byteorder)]:
                    for secret in self._by_text.get(data[at : at + length], ()):
                        if secret.number >= since and at + length <= len(data):
                            yield at, at + length, secret


def places_of(heads: Container[int], width: int, data: bytes) -> Iterator[int]:
    """Where `data` has `width` bytes that, as a number, are among `heads`. In no order."""
    for shift in range(min(width, len(data))):
        rest = memoryview(data)[shift:]
        numbers = rest[: len(rest) - len(rest) % width].cast(_FORMATS[width])
        yield from compress(range(shift, len(data), width), map(heads.__contains__, numbers))


class _Unescaped:
    def __init__(self, data: bytes) -> None:
        self._ends, self._origins = [0], [0]
        """Where each escape ends, in the text and in the data."""
        self.text = _ESCAPE.sub(self._undo, data)

    def _undo(self, escape: re.Match[bytes]) -> bytes:
        meant = _meant(escape)
        self._ends.append(self._ends[-1] + escape.start() - self._origins[-1] + len(meant))
        self._origins.append(escape.end())
        return meant

    def origin(self, at: int) -> int:
        last = bisect_right(self._ends, at) - 1
        return self._origins[last] + at - self._ends[last]


def _unescaped(text: bytes) -> bytes:
    return _ESCAPE.sub(_meant, text)


def _meant(escape: re.Match[bytes]) -> bytes:
    """All spellings of a sign give the same: a backslash nothing, and a plus a space."""
    if escape.lastindex is None:
        return b" " if escape[0] == b"+" else b""
    high, low, unit, control, byte = escape.groups()
    if control:
        return _CONTROLS[control[0]].encode()
    code = bytes.fromhex((byte or unit or high + low).decode())
    meant = code if byte else code.decode("utf-16-be", "replace").encode()
    return b" " if meant == b"+" else meant
