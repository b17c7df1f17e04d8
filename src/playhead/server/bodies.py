"""Checks of a body that build no value from it."""

import re
from itertools import accumulate

import msgspec

from playhead.core.errors import TooLarge, UsageError

_OPENS = re.compile(rb"\s*+[\[{]")
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def check_json_object(body: bytes, depth: int) -> None:
    check_depth(body, depth)
    try:
        body.decode()
        value = msgspec.json.decode(body, type=msgspec.Raw)
    except UnicodeDecodeError as error:
        raise UsageError(f"The body is not JSON: byte {error.start} is not UTF-8.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ").replace("Input data", "it")
        raise UsageError(f"The body is not JSON: {cause}.") from error
    if memoryview(value)[0] != ord("{"):
        raise UsageError("The body must be a JSON object.")


def check_depth(body: bytes, limit: int) -> None:
    if not _OPENS.match(body) or body.count(b"[") + body.count(b"{") <= limit:
        return
    steps = _STRING.sub(b"", body).translate(_STEPS, _NOT_BRACKETS)
    if any(map(limit.__lt__, accumulate(memoryview(steps).cast("b")))):
        raise TooLarge(f"The body is nested more than {limit} levels deep. Flatten it.")
