"""Moves long strings out of a line of JSON and back, without changing a byte of them.

Text goes on the lines below, a sentence or a line of it on each. Data, such as an image, goes to
the end of the file under its digest. A placeholder stands where the string was.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from playhead.model.values import digest

SHORT = 200
"""A value of up to this many bytes stays on its line."""
PLACEHOLDER = b"<playhead:"
NEXT_TEXT = b'{"next":"text"}'

_LARGE_DATA = 2 * 1024
LARGE_BODY = 16 * 1024
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
# Breaks depend on the text nearby and not on a width, so a changed word moves none of them.
_PIECE = re.compile(rb"(?:[^\\.]++|\\[^n]|\.(?! ))*+(?:(?:\\n)++|\. (?:\\n)*+)?")
_PLACEHOLDERS = re.compile(rb'"<playhead:(text|[0-9a-f]{32})>"')


def body_id(string: bytes) -> str:
    return digest(string).hex()


def take_out(line: bytes, bodies: dict[str, bytes], is_opaque: bool = False) -> Iterator[bytes]:
    """The line, then its texts. `is_opaque` is for a line that holds no text for people."""
    texts: list[list[bytes]] = []

    def replace(found: re.Match[bytes]) -> bytes:
        string = found[0]
        # A string that looks like a placeholder is moved too, so that none is left in the line.
        must_move = PLACEHOLDER in string
        if len(string) <= SHORT and not must_move:
            return string
        is_data = len(string) > _LARGE_DATA and b" " not in string and b"\\n" not in string
        if is_data or (is_opaque and len(string) > LARGE_BODY):
            bodies[name := body_id(string)] = string
            return b'"<playhead:%b>"' % name.encode()
        pieces = [string[1:-1]] if is_opaque else _PIECE.findall(string[1:-1])[:-1]
        if len(pieces) == 1 and not must_move:
            return string
        texts.append(pieces)
        return b'"<playhead:text>"'

    yield _STRING.sub(replace, line) if len(line) > SHORT or PLACEHOLDER in line else line
    for number, pieces in enumerate(texts):
        if number:
            yield NEXT_TEXT
        for piece in pieces:
            yield b'"%b"' % piece


def put_back(line: bytes, texts: Sequence[bytes], body: Callable[[str], bytes]) -> bytes:
    """Raises ValueError unless the line has a placeholder for each of `texts`, and no more."""
    pieces = _PLACEHOLDERS.split(line)
    names = pieces[1::2]
    if (places := names.count(b"text")) != len(texts):
        raise ValueError(f"it has a place for {places} texts, and {len(texts)} follow it")
    left = iter(texts)
    pieces[1::2] = [next(left) if name == b"text" else body(name.decode()) for name in names]
    return b"".join(pieces)
