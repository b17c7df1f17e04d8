"""The limit on how deeply a body nests, checked without parsing it."""

import re
from itertools import accumulate

from playhead.core.errors import TooLarge

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def check_depth(body: bytes, limit: int) -> None:
    if body[:64].lstrip()[:1] not in (b"{", b"[") or body.count(b"[") + body.count(b"{") <= limit:
        return
    steps = _STRING.sub(b"", body).translate(_STEPS, _NOT_BRACKETS)
    if any(map(limit.__lt__, accumulate(memoryview(steps).cast("b")))):
        raise TooLarge(f"The body is nested more than {limit} levels deep. Flatten it.")
