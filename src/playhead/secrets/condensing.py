"""A short stand-in for a long stream, which holds every secret that the stream does.

Most events of a stream differ in one or two values. Searching each of them takes longer than all
else that recording does, so each run of such events is first made into one.
"""

import re
from functools import cache
from itertools import pairwise

from playhead.secrets.search import STREAM_FIELD

_WORTH_CONDENSING = 8 * 1024
_LONGEST_EVENT = 4 * 1024
_EVENT_START = re.compile(rb"\n(?:data:|\{)")
_VALUE = re.compile(rb'(?<!index"): ?(?:"((?:[^"\\\n]|\\.)*+)"|(\d+))')
# These stand for an event's fixed parts. JSON has none of them unescaped.
_SIGNS = [bytes([code]) for code in range(1, 9)]


def condensed(body: bytes) -> bytes:
    """A secret in `body`, whole or split across deltas, is whole or so split in this too."""
    fixed = _fixed_parts(body) if len(body) >= _WORTH_CONDENSING else []
    if not 1 < len(fixed) <= len(_SIGNS) or any(sign in body for sign in _SIGNS):
        return body
    signed = sorted(zip(fixed, _SIGNS, strict=False), key=lambda pair: -len(pair[0]))
    for part, sign in signed:
        # `replace` and `split` would study `part` anew for each place that it is in.
        body = sign.join(body.rsplit(part))
    # What precedes each usual event, and then that event's values.
    found, stride = _usual_event(len(fixed)).split(body), len(fixed)
    others = found[::stride]
    ends = [0, *[at for at, other in enumerate(others) if other and at], len(others) - 1]
    pieces = [others[0]]
    for first, end in pairwise(dict.fromkeys(ends)):
        for column in range(1, stride):
            pieces += _SIGNS[column - 1], *found[first * stride + column : end * stride : stride]
        pieces += _SIGNS[stride - 1], others[end]
    short = b"".join(pieces)
    for part, sign in signed:
        short = short.replace(sign, part)
    # A token is known by where it starts, which joining has hidden.
    del found[::stride]
    return b"%b\n%b" % (short, b" ".join(found))


def _fixed_parts(body: bytes) -> list[bytes]:
    """Of an event in the middle: what stands around its deltas, and what its neighbour changes."""
    middle = len(body) // 2
    starts = [it.start() for it in _EVENT_START.finditer(body, middle, middle + _LONGEST_EVENT)]
    if len(starts) < 3:
        return []
    event, neighbour = body[starts[0] : starts[1]], body[starts[1] : starts[2]]
    deltas = {it.span(1) for it in STREAM_FIELD.finditer(event)}
    edges = [0]
    for value, other in zip(_VALUE.finditer(event), _VALUE.finditer(neighbour), strict=False):
        span = value.span(value.lastindex or 0)
        if value[0] != other[0] or span in deltas:
            deltas.discard(span)
            edges += span
    edges.append(len(event))
    parts = [event[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    # An index's match has the span (-1, -1). Any other that is left would pass for a fixed part.
    return parts if all(parts) and deltas <= {(-1, -1)} else []


@cache
def _usual_event(parts: int) -> re.Pattern[bytes]:
    value = rb'([^"\\\x00-\x1f]*+(?:\\[ -~][^"\\\x00-\x1f]*+)*+)'
    return re.compile(value.join(_SIGNS[:parts]))
